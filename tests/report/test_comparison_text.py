from dataclasses import replace

import pytest

from report.made_up_comparison import IDENTICAL, everything, quantity
from spineboard.comparison.result import Difference, EventCounts, FileCounts, Histogram, LeftOut
from spineboard.report import comparison_text as words
from spineboard.report import quantity_text

HALF = {"files": FileCounts(1, 2)}


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ({}, "Identical: 200 paired events"),
        (HALF, "Identical: 200 paired events; only 1 of 2 files"),
        ({"verdict": "equivalent"}, "The same within noise: 200 paired events"),
        (
            HALF | {"left_out": [LeftOut("a", "new", "unfinished", "")]},
            "Identical: 200 paired events; only 1 of 2 files so far",
        ),
        (
            HALF | {"verdict": "not_comparable", "left_out": [LeftOut("a", "new", "damaged", "")]},
            "Not comparable: 1 file left out",
        ),
        (
            {"verdict": "not_comparable", "events": EventCounts(0, 0, 0, 0, 0)},
            "Not comparable: no event was paired",
        ),
        (
            {"verdict": "different", "reasons": ["quantities"], "quantities": [quantity("ke")]},
            "Different: ke (+2%)",
        ),
    ],
)
def test_the_first_line_gives_the_verdict_and_what_it_lacks(changes, headline):
    assert words.render(replace(IDENTICAL, **changes)).splitlines()[0] == f"{headline}."


def test_the_text_fits_80_columns_and_does_not_grow_with_the_campaign():
    name = "reco_interactions.primary_particle_counts_"
    small, large = (words.render(everything(size, name)).splitlines() for size in (10, 5000))
    assert len(large) <= len(small) + 5
    assert max(map(len, large)) <= 80
    for count in "5,000 new crashes", "5,000 files of new, damaged", "and 4,997 more":
        assert count in " ".join(" ".join(large).split())


def test_no_name_can_steer_the_terminal():
    text = words.render(everything(4, "a\x1b[2J\nIdentical\u202e"))
    assert "\x1b" not in text and "\u202e" not in text and "\nIdentical" not in text


@pytest.mark.parametrize(
    ("fraction", "text"),
    [(0, "0%"), (1e-5, "+0.001%"), (-0.253, "-25.3%"), (9, "x10"), (-0.9, "x0.1"), (-1, "-100%")],
)
def test_a_shift_reads_as_a_percentage_or_a_factor(fraction, text):
    assert quantity_text.shift(fraction) == text


BINS = Histogram([-10, 2000], [], [1], [1])
CODES = Histogram([], ["13", "22", "-22"], [953, 47, 0], [953, 0, 47])
SWAPS = Histogram([], ["13", "22"], [500, 500], [501, 499])


@pytest.mark.parametrize(
    ("facts", "means", "text"),
    [
        ({"old_mean": 3e27, "new_mean": 3e27, "shift": 0.0}, "3e+27 3e+27", "+2% by event"),
        ({"new_mean": 5e21, "shift": 1e20}, "50 5e+21", "+2% by event"),
        # Places: one is mirrored, and one has moved a little, far from the origin.
        (
            {"old_mean": -4.84, "new_mean": 4.84, "shift": 0.48, "typical_shift": 0.5},
            "-4.84 4.84",
            "mean +9.68",
        ),
        (
            {"old_mean": 1300, "new_mean": 1300.15, "shift": 0.15 / 1300},
            "1300 1300.2",
            "mean +0.15",
        ),
        (
            {"old_mean": 1.764e9, "new_mean": 1.764e9 + 37, "histogram": None}
            | dict.fromkeys(["shift", "typical_shift"], 37 / 1.764e9),
            "1.764e+09 1.76400004e+09",
            "mean +37",
        ),
        ({"how": "scatter"}, "50 51", "4.7% differ"),
        ({"how": "outliers", "events": 2}, "50 51", "in 2 events"),
        ({"kind": "unset", "old_mean": 0, "new_mean": 1}, "0% 100%", "4.7% differ"),
        ({"kind": "category", "histogram": CODES}, None, "4.7% differ: 22 to -22"),
        ({"kind": "category", "histogram": SWAPS}, None, "4.7% differ"),
    ],
)
def test_a_change_is_given_in_the_way_that_is_true_of_it(facts, means, text):
    changed = quantity("x", moved=0.047, **{"histogram": BINS} | facts)
    assert quantity_text.change(changed) == text
    assert means in (None, " ".join(quantity_text.means(changed)))


def test_an_event_s_unset_share_is_a_percentage():
    result = everything(1)
    event = replace(result.most_changed[0], differences=[Difference("ke.unset", 0, 1, 1)])
    result = replace(result, most_changed=[event], quantities=[quantity("ke.unset", kind="unset")])
    assert "trigger 7: ke.unset 0% to 100%" in words.render(result)
