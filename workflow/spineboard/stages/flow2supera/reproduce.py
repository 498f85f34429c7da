"""A reproducer for flow2supera: a flow file in which one row has hits, under its own number."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from spineboard.config import Flow2supera
from spineboard.core.errors import SetupError
from spineboard.formats import flow
from spineboard.stage import reproducer
from spineboard.stage.reproducer import CrashingBatch, Recipe
from spineboard.stages.flow2supera import command_line
from spineboard.stages.flow2supera.markers import END
from spineboard.stages.flow2supera.stage import Flow2superaStage

_INPUT, _CONFIG = "input.hdf5", "config.yaml"
_OUTPUT = f"{reproducer.SCRATCH}/output.root"


def prepare(stage: Flow2superaStage, case: CrashingBatch, bundle: Path) -> Recipe:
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
        arguments=command_line.arguments(_OUTPUT, config, _INPUT, row, 1),
        # Some builds crash at exit on every file, after closing it. That is another bug.
        passed=f"[ -s {_OUTPUT} ] && grep -qF '{END}' {reproducer.LOG}",
        contents=contents,
    )


def convert_again(
    stage: Flow2superaStage, source: Path, rows: Sequence[int], into: Path
) -> list[Path]:
    """Convert each row to a LArCV file of its own. The caller must check what comes out."""
    made = [into / f"row-{row}.root" for row in rows]
    for row, output in zip(rows, made, strict=True):
        command_line.convert(stage, output, source, row, 1)
    return made
