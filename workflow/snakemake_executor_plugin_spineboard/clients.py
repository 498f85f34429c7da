"""The one place that asks Slurm anything or cancels a job. It tells an outage from an answer."""

import os
import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

# A client that hangs counts as an outage.
CLIENT_SECONDS = 120
# Linux takes no argument above 128 kB.
_NAMES_AT_ONCE = 500
_OUTAGE = re.compile(
    r"timed out|unable to contact|connection (refused|reset|failure)|(send|receive) failure"
    r"|zero bytes were transmitted|standby mode|temporarily|try again|not connected|broken pipe"
    r"|no route to host|is unreachable|unexpected message|insane message|authentication error"
    r"|talking to the database|connect to database|persistent connection|submissions disabled"
    r"|presently disabled|inactive or drain|I/O error writing script",
    re.IGNORECASE,
)
# Slurm's text beside these is the same for a wall time that no waiting would mend.
_SUBMIT_LIMIT = re.compile(r"(Max|Grp)SubmitJob")


class Outage(Exception):
    """Slurm did not answer. What was asked may have been done all the same."""


class QueueFull(Exception):
    """A limit on the number of submitted jobs is reached."""


class Refusal(Exception):
    """Slurm said no, and would say so again."""


class JobState(NamedTuple):
    """What Slurm says of a job."""

    id: str
    name: str
    state: str
    nodes: str
    # Only the queue knows this of a job that ended itself in its grace time.
    preempted: bool = False


def _run(argv: Sequence[str], script: str = "", seconds: float | None = None) -> str:
    """Return what a client prints, or raise one of the three errors with its reason."""
    # The user's defaults could hide a job, or change how it is shown.
    own = ("SQUEUE_", "SCANCEL_", "SLURM_TIME_FORMAT")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    seconds = seconds or CLIENT_SECONDS
    try:
        done = subprocess.run(
            argv,
            input=script,
            env=env,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise Outage(f"no answer in {seconds} s") from None
    except FileNotFoundError:
        raise Refusal(f"{argv[0]} is not on PATH") from None
    except OSError as error:
        raise Outage(str(error)) from None
    if done.returncode == 0:
        return done.stdout
    reason = " ".join(done.stderr.split()) or f"exit status {done.returncode}"
    if _SUBMIT_LIMIT.search(reason):
        raise QueueFull(reason)
    if done.returncode < 0 or _OUTAGE.search(reason):
        raise Outage(reason)
    raise Refusal(reason)


def submit(sbatch: str, script: str) -> str:
    """Return the new job's id."""
    answer = _run(["sh", "-c", f"exec {sbatch}"], script)
    # A site's filter may print lines of its own.
    ids: list[str] = re.findall(r"(?m)^(\d+)(?:;\S+)?$", answer)
    if len(ids) != 1:
        raise Outage(f"its answer names no job: {answer.strip()!r}")
    return ids[0]


def _ask(
    argv: list[str], names: Sequence[str], columns: int, seconds: float | None = None
) -> list[list[str]]:
    lines = []
    for start in range(0, len(names), _NAMES_AT_ONCE):
        some = ",".join(names[start : start + _NAMES_AT_ONCE])
        lines += _run([*argv, "--name", some], seconds=seconds).split("\n")
    rows = [[cell.strip() for cell in line.split("|")] for line in lines]
    return [row for row in rows if len(row) == columns and row[0].isdecimal()]


def accounting(names: Sequence[str]) -> list[JobState]:
    """Ask sacct about the jobs of these names. A site without it knows of none."""
    argv = ["sacct", "-X", "--parsable2", "--noheader", "--clusters=all", "--starttime=now-2days"]
    try:
        rows = _ask([*argv, "--format=JobIDRaw,JobName,State,NodeList"], names, 4)
    except Refusal:
        return []
    # As in "CANCELLED by 123".
    return [JobState(id, name, state.partition(" ")[0], nodes) for id, name, state, nodes in rows]


def queue(
    names: Sequence[str], scope: Sequence[str], seconds: float | None = None
) -> list[JobState]:
    """Ask squeue, which forgets a job some minutes after its end. `scope` is more flags."""
    argv = ["squeue", "--all", "--noheader", "--states=all", *scope]
    argv.append("--Format=JobID:|,Name:|,State:|,NodeList:|,PreemptTime:")
    try:
        rows = _ask(argv, names, 5, seconds)
    except Refusal as error:
        raise Outage(str(error)) from None
    return [
        JobState(id, name, state, nodes, at[:1].isdigit()) for id, name, state, nodes, at in rows
    ]


def cancel(words: Sequence[str], seconds: float | None = None) -> None:
    """Run scancel with these flags and ids."""
    _run(["scancel", *words], seconds=seconds)
