"""Shrink the old and the new version of an event to two pictures on the same axes."""

import base64
import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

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
# These have the same colour in every event.
_USUAL_TYPES = ("muon", "photon", "proton", "electron", "pion", "kaon")

# A particle's type, and the cells of its start and its end.
_Line = tuple[str, tuple[int, ...], tuple[int, ...]]


class Drawing(TypedDict):
    """One side. `points` is as in a `Picture`, shaded by type, with crosshairs for vertices."""

    hits: int
    drawn: int
    points: str
    # The other side lacks the first `unlike` of these.
    particles: list[_Line]
    unlike: int
    counts: dict[str, int]


class Pair(TypedDict):
    """Two drawings in one cube, of side `span` from the corner `low`."""

    low: list[float]
    span: float
    # The types that have a shade, in its order.
    types: list[str]
    sides: list[Drawing]


class _Cells(NamedTuple):
    """One side's places in the cube: x, y, z and whether it is far. -1 is for no position."""

    hits: NDArray[np.int64]
    vertices: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]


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
    pieces = []
    for side in old, new:
        pieces += [side.hits[:, :3], side.vertices, side.starts, side.ends]
    positions = np.concatenate(pieces)
    is_placed = np.isfinite(positions).all(axis=1)
    if not is_placed.any():
        return "neither output holds a position for it"
    low, span, places, far = frame(positions[is_placed])
    cells = np.full((len(positions), 4), -1)
    cells[is_placed] = np.column_stack([(places * STEPS).round(), far])
    split = np.split(cells, np.cumsum([len(piece) for piece in pieces[:-1]]))
    old_cells, new_cells = _Cells(*split[:4]), _Cells(*split[4:])

    types = [*_USUAL_TYPES, *sorted({*old.types, *new.types} - {*_USUAL_TYPES})][:_MOST_TYPES]
    sides = [
        _drawing(old, old_cells, types, set(_lines(new, new_cells))),
        _drawing(new, new_cells, types, set(_lines(old, old_cells))),
    ]
    return Pair(low=low, span=span, types=types, sides=sides)


def _lines(side: Display, cells: _Cells) -> list[_Line]:
    """Return each particle that has a start. One with no end, such as a shower, ends there."""
    rows = zip(side.types, cells.starts.tolist(), cells.ends.tolist(), strict=True)
    return [
        (kind, tuple(start[:3]), tuple((end if end[0] >= 0 else start)[:3]))
        for kind, start, end in rows
        if start[0] >= 0
    ]


def _drawing(side: Display, cells: _Cells, types: list[str], shared: set[_Line]) -> Drawing:
    """Draw one side. `shared` has the other side's particles."""
    shade_of = {kind: _SHADE_STEP * number for number, kind in enumerate(types, 1)}
    # A hit of no particle has the row -1, and so takes the last shade here.
    shades = np.array([*(shade_of.get(kind, 0) for kind in side.types), 0])[side.particle]
    hits = np.column_stack([cells.hits[:, :3], np.where(cells.hits[:, 3] > 0, FAR, shades)])
    hits = hits[spread(np.flatnonzero(hits[:, 0] >= 0), MOST_HITS)]
    vertices = cells.vertices[cells.vertices[:, 0] >= 0][:MOST_PARTICLES]
    vertices[:, 3] = GUILTY
    lines = sorted(_lines(side, cells), key=lambda line: line in shared)[:MOST_PARTICLES]
    return Drawing(
        hits=len(side.hits),
        drawn=len(hits),
        points=base64.b64encode(np.vstack([hits, vertices]).astype(np.uint8).tobytes()).decode(),
        particles=lines,
        unlike=sum(line not in shared for line in lines),
        counts=dict(Counter(side.types).most_common(MOST_PARTICLES)),
    )
