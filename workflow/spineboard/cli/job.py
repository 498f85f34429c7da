"""Do the work of one workflow job. The rules call this; to run a campaign, use snakemake.

  a stage's name   run the stage on a pack of files
  adopt            check the products that were there before spineboard, and mend missing metadata
  close            fail if a file of the run is not finished
  confirm          fail unless every file has finished one stage

Example:
  spineboard job close --run .snakemake/spineboard/RUN --receipt done
"""

import argparse
import contextlib
from pathlib import Path

from spineboard.core.errors import SetupError
from spineboard.runs.folder import ADOPT, CLOSE, Run
from spineboard.worker import entry_points, multinode
from spineboard.worker.entry_points import CONFIRM, confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("step", help=f"a stage, {ADOPT}, {CLOSE} or {CONFIRM}")
    add("--run", dest="folder", type=Path, required=True, metavar="DIR", help="the run's folder")
    add("--pack", default="0001", metavar="NUMBER", help="the pack to work through")
    add("--stage", default="", metavar="NAME", help="the stage to confirm")
    add("--cpus", type=int, default=1, metavar="N", help="the CPUs that the pack may use")
    add("--receipt", type=Path, required=True, metavar="FILE", help="made when the job is done")
    add("--log", type=Path, metavar="FILE", help="will link to a copy of every message")
    add("--one-node", action="store_true", help="be one supervisor of a job of several nodes")


def run(args: argparse.Namespace) -> int:
    this_run = Run(args.folder)
    if args.step not in (steps_known := (*this_run.subject.stages, ADOPT, CLOSE, CONFIRM)):
        raise SetupError(f"this run has no '{args.step}'. Give one of {', '.join(steps_known)}.")
    log = multinode.log_of(args.log) if args.log and args.one_node else args.log
    with entry_points.logged(log) if log else contextlib.nullcontext():
        if args.one_node:
            return entry_points.work_on_one_node(this_run, args.step, args.pack, args.cpus)
        if args.step == ADOPT:
            return entry_points.adopt(this_run, args.receipt)
        if args.step == CONFIRM:
            return confirm(this_run, args.stage, args.receipt)
        if args.step == CLOSE:
            return entry_points.close(this_run, args.receipt)
        return entry_points.work(this_run, args.step, args.pack, args.cpus, args.receipt, log)
