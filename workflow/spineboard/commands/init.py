"""Make a campaign's folder, in which plain `snakemake` and `snakemake --profile nersc` work.

Fill in the shipped scrontab for one campaign.
"""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spineboard import WORKFLOW_DIR, config
from spineboard.commands import config_text
from spineboard.config import FILE_NAME
from spineboard.core import durable
from spineboard.core.errors import SetupError

BLANK = {
    "inputs": ["flow/**/*.FLOW.hdf5"],
    "output_dir": "results",
    "flow2supera": {"command": "run_flow2supera.py", "config": "fsd_data"},
    "spine": {"command": "spine", "config": "full_chain.yaml", "per_gpu": "auto"},
}
_SNAKEFILE = '''\
"""This campaign's workflow: spineboard's rules, and any that you add below."""

import spineboard


include: spineboard.SNAKEFILE


rule campaign:
    input:
        rules.all.input,
    default_target: True
'''
# Where each shipped profile goes, so that Snakemake finds it.
_PROFILES = {"default": "profiles/default", "nersc": "nersc"}


def refuse_existing(folder: Path) -> None:
    """Raise unless a campaign can be made in the folder."""
    if folder.exists() and not folder.is_dir():
        raise SetupError(f"{folder} is a file. Name a folder.")
    if (folder / FILE_NAME).exists():
        raise SetupError(f"{folder / FILE_NAME} exists, and is left as it is. Name another folder.")


def make(folder: Path, values: Mapping[str, Any], note: str = "", private: bool = False) -> None:
    """Write the config, a Snakefile and the profiles. No existing file is replaced.

    A `private` config is for its owner alone.
    """
    refuse_existing(folder)
    config.parse(dict(values), folder / FILE_NAME)
    texts = {folder / "Snakefile": _SNAKEFILE}
    for name, place in _PROFILES.items():
        for path in (WORKFLOW_DIR / "profiles" / name).iterdir():
            texts[folder / place / path.name] = path.read_text(encoding="utf-8")
    crontab = folder / "nersc/scrontab"
    texts[crontab] = fill_in(texts[crontab], folder)
    # The config comes last, so that an interrupted `init` can be repeated.
    texts[folder / FILE_NAME] = note + config_text.commented(values)
    for path, text in texts.items():
        if not path.exists():
            durable.write_text(path, text, private and path == folder / FILE_NAME)


def fill_in(text: str, folder: Path) -> str:
    """Replace the placeholders, unless a path is one that a line of cron's cannot hold."""
    paths = {"/path/to/venv": sys.prefix, "/path/to/campaign": str(folder.absolute())}
    for placeholder, path in paths.items():
        if path.isprintable() and not set(path) & set("%\\"):
            text = text.replace(placeholder, shlex.quote(path))
    return text
