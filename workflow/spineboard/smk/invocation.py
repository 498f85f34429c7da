"""Read how Snakemake was started, so that suggested commands can start it in the same way."""

import argparse
import functools
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from spineboard.core.errors import SetupError
from spineboard.core.textfile import read_text
from spineboard.smk import internals
from spineboard.smk.settings import ONE_RUN_KEYS

OWN_EXECUTOR = "spineboard"
# Options go by the names that Snakemake's parser gives them, whatever was typed.
PATHS = {"snakefile", "profile", "workflow_profile", "configfile"}
# These choose or force the work of one run. A suggested command starts in the campaign's folder.
FOR_ONE_RUN = {
    *("targets", "directory", "forceall", "force", "forcerun", "prioritize"),
    *("until", "omit_from", "batch", "allowed_rules", "target_jobs"),
}
# With any of these, Snakemake runs no job.
RUNS_NOTHING = {
    *("dryrun", "touch", "lint", "print_compilation", "unlock", "archive", "containerize"),
    *("dag", "d3dag", "rulegraph", "filegraph", "summary", "detailed_summary"),
    *("report", "reporter", "generate_unit_tests", "list_rules", "list_target_rules"),
    *("list_changes", "list_input_changes", "list_params_changes", "list_untracked"),
    *("cleanup_metadata", "cleanup_shadow", "delete_all_output", "delete_temp_output"),
    *("list_conda_envs", "conda_cleanup_envs", "conda_create_envs_only"),
    "container_cleanup_images",
}


class Invocation(NamedTuple):
    """The flags, and the words of `--config` that are not for one run alone."""

    flags: list[str]
    config: list[str]
    # Its words that choose files, and what to do with stale ones.
    for_one_run: list[str]


class _Option(NamedTuple):
    """An option of the command line. `flag` is spelt out, and `values` are as typed."""

    name: str
    flag: str
    values: list[str]


class _Record(argparse.Action):
    """Notes an option, where Snakemake's own action would convert its values."""

    def __call__(self, _: Any, seen: Any, values: Any, flag: str | None = None) -> None:
        typed = [values] if isinstance(values, str) else list(values or ())
        seen.options.append(_Option(self.dest, flag or "", typed))


@functools.cache
def _parser() -> argparse.ArgumentParser:
    """Return a parser with Snakemake's options, so that both split a command line alike."""
    parser = argparse.ArgumentParser(add_help=False)
    for action in internals.command_line_options():
        parser.add_argument(
            *action.option_strings, dest=action.dest, nargs=action.nargs, action=_Record
        )
    return parser


def is_command_line() -> bool:
    """Say whether this is the `snakemake` command, and not a program that uses it as a library."""
    program = Path(sys.argv[0])
    return program.name == "snakemake" or program.parts[-2:] == ("snakemake", "__main__.py")


def _options() -> list[_Option]:
    seen = argparse.Namespace(options=[])
    _parser().parse_known_args(sys.argv[1:], seen)
    return list(seen.options)


def means_to_run() -> bool:
    """Tell from the command line, since Snakemake decides only after it has read the rules."""
    if not is_command_line():
        return False
    names = {option.name for option in _options()}
    if "report_after_run" in names:
        names -= {"report", "reporter"}
    return names.isdisjoint(RUNS_NOTHING)


def refuse_official_executor(executor: str | None) -> None:
    """Refuse `executor: slurm`, which would lose jobs, and `slurm-*`, which would be ignored."""
    changes = []
    if is_command_line():
        for option in _options():
            if option.name == "executor" and option.values == ["slurm"]:
                changes.append(f"`{option.flag} slurm` to `{option.flag} {OWN_EXECUTOR}`")
            elif option.flag.startswith("--slurm-"):
                changes.append(f"`{option.flag}` to `{_renamed(option.flag)}`")
        for path, key, value in internals.profile_settings(sys.argv[1:]):
            if (key, value) == ("executor", "slurm"):
                changes.append(f"`executor: slurm` to `executor: {OWN_EXECUTOR}` {_at(path, key)}")
            elif key.startswith("slurm-"):
                changes.append(f"`{key}` to `{_renamed(key)}` {_at(path, key)}")
    if executor == "slurm" and not changes:
        changes.append(f"the executor `slurm` to `{OWN_EXECUTOR}`")
    if changes:
        raise SetupError(
            "spineboard submits jobs through an executor of its own, so nothing was started. "
            "Change:\n" + "\n".join(f"  {change}" for change in changes)
        )


def _renamed(setting: str) -> str:
    return setting.replace("slurm", OWN_EXECUTOR, 1)


def _at(profile: Path, key: str) -> str:
    lines = enumerate(read_text(profile).splitlines(), 1)
    numbers = [number for number, line in lines if line.startswith(key)]
    return f"on line {numbers[0]} of {profile}" if numbers else f"in {profile}"


def read() -> Invocation | None:
    """Return the command line, less its targets and whatever else is for this run alone."""
    if not is_command_line():
        return None
    options = _options()
    moved = any(option.name == "directory" for option in options)
    flags: list[str] = []
    config: list[str] = []
    given: dict[str, list[str]] = {}
    for name, flag, values in options:
        given[name] = list(map(_as_started, values)) if moved and name in PATHS else values
        if name == "config":
            # As for Snakemake, the last `--config` is the only one.
            config = values
        elif name not in FOR_ONE_RUN:
            flags += _words(flag, given[name])
    if "profile" not in given and (profile := _implied_profile(given.get("workflow_profile"))):
        flags += ["--profile", profile]
    lasting = [word for word in config if word.partition("=")[0] not in ONE_RUN_KEYS]
    choices = [word for word in config if word.startswith(("only=", "sample=", "on_change="))]
    return Invocation(flags, lasting, choices)


def _words(flag: str, values: list[str]) -> list[str]:
    if len(values) == 1 and values[0].startswith("-"):
        return [f"{flag}={values[0]}"]
    return [flag, *values]


def _implied_profile(workflow_profile: list[str] | None) -> str | None:
    """Return the profile of a run without `--profile`. A retry can be given one only that way."""
    if profile := os.environ.get("SNAKEMAKE_PROFILE"):
        return profile
    if not workflow_profile or workflow_profile == ["none"]:
        return None
    places = (workflow_profile[0], os.path.join("profiles", workflow_profile[0]))
    return next(filter(os.path.exists, places), None)


def _as_started(path: str) -> str:
    """Snakemake has left the shell's folder, at which the path starts."""
    whole = os.path.join(os.environ.get("PWD", ""), path)
    return whole if os.path.exists(whole) else path
