"""The stages themselves, one package for each tool, and the registry that finds them.

`flow2supera` and `spine` are built in, and `command` runs any block under the config's `stages`.
Each starts at its `stage.py`. The interface that they implement is in `spineboard.stage`.
"""

import functools
from importlib.metadata import entry_points

from spineboard import config
from spineboard.config import StageBlock
from spineboard.config.stages import COMMAND
from spineboard.core.errors import SetupError
from spineboard.stage.added import AddedStage
from spineboard.stage.base import Stage
from spineboard.stages.command.stage import CommandStage
from spineboard.stages.flow2supera.stage import Flow2superaStage
from spineboard.stages.spine.stage import SpineStage

GROUP = "spineboard.stages"
STAGES: dict[str, type[Stage]] = {kind.name: kind for kind in (Flow2superaStage, SpineStage)}


@functools.cache
def _of_type(name: str) -> type[AddedStage]:
    if name == COMMAND:
        return CommandStage
    points = entry_points(group=GROUP)
    if name not in points.names:
        raise SetupError(
            f"no installed package offers the type '{name}'. Install it beside spineboard, or "
            f"choose one of {', '.join([COMMAND, *sorted(points.names)])}."
        )
    try:
        kind = points[name].load()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise SetupError(f"the type '{name}' does not load ({cause}). Fix its package.") from None
    if not (isinstance(kind, type) and issubclass(kind, AddedStage)):
        raise SetupError(f"the type '{name}' is no subclass of AddedStage. Fix its package.")
    return kind


def added(name: str, block: dict[str, object]) -> tuple[type[Stage], StageBlock]:
    """Return an added stage's own class, and its block as that class's schema reads it."""
    key = f"stages.{name}"
    try:
        kind = _of_type(str(block.get("type", COMMAND)))
    except SetupError as error:
        raise SetupError(f"{key}.type: {error}") from None
    settings = config.validate(kind.schema, block, key)
    assert isinstance(settings, StageBlock)
    names = {"name": name, "block": key, "tool": name}
    return type(kind.__name__, (kind,), names | kind.traits(settings)), settings
