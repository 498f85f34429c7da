"""The jobs that a killed controller left in Slurm's queue. Only for these is Slurm asked."""

import time
from collections.abc import Sequence

from spineboard.runs.record import RecordedRun, Submitted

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
    # It brings Snakemake with it, which is slow to import.
    from snakemake_executor_plugin_spineboard import clients

    try:
        # Not only this user's, since anybody may ask for the status.
        jobs = clients.queue([name for _, name in left], [], _ANSWER_SECONDS)
    except clients.Outage:
        return None
    return [
        left[job.id, job.name] | {"running": job.state == "RUNNING"}
        for job in jobs
        if (job.id, job.name) in left and job.state in _UNENDED
    ]


def cancel_pending(jobs: Sequence[Submitted]) -> bool:
    """Cancel those that have not started, and say whether Slurm answered."""
    from snakemake_executor_plugin_spineboard import clients

    try:
        clients.cancel(["--state=PENDING", *(job["id"] for job in jobs)], _ANSWER_SECONDS)
    except (clients.Outage, clients.Refusal):
        return False
    return True
