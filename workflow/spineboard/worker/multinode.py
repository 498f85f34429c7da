"""A job of several nodes: one `srun`, which starts a supervisor on each."""

import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

from spineboard.core import formatting
from spineboard.core.errors import Interrupted
from spineboard.core.host import node_name
from spineboard.node import stop_request
from spineboard.runs.folder import Run

logger = logging.getLogger(__name__)

# srun needs Slurm's controller. These are the waits between tries in which no node began.
_PAUSES = (2, 4, 8, 16, 32, 64, 0)


def nodes() -> int:
    """Return how many nodes this job has."""
    return int(os.environ.get("SLURM_JOB_NUM_NODES") or 1)


def _notes() -> str:
    return f"began/{os.environ['SLURM_JOB_ID']}"


def begin(run: Run) -> None:
    """Tell the job's first process that a node's supervisor has started."""
    run.note(_notes(), "begun")


def to_every_node(run: Run, arguments: list[str], cpus: int, stop: threading.Event) -> None:
    """Run `spineboard job` on every node. Raise `Interrupted` unless all of them end well."""
    count = nodes()
    srun = ["srun", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
    # A node that is lost, or that ends early, does not end the others.
    srun += [f"--cpus-per-task={cpus}", "--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
    argv = [*srun, sys.executable, "-m", "spineboard", "job", *arguments, "--one-node"]
    logger.info(f"Starting on {formatting.count(count, 'node')}, each with a log beside this one.")
    for pause in _PAUSES:
        # Slurm signals the supervisors itself. A SIGTERM to srun would kill them outright.
        status = subprocess.run(argv, stdin=subprocess.DEVNULL, start_new_session=True).returncode
        if not status:
            return
        if run.notes(_notes()) or stop.wait(pause):
            break
    why = stop_request.reason(stop) if stop.is_set() else f"srun ended with status {status}"
    raise Interrupted(
        f"not every node finished its files: {why}. "
        "Finished work is kept, and the next submission continues."
    )


def log_of(log: Path) -> Path:
    """Return this node's log, given the job's."""
    return log.with_stem(f"{log.stem}-{node_name()}")
