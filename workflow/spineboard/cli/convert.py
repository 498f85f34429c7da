"""Run flow2supera on one file, in place of its own command.

The whole file runs first. After a crash, the ranges around the bad row run and are joined with
hadd. A row is quarantined only if it keeps crashing. Run the same command again to continue
after any interruption.

  spineboard convert --config fsd_data --source run.FLOW.hdf5 --output run.LARCV.root

Exit status: 0 published, losses included; 2 bad usage or set-up; 3 this file cannot be
finished; 75 worth trying again.
"""

import argparse

from spineboard import config
from spineboard.cli import _wrapper
from spineboard.stages.flow2supera.stage import Flow2superaStage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, keys = parser.add_argument, config.Flow2supera.model_fields
    add("-c", "--config", required=True, metavar="CFG", help="flow2supera's keyword or config file")
    _wrapper.add_arguments(parser)
    for flag, key, what in ("--flow2supera", "command", "flow2supera"), ("--hadd", "hadd", "hadd"):
        help_text = f"{what}'s command (default: %(default)s)"
        add(flag, default=keys[key].default, metavar="CMD", help=help_text)


def run(args: argparse.Namespace) -> int:
    values = _wrapper.tool_settings(args) | {"command": args.flow2supera, "hadd": args.hadd}
    settings = config.validate(config.Flow2supera, values, "the command line")
    return _wrapper.run(args, lambda base, root: Flow2superaStage(settings, base, root))
