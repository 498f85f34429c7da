"""Parse the command line and hand over to one command.

A command is a function that takes the parsed arguments, and returns the exit status. Its decorators
declare the arguments. Its docstring is its help, or else its module's is.
"""

import argparse
import inspect
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import TextIO

from typing_extensions import Buffer

from spineboard import __version__
from spineboard.cli._arguments import ADDERS
from spineboard.core import messages, urls
from spineboard.core.errors import SpineboardError, TryAgain

# Each command's function in this package, and its line in `spineboard --help`.
COMMANDS = {
    "demo": ("init:run_demo", "run a small campaign that crashes and finishes"),
    "init": ("init:run_init", "make a campaign folder"),
    "check": ("check:run", "find what is missing before anything is queued"),
    "status": (
        "status:run_status",
        "say what is happening, when it ends, what it costs, and why files failed",
    ),
    "log": ("status:run_log", "print one file's logs"),
    "pause": ("pause:run_pause", "have the jobs commit and end, and start no more"),
    "resume": ("pause:run_resume", "end a pause"),
    "verify": ("outputs:run_verify", "check that every event is accounted for, once"),
    "accept": ("outputs:run_accept", "adopt unchecked outputs on your word"),
    "clean": ("outputs:run_clean", "free the state of finished files"),
    "quarantine": ("quarantine:run", "list, show, export, reduce and retry quarantined events"),
    "report": ("report:run", "write the campaign's report as one HTML file"),
    "compare": ("compare:run", "say what changed between two sets of outputs, event by event"),
    "infer": ("single_file:run_infer", "run SPINE on one file, recovering from crashes"),
    "convert": ("single_file:run_convert", "run flow2supera on one file, recovering from crashes"),
    "diagnose": ("diagnose:run", "say what went wrong in a log"),
    "completion": ("completion:run", "print the script for a shell's Tab completion"),
    "job": ("job:run", "do the work of one workflow job (the rules call this)"),
}


class _Outlet(io.FileIO):
    """A standard stream that outlives its reader, such as `head`, so that the command finishes."""

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            # Processes that are started from here on inherit this, and are spared too.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return super().write(data)


def _outlet(stream: TextIO | None) -> TextIO:
    """Return what to print to in place of a standard stream, which is None if it was closed."""
    if stream is None:
        return io.StringIO()
    if not any(stream is own for own in (sys.__stdout__, sys.__stderr__)):
        return stream
    stream.flush()
    buffer = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="spineboard",
        description="Run flow2supera and SPINE, and finish despite events that crash them.",
    )
    parser.add_argument("--version", action="version", version=f"spineboard {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (location, summary) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        # Only the chosen command is imported, so that each starts quickly.
        if name == chosen:
            run = pkgutil.resolve_name(f"spineboard.cli.{location}")
            command.description = inspect.getdoc(run) or sys.modules[run.__module__].__doc__
            for add in ADDERS[run]:
                add(command)
            command.set_defaults(run=run)
    return parser


def _complete(line: str) -> None:
    """Answer a shell's Tab, and exit."""
    import argcomplete

    argcomplete.autocomplete(_parser(next(iter(line.split()[1:]), None)))


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if "_ARGCOMPLETE" in os.environ:
        _complete(os.environ["COMP_LINE"])
    # NERSC's CFS has no flock, and HDF5 reads this when it is loaded.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    sys.stdout, sys.stderr = _outlet(sys.stdout), _outlet(sys.stderr)
    parser = _parser(words[0] if words else None)
    args, unknown = parser.parse_known_args(words)
    if "tool_args" in args:
        args.tool_args = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        for value in vars(args).values():
            if isinstance(value, os.PathLike):
                urls.refuse(os.fspath(value))
        with messages.shown():
            status: int = args.run(args)
        sys.stdout.flush()
    except SpineboardError as error:
        print(f"spineboard: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        print(f"spineboard: {error}. Fix that, then run the same command.", file=sys.stderr)
        return TryAgain.exit_status
    except KeyboardInterrupt:
        print("spineboard: interrupted. The same command continues.", file=sys.stderr)
        return TryAgain.exit_status
    return status
