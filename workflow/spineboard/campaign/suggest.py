"""Commands to suggest. Each can be pasted, and starts Snakemake as the operator last did."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, NotRequired

from typing_extensions import TypedDict

from spineboard.campaign.file_set import FileSet
from spineboard.config import Config
from spineboard.config.tools import WITHHELD, is_secret
from spineboard.core import stored
from spineboard.core.fingerprint import token
from spineboard.site import PROFILE

# What is known of the campaign as a whole, wherever its config puts the state.
OWN = ".spineboard"
_TAKE_STATE = ("status", "log", "verify", "quarantine", "report")


class Step(NamedTuple):
    """One thing to do. It reads as `text`, then the command in backticks, then `after`."""

    text: str = ""
    command: str | None = None
    after: str = ""
    # Another way out, which gets a sentence of its own. Any other step follows the one before.
    is_alternative: bool = False

    def __str__(self) -> str:
        return f"{self.text}`{self.command}`{self.after}" if self.command else self.text


def sentence(steps: Iterable[Step]) -> str:
    """Join steps into one instruction, with no full stop."""
    text = ""
    for step in steps:
        if text:
            text += ". " if step.is_alternative else ", then "
        text += str(step)
    return text


class StoredInvocation(TypedDict):
    """Snakemake's flags, and the `KEY=VALUE` words of its `--config` that are worth repeating."""

    format: int
    flags: list[str]
    config: list[str]
    # The settings that those words gave.
    settings: NotRequired[str]


def _path(file_set: FileSet) -> Path:
    return file_set.folder / OWN / "launch.json"


def _settings(file_set: FileSet) -> str:
    return token("c", repr(file_set.config)) if file_set.config else ""


def _without_secret(word: str) -> str:
    """These words are shown by `status`, and in the report."""
    key, _, value = word.partition("=")
    sets_env = key in Config.model_fields and re.search(r"""\b(env|prelude)['" ]*:""", value)
    return f"{key}={WITHHELD}" if sets_env or key == "notify" or is_secret(key) else word


def last_launch(file_set: FileSet) -> StoredInvocation | None:
    """Return how the latest run was started, if that is on record."""
    if launch := stored.load_cache(_path(file_set), StoredInvocation):
        launch["config"] = list(map(_without_secret, launch["config"]))
    return launch


def remember(file_set: FileSet, flags: list[str], config: list[str] | None) -> None:
    """Record how a run was started. With no `config`, that of the run before stays."""
    launch = last_launch(file_set) or StoredInvocation(format=stored.FORMAT, flags=flags, config=[])
    # One trial by hand must not send all later work to the login node.
    if "--profile" in flags or "--profile" not in launch["flags"]:
        launch["flags"] = flags
    if config is not None:
        launch |= {"config": list(map(_without_secret, config)), "settings": _settings(file_set)}
    with contextlib.suppress(OSError):
        stored.save(_path(file_set), launch)


class Commands:
    """Writes a campaign's command lines. With `anywhere`, each first goes to its folder."""

    def __init__(self, file_set: FileSet, anywhere: bool = False) -> None:
        self._file_set = file_set
        # Files that were run one by one have no campaign for Snakemake to run.
        self.is_campaign = file_set.config is not None
        goes = anywhere and self.is_campaign
        self.lead = f"cd {shlex.quote(str(file_set.folder))} && " if goes else ""

    @cached_property
    def _launch(self) -> StoredInvocation:
        if launch := last_launch(self._file_set):
            return launch
        # With no record, err towards Slurm: without a profile the tools would run on a login node.
        folder, is_new = self._file_set.folder, not self._file_set.state_root.exists()
        has_used_slurm = (folder / ".snakemake/slurm_logs").is_dir()
        on_slurm = has_used_slurm or (is_new and shutil.which("sbatch"))
        flags = ["--profile", PROFILE] if on_slurm and (folder / PROFILE).is_dir() else []
        return StoredInvocation(format=stored.FORMAT, flags=flags, config=[])

    @property
    def profile(self) -> str | None:
        """The profile that runs are started with."""
        flags = self._launch["flags"]
        return flags[flags.index("--profile") + 1] if "--profile" in flags[:-1] else None

    @cached_property
    def unseen(self) -> list[str]:
        """The words by which the last run had other settings than this campaign has."""
        if self._launch.get("settings") == _settings(self._file_set):
            return []
        ours = {"spineboard", *Config.model_fields} - {"on_change"}
        return [word for word in self._launch["config"] if word.partition("=")[0] in ours]

    def snakemake(self, **config: str | None) -> str:
        """Return the command that runs the campaign, with these keys set or unset for one run."""
        before = (word.split("=", 1) for word in self._launch["config"] if word not in self.unseen)
        values = dict(before) | config
        given = [f"{key}={value}" for key, value in values.items() if value is not None]
        settings = ["--config", *given] if given else []
        return self.lead + shlex.join(["snakemake", *self._launch["flags"], *settings])

    def spineboard(self, *words: str) -> str:
        """Return one of our own commands. A retry gets the profile, since it runs the tools."""
        if not self.is_campaign and words[0] in _TAKE_STATE:
            words += ("--state", str(self._file_set.state_root))
        elif words[:2] == ("quarantine", "retry") and self.profile and "--profile" not in words:
            words += ("--profile", self.profile)
        return self.lead + shlex.join(["spineboard", *words])

    def compare_with_reused(self) -> str | None:
        """Return the command that compares the campaign with the one that it reuses, if any."""
        if not (old := self._file_set.reuse):
            return None
        return self.spineboard("compare", os.path.relpath(old.folder, self._file_set.folder), ".")

    def for_stale(self, **config: str) -> Step:
        """Return what to do about stale files. `config` may choose some of them."""
        if not self.is_campaign:
            return Step("undo the change, or run the same command with `--on-change redo`")
        redo = self.snakemake(**config, on_change="redo")
        return Step("undo the change, or make them again with ", redo)
