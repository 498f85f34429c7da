import base64

import numpy as np

from spineboard.comparison.display import Display
from spineboard.report.event_pairs import MOST_HITS, MOST_PARTICLES, shrink

NONE = np.empty((0, 3))


def track(hits, kind="muon", length=100.0):
    rows = np.zeros((hits, 4))
    rows[:, 0] = np.linspace(0, length, hits)
    ends = np.array([[0.0, 0, 0]]), np.array([[length, 0, 0]])
    return Display(rows, np.zeros(hits, int), [kind], *ends, NONE)


def points(side):
    return np.frombuffer(base64.b64decode(side["points"]), np.uint8).reshape(-1, 4)


def test_both_sides_share_their_axes_and_each_type_has_one_shade():
    pair = shrink(track(50), track(50, "proton", length=50))
    old, new = map(points, pair["sides"])
    ends = pair["low"][0] + np.array([old[-1, 0], new[-1, 0]]) / 255 * pair["span"]
    assert np.allclose(ends, [100, 50], atol=0.3)
    assert (pair["types"][0], pair["types"][2]) == ("muon", "proton")
    assert (set(old[:, 3]), set(new[:, 3])) == ({32}, {96})
    assert [side["unlike"] for side in pair["sides"]] == [1, 1]


def test_a_lite_output_is_drawn_from_its_particles_ends():
    lite, full = shrink(track(0), track(50))["sides"]
    assert (lite["points"], lite["unlike"]) == ("", 0)
    assert lite["particles"] == full["particles"] != []


def test_an_event_with_no_position_says_so():
    unset = track(0, length=np.nan)._replace(starts=np.full((1, 3), -np.inf))
    assert shrink(unset, unset) == "neither output holds a position for it"


def test_a_huge_event_is_sampled_and_keeps_the_particle_that_changed():
    random = np.random.default_rng(0)
    ends, owners = random.random((2, 1000, 3)), random.integers(-1, 1000, 50_000)
    old = Display(random.random((50_000, 4)), owners, ["muon"] * 1000, *ends, NONE)
    new = shrink(old, old._replace(types=["muon"] * 999 + ["pion"]))["sides"][1]
    assert (new["hits"], len(points(new))) == (50_000, MOST_HITS)
    assert (len(new["particles"]), new["unlike"]) == (MOST_PARTICLES, 1)
    assert new["particles"][0][0] == "pion"
