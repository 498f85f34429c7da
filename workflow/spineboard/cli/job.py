"""Do the work of one workflow job. The rules call this; to run a campaign, use snakemake.

  STAGE-NUMBER    run a stage on a pack of files
  adopt           check the products that were there before spineboard, and repair their metadata
  close           fail if a file of the run is not finished
  confirm.STAGE   fail unless every file has finished one stage

Example:
  spineboard job close --run .snakemake/spineboard/RUN
"""

import argparse
from pathlib import Path

from spineboard.cli._arguments import arguments
from spineboard.core.host import node_name
from spineboard.node.stop_request import stop_on_signals
from spineboard.runs.folder import ADOPT, CLOSE, CONFIRM, Run
from spineboard.worker import entry_points


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("job", help="the job's name, which is also that of its receipt and its log")
    add("--run", dest="folder", type=Path, required=True, metavar="DIR", help="the run's folder")
    add("--cpus", type=int, default=1, metavar="N", help="the CPUs that a pack may use")
    add("--one-node", action="store_true", help="be one node of a job that has several")


@arguments(add_arguments)
def run(args: argparse.Namespace) -> int:
    this_run, job = Run(args.folder), args.job
    # A folder that is no run's is refused before a log is made in it.
    _ = this_run.file_set
    log = this_run.log(f"{job}-{node_name()}" if args.one_node else job)
    with entry_points.logged(Path(log)):
        if job == ADOPT:
            entry_points.adopt(this_run)
        elif job == CLOSE:
            entry_points.close(this_run)
        elif job.startswith(f"{CONFIRM}."):
            entry_points.confirm(this_run, job.removeprefix(f"{CONFIRM}."))
        elif args.one_node:
            entry_points.work_on_one_node(this_run, job, args.cpus, stop_on_signals())
        else:
            entry_points.work_on_pack(this_run, job, args.cpus, stop_on_signals())
    return 0
