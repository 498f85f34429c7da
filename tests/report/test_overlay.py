import re

import numpy as np
import pytest

from spineboard.comparison.result import Histogram
from spineboard.report import overlay
from spineboard.report.overlay import BASE, LEFT, RATIO_BASE, RIGHT, TOP, Category


def points(path):
    return [(float(x), float(y)) for x, y in re.findall(r"M([\d.]+) ([\d.]+)", path)]


def test_heights_and_ratios_lie_where_the_axes_say():
    chart = overlay.overlay(Histogram([0, 1, 2, 3, 4], [], [10, 4, 0, 0], [5, 4, 3, 0]))
    _, _, _, _, _, _, zero, one, _ = (tick.place for tick in chart.y_ticks)
    assert [tick.label for tick in chart.y_ticks] == [*"02468", "10", *"012"]
    assert [tick.place for tick in chart.x_ticks] == [44, 110, 176, 242, 308]
    assert chart.old.startswith(f"M44 {BASE}V{TOP}H110V{chart.y_ticks[2].place:g}H176V{BASE}")
    assert chart.new.startswith(f"M44 {BASE}V{(TOP + BASE) / 2:g}H110")
    assert points(chart.ratios) == [(77, (zero + one) / 2), (143, one)]
    # Only new fills the third bin, and neither fills the fourth.
    assert [x for x, _ in points(chart.off_scale)] == [209]


@pytest.mark.parametrize(
    ("edges", "log"),
    [
        ([-1.7e308, 0, 1.7e308], False),
        ([0, 5e-324, 1e-323], False),
        ([1_700_000_000, 1_700_000_010, 1_700_000_020], False),
        ([3, 3, 3], False),
        ([1e-30, 1, 1e30], True),
        ([2, 3, 4.5], True),
    ],
)
def test_any_range_stays_inside_the_chart_with_labels_that_differ(edges, log):
    for old, new in np.random.default_rng(0).choice([0, 1, 50, 10**9], (30, 2, 2)).tolist():
        chart = overlay.overlay(Histogram(edges, [], old, new, log))
        assert not re.search("nan|inf", str(chart))
        assert all(LEFT <= tick.place <= RIGHT for tick in chart.x_ticks)
        assert all(TOP <= y <= RATIO_BASE for _, y in points(chart.ratios))
        assert 0 < len({tick.label for tick in chart.x_ticks}) == len(chart.x_ticks) <= 6


def test_the_categories_that_moved_are_shown_and_none_is_dropped():
    rows = overlay.categories(Histogram([], list("abcdefghij"), [9] * 9 + [1], [9] * 9 + [0]))
    assert (rows[0], rows[-1]) == (Category("j", 1, 0), Category("3 others", 27, 27))
    assert sum(row.old for row in rows) == 82


def test_few_entries_share_wider_bins():
    chart = overlay.overlay(Histogram(list(range(61)), [], [1, 0] * 30, [0, 1] * 30))
    assert [y for _, y in points(chart.ratios)] == [(overlay.RATIO_TOP + RATIO_BASE) / 2] * 10
