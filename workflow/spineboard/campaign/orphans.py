"""The jobs that a killed controller left in Slurm's queue. Only for these is Slurm asked."""

import subprocess
import time
from collections.abc import Sequence

from spineboard.campaign.runs import Seen, Submitted

_ANSWER_SECONDS = 10
# No job stays queued for longer, so older records are not worth a question.
_MOST_DAYS = 14


def _ask(*argv: str) -> str | None:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


def in_queue(runs: Sequence[Seen]) -> list[Submitted] | None:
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
    names = ",".join(name for _, name in left)
    states = "--states=PENDING,CONFIGURING,RUNNING"
    if (answer := _ask("squeue", "--noheader", states, "--format=%i %j %T", "-n", names)) is None:
        return None
    rows = [row for row in map(str.split, answer.splitlines()) if tuple(row[:2]) in left]
    return [left[id, name] | {"running": state == "RUNNING"} for id, name, state in rows]


def cancel_pending(jobs: Sequence[Submitted]) -> bool:
    """Cancel those that have not started, and say whether Slurm answered."""
    return _ask("scancel", "--state=PENDING", *(job["id"] for job in jobs)) is not None
