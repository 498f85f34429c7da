"""Lay out an old and a new histogram over each other, with their ratio below.

Places are in the units of the SVG that assets/comparison.html draws, with y downwards.
"""

import math
import statistics
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from spineboard.comparison.result import Histogram
from spineboard.report.quantity_text import figure

LEFT, RIGHT = 44, 308
TOP, BASE = 8, 118
RATIO_TOP, RATIO_BASE = 132, 176
# Counts are drawn on a logarithmic axis if one bin is this many times the usual one.
_TOWERING = 30
# How far from 1 the ratio's panel may reach.
_RATIO_REACHES = (0.02, 0.1, 0.5, 1.0)
_MOST_TICKS, _FEWEST_BINS = 5, 10
_MOST_CATEGORIES = 8


class Tick(NamedTuple):
    """A label, and its place along an axis."""

    place: float
    label: str


class Overlay(NamedTuple):
    """A chart of numbers. The first four are SVG paths."""

    old: str
    new: str
    ratios: str
    # Bins whose ratio lies above the panel, as where only new has entries.
    off_scale: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    log_counts: bool


class Category(NamedTuple):
    """One row of a chart of categories."""

    label: str
    old: int
    new: int


def overlay(histogram: Histogram) -> Overlay:
    """Lay out a histogram that has edges."""
    histogram = _coarsened(histogram)
    edges = [_across(histogram, edge) for edge in histogram.edges]
    filled = [count for count in histogram.old + histogram.new if count] or [1]
    top = max(filled)
    log_counts = top > _TOWERING * statistics.median(filled)

    def height(count: int) -> float:
        share = math.log1p(count) / math.log1p(top) if log_counts else count / top
        return round(BASE - share * (BASE - TOP), 1)

    def steps(counts: list[int]) -> str:
        pieces = (f"V{height(count):g}H{x:g}" for count, x in zip(counts, edges[1:], strict=True))
        return f"M{edges[0]:g} {BASE}{''.join(pieces)}V{BASE}"

    ratios = {
        round((left + right) / 2, 1): new / old if old else math.inf
        for (left, right), old, new in zip(
            pairwise(edges), histogram.old, histogram.new, strict=True
        )
        if old or new
    }
    farthest = max((abs(ratio - 1) for ratio in ratios.values()), default=0)
    reach = next((reach for reach in _RATIO_REACHES if farthest <= reach), _RATIO_REACHES[-1])

    def level(ratio: float) -> float:
        return round(RATIO_BASE - (ratio - 1 + reach) / (2 * reach) * (RATIO_BASE - RATIO_TOP), 1)

    counts = _powers_of_ten(1, top) if log_counts else _round_numbers(0, top)
    y_ticks = [Tick(height(int(n)), _brief(n)) for n in counts if n == int(n)]
    y_ticks += [Tick(level(ratio), f"{ratio:g}") for ratio in (1 - reach, 1, 1 + reach)]
    return Overlay(
        old=steps(histogram.old),
        new=steps(histogram.new),
        ratios="".join(f"M{x:g} {level(r):g}h0" for x, r in ratios.items() if r - 1 <= reach),
        off_scale="".join(
            f"M{x:g} {RATIO_TOP - 3}l3 6h-6z" for x, r in ratios.items() if r - 1 > reach
        ),
        x_ticks=_x_ticks(histogram),
        y_ticks=y_ticks,
        log_counts=log_counts,
    )


def categories(histogram: Histogram) -> list[Category]:
    """Return the categories that changed most, and the rest as one."""
    rows = map(Category, histogram.labels, histogram.old, histogram.new)
    ranked = sorted(rows, key=lambda row: (-abs(row.new - row.old), -row.old))
    if len(ranked) <= _MOST_CATEGORIES:
        return ranked
    shown, rest = ranked[: _MOST_CATEGORIES - 1], ranked[_MOST_CATEGORIES - 1 :]
    old, new = sum(row.old for row in rest), sum(row.new for row in rest)
    return [*shown, Category(f"{len(rest)} others", old, new)]


def _coarsened(histogram: Histogram) -> Histogram:
    """Join bins where there are few entries, whose ratios would be only 0, 1 and infinity."""
    bins, entries = len(histogram.old), max(sum(histogram.old), sum(histogram.new))
    step = max(bins // max(_FEWEST_BINS, math.isqrt(entries)), 1)
    starts = range(0, bins, step)
    old, new = (
        [sum(side[at : at + step]) for at in starts] for side in (histogram.old, histogram.new)
    )
    edges = [*histogram.edges[:-1:step], histogram.edges[-1]]
    return replace(histogram, edges=edges, old=old, new=new)


def _across(histogram: Histogram, value: float) -> float:
    # Halves keep the differences of the largest floats finite.
    low, high, at = (
        math.log(each) if histogram.log else each / 2
        for each in (histogram.edges[0], histogram.edges[-1], value)
    )
    return round(LEFT + (at - low) / (high - low or 1) * (RIGHT - LEFT), 1)


def _x_ticks(histogram: Histogram) -> list[Tick]:
    low, high = histogram.edges[0], histogram.edges[-1]
    values = _round_numbers(low, high)
    if histogram.log and high > 100 * low:
        values = _powers_of_ten(low, high)
    elif all(edge == round(edge) for edge in histogram.edges):
        values = [value for value in values if value == round(value)]
    labels = [figure(value) for value in values]
    # Four figures do not tell the ticks apart where the values are close together, as times are.
    if len(set(labels)) < len(labels):
        values = [values[len(values) // 4], values[-1 - len(values) // 4]]
        labels = [f"{value:.12g}" for value in values]
    return [Tick(_across(histogram, x), label) for x, label in zip(values, labels, strict=True)]


def _round_numbers(low: float, high: float) -> list[float]:
    """Return the multiples of 1, 2 or 5 times a power of ten that best fill the range."""
    least_step = high / _MOST_TICKS - low / _MOST_TICKS
    if least_step < 1e-300:
        return [low]
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_step)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _powers_of_ten(low: float, high: float) -> list[float]:
    powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    return [10.0**power for power in powers[:: math.ceil(len(powers) / _MOST_TICKS)]]


def _brief(count: float) -> str:
    for unit, size in ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if count >= size:
            return f"{count / size:g}{unit}"
    return f"{count:g}"
