"""The node-hours that Perlmutter would charge for a stage's files, under each QOS."""

import math
from typing import NamedTuple

from spineboard.commands.trial_cost import TrialCost
from spineboard.node import per_gpu_search
from spineboard.site import CPUS_PER_NODE, GPUS_PER_NODE, price
from spineboard.worker.slots import CPUS_PER_SLOT

# The shipped profile asks for this much of a node under `shared`.
_SHARED_PART = 1 / 4


class Load(NamedTuple):
    """A stage's work. `per_gpu` is None if it runs on CPU nodes."""

    files: int
    events_per_file: float
    cost: TrialCost
    per_gpu: int | None

    def _hours(self, part: float) -> float:
        """Return how long this part of one node would take."""
        cost = self.cost
        alone = cost.seconds_per_file + self.events_per_file * cost.seconds_per_event
        if self.per_gpu is None:
            return alone * max(1, self.files / (part * CPUS_PER_NODE / CPUS_PER_SLOT)) / 3600
        each = max(1, self.files / (part * GPUS_PER_NODE))
        crowd = min(self.per_gpu, math.ceil(each))
        return alone * max(1, each / per_gpu_search.throughput(crowd, cost.model_share)) / 3600

    def node_hours(self) -> dict[str, float]:
        """Return the charge under each QOS."""
        hours = self._hours(1)
        preempt = price("preempt", 1, CPUS_PER_NODE, 0 if self.per_gpu is None else GPUS_PER_NODE)
        return {
            "regular": hours,
            "shared": _SHARED_PART * self._hours(_SHARED_PART),
            "preempt": preempt.rate * max(hours, preempt.least_seconds / 3600),
        }
