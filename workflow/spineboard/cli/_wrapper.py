"""What `infer` and `convert` share: the flags of one file's run, and the run itself."""

import argparse
import os
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

from spineboard import config
from spineboard.cli._progress import ProgressBar
from spineboard.core import messages, task
from spineboard.core.errors import SetupError
from spineboard.node.stop_request import stop_on_signals
from spineboard.stage.base import Stage
from spineboard.supervisor.options import Options
from spineboard.supervisor.supervisor import Supervisor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that do not depend on the tool."""
    add = parser.add_argument
    add("-s", "--source", type=Path, required=True, metavar="IN", help="the one input file")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="the file to make")
    add("--state", type=Path, metavar="DIR", help="state folder (default: tmp/spineboard by OUT)")
    add(
        "--stall",
        type=float,
        metavar="SECONDS",
        help="limit for a batch (default: 600 or more)",
    )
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


def tool_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that belong in the tool's block of the config."""
    return {"config": args.config, "stall_seconds": args.stall, "setup": args.setup}


def run(
    args: argparse.Namespace, make_stage: Callable[[Path, Path], Stage], log_dir: Path | None = None
) -> int:
    """Supervise one file. `make_stage` takes the base folder and the state root."""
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
        stop=stop_on_signals(),
        show_progress=progress.update if progress.on_terminal else None,
    )
    root = (args.state or task.default_state_root(args.output.parent)).absolute()
    stage = make_stage(Path.cwd(), root)
    supervisor = Supervisor(stage, options, alone=True, retry_failed=args.retry_failed)
    with progress, supervisor:
        supervisor.run(task.standalone(stage.name, args.source, args.output, root, log_dir))
    return 0
