"""The commands that run one tool on one file, with no campaign: `infer` and `convert`."""

import argparse
import os
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spineboard import config
from spineboard.cli._arguments import argument, arguments
from spineboard.cli._progress import ProgressBar
from spineboard.core import messages, task
from spineboard.core.errors import SetupError
from spineboard.node.stop_request import stop_on_signals
from spineboard.stage.base import Stage
from spineboard.stages.flow2supera.stage import Flow2superaStage
from spineboard.stages.spine.stage import SpineStage
from spineboard.supervisor.options import Options
from spineboard.supervisor.supervisor import Supervisor


def _add_common_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that do not depend on the tool."""
    add = parser.add_argument
    add("-s", "--source", type=Path, required=True, metavar="IN", help="the one input file")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="the file to make")
    add("--state", type=Path, metavar="DIR", help="state folder (default: tmp/spineboard by OUT)")
    add("--stall", type=float, metavar="SECONDS", help="limit for a batch (default: 600 or more)")
    add("--setup", type=Path, metavar="SCRIPT", help="a script to source before the tool starts")
    add(
        "--max-lost-events",
        metavar="N",
        help="events that the file may lose (default: 5, or 3 if only F is given)",
    )
    add(
        "--max-lost-fraction",
        metavar="F",
        help="or this share, if it is more (default: 0.2, or 0.02 if only N is given)",
    )
    add("--retry-failed", action="store_true", help="try a held file again, as it is")
    add(
        "--on-change",
        choices=typing.get_args(config.OnChange),
        default="stop",
        help="what to do with work made under other settings (default: stop and say what changed)",
    )


def _supervise(
    args: argparse.Namespace,
    kind: Callable[[Any, Path, Path], Stage],
    block: type[config.Tool],
    keys: dict[str, Any],
    log_dir: Path | None = None,
) -> int:
    """Run one file through a stage. `keys` are the tool's own, for its `block` of the config."""
    keys |= {"config": args.config, "stall_seconds": args.stall, "setup": args.setup}
    settings = config.validate(block, keys, "the command line")
    if not args.source.exists():
        raise SetupError(f"{args.source} does not exist. Check `--source`.")
    if args.output.is_dir() or os.path.realpath(args.output) == os.path.realpath(args.source):
        raise SetupError(f"{args.output} is a folder or the input itself. Check `--output`.")
    limits = {
        key: value for key, value in vars(args).items() if value and key.startswith("max_lost")
    }
    progress = ProgressBar(messages.printable(args.source.name), "entries")
    options = Options(
        recovery=config.validate(config.Recovery, limits, "the command line"),
        on_change=args.on_change,
        alone=True,
        retry_failed=args.retry_failed,
        stop=stop_on_signals(),
        show_progress=progress.update if progress.on_terminal else None,
    )
    root = (args.state or task.default_state_root(args.output.parent)).absolute()
    stage = kind(settings, Path.cwd(), root)
    with progress, Supervisor(stage, options) as supervisor:
        supervisor.run(task.standalone(stage.name, args.source, args.output, root, log_dir))
    return 0


def _add_spine_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--log-dir", "--log_dir", type=Path, metavar="DIR", help="where SPINE's CSV log goes")
    add("--spine", default="spine", metavar="CMD", help="SPINE's command, such as 'python3 run.py'")
    parser.set_defaults(tool_args=[])


@argument("-c", "--config", required=True, metavar="CFG", help="SPINE's config")
@arguments(_add_common_flags)
@arguments(_add_spine_flags)
def run_infer(args: argparse.Namespace) -> int:
    """Run SPINE on one file, in place of SPINE's own command.

    After a crash it resumes from the last good batch. An event is quarantined only if it keeps
    crashing. Run the same command again to continue after any interruption. Other flags, such as
    -n, --nskip and --set, go to SPINE. The CSV files of an `ana` block go beside the output.

      spineboard infer --config full_chain.yaml --source in.root --output out.hdf5

    Exit status: 0 published, losses included; 2 bad usage or set-up; 3 this file cannot be
    finished; 75 worth trying again.
    """
    extra = args.tool_args
    if {"-S", "--source-list", "--source_list"} & set(extra) or (extra and extra[0][:1] != "-"):
        raise SetupError("`infer` takes one input. For several, make a campaign with `init`.")
    keys = {"command": args.spine, "args": extra}
    return _supervise(args, SpineStage, config.Spine, keys, args.log_dir)


def _add_flow2supera_flags(parser: argparse.ArgumentParser) -> None:
    for tool, key in ("flow2supera", "command"), ("hadd", "hadd"):
        default = config.Flow2supera.model_fields[key].default
        text = f"{tool}'s command (default: %(default)s)"
        parser.add_argument(f"--{tool}", default=default, metavar="CMD", help=text)


@argument(
    "-c", "--config", required=True, metavar="CFG", help="flow2supera's keyword or config file"
)
@arguments(_add_common_flags)
@arguments(_add_flow2supera_flags)
def run_convert(args: argparse.Namespace) -> int:
    """Run flow2supera on one file, in place of its own command.

    The whole file runs first. After a crash, the ranges around the bad row run and are joined with
    hadd. A row is quarantined only if it keeps crashing. Run the same command again to continue
    after any interruption.

      spineboard convert --config fsd_data --source run.FLOW.hdf5 --output run.LARCV.root

    Exit status: 0 published, losses included; 2 bad usage or set-up; 3 this file cannot be
    finished; 75 worth trying again.
    """
    keys = {"command": args.flow2supera, "hadd": args.hadd}
    return _supervise(args, Flow2superaStage, config.Flow2supera, keys)
