"""What a bug costs when it hits many events, in the policy's simulation."""

import random

import pytest

from policy import simulation as sim
from policy.simulation import Faults, Simulation
from policy.test_decisions import BOTH_STAGES, finished, lost, settled
from spineboard.core.vocabulary import Unit
from spineboard.policy.plans import Finish, Role

CRASH, EXCEPTION = sim.bug("a"), sim.bug("a", "python_exception")
KNOWN = {"known_bugs": frozenset("a"), "earlier_batches": 800, "witnessed": True}


def made_up(simulation):
    return sum(simulation.roles[role] for role in (Role.CONTROL, Role.PROOF))


@pytest.mark.parametrize(("crash", "launches"), [(CRASH, 17), (EXCEPTION, 3)])
@pytest.mark.parametrize("seed", range(10))
def test_five_bad_events_in_five_of_the_later_batches(crash, launches, seed):
    draw = random.Random(seed)
    bad = sorted(16 * batch + draw.randrange(16) for batch in draw.sample(range(1, 31), 5))
    simulation = finished(Faults(500, guilty=dict.fromkeys(bad, crash), control_seconds=0.03))
    # The witness runs four times.
    batches = simulation.roles.total() + 3
    assert (lost(simulation), simulation.launches <= launches, batches <= 190) == (bad, True, True)


@pytest.mark.parametrize(("crash", "launches"), [(CRASH, 2), (EXCEPTION, 0)])
@pytest.mark.parametrize("site", [{}, {"gpus": 4, "nodes": 2}, {"has_yields": False}])
@pytest.mark.parametrize("batch_size", [1, 16])
def test_a_known_bug_costs_its_two_failures_wherever_it_is(crash, launches, site, batch_size):
    for event in range(16, 64):
        faults = Faults(64, batch_size, guilty={event: crash}, **KNOWN, **site)
        simulation = finished(faults)
        assert (lost(simulation), simulation.launches) == ([event], 1 + launches)
        assert simulation.opinions[event][0]["chance"] <= 1e-6
        # One more proves the file's escort, and with batches of one, another proves company.
        assert made_up(simulation) <= 2 + 1 + (batch_size == 1)


@pytest.mark.parametrize("crash", [CRASH, sim.SEGFAULT], ids=["with a stack", "bare"])
def test_each_further_row_of_a_known_bug_costs_three_launches(crash):
    known = KNOWN | {"known_bugs": frozenset({crash["signature"]})}
    for count in range(1, 6):
        bad = [10 + 17 * number for number in range(count)]
        simulation = finished(Faults(unit=Unit.RANGE, guilty=dict.fromkeys(bad, crash), **known))
        assert (lost(simulation), simulation.launches) == (bad, 1 + 3 * count)


@pytest.mark.parametrize("crash", [sim.GPU_OOM, sim.bug("a", "gpu_kernel_fault"), sim.SEGFAULT])
def test_a_signature_of_memory_or_hardware_or_with_no_stack_is_always_confirmed(crash):
    known = KNOWN | {"known_bugs": frozenset({crash["signature"]})}
    simulation = settled(Faults(guilty={40: crash}, gpus=2, **known))
    assert len(simulation.opinions[40]) == 2


@BOTH_STAGES
def test_only_the_first_event_of_a_new_bug_gets_a_second_opinion(unit):
    faults = Faults(unit=unit, guilty=dict.fromkeys([20, 40, 60], CRASH), nodes=2)
    opinions = settled(faults).opinions
    assert sorted(map(len, opinions.values())) == [1, 1, 2]


def test_the_packs_other_files_take_the_place_of_controls():
    simulation = finished(Faults(32, guilty={20: CRASH}, pack=2000))
    assert (lost(simulation), simulation.roles[Role.CONTROL]) == ([20], 0)


@pytest.mark.parametrize(("seconds", "launches"), [(60, 5), (1, 8)])
def test_the_cheaper_evidence_is_bought(seconds, launches):
    faults = Faults(guilty={40: CRASH}, launch_seconds=seconds, control_seconds=0.4)
    assert finished(faults).launches == launches


@BOTH_STAGES
def test_a_fifth_is_published_and_a_hopeless_file_is_given_up_early(unit):
    # They lie together, so the first part of the file looks hopeless.
    fifth = finished(Faults(300, unit=unit, guilty=dict.fromkeys(range(16, 76), CRASH), **KNOWN))
    assert len(lost(fifth)) == 60
    most = random.Random(0).sample(range(2000), 1200)
    simulation = Simulation(Faults(2000, unit=unit, guilty=dict.fromkeys(most, CRASH)))
    assert simulation.run().blame == "loss_limit"
    # Convicting more than the 400 that it may lose would take over 800.
    assert simulation.launches < 200


@BOTH_STAGES
def test_a_retry_that_changes_nothing_keeps_its_evidence_and_buys_no_more(unit):
    simulation = finished(Faults(unit=unit, guilty=dict.fromkeys([20, 40, 60], CRASH)))
    opinions, before = dict(simulation.opinions), simulation.batches
    simulation.record("release", positions=[20, 40, 60])
    assert (simulation.run(), simulation.opinions) == (Finish(), opinions)
    assert simulation.batches - before <= 14


def test_events_are_made_again_with_workers_if_those_matter():
    faults = Faults(guilty={40: CRASH}, sparse=frozenset(range(96, 100)), workers_matter=True)
    simulation = Simulation(faults)
    assert simulation.run().loading == {"workers": True, "differences": ["particles.position"]}
    assert set(simulation.results.values()) == {(True, False)}


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "by an earlier release"])
def test_a_fold_back_after_a_lost_journal_and_a_change_of_workers_mixes_nothing(recorded):
    first = finished(Faults(10, guilty={5: CRASH}, workers_matter=True))
    made = {"quarantined": []} | ({"loaded_by": "workers"} if recorded else {})
    again = Simulation(Faults(10, workers=0, workers_matter=True))
    again.results = first.results
    fields = {"total": 10, "dropped": [], "quarantined": [5], "adler32": "0", "known_good": []}
    again.record("restored", summary=made, **fields)
    again.record("release", positions=[5])
    assert again.run().loading["workers"] is False
    assert set(again.results.values()) == {(False, True)}


def test_a_witness_does_not_outlive_the_settings_that_it_ran_with():
    simulation = finished(Faults(10, 2, guilty={5: CRASH}))
    simulation.faults, simulation.differences = Faults(10, 2, workers_matter=True), None
    simulation.record("release", positions=[5])
    assert simulation.run().loading["workers"] and simulation.results[5] == (True, False)


def test_a_file_whose_workers_fail_for_good_is_made_without_them_throughout():
    simulation = Simulation(Faults(kills=frozenset({3}), workers_matter=True))
    assert simulation.run() is None
    simulation.faults.broken_workers = sim.CUDA_IN_WORKER
    assert simulation.run().loading == {"workers": False, "differences": []}
    assert set(simulation.results.values()) == {(False, True)}
