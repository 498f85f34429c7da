"""What passes between the `SubmissionPolicy` and the executor, which imports nothing heavy.

A pack's job waits in the executor, may be submitted several times, and ends when the policy says.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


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
