"""Where a retry or an export gets its tools: the campaign's config, or what the state recorded."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from spineboard import config
from spineboard.campaign import sidecar
from spineboard.campaign.layout import Campaign, File
from spineboard.config import Flow2supera, Spine
from spineboard.core.records import Summary
from spineboard.core.task import Task
from spineboard.stage.base import Stage
from spineboard.stages.flow2supera.stage import Flow2superaStage
from spineboard.stages.spine.stage import SpineStage
from spineboard.supervisor.options import Options


def anchored(command: str, folder: Path) -> list[str]:
    """Split a command, and make the files that it names independent of the working folder."""
    words = shlex.split(command)
    # A first word without a slash is looked up on the PATH.
    return [
        os.path.abspath(folder / word)
        if (at or "/" in word) and os.path.isfile(folder / word)
        else word
        for at, word in enumerate(words)
    ]


def _state_root(folder: Path, made: Summary) -> Path:
    """A campaign's state folder has the file's own sub-folders. A standalone one has none."""
    name = Path(made["name"])
    return folder.parents[1 if name.is_absolute() else len(name.parts)]


def recorded_stage(folder: Path, made: Summary, changes: Mapping[str, Any] = {}) -> Stage:
    """Make the stage that last ran on a file, but for `changes` to its block of the config."""
    values = {**made["tool"], **changes}
    return _stage(made["stage"], values, Path(made["base"]), _state_root(folder, made))


def _stage(name: str, values: Mapping[str, Any], base: Path, root: Path) -> Stage:
    origin = f"the settings of the {name} stage"
    if name == "infer":
        return SpineStage(config.validate(Spine, values, origin), base, root)
    return Flow2superaStage(config.validate(Flow2supera, values, origin), base, root)


@dataclass
class Tools:
    """A retry's settings. `changes` holds the command line's, for each stage."""

    campaign: Campaign | None = None
    changes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    gpu: str | None = None

    @cached_property
    def _files(self) -> dict[str, File]:
        return {file.name: file for file in self.campaign.files()} if self.campaign else {}

    def _file(self, made: Summary) -> File | None:
        ours = self.campaign and made["stage"] in self.campaign.stages
        return self._files.get(made["name"]) if ours else None

    def stage(self, folder: Path, made: Summary) -> Stage:
        """Make the stage that retries a file."""
        name, campaign = made["stage"], self.campaign
        changes = self.changes.get(name, {})
        if campaign is None or name not in campaign.stages:
            stage = recorded_stage(folder, made, changes)
        else:
            values = campaign.tool(name).model_dump(mode="json") | dict(changes)
            stage = _stage(name, values, campaign.config.folder, campaign.state_root)
        stage.gpu = self.gpu
        return stage

    def task(self, folder: Path, made: Summary, upstream: Path | None) -> Task:
        """Describe the file as it was run."""
        if self.campaign and (file := self._file(made)):
            return self.campaign.task(file, made["stage"])
        source, output = Path(made["source"]), Path(made["output"])
        return Task(made["name"], source, output, folder, upstream, log_dir=folder)

    def options(self) -> Options:
        """Return the limits of recovery and the site's patterns."""
        return self.campaign.options(campaign=False) if self.campaign else Options()

    def write_sidecars(self, made: Summary, upstream: Summary | None) -> None:
        """Make an output's sidecar describe it as it is now."""
        if self.campaign and (file := self._file(made)):
            sidecar.write(self.campaign, file)
        else:
            sidecar.refresh(made, upstream)
