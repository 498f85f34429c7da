"""The policy against seeded mixes of faults, in both kinds of stage."""

import pytest

from policy.fault_plans import COMMON_BUGS
from policy.judge import check_all

PLANS_PER_TEST = 2500
MORE_PLANS = [pytest.param(n * PLANS_PER_TEST, marks=pytest.mark.extended) for n in (2, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, PLANS_PER_TEST, *MORE_PLANS])
def test_only_the_guilty_are_quarantined_and_launches_are_bounded(first):
    seen = check_all(range(first, first + PLANS_PER_TEST))
    assert seen["finished"] > 0.95 * PLANS_PER_TEST
    # The plans reach each way of going on elsewhere.
    assert all(seen[way] for way in ("second opinion", "waited for an escort", "GPU retired"))


@pytest.mark.slow
def test_a_common_bug_costs_only_its_own_events():
    seen = check_all(range(COMMON_BUGS, COMMON_BUGS + 400))
    assert seen["finished"] > 300 and seen["over the loss limit"] and seen["second opinion"]


def test_a_flaky_node_does_not_confirm_a_row_that_is_only_too_large_for_another():
    assert check_all([124_818])["quarantined"] == 0


def test_batches_grow_back_after_a_memory_fault_though_other_crashes_go_on():
    assert check_all([146_561])["launches"] < 200


def test_a_verdict_stands_when_the_only_other_node_can_run_nothing():
    assert check_all([171_105])["quarantined"] == 1


def test_a_tool_that_wears_out_is_not_taken_for_one_that_cannot_run_two_events():
    assert check_all([3_319])["launches"] < 30


def test_the_trials_of_many_bad_events_do_not_make_a_flaky_node_look_dead():
    assert check_all([1_006_337])["over the loss limit"] == 1


def test_a_witness_that_fails_by_chance_is_run_again():
    assert check_all([33_728, 65_431])["finished"] == 2


def test_company_that_has_failed_is_not_tried_over_and_over():
    assert check_all([55_579, 58_865])["finished"] == 2
