"""The jobs that a killed controller left in Slurm's queue. Only for these is Slurm asked."""

import time
from collections.abc import Sequence

from spineboard.runs.record import RecordedRun, Submitted
from spineboard.scheduler import slurm

_ANSWER_SECONDS = 10
# No job stays queued for longer, so older records are not worth a question.
_MOST_DAYS = 14
_UNENDED = ("PENDING", "CONFIGURING", "RUNNING")


def in_queue(runs: Sequence[RecordedRun]) -> list[Submitted] | None:
    """Return those that Slurm still has, or None if it does not answer."""
    since = time.time() - 86400 * _MOST_DAYS
    left = {
        (job["id"], job["name"]): job
        for record, alive in runs
        if not alive and record["began"] > since
        for job in record["jobs"]
    }
    if not left:
        return []
    try:
        # Not only this user's, since anybody may ask for the status.
        jobs = slurm.queue([name for _, name in left], [], _ANSWER_SECONDS)
    except slurm.Outage:
        return None
    return [
        left[job.id, job.name] | {"running": job.state == "RUNNING"}
        for job in jobs
        if (job.id, job.name) in left and job.state in _UNENDED
    ]


def cancel_pending(jobs: Sequence[Submitted]) -> bool:
    """Cancel those that have not started, and say whether Slurm answered."""
    try:
        slurm.cancel(["--state=PENDING", *(job["id"] for job in jobs)], _ANSWER_SECONDS)
    except (slurm.Outage, slurm.Refusal):
        return False
    return True
