"""Read how Snakemake was started, so that suggested commands can start it in the same way."""

import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from spineboard.workflow.settings import ONE_RUN_KEYS

_DIRECTORY = ("-d", "--directory")
_PATHS = ("-s", "--snakefile", "--profile", "--workflow-profile", "--configfile", "--configfiles")
_SHORT_WITH_VALUE = set("cjdsCRUOPeTw")
# These choose or force the work of one run. A suggested command starts in the campaign's folder.
_FOR_ONE_RUN = {
    *_DIRECTORY,
    *("-F", "--forceall", "-f", "--force", "-R", "--forcerun"),
    *("-U", "--until", "-O", "--omit-from", "--batch", "--"),
}
# With any of these, Snakemake runs no job.
_RUNS_NOTHING = (
    *("-n", "--dry", "--touch", "--lint", "--list", "--dag", "--d3dag", "--rulegraph", "--print-c"),
    *("--filegraph", "--summary", "--detailed", "--report", "--unlock", "--cleanup", "--delete"),
)
_CONFIG = ("-C", "--config")


class Launch(NamedTuple):
    """The flags, and the words of `--config` that are not for one run alone."""

    flags: list[str]
    config: list[str]


def _arguments() -> list[str] | None:
    """Return None where a program uses Snakemake as a library."""
    program = Path(sys.argv[0])
    if program.name == "snakemake" or program.parts[-2:] == ("snakemake", "__main__.py"):
        return sys.argv[1:]
    return None


def means_to_run() -> bool:
    """Tell from the command line, since Snakemake decides only after it has read the rules."""
    words = _arguments()
    return words is not None and not any(
        flag.startswith(_RUNS_NOTHING) for flag, *_ in _groups(words)
    )


def _groups(words: list[str]) -> list[list[str]]:
    """Put each flag with the words after it. The first group has the words before any flag."""
    groups: list[list[str]] = [[""]]
    for word in words:
        if not word.startswith("-"):
            groups[-1].append(word)
        elif word.startswith("--"):
            groups.append(word.split("=", 1))
        elif word[1:2] in _SHORT_WITH_VALUE:
            groups.append(list(filter(None, [word[:2], word[2:]])))
        else:
            groups += ([f"-{letter}"] for letter in word[1:])
    return groups


def read(targets: Collection[str]) -> Launch | None:
    """Return the command line, less its targets and whatever else is for this run alone."""
    if (words := _arguments()) is None:
        return None
    first, *groups = _groups(words)
    # Any other target follows the values of some flag.
    for target in set(targets) - set(first):
        if group := next((group for group in reversed(groups) if target in group[1:]), None):
            del group[len(group) - 1 - group[::-1].index(target)]
    moved = any(flag in _DIRECTORY for flag, *_ in groups)
    flags: list[str] = []
    config: list[str] = []
    for flag, *values in groups:
        if flag in _CONFIG:
            config += values
        elif flag not in _FOR_ONE_RUN:
            flags += [flag, *(map(_as_started, values) if moved and flag in _PATHS else values)]
    if "--profile" not in flags and (profile := os.environ.get("SNAKEMAKE_PROFILE")):
        flags += ["--profile", profile]
    lasting = [word for word in config if word.partition("=")[0] not in ONE_RUN_KEYS]
    return Launch(flags, lasting)


def _as_started(path: str) -> str:
    """Snakemake has left the shell's folder, at which the path starts."""
    whole = os.path.join(os.environ.get("PWD", ""), path)
    return whole if os.path.exists(whole) else path
