"""Group an event's hits into clusters: those that touch, or nearly do."""

import itertools

import numpy as np
from numpy.typing import NDArray

from spineboard.quarantine.search import Hits

# The side of a cell, in pitches of the detector. Hits in neighbouring cells are joined.
_CELL = 2
_AROUND = list(itertools.product((-1, 0, 1), repeat=3))


def _pitch(places: NDArray[np.float64]) -> float:
    """Hits lie on a grid, whose step is the usual gap between two values of a coordinate."""
    gaps = np.concatenate([np.diff(np.unique(axis)) for axis in places.T])
    return float(np.quantile(gaps, 0.25)) if len(gaps) else 1.0


def clusters(hits: NDArray[np.float64]) -> list[Hits]:
    """Return each cluster's rows, ordered along its longest side. Every hit is in one."""
    placed = np.isfinite(hits[:, :3]).all(axis=1)
    cells: dict[tuple[float, ...], list[int]] = {}
    with np.errstate(all="ignore"):
        grid = np.floor(hits[placed, :3] / (_CELL * _pitch(hits[placed, :3])))
        for row, cell in zip(np.flatnonzero(placed).tolist(), grid.tolist(), strict=True):
            cells.setdefault(tuple(cell), []).append(row)
        found = []
        while cells:
            first, rows = cells.popitem()
            waiting = [first]
            while waiting:
                x, y, z = waiting.pop()
                for near in ((x + dx, y + dy, z + dz) for dx, dy, dz in _AROUND):
                    if near in cells:
                        rows += cells.pop(near)
                        waiting.append(near)
            places = hits[rows, :3]
            along = places[:, np.ptp(places, axis=0).argmax()]
            found.append(np.array(rows, np.int64)[along.argsort(kind="stable")])
    return [*found[::-1], *np.flatnonzero(~placed).reshape(-1, 1)]
