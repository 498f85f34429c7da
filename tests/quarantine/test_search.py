"""The reducer's search and its clusters, with the tool played by a function."""

import numpy as np
import pytest

from kit.searches import HITS, LAYOUTS, clusters_of, needing, searched
from spineboard.quarantine.delta_debug import HitSearch, NoCrash, clusters

TRACKS = clusters_of("200 tracks")
EDGES = [0, 1, 2499, 2500, 4999, 7499, 7500, 8191, 8192, HITS - 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_guilty_hit_takes_at_most_30_trials_and_two_120(layout):
    rng, groups = np.random.default_rng(0), clusters_of(layout)
    ones = [[hit] for hit in (*EDGES, *rng.choice(HITS, 5).tolist())]
    pairs = [[0, HITS - 1], [0, 1], [2500, 7499], [HITS - 2, HITS - 1]]
    pairs += [sorted(rng.choice(HITS, 2, replace=False).tolist()) for _ in range(8)]
    for guilty in ones + pairs:
        search, trials = searched(groups, needing(guilty))
        assert (search.best.tolist(), search.repeats) == (guilty, 1)
        assert trials <= {1: 30, 2: 120}[len(guilty)], guilty


def test_clusters_are_tried_whole_before_any_is_split():
    sizes = {int(group[0]): len(group) for group in TRACKS}
    guilty, whole = [int(TRACKS[20][1]), int(TRACKS[150][1])], []

    def crashes(hits):
        whole.append(sum(sizes.get(hit, 0) for hit in hits.tolist()) == len(hits))
        if hits.tolist() == [*TRACKS[20], *TRACKS[150]]:
            whole.append("both")
        return needing(guilty)(hits)

    searched(TRACKS, crashes)
    assert all(whole[: whole.index("both")]) and not all(whole)


@pytest.mark.parametrize(
    ("crashes", "size"),
    [
        (lambda hits: True, 0),
        (lambda hits: len(hits) >= 100, 100),
        (lambda hits: 17 in hits or 9000 in hits, 1),
        (lambda hits: 17 in hits and len(hits) % 2 == 0, None),
        (lambda hits: 17 in hits and not 3 < len(hits) < 40, None),
    ],
    ids=["no hit", "a number of hits", "either hit", "an even number", "masked in between"],
)
def test_what_is_left_crashes_and_needs_every_hit(crashes, size):
    groups = [np.arange(HITS)] if size is not None else np.split(np.arange(60), [20, 30])
    search, trials = searched(groups, crashes)
    assert crashes(search.best) and size in (None, len(search.best)) and trials < 300
    assert not any(crashes(np.delete(search.best, at)) for at in range(len(search.best)))


@pytest.mark.parametrize("chance", [0.9, 0.5])
def test_a_flaky_crash_is_repeated_until_its_hit_is_found(chance):
    repeats = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        holds = needing(guilty := [int(rng.integers(HITS))])
        search, _ = searched(TRACKS, lambda h, r=rng, g=holds: g(h) and r.random() < chance)
        assert search.best.tolist() == guilty
        repeats.append(search.repeats)
    assert max(repeats) > 2


def test_a_chance_crash_convicts_no_innocent_hit():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        holds = needing(guilty := [int(rng.integers(HITS))])
        search, _ = searched(TRACKS, lambda h, r=rng, g=holds: g(h) or r.random() < 0.03)
        assert search.best.tolist() == guilty


@pytest.mark.parametrize("outcomes", [[], [True]], ids=["never", "once"])
def test_an_event_that_does_not_crash_again_is_refused(outcomes):
    left = iter(outcomes)
    with pytest.raises(NoCrash):
        HitSearch(TRACKS, lambda _: next(left, False)).run()


def test_more_repeats_follow_a_rare_crash():
    rng, holds = np.random.default_rng(0), needing([77])
    search, _ = searched(TRACKS, lambda h: holds(h) and rng.random() < 0.1, least_repeats=50)
    assert search.best.tolist() == [77]


@pytest.mark.parametrize("pitch", [1, 0.372])
def test_hits_that_touch_are_one_cluster(pitch):
    line = np.arange(30)[:, None] * [1, 1, 0]
    odd = [[np.nan, 0, 0], [np.inf, 0, 0], [0, 0, 1e300]]
    places = np.vstack([line, line + np.array([0, 0, 40]), [[100, 3, 9]], odd]) * pitch
    order = np.random.default_rng(0).permutation(len(places))
    found = clusters(np.column_stack([places, np.ones(len(places))])[order])
    expected = [list(range(30)), list(range(30, 60)), [60], [61], [62], [63]]
    assert sorted(order[cluster].tolist() for cluster in found) == expected


@pytest.mark.parametrize("hits", [np.empty((0, 4)), np.ones((3, 4)), np.full((2, 4), np.nan)])
def test_every_hit_is_in_a_cluster(hits):
    assert sorted(hit for cluster in clusters(hits) for hit in cluster) == list(range(len(hits)))
