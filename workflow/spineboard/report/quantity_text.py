"""A compared quantity's means and its change, in the few words that are true of it."""

import math

from spineboard.comparison.result import Comparison, Difference, Kind, Quantity
from spineboard.core import formatting
from spineboard.core.messages import printable

# The name of a category that has none, such as the topology of no particles.
EMPTY = "(empty)"
_LONGEST_LABEL = 8
# A smaller shift, as of a time since 1970, reads better in its own units.
_LEAST_SHIFT = 0.001


def figure(value: float | None) -> str:
    """Give four significant figures, or a dash for none."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def shift(fraction: float) -> str:
    """Return `+2.1%`, or `x10` for a change that is too large for a percentage."""
    if fraction >= 1 or -1 < fraction <= -0.8:
        return f"x{1 + fraction:.3g}"
    return f"{100 * fraction:+.{2 if abs(fraction) < 0.1 else 3}g}%" if fraction else "0%"


def quantity_name(quantity: Quantity) -> str:
    if quantity.label is None:
        return quantity.name
    return f"{quantity.name} = {quantity.label or EMPTY}"


def _pair(kind: Kind, old: float | None, new: float | None, tell_apart: bool) -> list[str]:
    if kind in ("category", "unset"):
        return ["-" if value is None else f"{100 * value:.3g}%" for value in (old, new)]
    if tell_apart and old is not None and new is not None and figure(old) == figure(new):
        for digits in range(5, 12):
            if f"{old:.{digits}g}" != f"{new:.{digits}g}":
                return [f"{old:.{digits}g}", f"{new:.{digits}g}"]
    return [figure(old), figure(new)]


def means(quantity: Quantity) -> list[str]:
    """Return the old mean and the new. If it shifted, they have the figures to show that."""
    return _pair(quantity.kind, quantity.old_mean, quantity.new_mean, quantity.how == "shift")


def event_means(result: Comparison, difference: Difference) -> list[str]:
    """Return the old mean and the new in one event."""
    kinds = {quantity.name: quantity.kind for quantity in result.quantities}
    return _pair(kinds.get(difference.name, "value"), difference.old, difference.new, True)


def change(quantity: Quantity) -> str:
    """Say how a quantity changed."""
    if quantity.how == "outliers":
        return f"in {formatting.count(quantity.events, 'event')}"
    is_shift = quantity.how == "shift" and quantity.kind in ("count", "value")
    if is_shift and (size := _size_of_shift(quantity)):
        return size
    return f"{formatting.share(quantity.moved, 1)} differ{_main_flow(quantity)}"


def _size_of_shift(quantity: Quantity) -> str | None:
    old, new = quantity.old_mean, quantity.new_mean
    mean_shift, typical = quantity.shift or 0, quantity.typical_shift or 0
    if old is None or new is None:
        return None
    # The histogram leaves wild values out. A mean that lies outside it is ruled by them.
    edges = quantity.histogram.edges if quantity.histogram else []
    if edges and not all(edges[0] <= mean <= edges[-1] for mean in (old, new)):
        return f"{shift(typical)} by event" if abs(typical) > quantity.shift_floor else None
    # A percentage means nothing for values of both signs, or for those with an arbitrary zero.
    is_ratio = old > 0 and math.isclose(mean_shift, new / old - 1, rel_tol=0.01)
    if is_ratio and abs(mean_shift) >= _LEAST_SHIFT and typical and 0.25 < mean_shift / typical < 4:
        return shift(mean_shift)
    return f"mean {new - old:+.3g}" if new != old else None


def _main_flow(quantity: Quantity) -> str:
    """Name the category that lost, and the one that gained, over half of the values that moved."""
    histogram = quantity.histogram
    if not histogram or not histogram.labels:
        return ""
    gains = {
        (label or EMPTY): new - old
        for label, old, new in zip(histogram.labels, histogram.old, histogram.new, strict=True)
    }
    loser, winner = min(gains, key=gains.__getitem__), max(gains, key=gains.__getitem__)
    is_main = min(-gains[loser], gains[winner]) > quantity.moved * sum(histogram.old) / 2
    is_short = max(len(loser), len(winner)) <= _LONGEST_LABEL
    return printable(f": {loser} to {winner}") if is_main and is_short else ""
