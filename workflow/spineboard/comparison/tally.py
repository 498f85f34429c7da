"""Add up what was measured, in sums whose size does not depend on the number of events."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spineboard.comparison import fields, histograms
from spineboard.comparison.histograms import Sketch
from spineboard.comparison.measuring import ROUNDING, Measurement, Values
from spineboard.comparison.result import Kind
from spineboard.formats.spine_hdf5.tables import Rows

# A value has moved if it changed by more than its quantity's tolerance, which is one of these.
TOLERANCES = (ROUNDING, 5e-4, 2e-3, 5e-3, 2e-2, 5e-2)
# A network only chooses among the hits, so they have less.
DEFAULT_TOLERANCE, _OF_HITS = 5e-3, 2e-3
# With no rerun, as many values may move as this share of the objects, but never most of them.
_SHARE_OF_OBJECTS, _MOST_SHARE = 5e-3, 0.25


class Noise(NamedTuple):
    """How much one quantity differs between two runs of the same settings.

    With no rerun the two shares are None, and follow from the number of objects.
    """

    tolerance: float = DEFAULT_TOLERANCE
    # The share of values that may move, and the chance that an event has more than that.
    moved: float | None = None
    chance: float | None = None
    # The chance of a gross change in an event.
    gross: float = 1e-5

    @property
    def shift_floor(self) -> float:
        """Noise that scatters the values widely still leaves their mean in place."""
        return min(self.tolerance, DEFAULT_TOLERANCE)

    def floor(self, compared: Rows, objects: Rows) -> Rows:
        """Return how many of the compared values may move."""
        if self.moved is not None:
            return self.moved * compared
        allowed = _SHARE_OF_OBJECTS * np.maximum(objects, compared)
        floor: Rows = np.minimum(allowed, _MOST_SHARE * compared)
        return floor


def noise_for(name: str, measured: Mapping[str, Noise]) -> Noise:
    """Return what a rerun has shown of a quantity, or else the default."""
    return measured.get(name, Noise(_OF_HITS) if fields.is_of_hits(name) else Noise())


class Sums(NamedTuple):
    """The sums over events of one quantity."""

    old_count: float
    new_count: float
    old_sum: float
    new_sum: float
    old_magnitude: float
    # The values that have a partner, the events that have any, and those events' objects.
    compared: float
    events: float
    objects: float
    # The values that moved, how many may, and the sum of their changes.
    moved: float
    floor: float
    distance: float
    # The events with any value that moved, with more than may, and with a gross change.
    touched: float
    notable: float
    gross: float
    # Of the events that changed, those whose mean rose and fell.
    up: float
    down: float
    # The events that have a mean on both sides, and the sum of its change: from -1 to 1 for each.
    with_means: float
    drift: float
    # The sum of its plain relative change, which is infinite if one rose from 0.
    relative: float
    # The values that differ, but only by rounding.
    rounded: float


class PerEvent(NamedTuple):
    """One quantity in each event of a block. A mean is NaN if there is none."""

    name: str
    old: Rows
    new: Rows
    moved: Rows
    score: Rows


@dataclass
class QuantityTally:
    """All that is kept of one quantity."""

    kind: Kind
    depth: tuple[int, ...]
    sums: Sums
    # For each of `TOLERANCES`, the values and the events that moved by more.
    ladder: Rows
    sketches: list[Sketch]
    labels: list[Counter[str]]

    def add(self, other: "QuantityTally") -> None:
        self.sums = Sums._make(a + b for a, b in zip(self.sums, other.sums, strict=True))
        self.ladder = self.ladder + other.ladder
        self.sketches = [a.joined(b) for a, b in zip(self.sketches, other.sketches, strict=False)]
        if self.labels and other.labels:
            histograms.add_labels(self.labels[0], self.labels[1], other.labels)


def add_all(total: dict[str, QuantityTally], more: dict[str, QuantityTally]) -> None:
    """Add one set of tallies to another."""
    for name, tally in more.items():
        if name in total:
            total[name].add(tally)
        else:
            total[name] = tally


def tally(measured: Measurement, noise: Noise, objects: Rows) -> tuple[QuantityTally, PerEvent]:
    """Sum a block of events. `objects` counts each event's decisions that could flip."""
    size, compared, changes = len(objects), measured.compared, measured.changes
    is_number = measured.kind != "category"

    def totals(side: Values) -> tuple[Rows, Rows, Rows]:
        """Return each event's number of values, their sum, and that of their magnitudes."""
        counts = np.bincount(side.events, minlength=size)
        if not is_number:
            return counts, np.full(size, np.nan), np.full(size, np.nan)
        values = side.values.astype(float)
        sums, sizes = (np.bincount(side.events, own, size) for own in (values, np.abs(values)))
        return counts, sums, sizes

    old_count, old_sum, old_size = totals(measured.old)
    new_count, new_sum, new_size = totals(measured.new)
    old_mean, new_mean = old_sum / old_count, new_sum / new_count
    drift = np.nan_to_num((new_mean - old_mean) / (old_size / old_count + new_size / new_count))
    relative = np.where(drift, (new_mean - old_mean) / (old_size / old_count), 0)
    by_tolerance = np.array(
        [np.bincount(changes.events[changes.values > t], minlength=size) for t in TOLERANCES]
    )
    moved = by_tolerance[TOLERANCES.index(noise.tolerance)]
    beyond = changes.values > noise.tolerance
    distance = np.bincount(changes.events[beyond], changes.values[beyond], size)
    floor = noise.floor(compared, objects)
    has_changed = (moved > 0) | (2 * np.abs(drift) > noise.shift_floor)
    sums = (
        *(old_count, new_count, old_sum, new_sum, old_size),
        *(compared, compared > 0, objects[compared > 0]),
        *(moved, floor, distance),
        *(moved > 0, moved > floor, measured.gross),
        *(has_changed & (drift > 0), has_changed & (drift < 0)),
        *((old_count > 0) & (new_count > 0), drift, relative),
        changes.values <= ROUNDING,
    )
    ladder = np.column_stack([by_tolerance.sum(axis=1), (by_tolerance > 0).sum(axis=1)])
    sketches, labels = [], []
    sides = measured.old.values, measured.new.values
    if measured.kind == "category":
        labels = [Counter[str](), Counter[str]()]
        counted = [histograms.count_labels(values, measured.labels) for values in sides]
        histograms.add_labels(labels[0], labels[1], counted)
    elif measured.kind != "unset":
        sketches = [Sketch.of(values) for values in sides]

    summed = Sums._make(float(part.sum()) for part in sums)
    shares = moved / np.maximum(compared, 1)
    score = distance / np.maximum(compared, 1) + measured.gross
    return (
        QuantityTally(measured.kind, measured.depth, summed, ladder, sketches, labels),
        PerEvent(measured.name, old_mean, new_mean, shares, score),
    )
