"""Shrink the old and the new version of an event to two pictures on the same axes."""

import base64
import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from spineboard.comparison import display
from spineboard.comparison.display import Display
from spineboard.comparison.result import ChangedEvent
from spineboard.core import isolated
from spineboard.formats.framing import frame
from spineboard.report.pictures import FAR, GUILTY, STEPS, Budget, spread

MOST_HITS, MOST_PARTICLES = 4000, 100
# assets/hits.js tells eight shades apart. The first is for hits of no particle.
_SHADE_STEP, _MOST_TYPES = 32, 7


class Drawing(TypedDict):
    """One side. `points` is as in a `Picture`, shaded by type, with crosshairs for vertices."""

    hits: int
    drawn: int
    points: str
    # Each one's type, and the cells of its start and end. The other side lacks the first `unlike`.
    particles: list[tuple[str, list[int], list[int]]]
    unlike: int
    counts: dict[str, int]


class Pair(TypedDict):
    """Two drawings in one cube, of side `span` from the corner `low`."""

    low: list[float]
    span: float
    # The types that have a shade, in its order.
    types: list[str]
    sides: list[Drawing]


def fetch(events: Sequence[ChangedEvent]) -> list[Pair | str]:
    """Return a pair for each event, or why there is none."""
    with contextlib.closing(isolated.results(_read, events, Budget().seconds_each)) as results:
        return [
            f"the reader died ({result.how})" if isinstance(result, isolated.Died) else result
            for result in results
        ]


def _read(event: ChangedEvent) -> Pair | str:
    try:
        sides = display.read(event.old), display.read(event.new)
    except Exception as error:
        return f"it could not be read ({type(error).__name__})"
    return shrink(*sides)


def shrink(old: Display, new: Display) -> Pair | str:
    """Frame all that either side has a position for."""
    pieces = [piece for side in (old, new) for piece in _positions(side)]
    positions = np.concatenate(pieces)
    is_placed = np.isfinite(positions).all(axis=1)
    if not is_placed.any():
        return "neither output holds a position for it"
    low, span, places, far = frame(positions[is_placed])
    # Each row is x, y, z and whether it is far. A row with no position stays negative.
    cells = np.full((len(positions), 4), -1)
    cells[is_placed] = np.column_stack([(places * STEPS).round(), far])
    split = np.split(cells, np.cumsum([len(piece) for piece in pieces[:-1]]))
    old_cells, new_cells = split[:4], split[4:]

    types = sorted({*old.types, *new.types})[:_MOST_TYPES]
    old_lines, new_lines = _lines(old, *old_cells[2:]), _lines(new, *new_cells[2:])
    sides = [
        _drawing(old, types, *old_cells[:2], old_lines, new_lines),
        _drawing(new, types, *new_cells[:2], new_lines, old_lines),
    ]
    return Pair(low=low, span=span, types=types, sides=sides)


def _positions(side: Display) -> list[NDArray[np.float64]]:
    return [side.hits[:, :3], side.vertices, side.starts, side.ends]


_Line = tuple[str, tuple[int, ...], tuple[int, ...]]


def _lines(side: Display, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> list[_Line]:
    """Return each particle that has a start. One with no end, such as a shower, ends there."""
    return [
        (kind, tuple(start[:3]), tuple((end if end[0] >= 0 else start)[:3]))
        for kind, start, end in zip(side.types, starts.tolist(), ends.tolist(), strict=True)
        if start[0] >= 0
    ]


def _drawing(
    side: Display,
    types: list[str],
    hits: NDArray[np.int64],
    vertices: NDArray[np.int64],
    lines: list[_Line],
    other_lines: list[_Line],
) -> Drawing:
    shade_of = {kind: _SHADE_STEP * number for number, kind in enumerate(types, 1)}
    # A hit of no particle has the row -1, and so takes the last shade here.
    shades = np.array([*(shade_of.get(kind, 0) for kind in side.types), 0])[side.particle]
    hits = np.column_stack([hits[:, :3], np.where(hits[:, 3] > 0, FAR, shades)])
    hits = hits[spread(np.flatnonzero(hits[:, 0] >= 0), MOST_HITS)]
    vertices = vertices[vertices[:, 0] >= 0][:MOST_PARTICLES]
    vertices[:, 3] = GUILTY
    shared = set(other_lines)
    lines = sorted(lines, key=lambda line: line in shared)[:MOST_PARTICLES]
    return Drawing(
        hits=len(side.hits),
        drawn=len(hits),
        points=base64.b64encode(np.vstack([hits, vertices]).astype(np.uint8).tobytes()).decode(),
        particles=[(kind, list(start), list(end)) for kind, start, end in lines],
        unlike=sum(line not in shared for line in lines),
        counts=dict(Counter(side.types).most_common(MOST_PARTICLES)),
    )
