"""What each kind of job does. The rules reach these through `spineboard job`."""

import contextlib
import itertools
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from spineboard.campaign import repair
from spineboard.campaign.file_status import assess
from spineboard.core import formatting, messages
from spineboard.core.errors import FileError, Interrupted, SpineboardError
from spineboard.core.host import node_name
from spineboard.node.stop_request import StopRequest
from spineboard.runs.brake import Brake
from spineboard.runs.folder import ADOPT, CLOSE, CONFIRM, HELD, Run, receipt_line
from spineboard.runs.heartbeat import Heartbeat, nodes_of_job
from spineboard.runs.queue import QueueState, WorkQueue
from spineboard.worker.job import Job

logger = logging.getLogger(__name__)

# srun needs Slurm's controller. These are the waits between tries in which no node began.
_SRUN_PAUSES = (2, 4, 8, 16, 32, 64, 0)


@contextlib.contextmanager
def logged(log: Path) -> Iterator[None]:
    """Give this submission a log of its own. `log`, which Snakemake deletes, only links to it."""
    log.parent.mkdir(parents=True, exist_ok=True)
    numbered = (log.with_suffix(f".{number}{log.suffix}") for number in itertools.count(1))
    own = next(path for path in numbered if not path.exists())
    own.touch()
    log.unlink(missing_ok=True)
    log.symlink_to(own.name)
    try:
        with messages.shown(own):
            yield
    except SpineboardError as error:
        with contextlib.suppress(OSError), own.open("a", errors="backslashreplace") as stream:
            stream.write(f"{messages.printable(str(error))}\n")
        raise


def work_on_pack(run: Run, pack: str, cpus: int, stop: StopRequest) -> Job | None:
    """Work through a pack, and write its receipt. A file that fails does not fail the job.

    Return what this node did, unless the job has several.
    """
    queue = WorkQueue(run)
    queue[pack].open()
    # An earlier submission may have been killed.
    [own] = queue.refresh([pack])
    own.release(pack)
    run.count_submission(pack)
    job = None
    if why := queue.why_untried(pack):
        logger.info(f"{pack} is left out, since {why}")
    # Our job script sets this. Without it, any Slurm job around us is not ours to spread over.
    elif nodes_of_job() > 1 and "SPINEBOARD_BEGAN" in os.environ:
        _start_on_every_node(run, pack, cpus, stop)
    else:
        job = _work_here(run, pack, cpus, stop)
    queue.refresh([pack])
    if Brake(run, own.pack.stage).reason:
        own.hold(own.ready)
    own.write_receipt()
    done, total = len(own.numbers(QueueState.DONE)), len(own.pack.files)
    others = job.finished - {packed.file.name for packed in own.pack.files} if job else set()
    if others:
        logger.info(f"{pack}: {done:,} of {total:,} finished, and {len(others):,} of other packs")
    elif total > 1:
        logger.info(f"{pack}: {done:,} of {total:,} finished")
    return job


def _work_here(run: Run, pack: str, cpus: int, stop: StopRequest) -> Job:
    heartbeat = Heartbeat(run, pack, cpus, stop)
    job = Job(run, pack, stop, heartbeat.account)
    heartbeat.gpus = job.gpus
    with heartbeat:
        job.work(cpus)
    return job


def _began_notes() -> str:
    return f"began/{os.environ['SLURM_JOB_ID']}"


def _start_on_every_node(run: Run, pack: str, cpus: int, stop: StopRequest) -> None:
    """Run `work_on_one_node` under one srun. Raise `Interrupted` unless all nodes end well."""
    count = nodes_of_job()
    srun = ["srun", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
    # A node that is lost, or that ends early, does not end the others.
    srun += [f"--cpus-per-task={cpus}", "--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
    job = ["job", pack, f"--run={run.folder}", f"--cpus={cpus}", "--one-node"]
    argv = [*srun, sys.executable, "-m", "spineboard", *job]
    logger.info(f"Starting on {formatting.count(count, 'node')}, each with a log beside this one.")
    for pause in _SRUN_PAUSES:
        # Slurm signals the supervisors itself. A SIGTERM to srun would kill them outright.
        status = subprocess.run(argv, stdin=subprocess.DEVNULL, start_new_session=True).returncode
        if not status:
            return
        if run.notes(_began_notes()) or stop.wait(pause):
            break
    why = stop.why if stop.is_set() else f"srun ended with status {status}"
    raise Interrupted(
        f"not every node finished its files: {why}. "
        "Finished work is kept, and the next submission continues."
    )


def work_on_one_node(run: Run, pack: str, cpus: int, stop: StopRequest) -> None:
    """Do this node's part of a job that has several."""
    run.note(_began_notes(), "begun")
    job = _work_here(run, pack, cpus, stop)
    logger.info(f"{pack}: {len(job.finished):,} finished on {node_name()}")


def adopt(run: Run) -> None:
    """Read the files that were touched or were there before, and repair their records."""
    campaign, files = run.campaign, run.read_list(ADOPT)
    repair.repair_and_adopt(campaign, files)
    today, redo = campaign.settings_today(run.on_change), run.on_change == "redo"
    # These let a product that is asked for by its path be handed on.
    lines: list[str] = []
    for file in files:
        status = assess(campaign, file, today)
        done = (stage for stage in campaign.stages if status.is_done(stage, redo))
        lines += (receipt_line(stage, file.name) for stage in done)
    run.write_receipt(ADOPT, lines)


def close(run: Run) -> None:
    """Fail if a file of the run is not finished."""
    campaign, unfinished = run.campaign, set(run.read_list(HELD))
    today, redo = campaign.settings_today(run.on_change), run.on_change == "redo"
    for file in run.read_list(CLOSE):
        status = assess(campaign, file, today, archived=not os.path.lexists(file.path))
        if status.needed(redo) or status.stale:
            unfinished.add(file)
    if unfinished:
        count = formatting.count(len(unfinished), "file")
        raise FileError(f"{count} did not finish. `spineboard status` says why.")
    run.write_receipt(CLOSE)


def confirm(run: Run, stage: str) -> None:
    """Fail unless every file has finished a stage, for a rule that takes all of its products."""
    campaign, job = run.campaign, f"{CONFIRM}.{stage}"
    today, redo = campaign.settings_today(run.on_change), run.on_change == "redo"
    left = [f for f in run.read_list(job) if not assess(campaign, f, today).is_done(stage, redo)]
    if left:
        others = f", nor were {len(left) - 1:,} more" if len(left) > 1 else ""
        raise FileError(
            f"{campaign.output(left[0], stage)} was not finished{others}, so no rule gets the "
            f"products of {stage}. `spineboard status` says why."
        )
    run.write_receipt(job)
