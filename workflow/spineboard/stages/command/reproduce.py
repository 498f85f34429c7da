"""A reproducer for a command: its inputs, its scripts, and the line that ran the one range."""

import os
import shlex
from pathlib import Path

from spineboard.core.errors import SetupError
from spineboard.stage import reproducer
from spineboard.stage.added import outputs
from spineboard.stage.reproducer import CrashingBatch, Recipe
from spineboard.stages.command import script
from spineboard.stages.command.runner import CommandRunner

# Its formats are unknown, so an event cannot be cut out. Larger inputs are linked to.
MOST_BYTES = 64 << 20
_SCRIPT, _COPIES, _WORK = "command.sh", "scripts", f"{reproducer.SCRATCH}/work"


def _take(path: Path, name: str, bundle: Path, recipe: Recipe, what: str) -> str:
    taken = sum((bundle / other).stat().st_size for other in recipe.contents)
    return recipe.add(path, bundle, name, what, copy=taken + path.stat().st_size <= MOST_BYTES)


def _assignment(field: str, names: str | list[str]) -> str:
    """These paths start at the bundle, wherever it is."""
    words = [f'"$PWD"/{shlex.quote(n)}' for n in ([names] if isinstance(names, str) else names)]
    value = words[0] if isinstance(names, str) else f"({' '.join(words)})"
    return f"{script.variable(field)}={value}"


def prepare(runner: CommandRunner, crash: CrashingBatch, bundle: Path) -> Recipe:
    """Put the inputs and the scripts into the bundle."""
    task, stage, settings = crash.task, runner.stage, runner.settings
    assert task is not None
    written = {key: f"{_WORK}/{key}/{path.name}" for key, path in outputs(task).items()}
    if len({path.name for path in outputs(task).values()}) == len(written):
        written = {key: f"{_WORK}/{path.name}" for key, path in outputs(task).items()}
    recipe = Recipe(
        tool=stage.tool,
        usual_command=f"bash {_SCRIPT}",
        variable="COMMAND",
        arguments=[],
        passed=" && ".join(
            ["[ $status = 0 ]", *(f"[ -s {shlex.quote(n)} ]" for n in written.values())]
        ),
        command=["bash", _SCRIPT],
    )
    commands = "\n".join(filter(None, [settings.command.strip(), settings.check]))
    for word in script.local_files(commands, stage.base):
        if not (name := os.path.normpath(word)).startswith(".."):
            what = "a copy, used if the campaign's folder is not there"
            _take(stage.base / word, f"{_COPIES}/{name}", bundle, recipe, what)
    values = runner.values(task, {}, first=min(crash.entries), count=len(crash.entries))
    local: dict[str, str | list[str]] = dict(written)
    if config := stage.config_path:
        local["config"] = _take(config, f"config/{config.name}", bundle, recipe, "its `config`")
    for stage_input in task.io.inputs:
        files, missing = stage_input.find()
        if missing:
            raise SetupError(f"{missing} is gone, and the command reads it. Put it back.")
        what = f"the whole of the input {{{stage_input.key}}}"
        names = []
        for number, path in enumerate(map(Path, files)):
            folder = f"{stage_input.key}-{number}" if stage_input.is_list else stage_input.key
            names.append(_take(path, f"inputs/{folder}/{path.name}", bundle, recipe, what))
        if names:
            local[stage_input.key] = names if stage_input.is_list else names[0]
    base, folders = script.variable(script.BASE), sorted(map(os.path.dirname, written.values()))
    lines = [
        script.STRICT,
        *script.assignments({script.BASE: str(stage.base)}),
        f'[ -d "${base}" ] || {base}="$PWD"/{_COPIES}',
        *script.assignments({key: value for key, value in values.items() if key not in local}),
        *(_assignment(key, names) for key, names in local.items()),
        f"mkdir -p -- {shlex.join(folders)} && cd {_WORK}",
        script.code(commands, values | local, stage.base),
    ]
    (bundle / _SCRIPT).write_bytes(os.fsencode("\n".join([*lines, ""])))
    recipe.contents[_SCRIPT] = "the stage's command, on the entries that failed"
    return recipe
