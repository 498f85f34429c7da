"""Read how Snakemake was started, so that suggested commands can start it in the same way."""

import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from spineboard.workflow.settings import ONE_RUN_KEYS

# These choose or force the work of one run.
_FOR_ONE_RUN = {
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
    return words is not None and not any(word.startswith(_RUNS_NOTHING) for word in words)


def read(targets: Collection[str]) -> Launch | None:
    """Return the command line, less its targets and whatever else is for this run alone."""
    if (words := _arguments()) is None:
        return None
    flags: list[str] = []
    config: list[str] = []
    flag = ""
    for word in words:
        if word.startswith("-"):
            flag, equals, value = word.partition("=")
            if flag in _CONFIG:
                config += [value] if equals else []
            elif flag not in _FOR_ONE_RUN:
                flags += [flag, value] if equals and flag == "--profile" else [word]
        elif flag in _CONFIG:
            config.append(word)
        elif (
            flag and flag not in _FOR_ONE_RUN and (word not in targets or flags[-1] == "--profile")
        ):
            flags.append(word)
    if "--profile" not in flags and (profile := os.environ.get("SNAKEMAKE_PROFILE")):
        flags += ["--profile", profile]
    lasting = [word for word in config if word.partition("=")[0] not in ONE_RUN_KEYS]
    return Launch(flags, lasting)
