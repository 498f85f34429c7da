"""Run SPINE on one file, in place of SPINE's own command.

After a crash it resumes from the last good batch. An event is quarantined only if it keeps
crashing. Run the same command again to continue after any interruption. Other flags, such as
-n, --nskip and --set, go to SPINE. The CSV files of an `ana` block go beside the output.

  spineboard infer --config full_chain.yaml --source in.root --output out.hdf5

Exit status: 0 published, losses included; 2 bad usage or set-up; 3 this file cannot be
finished; 75 worth trying again.
"""

import argparse
from pathlib import Path

from spineboard import config
from spineboard.cli import _wrapper
from spineboard.core.errors import SetupError
from spineboard.stages.spine.stage import SpineStage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-c", "--config", required=True, metavar="CFG", help="SPINE's config")
    _wrapper.add_arguments(parser)
    add("--log-dir", "--log_dir", type=Path, metavar="DIR", help="where SPINE's CSV log goes")
    add("--spine", default="spine", metavar="CMD", help="SPINE's command, such as 'python3 run.py'")
    parser.set_defaults(tool_args=[])


def run(args: argparse.Namespace) -> int:
    extra = args.tool_args
    if {"-S", "--source-list", "--source_list"} & set(extra) or (extra and extra[0][:1] != "-"):
        raise SetupError("`infer` takes one input. For several, make a campaign with `init`.")
    values = _wrapper.tool_settings(args) | {"command": args.spine, "args": extra}
    settings = config.validate(config.Spine, values, "the command line")
    return _wrapper.run(args, lambda base, root: SpineStage(settings, base, root), args.log_dir)
