"""The commands that make a campaign: `init` and `demo`."""

import argparse
import importlib.util
import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

from spineboard.cli._arguments import argument, arguments
from spineboard.commands import init
from spineboard.config import FILE_NAME, presets
from spineboard.config.tools import is_thread_count
from spineboard.core.errors import SetupError
from spineboard.core.messages import printable

DEMO_FILES, MOST_DEMO_FILES = 4, 10_000
STAND_INS = """\
SPINE and the crashes are real. These are stand-ins: the events, flow2supera and hadd,
SPINE's LArCV reader, its network, and the third stage, which plays a CAF maker.
"""
_MOST_CORES = 4


def _make_demo(target: Path, files: int = DEMO_FILES) -> None:
    """Make the demo's folder."""
    from spineboard_demo.campaign import stand_in_stage, write

    if not 1 <= files <= MOST_DEMO_FILES:
        raise SetupError(f"`--files` must be from 1 to {MOST_DEMO_FILES:,}.")
    init.refuse_existing(target)
    target.mkdir(parents=True, exist_ok=True)
    note = "".join(f"# {line}\n" for line in STAND_INS.splitlines())
    init.make(target, write(target, files) | {"stages": stand_in_stage()}, note)


def _warn(text: str) -> None:
    print(f"spineboard: warning: {text}", file=sys.stderr)


def _is_open_to_all(path: Path) -> bool:
    folders = path.resolve().parents
    is_reached = all(folder.stat().st_mode & stat.S_IXOTH for folder in folders)
    return is_reached and bool(path.stat().st_mode & stat.S_IROTH)


def _make_from_spec(target: Path, spec: Path) -> None:
    from spineboard.config import fireworks

    values = fireworks.config_from(spec, _warn)
    blocks = [values.get("flow2supera", {}), values["spine"], *values.get("stages", {}).values()]
    copied = [
        name for block in blocks for name in block.get("env", ()) if not is_thread_count(name)
    ]
    private = bool(copied) and not _is_open_to_all(spec)
    init.make(target, values, private=private)
    if private:
        print(f"Only you can read the config, since it has variables of {spec}, which is private.")


def _make_from_campaign(target: Path, old: Path) -> int:
    from spineboard.commands import init_from

    made = init_from.make(target, old)
    for note in made.notes:
        print(printable(f"note: {note}"))
    reused = ", ".join(made.reused) or "no stage"
    print(printable(f"Made {target}, which reuses {reused} of {old} and never changes it. Next:"))
    steps = {
        f"cd {shlex.quote(str(target))}": "",
        f"$EDITOR {shlex.join(made.to_edit)}": "such as new weights, or another release",
        "spineboard check": "",
        "snakemake --config sample=20": "a pilot; on Perlmutter, add --profile nersc",
        f"spineboard compare {shlex.quote(made.old)} .": "",
        "snakemake": "the rest",
    }
    for command, about in steps.items():
        print(printable(f"  {command:32}  # {about}" if about else f"  {command}"))
    return 0


def _python(folder: Path, *words: str) -> int:
    sys.stdout.flush()
    return subprocess.run([sys.executable, "-m", *words], cwd=folder).returncode


def _add_starting_points(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--demo", action="store_true", help="write the demo's inputs, and use its stand-ins")
    add("--preset", choices=presets.NAMES, help="use a layout of ND_Production")
    add("--from", dest="old", type=Path, metavar="OLD", help="reprocess an earlier campaign")
    add("--from-fireworks", type=Path, metavar="SPEC", help="start from a FireWorks spec")


@argument("folder", type=Path, metavar="DIR", help="the folder to make")
@arguments(_add_starting_points)
@argument("--files", type=int, metavar="N", help=f"inputs of the demo (default: {DEMO_FILES})")
def run_init(args: argparse.Namespace) -> int:
    """Make a campaign folder: config.yaml, a Snakefile and the profiles.

    Examples:
      spineboard init run7                      a config to fill in
      spineboard init run7 --preset nd_data     ND_Production's layout for data
      spineboard init run7 --preset nd_data_caf   the same, on through Pandora and CAF making
      spineboard init run7 --from-fireworks spec.yaml
      spineboard init v2 --from v1              v1's settings, reusing its LArCV files
      spineboard init try --demo --files 12     made-up inputs, with stand-ins for the tools
    """
    if args.files is not None and not args.demo:
        raise SetupError("`--files` counts the demo's inputs. Add `--demo`, or leave it out.")
    if args.old:
        return _make_from_campaign(args.folder, args.old)
    if args.demo:
        _make_demo(args.folder, DEMO_FILES if args.files is None else args.files)
        print(STAND_INS)
    elif args.preset:
        init.make(args.folder, presets.config_for(args.preset))
    elif args.from_fireworks:
        _make_from_spec(args.folder, args.from_fireworks)
    else:
        init.make(args.folder, init.BLANK)
    print(f"Made {args.folder}. Next:\n  cd {shlex.quote(str(args.folder))}")
    if not args.demo:
        print("  $EDITOR config.yaml\n  spineboard check")
    print("  snakemake    # or, on Perlmutter: snakemake --profile nersc")
    return 0


@argument("folder", nargs="?", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")
def run_demo(args: argparse.Namespace) -> int:
    """Run a small campaign through Snakemake. It crashes, recovers and finishes.

    SPINE and the segfaults are real. The events, flow2supera, the network and the CAF maker are
    stand-ins.
    Run it again and it continues, or finds nothing left to do.

    Example:
      spineboard demo
    """
    from spineboard import status
    from spineboard.campaign.layout import CampaignLayout
    from spineboard.commands.check import CACHE_VARIABLE, cache_problem

    folder: Path = args.folder
    if not all(map(importlib.util.find_spec, ("spine", "torch"))):
        raise SetupError("the demo needs SPINE and torch. In a clone, run `pip install '.[demo]'`.")
    if not (folder / FILE_NAME).exists():
        _make_demo(folder)
    campaign = CampaignLayout.load(folder / FILE_NAME)
    if "spineboard_demo" not in campaign.config.spine.command:
        raise SetupError(f"{folder} holds a campaign that is not the demo. Name another folder.")
    print(f"{STAND_INS}\nRunning snakemake in {folder} on {len(campaign.files())} flow files.\n")
    if cache_problem():
        os.environ[CACHE_VARIABLE] = str(folder.absolute() / ".snakemake/cache")
    cores = str(min(_MOST_CORES, len(os.sched_getaffinity(0))))
    failed = _python(folder, "snakemake", "--cores", cores, "--quiet", "all", "--no-hooks")
    print(f"\n{status.render(status.collect(campaign))}\n")
    _python(folder, "spineboard", "quarantine", "list")
    print(f"\nNext: cd {shlex.quote(str(folder))} && spineboard report --output report.html")
    return failed
