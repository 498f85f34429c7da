"""What work costs, and all that we know of Perlmutter: its nodes, its prices and its paths.

Every estimate of cost takes the same two steps. A `Pace` turns files into seconds on a node, and
a `Price` turns those seconds into the node-hours that are charged.
"""

import os
from typing import NamedTuple

GPUS_PER_NODE, CPUS_PER_NODE = 4, 256
# The shipped profile, and the part of a node that it asks for under the QOS `shared`.
PROFILE = "nersc"
SHARED_PART = 1 / 4
PREEMPT_HOURS = 2
_PREEMPT_GPU, _PREEMPT_CPU = 0.25, 0.5
_LARGE_GPU_JOB, _LARGE_JOB_PRICE = 128, 0.5

# Where ND_Production's scripts find CUDA, under Shifter and under podman-hpc.
SHIFTER_OPTIONS = ("--module=cvmfs,gpu",)
SHIFTER_CUDA = "/global/common/software/dune/cuda-23.9"
HPC_SDK = "/opt/nvidia/hpc_sdk/Linux_x86_64/23.9"
READ_ONLY_CFS = "/dvs_ro/cfs"

HOUR = 3600


class Pace(NamedTuple):
    """The seconds that a stage takes for each file, and for each unit (byte or event) in it."""

    per_file: float
    per_unit: float

    def seconds(self, files: float, units: float) -> float:
        """Return the time for this many files, which hold this many units in all."""
        return self.per_file * files + self.per_unit * units


class Price(NamedTuple):
    """The node-hours for one hour on one of a job's nodes, and the least time that is charged."""

    rate: float
    least_seconds: float = 0

    def node_hours(self, seconds: float) -> float:
        """Return the charge for a job that has one node for this long."""
        return self.rate * max(seconds, self.least_seconds) / HOUR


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
