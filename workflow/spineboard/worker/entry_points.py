"""What each kind of job does, and what it leaves in the run's folder.

The job that stands between a stage and a rule that takes all of its products.
"""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from spineboard.campaign import repair
from spineboard.campaign.file_status import look
from spineboard.core import durable, formatting, messages
from spineboard.core.errors import FileError, SpineboardError
from spineboard.core.host import node_name
from spineboard.node.stop_request import StopRequest, stop_on_signals
from spineboard.runs.folder import (
    ADOPT,
    CLOSE,
    FIRST_FAILED,
    HELD,
    Manifest,
    Run,
    pack_name,
    receipt_line,
)
from spineboard.worker import multinode
from spineboard.worker.job import Job
from spineboard.worker.pulse import Pulse

logger = logging.getLogger(__name__)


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


def _work_through(
    run: Run, stage: str, pack: str, manifest: Manifest, cpus: int, stop: StopRequest, count: int
) -> Job:
    pulse = Pulse(run, stage, cpus, stop)
    job = Job(run, stage, manifest, stop, count, pack, pulse.meter)
    pulse.gpus = job.gpus
    with pulse:
        job.work(cpus)
    return job


def work_on_one_node(run: Run, stage: str, number: str, cpus: int) -> int:
    """Do this node's part of a job that has several."""
    stop, pack = stop_on_signals(), pack_name(stage, number)
    multinode.begin(run)
    manifest = Manifest([], pooled=True)
    job = _work_through(run, stage, pack, manifest, cpus, stop, run.submissions(pack))
    logger.info(f"{stage} pack {number}: {len(job.finished):,} finished on {node_name()}")
    return 0


def work(run: Run, stage: str, number: str, cpus: int, receipt: Path, log: Path | None) -> int:
    """Work through a pack, list its finished files in the receipt, and return the exit status."""
    manifest = run.manifest(pack := pack_name(stage, number))
    # The controller keeps such files out of a pool.
    if not (manifest.pooled or run.may_try(manifest)):
        logger.info(f"{stage} pack {number} stays held, since {FIRST_FAILED}")
        durable.write_text(receipt, "")
        return 0
    stop, submission = stop_on_signals(), run.count_submission(pack)
    if manifest.pooled and multinode.nodes() > 1:
        flags = {"run": run.folder, "pack": number, "cpus": cpus, "receipt": receipt, "log": log}
        arguments = [stage, *(f"--{flag}={value}" for flag, value in flags.items() if value)]
        multinode.to_every_node(run, arguments, cpus, stop)
        # The controller writes a pooled pack's receipt again, once its files are settled.
        durable.write_text(receipt, "")
        return 0
    job = _work_through(run, stage, pack, manifest, cpus, stop, submission)
    if stage in run.pack_sizes:
        own = len(job.finished.intersection(file.name for file in manifest.files))
        others = f", and {len(job.finished) - own:,} of other packs" * (len(job.finished) > own)
        logger.info(f"{stage} pack {number}: {own:,} of {len(manifest.files):,} finished{others}")
    elif not job.finished:
        # With a job per file, this spares the file's later jobs.
        return FileError.exit_status
    durable.write_text(receipt, "".join(f"{receipt_line(stage, n)}\n" for n in job.finished))
    return 0


def adopt(run: Run, receipt: Path) -> int:
    """Read the files that were touched or were there before, and mend their records."""
    campaign, files = run.campaign, run.manifest(ADOPT).files
    repair.look_after(campaign, files)
    today, redo = campaign.settings_today(run.on_change), run.on_change == "redo"
    # These let a product that is asked for by its path be handed on.
    lines: list[str] = []
    for found in (look(campaign, file, today) for file in files):
        done = (stage for stage in campaign.stages if found.is_done(stage, redo))
        lines += (f"{receipt_line(stage, found.file.name)}\n" for stage in done)
    durable.write_text(receipt, "".join(lines))
    return 0


def close(run: Run, receipt: Path) -> int:
    """Fail if a file of the run is not finished."""
    campaign = run.campaign
    today, redo = campaign.settings_today(run.on_change), run.on_change == "redo"
    found = (
        look(campaign, file, today, archived=not os.path.lexists(file.path))
        for file in run.manifest(CLOSE).files
    )
    unfinished = set(run.manifest(HELD).files) | {
        each.file for each in found if each.needed(redo) or each.stale
    }
    if unfinished:
        count = formatting.count(len(unfinished), "file")
        logger.info(f"{count} did not finish. `spineboard status` says why.")
        return FileError.exit_status
    receipt.touch()
    return 0


CONFIRM = "confirm"


def manifest_name(stage: str) -> str:
    """Name the list of the files that had not finished the stage when the run began."""
    return f"{CONFIRM}.{stage}"


def confirm(run: Run, stage: str, receipt: Path) -> int:
    """Fail unless they all have by now."""
    campaign = run.campaign
    today, redo = campaign.settings_today(run.on_change), run.on_change == "redo"
    files = (look(campaign, file, today) for file in run.manifest(manifest_name(stage)).files)
    if left := [found.file for found in files if not found.is_done(stage, redo)]:
        others = f", nor were {len(left) - 1:,} more" if left[1:] else ""
        logger.info(
            f"{campaign.output(left[0], stage)} was not finished{others}, so no rule gets the "
            f"products of {stage}. `spineboard status` says why."
        )
        return FileError.exit_status
    durable.write_text(receipt, "")
    return 0
