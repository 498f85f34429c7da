"""Say what went wrong in a log: the kind of failure, what to blame, and what to do next.

Any log of SPINE or flow2supera will do, from spineboard or not. Give the exit status if you
know it. The patterns in ./config.yaml, if there is one, outrank the built-in rules.

    spineboard diagnose slurm-700456.out --exit-status 129
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from tabulate import tabulate

from spineboard.cli._arguments import argument
from spineboard.config import FILE_NAME
from spineboard.core.errors import SetupError
from spineboard.core.vocabulary import SitePattern
from spineboard.diagnosis import Diagnosis, diagnose, next_step

_FRAMES_SHOWN = 8


def _site_patterns() -> list[SitePattern]:
    path = Path(FILE_NAME)
    if not path.is_file():
        return []
    from spineboard import config

    try:
        return config.load(path).site_patterns()
    except SetupError as error:
        # Old logs often lie beside another tool's config.yaml.
        print(f"spineboard: using only the built-in rules. {error}", file=sys.stderr)
        return []


def _print_text(diagnosis: Diagnosis) -> None:
    entries = diagnosis.entries_in_flight or []
    rows = {
        "kind": diagnosis.kind,
        "blame": diagnosis.blame,
        "headline": diagnosis.headline,
        "signature": diagnosis.signature,
        "signal": diagnosis.signal,
        "last good iteration": diagnosis.last_good_iteration,
        "entries in flight": " to ".join(map(str, sorted({*entries[:1], *entries[-1:]}))) or None,
        "next step": next_step(diagnosis),
    }
    known = [(f"{name}:", value) for name, value in rows.items() if value is not None]
    print(tabulate(known, tablefmt="plain", disable_numparse=True))
    stacks = {"Python stack": diagnosis.python_stack, "Native frames": diagnosis.native_frames}
    for name, stack in stacks.items():
        if stack:
            print(f"\n{name}, innermost first:", *stack[:_FRAMES_SHOWN], sep="\n  ")
        if len(stack) > _FRAMES_SHOWN:
            print("  (--format json shows more)")


@argument("log", type=Path, metavar="LOG", help="a file, or /dev/stdin")
@argument("--exit-status", type=int, metavar="N", help="as a shell gives it (139), or Python (-11)")
@argument("--format", choices=("text", "json"), default="text")
def run(args: argparse.Namespace) -> int:
    if args.log.suffix in (".gz", ".bz2", ".xz", ".zst", ".zip"):
        raise SetupError(f"{args.log} is compressed. Unpack it, or pipe its text to /dev/stdin.")
    if args.log.suffix in (".hdf5", ".h5", ".root"):
        raise SetupError(f"{args.log} is not a log. To check outputs, run `spineboard verify`.")
    patterns = _site_patterns()
    try:
        diagnosis = diagnose(args.log, args.exit_status, patterns)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise SetupError(f"Cannot read {args.log}: {error.strerror}. Name a log file.") from error
    if args.format == "json":
        print(json.dumps({**asdict(diagnosis), "next_step": next_step(diagnosis)}, indent=2))
    else:
        _print_text(diagnosis)
    return 0
