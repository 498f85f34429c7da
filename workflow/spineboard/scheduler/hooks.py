"""What passes between the scheduler and the executor, which runs in a thread of Snakemake's.

A pack's job waits in the executor, may be submitted several times, and ends when its adviser says.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol


class Queued(NamedTuple):
    """A submission that has not ended."""

    nodes: int
    # How long it has been seen running, if it has.
    seconds: float | None


class PendingJob(NamedTuple):
    """A job that Snakemake has started and that has not ended. It is known by its one output."""

    output: str
    resources: Mapping[str, Any]
    queued: Queued | None


class Submit(NamedTuple):
    """Submit the job, but not to the nodes in `exclude`."""

    nodes: int
    exclude: Sequence[str]


class Withdraw(NamedTuple):
    """Cancel the submission unless it has started. The job goes back to waiting."""

    why: str


class Done(NamedTuple):
    """The job's output is written. `why` explains one that needed no submission."""

    why: str


# None is to wait.
Advice = Submit | Withdraw | Done | None


class Adviser(Protocol):
    """Decides about some jobs. All but `owns` are called from the executor's polling thread."""

    def owns(self, output: str) -> bool:
        """Say whether it advises on this job."""

    def advise(self, jobs: Sequence[PendingJob]) -> list[Advice]:
        """Return what to do with each of its jobs."""

    def costs_a_retry(self, output: str, failed: bool) -> bool:
        """Take in the end of a submission, which Slurm may call a failure, and judge it."""

    def ran_out_of_time(self, slurm_id: str) -> bool:
        """Say whether a submission stopped by itself, ahead of its time limit."""


class SlurmJob(NamedTuple):
    """A job that Slurm has. `stage` is its rule."""

    id: str
    name: str
    stage: str
    nodes: int
    running: bool


class Watcher(Protocol):
    """Is shown what the executor learns, from the polling thread."""

    def note_jobs(self, jobs: Sequence[SlurmJob]) -> None:
        """Take in all the jobs that Slurm now has."""

    def note_failure(self, message: str, kind: str, turned_down: bool) -> None:
        """Take in why a job or the run has failed, or why Slurm would not take a job.

        `kind` is the same for failures that are alike, whatever their jobs' ids.
        """


# Snakemake makes the executor, so a workflow has no other way to reach it.
ADVISERS: list[Adviser] = []
WATCHERS: list[Watcher] = []
