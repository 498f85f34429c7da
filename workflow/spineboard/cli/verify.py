"""Check that every event is accounted for, once, and that every output reads back.

At each stage, entries = written + dropped + quarantined. The sums are checked against the files
themselves: checksums, event counts, trigger ids in order, SPINE's index, and the record inside
each output. Every output is read in full, so this takes about as long as copying them.
Up to eight processes share the files. Progress is shown on standard error.

    spineboard verify
    spineboard verify --state tmp/spineboard

Exit status: 0 all is well; 3 something is wrong; 75 nothing is wrong, but files are unfinished.
"""

import argparse
import contextlib

from spineboard.cli import _state
from spineboard.cli._progress import ProgressBar
from spineboard.commands import verify
from spineboard.core.errors import FileError, SetupError, TryAgain

_UNFINISHED_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _state.add_argument(parser)


def run(args: argparse.Namespace) -> int:
    verdicts, unfinished, subject = [], 0, _state.subject(args)
    with (
        ProgressBar("Verifying", "files") as progress,
        contextlib.closing(verify.verdicts(subject, progress.update)) as found,
    ):
        for verdict in found:
            verdicts.append(verdict)
            unfinished += bool(verdict.unfinished)
            if verdict.problems or (verdict.unfinished and unfinished <= _UNFINISHED_SHOWN):
                progress.clear()
                print(*verify.describe(verdict), sep="\n", flush=True)
    if not verdicts:
        raise SetupError("no file matches `inputs`. Check the config.")
    print(verify.conclude(verdicts, subject))
    if any(verdict.problems for verdict in verdicts):
        return FileError.exit_status
    return TryAgain.exit_status if unfinished else 0
