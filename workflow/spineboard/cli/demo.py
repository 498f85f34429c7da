"""Run a small campaign through Snakemake. It crashes, recovers and finishes.

SPINE and the segfaults are real. The events, flow2supera, the network and the CAF maker are
stand-ins.
Run it again and it continues, or finds nothing left to do.

Example:
  spineboard demo
"""

import argparse
import importlib.util
import os
import shlex
import subprocess
import sys
from pathlib import Path

from spineboard import status
from spineboard.campaign.layout import CampaignLayout
from spineboard.cli.init import STAND_INS, make_demo
from spineboard.commands.check_folders import CACHE_VARIABLE, cache_problem
from spineboard.config import FILE_NAME
from spineboard.core.errors import SetupError

_MOST_CORES = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path("demo"), metavar="DIR", help="default: demo"
    )


def _python(folder: Path, *words: str) -> int:
    sys.stdout.flush()
    return subprocess.run([sys.executable, "-m", *words], cwd=folder).returncode


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    if not all(map(importlib.util.find_spec, ("spine", "torch"))):
        raise SetupError("the demo needs SPINE and torch. In a clone, run `pip install '.[demo]'`.")
    if not (folder / FILE_NAME).exists():
        make_demo(folder)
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
