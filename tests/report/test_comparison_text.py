from dataclasses import replace

import pytest

from report.made_up_comparison import IDENTICAL, everything, quantity
from spineboard.comparison.result import EventCounts, FileCounts, LeftOut
from spineboard.report import comparison_text as words

HALF = {"files": FileCounts(1, 2)}


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ({}, "Identical: 200 paired events"),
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
    assert words.shift(fraction) == text


@pytest.mark.parametrize(
    ("facts", "text"),
    [
        ({"shift": 0.0}, "+2% by event"),
        ({"shift": 1e20}, "+2% by event"),
        ({"kind": "unset", "typical_shift": None}, "4.7% differ"),
        ({"how": "scatter"}, "4.7% differ"),
        ({"how": "outliers", "events": 2}, "in 2 events"),
    ],
)
def test_a_mean_that_would_mislead_is_not_given_as_the_change(facts, text):
    assert words.change(quantity("ke", moved=0.047, **facts)) == text
