"""Every file of a campaign, and where its products and its state go."""

import dataclasses
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from spineboard import config as configuration
from spineboard.campaign import inputs
from spineboard.campaign.inputs import File
from spineboard.campaign.templates import Template
from spineboard.config import Config, Tool
from spineboard.core.errors import SetupError
from spineboard.core.task import Task, default_state_root
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.supervisor.options import Options

__all__ = ["Campaign", "File"]


class Campaign:
    """A config and its inputs. Making one reads nothing and writes nothing."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.stages = tuple(name for name, kind in STAGES.items() if getattr(config, kind.block))
        self.output_dir = Path(inputs.absolute(config.output_dir, config.folder))
        self.state_root = (
            Path(inputs.absolute(config.state_dir, config.folder))
            if config.state_dir
            else default_state_root(self.output_dir)
        )
        self.outputs: dict[str, Template] = {}
        self.logs: dict[str, Template] = {}
        for stage in self.stages:
            tool, block = self.tool(stage), STAGES[stage].block
            output = tool.output or "{name}" + STAGES[stage].ending
            self.outputs[stage] = Template(output, self.output_dir, f"{block}.output")
            if tool.log:
                self.logs[stage] = Template(tool.log, self.output_dir, f"{block}.log")

    @classmethod
    def load(cls, path: Path = Path("config.yaml")) -> Self:
        """Read the campaign's config."""
        return cls(configuration.load(path))

    def tool(self, stage: str) -> Tool:
        """Return a stage's block of the config."""
        tool: Tool | None = getattr(self.config, STAGES[stage].block)
        if tool is None:
            raise SetupError(
                f"this campaign has no {stage} stage. Add a `{STAGES[stage].block}` block."
            )
        return tool

    def files(self) -> list[File]:
        """Return the inputs in name order. They are listed once for each `Campaign`."""
        return self._files

    @cached_property
    def _files(self) -> list[File]:
        # Inputs and outputs may share a folder, and a product is never an input.
        endings = tuple(STAGES[stage].ending for stage in self.stages)
        found = inputs.find(self.config, self.state_root)
        found = [file for file in found if not file.path.endswith(endings)]
        made = [[self.output(file, stage) for file in found] for stage in self.stages]
        products = {path for paths in made for path in paths}
        kept = []
        for file, *outputs in zip(found, *made, strict=True):
            if file.path in outputs:
                raise SetupError(f"{file.path} would be its own output. Change `output_dir`.")
            if file.path not in products:
                kept.append((file, outputs))
        _refuse_sharing((file, key) for file, outputs in kept for key in (*outputs, file.name))
        return [file for file, _ in kept]

    def output(self, file: File, stage: str) -> str:
        """Return a product's absolute path as text, which is much cheaper than a `Task`."""
        return self.outputs[stage].fill(file)

    def state(self, file: File, stage: str) -> str:
        """Return the file's state folder for a stage, as text."""
        return f"{self.state_root}/{stage}/{file.name}"

    def task(self, file: File, stage: str) -> Task:
        """Describe one file at one stage."""
        converted = stage != self.stages[0]
        state = Path(self.state(file, stage))
        log = Path(self.logs[stage].fill(file)) if stage in self.logs else None
        return Task(
            name=file.name,
            source=Path(self.output(file, "convert")) if converted else file.source,
            output=Path(self.output(file, stage)),
            state=state,
            upstream=Path(self.state(file, "convert")) if converted else None,
            log_dir=log.parent if log else state,
            log=log,
        )

    def stage(self, name: str, gpu: str | None = None) -> Stage:
        """Make a stage. Each `Supervisor` needs its own."""
        config = self.config
        return STAGES[name](self.tool(name), config.folder, self.state_root, gpu, config.recovery)

    def options(self, **changes: Any) -> Options:
        """Return the supervisor's options as the config has them, but for `changes`."""

        config = self.config
        options = Options(config.recovery, config.site_patterns(), config.on_change, campaign=True)
        return dataclasses.replace(options, **changes)


def _refuse_sharing(claims: Iterable[tuple[File, str]]) -> None:
    owners: dict[str, File] = {}
    for file, key in claims:
        if (other := owners.get(key)) is file:
            raise SetupError(f"both stages would write {key}. Give each its own `output`.")
        if other:
            what = "output" if os.path.isabs(key) else "name"
            raise SetupError(
                f"{other.path} and {file.path} would share the {what} {key}. Leave one out, or "
                "set `input_root` to a folder above both, so that their sub-folders are kept."
            )
        owners[key] = file
