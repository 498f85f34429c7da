"""What Perlmutter charges for a job, in node-hours."""

import os
from typing import NamedTuple

GPUS_PER_NODE, CPUS_PER_NODE = 4, 256
PREEMPT_HOURS = 2
_PREEMPT_GPU, _PREEMPT_CPU = 0.25, 0.5
_LARGE_GPU_JOB, _LARGE_JOB_PRICE = 128, 0.5


class Price(NamedTuple):
    """The node-hours for one hour on one of a job's nodes, and the least time that is charged."""

    rate: float
    least_seconds: float = 0


def price(qos: str | None, nodes: int, cpus: int, gpus: int) -> Price:
    """`cpus` and `gpus` are those of each node. Elsewhere, a job costs its share of the CPUs."""
    # NERSC's submit filter turns `shared` into `gpu_shared`, `regular` into `regular_1`, and so on.
    named = set((qos or "").split("_"))
    if "shared" in named:
        return Price(gpus / GPUS_PER_NODE if gpus else cpus / CPUS_PER_NODE)
    if "preempt" in named:
        return Price(_PREEMPT_GPU if gpus else _PREEMPT_CPU, 3600 * PREEMPT_HOURS)
    if "regular" in named and gpus and nodes >= _LARGE_GPU_JOB:
        return Price(_LARGE_JOB_PRICE)
    if named & {"regular", "debug"}:
        return Price(1)
    return Price(min(1, cpus / (os.cpu_count() or 1)))
