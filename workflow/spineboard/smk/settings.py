"""Read the campaign under what was given to Snakemake's `--config`."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from snakemake.utils import update_config

from spineboard import config as configuration
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import Config, OnChange
from spineboard.core.errors import SetupError
from spineboard.core.textfile import read_yaml

# The keys that have no place in the config file, since they hold for one run.
_RUN_KEYS = ("spineboard", "retry_failed", "only", "sample")
# Those that a suggested command does not repeat.
ONE_RUN_KEYS = ("on_change", "retry_failed", "only", "sample")
_KEYS = (*Config.model_fields, *_RUN_KEYS)
_ALIKE = 0.8
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Settings(NamedTuple):
    """A campaign, and the choices of this run."""

    campaign: CampaignLayout
    on_change: OnChange
    retry_failed: bool
    only: list[str]


def _only(given: Mapping[str, Any], typed: Iterable[str]) -> list[str]:
    """Snakemake reads `only=0050017` as a number and `only=[ab]*` as YAML, so take it as typed."""
    value = given.get("only", [])
    texts = [word.removeprefix("only=") for word in typed if word.startswith("only=")]
    if texts and not (isinstance(value, list) and texts[-1].endswith("]")):
        value = texts[-1]
    only = [str(text).strip() for text in (value if isinstance(value, list) else [value])]
    if "only" in given and not (only and all(only)):
        raise SetupError("--config only is empty. Give a name, a glob or a cause's signature.")
    return only


def sample_size(given: Mapping[str, Any]) -> int | None:
    """Read `--config` alone, since a config file of the user's rules may well have this key."""
    if "sample" not in given:
        return None
    text = str(given["sample"]).strip()
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise SetupError(
            f"--config sample is {given['sample']!r}. Give the number of files for a pilot, from "
            "1 up. To name files, use `only`."
        )
    return int(text)


def load(path: Path, given: Mapping[str, Any], typed: Iterable[str] = ()) -> Settings:
    """Read the config file, under our keys of Snakemake's config. `typed` follows `--config`."""
    ours = {key: value for key, value in given.items() if key in Config.model_fields}
    redo = ours.get("on_change") == "redo"
    if redo:
        del ours["on_change"]
    retry = given.get("retry_failed", False)
    if str(retry).lower() not in _TRUTH:
        raise SetupError(f"retry_failed is {retry!r}. Give true or false.")
    if not path.exists() and "inputs" not in ours:
        configuration.load(path)
    values = read_yaml(path) if path.exists() else {}
    if isinstance(values, dict):
        update_config(values, ours)
    campaign = CampaignLayout(configuration.parse(values, path))
    on_change: OnChange = "redo" if redo else campaign.config.on_change
    return Settings(campaign, on_change, _TRUTH[str(retry).lower()], _only(given, typed))


def check_keys(keys: Iterable[str], sources: Iterable[Path]) -> list[str]:
    """Raise for a key that is nearly one of ours, and return a warning for each other stray one.

    A key that a rule file or config file in use names is the user's own.
    """
    others = [key for key in keys if key not in _KEYS]
    texts = [path.read_text(errors="replace") for path in sources if others and path.is_file()]
    warnings = []
    for key in others:
        named = re.compile(rf"""["'\[]{re.escape(key)}["'\]]|^{re.escape(key)} *:""", re.MULTILINE)
        if any(map(named.search, texts)):
            continue
        if close := difflib.get_close_matches(key.lower(), _KEYS, n=1, cutoff=_ALIKE):
            raise SetupError(
                f"--config: unknown key '{key}'. Did you mean '{close[0]}'? If it is a key of "
                f'your own rules, name it in the Snakefile, as in config["{key}"].'
            )
        # A rule's script may read it.
        warnings.append(f"--config: '{key}' is no key of spineboard's, and no rule names it.")
    return warnings
