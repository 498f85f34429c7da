"""How a workflow tells the executor when to submit a job, and on how many nodes.

Such a job waits in the executor, may be submitted several times, and ends when its adviser says so.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol


class Queued(NamedTuple):
    """A submission that has not ended. It has no id until sbatch has answered."""

    id: str | None
    nodes: int
    # How long it has been seen running, if it has.
    seconds: float | None


class PendingJob(NamedTuple):
    """A job, known by its one output."""

    output: str
    resources: Mapping[str, Any]
    queued: Queued | None


class Submit(NamedTuple):
    """Submit the job, but not to these nodes."""

    nodes: int
    exclude: Sequence[str]


class Withdraw(NamedTuple):
    """Cancel the submission unless it has started. The job goes back to waiting."""

    why: str


class Done(NamedTuple):
    """The job's output is written. `why` explains one that needed no submission."""

    why: str


Advice = Submit | Withdraw | Done | None


class Adviser(Protocol):
    """All but `owns` are called from the executor's polling thread."""

    def owns(self, output: str) -> bool:
        """Say whether it advises on this job."""

    def advise(self, cases: Sequence[PendingJob]) -> list[Advice]:
        """Return what to do with each of its jobs that Snakemake has started. None is to wait."""

    def has_failed(self, output: str, id: str, failed: bool) -> bool:
        """Say whether the end of a submission, which Slurm may call a failure, costs a retry."""


class SlurmJob(NamedTuple):
    """A job that Slurm has. `stage` is its rule."""

    id: str
    name: str
    stage: str
    nodes: int
    running: bool


class Watcher(Protocol):
    """It is told what the executor learns, from the polling thread."""

    def sees(self, jobs: Sequence[SlurmJob]) -> None:
        """Take in all the jobs that Slurm now has."""

    def failed(self, why: str, turned_down: bool) -> None:
        """Take in why a job or the run has failed, or why Slurm would not take a job."""


# Snakemake makes the executor, so a workflow has no other way to reach it.
ADVISERS: list[Adviser] = []
WATCHERS: list[Watcher] = []
