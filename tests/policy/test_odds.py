"""The bound on a wrong conviction that docs/recovery.md derives, against exact sums."""

from collections import Counter
from math import comb

import pytest

from spineboard.policy.odds import ALLOWED, Tally, chance, far_worse, passes_wanted


def convicted(rate, between, most_trials=60):
    """Return the chance that an innocent suspect fails every trial until the rule convicts it."""
    outcomes = [
        comb(between, k) * rate**k * (1 - rate) ** (between - k) for k in range(between + 1)
    ]
    total, open_cases = 0, {0: 1.0}
    for trials in range(1, most_trials + 1):
        after = Counter()
        for crashes, weight in open_cases.items():
            for more, share in enumerate(outcomes):
                after[crashes + more] += weight * rate * share
        open_cases = {}
        for crashes, weight in after.items():
            if chance(trials, Tally(trials * between - crashes, crashes)) <= ALLOWED:
                total += weight
            elif weight > 1e-30:
                open_cases[crashes] = weight
    return total


@pytest.mark.parametrize("between", [1, 16])
@pytest.mark.parametrize("rate", [0.01, 0.05, 0.1, 0.2, 0.3, 0.5])
def test_an_innocent_event_is_convicted_less_often_than_allowed(rate, between):
    assert 0 < convicted(rate, between) <= ALLOWED


def test_the_figures_in_the_manual():
    assert [passes_wanted(failures, Tally(), 1024) for failures in (2, 3, 4)] == [775, 113, 46]

    def trials_needed(rate):
        tallies = ((n, round(16 * n * rate)) for n in range(1, 100))
        return next(n for n, c in tallies if chance(n, Tally(16 * n - c, c)) <= ALLOWED)

    assert [trials_needed(rate) for rate in (0.05, 0.2, 0.3)] == [8, 13, 17]


def test_a_gpu_is_far_worse_only_beside_others_that_have_shown_better():
    assert far_worse(Tally(20, 5), Tally(100, 0))
    assert not far_worse(Tally(20, 4), Tally(100, 0))
    assert not far_worse(Tally(20, 5), Tally())
    assert not far_worse(Tally(20, 5), Tally(80, 20))
