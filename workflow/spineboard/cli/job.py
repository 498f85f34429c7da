"""Do the work of one workflow job. The rules call this; to run a campaign, use snakemake.

  convert, infer   run the stage on one file (--output) or on a pack (--pack)
  adopt            check the products that were there before spineboard, and mend missing metadata
  close            fail if a file of the run is not finished

Example:
  spineboard job infer --run .snakemake/spineboard/RUN --pack 0001 --receipt done
"""

import argparse
import contextlib
import logging
import os
from pathlib import Path

from spineboard.campaign import sidecar
from spineboard.campaign.backlog import is_complete
from spineboard.core import messages, words
from spineboard.core.errors import FileError, SetupError
from spineboard.jobs import adoption
from spineboard.jobs.job import Job
from spineboard.jobs.run import Manifest, Run
from spineboard.store import summary
from spineboard.supervisor.stopping import stop_on_signals

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("step", choices=("convert", "infer", "adopt", "close"))
    add("--run", dest="folder", type=Path, required=True, metavar="DIR", help="the run's folder")
    add("--output", metavar="FILE", help="the product to make")
    add("--pack", metavar="NUMBER", help="the pack to work through")
    add("--cpus", type=int, default=1, metavar="N", help="the CPUs that the pack may use")
    add("--receipt", type=Path, metavar="FILE", help="made when the job need not run again")
    add("--log", type=Path, metavar="FILE", help="gets a copy of every message")


def _make_product(run: Run, stage: str, output: str, cpus: int) -> int:
    files, failed_before = run.manifest(stage)
    path = os.path.abspath(output)
    chosen = [file for file in files if run.campaign.output(file, stage) == path]
    if not chosen:
        raise SetupError(f"{output} is not among this run's products. Start snakemake again.")
    job = Job(run, stage, Manifest(chosen, failed_before), stop_on_signals())
    job.work(cpus)
    return 0 if job.finished else FileError.exit_status


def _work_through_pack(run: Run, args: argparse.Namespace) -> None:
    manifest = run.manifest(f"{args.step}-{args.pack}")
    job = Job(run, args.step, manifest, stop_on_signals())
    job.work(args.cpus)
    logger.info(
        f"{args.step} pack {args.pack}: {len(job.finished):,} of {len(manifest.files):,} finished"
    )


def _adopt(run: Run) -> None:
    for file in run.manifest("adopt").files:
        adoption.adopt(run.campaign, file)
        # An adopted output's checksum would mean reading all of it, beside the controller.
        made = summary.read(run.campaign.state(file, "infer"))
        if made and made["publications"]:
            sidecar.write(run.campaign, file)


def _close(run: Run) -> int:
    campaign = run.campaign
    held = run.notes("held/infer")
    unfinished = sum(
        file.name in held
        or not is_complete(summary.read(campaign.state(file, "infer")))
        or not os.path.isfile(campaign.output(file, "infer"))
        for file in run.manifest("close").files
    )
    if unfinished:
        logger.info(
            f"{words.count(unfinished, 'file')} did not finish. `spineboard status` says why."
        )
    return FileError.exit_status if unfinished else 0


def run(args: argparse.Namespace) -> int:
    with messages.shown(args.log) if args.log else contextlib.nullcontext():
        return _step(args)


def _step(args: argparse.Namespace) -> int:
    this_run = Run(args.folder)
    status = 0
    if args.step == "close":
        status = _close(this_run)
    elif args.step == "adopt":
        _adopt(this_run)
    elif args.pack:
        _work_through_pack(this_run, args)
    elif args.output:
        status = _make_product(this_run, args.step, args.output, args.cpus)
    else:
        raise SetupError(f"`job {args.step}` needs `--output` or `--pack`.")
    if args.receipt and not status:
        args.receipt.touch()
    return status
