"""Do the work of one workflow job. The rules call this; to run a campaign, use snakemake.

  convert, infer   run the stage on one file (--output) or on a pack (--pack)
  adopt            check the products that were there before spineboard, and mend missing metadata
  close            fail if a file of the run is not finished

Example:
  spineboard job infer --run .snakemake/spineboard/RUN --pack 0001 --receipt done
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from spineboard import summary, words
from spineboard.campaign import adoption, sidecar, slots
from spineboard.campaign.backlog import is_complete
from spineboard.campaign.job import Job
from spineboard.campaign.run import Manifest, Run
from spineboard.errors import FileError, SetupError
from spineboard.supervisor.stopping import stop_on_signals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("step", choices=("convert", "infer", "adopt", "close"))
    add("--run", dest="folder", type=Path, required=True, metavar="DIR", help="the run's folder")
    add("--output", metavar="FILE", help="the product to make")
    add("--pack", metavar="NUMBER", help="the pack to work through")
    add("--cpus", type=int, default=1, metavar="N", help="the CPUs that the pack may use")
    add("--receipt", type=Path, metavar="FILE", help="made when the job need not run again")
    add("--log", type=Path, metavar="FILE", help="gets a copy of every message")


def _speaker(log: Path | None) -> Callable[[str], None]:
    def say(line: str) -> None:
        # Neither a full disk nor a dead controller's pipe may stop the work.
        with contextlib.suppress(OSError):
            sys.stderr.write(f"{line}\n")
        if log:
            with contextlib.suppress(OSError), log.open("a", errors="backslashreplace") as stream:
                stream.write(f"{line}\n")

    return say


def _make_product(run: Run, stage: str, output: str, say: Callable[[str], None]) -> int:
    files, failed_before = run.manifest(stage)
    path = os.path.abspath(output)
    chosen = [file for file in files if run.campaign.output(file, stage) == path]
    if not chosen:
        raise SetupError(f"{output} is not among this run's products. Start snakemake again.")
    job = Job(run, stage, Manifest(chosen, failed_before), say, stop_on_signals())
    job.work([None])
    return 0 if job.finished else FileError.exit_status


def _work_through_pack(run: Run, args: argparse.Namespace, say: Callable[[str], None]) -> None:
    manifest = run.manifest(f"{args.step}-{args.pack}")
    job = Job(run, args.step, manifest, say, stop_on_signals())
    gpus = slots.visible_gpus() if args.step == "infer" else []
    parallel = run.campaign.tool(args.step).parallel
    chosen = slots.choose(gpus, args.cpus, parallel, len(manifest.files))
    slots.share_threads(len(chosen))
    job.work(chosen)
    say(f"{args.step} pack {args.pack}: {len(job.finished):,} of {len(manifest.files):,} finished")


def _adopt(run: Run, say: Callable[[str], None]) -> None:
    for file in run.manifest("adopt").files:
        adoption.adopt(run.campaign, file, say)
        # An adopted output's checksum would mean reading all of it, beside the controller.
        made = summary.read(run.campaign.state(file, "infer"))
        if made and made["publications"]:
            sidecar.write(run.campaign, file)


def _close(run: Run, say: Callable[[str], None]) -> int:
    campaign = run.campaign
    held = run.notes("held/infer")
    unfinished = sum(
        file.name in held
        or not is_complete(summary.read(campaign.state(file, "infer")))
        or not os.path.isfile(campaign.output(file, "infer"))
        for file in run.manifest("close").files
    )
    if unfinished:
        say(f"{words.count(unfinished, 'file')} did not finish. `spineboard status` says why.")
    return FileError.exit_status if unfinished else 0


def run(args: argparse.Namespace) -> int:
    this_run, say = Run(args.folder), _speaker(args.log)
    status = 0
    if args.step == "close":
        status = _close(this_run, say)
    elif args.step == "adopt":
        _adopt(this_run, say)
    elif args.pack:
        _work_through_pack(this_run, args, say)
    elif args.output:
        status = _make_product(this_run, args.step, args.output, say)
    else:
        raise SetupError(f"`job {args.step}` needs `--output` or `--pack`.")
    if args.receipt and not status:
        args.receipt.touch()
    return status
