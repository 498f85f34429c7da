"""Count values before their range is known, in memory that does not grow with their number.

A value is counted under the first 16 bits of its float32: 128 bins for each power of two. At the
end those are joined into a few dozen bins, whose edges are edges of theirs.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from spineboard.comparison.result import Histogram
from spineboard.formats.spine_hdf5.tables import Rows

_BINS, _MOST_LABELS, _SHOWN_LABELS = 60, 1000, 24
_FINE = 128
# The bins span the outer two, but reach at most so many times the span of the inner two past those.
_QUANTILES, _REACH = (0.002, 0.05, 0.5, 0.95, 0.998), 30
_LARGEST = 1e38
OTHER = "(other)"


class Sketch(NamedTuple):
    """The fine bins that are not empty, and their counts."""

    bins: Rows
    counts: Rows

    @classmethod
    def of(cls, values: Rows) -> "Sketch":
        bits = values.astype(float).clip(-_LARGEST, _LARGEST).astype(np.float32).view(np.uint32)
        return cls(*np.unique((bits >> 16).astype(np.uint16), return_counts=True))

    def joined(self, other: "Sketch") -> "Sketch":
        bins = np.union1d(self.bins, other.bins)
        counts = np.zeros(len(bins), np.int64)
        for part in (self, other):
            counts[np.searchsorted(bins, part.bins)] += part.counts
        return Sketch(bins, counts)

    @property
    def values(self) -> Rows:
        """The edge of each bin that is nearer to 0."""
        return (self.bins.astype(np.uint32) << 16).view(np.float32).astype(float)


def count_labels(values: Rows, labels: dict[int, str] | None) -> Counter[str]:
    """Count a category's values by name."""
    counts: Counter[str] = Counter()
    for value, count in zip(
        *(own.tolist() for own in np.unique(values, return_counts=True)), strict=True
    ):
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        counts[(labels or {}).get(value, text)] += count
    return counts


def add_labels(old: Counter[str], new: Counter[str], more: list[Counter[str]]) -> None:
    """Add to both sides' counts. Text may have any number of values, so late ones share a label."""
    for label in sorted(more[0].keys() | more[1].keys()):
        own = label if label in old or len(old) < _MOST_LABELS else OTHER
        old[own] += more[0][label]
        new[own] += more[1][label]


def of_labels(old: Counter[str], new: Counter[str]) -> Histogram:
    """Show the commonest labels."""
    shown = [label for label, _ in (old + new).most_common(_SHOWN_LABELS) if label != OTHER]
    ours, theirs = ([side[label] for label in shown] for side in (old, new))
    rest = old.total() - sum(ours), new.total() - sum(theirs)
    if any(rest):
        return Histogram([], [*shown, OTHER], [*ours, rest[0]], [*theirs, rest[1]])
    return Histogram([], shown, ours, theirs)


def of_numbers(old: Sketch, new: Sketch) -> Histogram:
    """Put both sides on bins that cover nearly all their values."""
    both = old.joined(new)
    order = np.argsort(both.values)
    values, shares = both.values[order], both.counts[order].cumsum() / both.counts.sum()
    low, lower, middle, upper, high = values[np.searchsorted(shares, _QUANTILES)].tolist()
    # A few wild values would squeeze all the others into one bin.
    reach = _REACH * ((upper - lower) or abs(middle) or 1)
    near = values[(values >= max(low, lower - reach)) & (values <= min(high, upper + reach))]
    low, high = float(near[0]), float(near[-1])
    is_log = lower > 0 and high > 50 * lower and high > 8 * middle
    if is_log:
        low = float(near[near > 0][0])
    is_whole = bool((values == values.round()).all())
    edges = _log_edges(low, high, is_whole) if is_log else _even_edges(low, high, is_whole)
    counts = []
    for side in (old, new):
        # The bin of a negative value lies below its edge, unless that is the value itself.
        is_below = side.values < (-_FINE if is_whole else 0)
        inside = np.where(is_below, side.values * 1.001, side.values)
        places = np.searchsorted(edges, inside, side="right")
        counts.append(np.bincount(places, side.counts, len(edges) + 1).astype(int).tolist())
    ours, theirs = counts
    outside = (ours[0], ours[-1]), (theirs[0], theirs[-1])
    return Histogram(edges.tolist(), [], ours[1:-1], theirs[1:-1], is_log, *outside)


def _even_edges(low: float, high: float, is_whole: bool) -> Rows:
    finest = max(max(abs(low), abs(high)) / _FINE, 1 if is_whole else 1e-30)
    width = 2.0 ** math.ceil(math.log2(max((high - low) / _BINS, finest)))
    first = math.floor(low / width) - int(low < (-_FINE if is_whole else 0))
    edges: Rows = np.arange(first, math.floor(high / width) + 2) * width
    return edges


def _log_edges(low: float, high: float, is_whole: bool) -> Rows:
    wanted = np.geomspace(low, high * (1 + 2 / _FINE), _BINS * 2 // 3)
    return np.unique(Sketch.of(np.ceil(wanted.round(6)) if is_whole else wanted).values)
