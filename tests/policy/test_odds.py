"""The bound on a wrong conviction that docs/recovery.md derives, against exact sums."""

from collections import Counter
from math import comb

import pytest

from spineboard.policy.statistics import (
    ALLOWED,
    Tally,
    chance,
    chance_if_it_went_bad,
    far_worse,
    passes_wanted,
    share_is_above,
)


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


def passes_for(failures):
    return passes_wanted(lambda passes: chance(failures, Tally(passes)), 1024)


@pytest.mark.parametrize("rate", [0.003, 0.03, 0.3])
@pytest.mark.parametrize("turn", [0, 1, 2])
def test_the_bound_holds_if_the_gpu_goes_bad_just_before_any_failure(rate, turn):
    # The earlier failures came at the rate that makes them likeliest, after 1,000 passes.
    marks = [Tally(1000), Tally(1010), Tally(1020)]
    wanted = passes_wanted(lambda n: chance_if_it_went_bad(marks, Tally(1020 + n)), 1024)
    before, after = marks[turn].passes, 1020 + wanted - marks[turn].passes
    low = turn / (turn + before)
    likelihood = low**turn * (1 - low) ** before * rate ** (3 - turn) * (1 - rate) ** after
    assert wanted == 93 and likelihood <= ALLOWED


@pytest.mark.parametrize("share", [0.02, 0.2])
def test_a_file_just_within_its_limit_is_given_up_less_often_than_allowed(share):
    going_on, total = {0: 1.0}, 0
    for size in range(1, 300):
        after = Counter()
        for bad, weight in going_on.items():
            after[bad] += weight * (1 - share)
            after[bad + 1] += weight * share
        going_on = {b: w for b, w in after.items() if not share_is_above(share, b, size - b)}
        total += sum(weight for bad, weight in after.items() if bad not in going_on)
    assert 0 < total <= ALLOWED


def test_the_figures_in_the_manual():
    assert [passes_for(failures) for failures in (2, 3, 4, 5)] == [775, 113, 46, 28]

    def trials_needed(rate):
        tallies = ((n, round(16 * n * rate)) for n in range(1, 100))
        return next(n for n, c in tallies if chance(n, Tally(16 * n - c, c)) <= ALLOWED)

    assert [trials_needed(rate) for rate in (0.05, 0.2, 0.3)] == [8, 13, 17]


def test_a_gpu_is_far_worse_only_beside_others_that_have_shown_better():
    assert far_worse(Tally(20, 5), Tally(100, 0))
    assert not far_worse(Tally(20, 4), Tally(100, 0))
    assert not far_worse(Tally(20, 5), Tally())
    assert not far_worse(Tally(20, 5), Tally(80, 20))
