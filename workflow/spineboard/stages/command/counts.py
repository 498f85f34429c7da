"""Count the events of an output, if it is in a format that spineboard knows."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from spineboard.core.errors import InputError
from spineboard.formats import events, flow, identities, larcv

IF_SELECTION = "If it is a selection, give the stage a `check`"


def events_in(path: Path) -> int | None:
    """Return the number of events, or None if they cannot be counted."""
    with contextlib.suppress(InputError):
        # Any ROOT file is taken for LArCV by its first bytes, but only that has such trees.
        is_root = events.kind(path) == "larcv"
        if not is_root or any(name.startswith("sparse3d_") for name in larcv.products(path)):
            return events.count(path)
    return None


def _due(path: Path) -> int | None:
    """Return the fewest events that a stage which selects none would write for an input."""
    count = events_in(path)
    if count and events.kind(path) == "flow":
        # flow2supera drops rows on purpose, and in simulation no file shows which.
        return None if flow.is_simulation(path) else count - len(flow.untriggered(path))
    return count


def miscount(outputs: Mapping[str, Path], inputs: Sequence[Path]) -> str | None:
    """Say that a whole file's output has fewer events than any input, or has one twice."""
    for key, path in outputs.items():
        if (held := events_in(path)) is None:
            continue
        counted = [each for each in inputs if events_in(each)]
        alike = [each for each in counted if events.kind(each) == events.kind(path)]
        due = [events_in(each) for each in alike] or list(map(_due, counted))
        if held < (fewest := min(filter(None, due), default=0)):
            return f"{{{key}}} holds {held} of its input's {fewest} events. {IF_SELECTION}"
        if len(counted) == 1 and _repeats(path) and not _repeats(counted[0]):
            return f"{{{key}}} holds an event twice. If that is meant, give the stage a `check`"
    return None


def _repeats(path: Path) -> bool:
    found = identities.triggers(path) or []
    return len(set(found)) < len(found)
