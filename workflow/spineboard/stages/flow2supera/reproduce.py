"""A reproducer for flow2supera: a flow file in which one row has hits, under its own number."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from spineboard.config import Flow2supera
from spineboard.core.errors import SetupError
from spineboard.formats import flow
from spineboard.stage import recipe
from spineboard.stage.recipe import Crash, Recipe
from spineboard.stage.run import run_tool
from spineboard.stages.flow2supera.plain_path import plain_path
from spineboard.stages.flow2supera.stage import Flow2superaStage

_INPUT, _CONFIG = "input.hdf5", "config.yaml"
_OUTPUT = f"{recipe.SCRATCH}/output.root"


def _arguments(output: str, config: str, row: int, source: str) -> list[str]:
    # The old command line takes its first argument for the output, so -o goes first.
    return ["-o", output, "-c", config, "-s", str(row), "-n", "1", source]


def prepare(stage: Flow2superaStage, case: Crash, bundle: Path) -> Recipe:
    """Put the input and the config into the bundle."""
    if len(case.entries) != 1:
        raise SetupError("flow2supera was not on any one row when it failed. Pass on its log.")
    (row,) = case.entries
    flow.extract_row(case.source, row, bundle / _INPUT)
    contents = {_INPUT: f"a flow file in which only row {row} has hits and truth"}
    config = stage.settings.config
    if path := stage.config_path:
        shutil.copyfile(path, bundle / _CONFIG)
        config, contents[_CONFIG] = _CONFIG, "flow2supera's config"
    return Recipe(
        tool="flow2supera",
        usual_command=Flow2supera.model_fields["command"].default,
        variable="FLOW2SUPERA",
        arguments=_arguments(_OUTPUT, config, row, _INPUT),
        # Some builds crash at exit on every file, after closing it. That is another bug.
        passed=f"[ -s {_OUTPUT} ] && grep -qF '[run_supera] Total processing time' {recipe.LOG}",
        contents=contents,
    )


def convert_again(
    stage: Flow2superaStage, source: Path, rows: Sequence[int], into: Path
) -> list[Path]:
    """Convert each row to a LArCV file of its own. The caller must check what comes out."""
    settings, config = stage.settings, stage.config_path
    made = []
    with plain_path(into) as plain:
        mounts = [into, plain.parent, source.parent, source.resolve().parent]
        for row in rows:
            name = f"row-{row}.root"
            words = _arguments(str(plain / name), str(config or settings.config), row, str(source))
            command, seconds = (
                [*shlex.split(settings.command), *words],
                stage.recovery.startup_seconds,
            )
            run_tool(settings, command, stage.base, seconds, mounts=mounts)
            made.append(into / name)
    return made
