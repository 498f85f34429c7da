"""Count the events of an output, if it is in a format that spineboard knows."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from spineboard.core.errors import InputError
from spineboard.formats import events, larcv

IF_SELECTION = "If it is a selection, give the stage a `check`"


def events_in(path: Path) -> int | None:
    """Return the number of events, or None if they cannot be counted."""
    with contextlib.suppress(InputError):
        # Any ROOT file is taken for LArCV by its first bytes, but only that has such trees.
        is_root = events.kind(path) == "larcv"
        if not is_root or any(name.startswith("sparse3d_") for name in larcv.products(path)):
            return events.count(path)
    return None


def shortfall(product: Path, inputs: Iterable[Path]) -> str | None:
    """Say that a whole file's product has fewer events than every input of its own format."""
    if (held := events_in(product)) is None:
        return None
    counts = {path: events_in(path) for path in inputs}
    due = [n for path, n in counts.items() if n and events.kind(path) == events.kind(product)]
    if due and held < min(due):
        return f"{{output}} holds {held} of its input's {min(due)} events. {IF_SELECTION}"
    return None
