"""flow2supera's command line, in the form that every version takes."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.process.run import Ran, run_tool
from spineboard.stages.flow2supera.plain_path import plain_path

if TYPE_CHECKING:
    from spineboard.stages.flow2supera.stage import Flow2superaStage


def arguments(output: str, config: str, source: str, skip: int, count: int | None) -> list[str]:
    """Return the arguments that convert `count` rows, or all, after the first `skip`."""
    # The old command line takes its first argument for the output, so -o goes first.
    words = ["-o", output, "-c", config]
    if skip:
        words += ["-s", str(skip)]
    if count is not None:
        words += ["-n", str(count)]
    return [*words, source]


def command(
    stage: "Flow2superaStage", output: Path, source: Path, skip: int, count: int | None
) -> list[str]:
    """Return the whole command, with the stage's config."""
    config = str(stage.config_path or stage.settings.config)
    program = shlex.split(stage.settings.command)
    return [*program, *arguments(str(output), config, str(source), skip, count)]


def convert(stage: "Flow2superaStage", output: Path, source: Path, skip: int, count: int) -> Ran:
    """Convert a few rows outside any attempt. The caller must check what comes out."""
    with plain_path(output.parent) as plain:
        words = command(stage, plain / output.name, source, skip, count)
        mounts = [output.parent, plain.parent, source.parent, source.resolve().parent]
        seconds = stage.recovery.startup_seconds
        return run_tool(stage.settings, words, stage.base, seconds, mounts=mounts)
