"""How much work a job should get, and how many nodes it should have for the work that there is."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from spineboard.core.errors import SetupError
from spineboard.worker.slots import CPUS_PER_SLOT

# A pack is to take this share of the wall time, which leaves room for a bad estimate.
FILL = 0.9
# Until a campaign has measured its own files, a job is given this many for each CPU.
FILES_PER_CPU = 2
# A job is worth queueing for this share of its wall time.
LEAST_SHARE = 1 / 24
# Against a minimum charge, a job is submitted with this much work, and withdrawn below that.
SUBMIT_MARGIN, KEEP_MARGIN = 1.15, 0.95
_USUAL_MINUTES = 60


class JobLimits(NamedTuple):
    """What the profile allows one job of a stage."""

    # Of each node.
    cpus: int
    slots: int
    most_nodes: int
    seconds: float
    # What a job is charged for even if it ends sooner.
    charged_seconds: float

    @classmethod
    def of(cls, resources: Mapping[str, Any]) -> Self:
        """Read a rule's resources. One that is still an expression counts as not given."""

        def number(name: str, default: int) -> int:
            value = resources.get(name)
            return value if isinstance(value, int) and value > 0 else default

        cpus = number("cpus_per_task", 1)
        slots = number("gpu", max(1, cpus // CPUS_PER_SLOT))
        seconds = 60 * number("runtime", _USUAL_MINUTES)
        charged = min(seconds, 60 * number("charged_minutes", 0))
        return cls(cpus, slots, number("most_nodes", 1), seconds, charged)

    @property
    def least_seconds(self) -> float:
        """How long a job should have work for, to be worth submitting."""
        return min(
            self.seconds, max(LEAST_SHARE * self.seconds, SUBMIT_MARGIN * self.charged_seconds)
        )


def check_nodes(stage: str, resources: Mapping[str, Any]) -> None:
    """Refuse what `JobLimits` would take for a single node."""
    nodes = resources.get("most_nodes", 1)
    if type(nodes) is not int or nodes < 1:
        raise SetupError(
            f"the profile's `most_nodes` for {stage} is {nodes!r}. Make it a number from 1 up. "
            "The shipped profile has it at the top, as `gpu_nodes` or `cpu_nodes`."
        )


class ReadyWork(NamedTuple):
    """The files that a stage's jobs could start now."""

    files: int
    node_seconds: float
    measured: bool
    # Whether the stage before may yet add to them.
    growing: bool


class ActiveJob(NamedTuple):
    """A job in the queue, or running."""

    nodes: int
    seconds_left: float
    running: bool


def node_seconds(limits: JobLimits, files: float, size: float, cost: float | None) -> float:
    """Return what files of this total size take. `cost` is in CPU seconds for each byte."""
    if cost is None:
        return FILL * limits.seconds * files / (FILES_PER_CPU * limits.cpus)
    return cost * size / limits.cpus


def cut(limits: JobLimits, sizes: Sequence[int], cost: float | None) -> list[range]:
    """Cut a row of files into packs of like work, each of which fits a job's wall time."""
    work = node_seconds(limits, len(sizes), sum(sizes), cost)
    count = math.ceil(work / (FILL * limits.seconds * limits.most_nodes) - 1e-9)
    if cost is None and limits.charged_seconds and len(sizes) > FILES_PER_CPU * limits.cpus:
        # The job that takes the first measurements has a single node.
        count += 1
    count = max(1, min(count, math.ceil(len(sizes) / limits.slots)))
    totals = list(itertools.accumulate(sizes, initial=0))
    cuts = sorted({bisect.bisect_left(totals, totals[-1] * n / count) for n in range(count)})
    return [range(a, b) for a, b in itertools.pairwise([*cuts, len(sizes)]) if a < b]


def _spare(work: ReadyWork, others: Sequence[ActiveJob], seconds: float) -> float:
    """Return the work that the other jobs cannot do within this time."""
    return work.node_seconds - sum(job.nodes * min(seconds, job.seconds_left) for job in others)


def nodes_to_submit(limits: JobLimits, work: ReadyWork, others: Sequence[ActiveJob]) -> int:
    """Return the most nodes that one more job could keep busy for long enough. It may be none."""
    # The jobs that wait in Slurm's queue will each begin with a file in every slot.
    unclaimed = work.files - limits.slots * sum(job.nodes for job in others if not job.running)
    if unclaimed <= 0:
        return 0
    least = limits.least_seconds
    # No more nodes than have a file for each slot, and than have work for the least time.
    nodes = min(limits.most_nodes, math.ceil(unclaimed / limits.slots))
    nodes = max(0, min(nodes, int(_spare(work, others, least) / least)))
    if limits.charged_seconds and not work.measured:
        # A guess may be far out, and every node would be charged in full.
        nodes = 0 if others else min(nodes, 1)
    if nodes == 0 and not others and not work.growing:
        # However little is left, nothing else will do it.
        return 1
    return nodes


def should_stay_queued(
    limits: JobLimits, work: ReadyWork, nodes: int, others: Sequence[ActiveJob]
) -> bool:
    """Say whether a queued job should stay in the queue."""
    if not work.files:
        return work.growing
    # A smaller one takes its place. That costs its turn in the queue, so it must save much.
    if not work.growing and nodes >= 2 * math.ceil(work.files / limits.slots):
        return False
    if not limits.charged_seconds or (nodes == 1 and not others):
        return True
    least = KEEP_MARGIN * limits.charged_seconds
    return work.growing or _spare(work, others, least) >= nodes * least
