"""What single faults cost, exactly. By default 100 events, in batches of 16, with two workers."""

from dataclasses import replace
from statistics import median

import pytest

from policy import simulation as sim
from policy.simulation import Faults, Simulation
from spineboard.config import Recovery
from spineboard.core.vocabulary import Unit
from spineboard.policy.decide import decide
from spineboard.policy.history import History
from spineboard.policy.plans import Batch, Finish, Plan, Role, Stop

SIZES = [100 + 7 * event % 50 for event in range(100)]
BOTH_STAGES = pytest.mark.parametrize("unit", [Unit.RANGE, Unit.BATCH])


def finished(faults, limits=sim.LIMITS):
    simulation = Simulation(faults, limits=limits)
    assert isinstance(simulation.run(), Finish)
    return simulation


def lost(simulation):
    return sorted(simulation.history.ledger.quarantined)


def batches(simulation):
    return [step[0] for step in simulation.trace if isinstance(step[0], Batch)]


def segfaults(*events):
    return dict.fromkeys(events, sim.SEGFAULT)


LAUNCH_TABLE = {
    "none": (Faults(), [], 1),
    "sparse last batch": (Faults(sparse=frozenset(range(96, 100))), [], 2),
    "guilty event": (Faults(guilty=segfaults(40)), [40], 5),
    "sparse neighbours": (Faults(guilty=segfaults(40), sparse=frozenset(range(33, 47))), [40], 5),
    "only sparse ones": (Faults(guilty=segfaults(40), sparse=frozenset(range(32, 48))), [40], 6),
    "one-off": (Faults(one_offs={3: sim.SEGFAULT}), [], 2),
    "loader, no workers": (Faults(workers=0, unloadable=segfaults(70)), [70], 5),
    "loader, dead worker": (Faults(unloadable={70: sim.WORKER_DIED}), [70], 7),
    "loader, worker's segfault": (Faults(unloadable={70: sim.WORKER_SEGFAULT}), [70], 6),
    "loader, main process hangs": (Faults(unloadable={70: sim.HANG}), [70], 6),
    "CUDA in a worker": (Faults(broken_workers=sim.CUDA_IN_WORKER), [], 2),
    "first and last": (Faults(guilty=segfaults(0, 99)), [0, 99], 9),
    "crowded": (Faults(too_large_in_a_crowd=frozenset({40})), [], 6),
    "all sparse": (Faults(sparse=frozenset(range(100)), lenders=([False],)), [], 4),
    "only event": (Faults(1, guilty=segfaults(0), lenders=([False],)), [0], 6),
}


@pytest.mark.parametrize("sizes", [SIZES, None], ids=["sizes", "no sizes"])
@pytest.mark.parametrize("fault", LAUNCH_TABLE)
def test_the_launch_table(fault, sizes):
    faults, quarantined, launches = LAUNCH_TABLE[fault]
    simulation = finished(replace(faults, sizes=sizes))
    assert (lost(simulation), simulation.launches) == (quarantined, launches)


@pytest.mark.parametrize(
    ("fault", "most"), [("guilty", 5), ("unloadable", 7)], ids=["network", "loader"]
)
@pytest.mark.parametrize("log", [sim.WORKER_SEGFAULT, sim.HANG], ids=["segfault", "hang"])
def test_the_price_of_a_guilty_event_does_not_depend_on_its_place(fault, most, log):
    for event in range(100):
        crash = {event: log if fault == "unloadable" else sim.SEGFAULT}
        simulation = finished(Faults(sizes=SIZES, **{fault: crash}))
        assert (lost(simulation), simulation.launches <= most) == ([event], True), event


def test_full_speed_returns_once_the_bad_event_is_found():
    simulation = finished(Faults(unloadable={20: sim.WORKER_SEGFAULT}))
    ran = [step for step in simulation.trace if isinstance(step[0], Batch)]
    last_but_one, workers = [step for step in ran if step[0].role == Role.BULK][-2]
    assert (len(last_but_one.keep), last_but_one.escort, workers) == (16, (), 2)


@pytest.mark.parametrize("log", [sim.GPU_OOM, sim.HOST_OOM], ids=["gpu", "host"])
@pytest.mark.parametrize("events", [100, 1500])
@pytest.mark.parametrize("batch_size", [2, 16, 64, 1024])
def test_a_batch_too_large_for_memory_is_settled_within_five_launches(batch_size, events, log):
    for fits in {1, 2, 3, 5, 8, 11, 40, 63, 300, 1023} & set(range(min(batch_size, events))):
        simulation = finished(Faults(events, batch_size, largest_batch=fits, too_large=log))
        assert (lost(simulation), simulation.launches <= 5) == ([], True), fits


def test_a_tool_that_wears_out_costs_about_one_launch_a_lifetime():
    simulation = finished(Faults(events=1600, lifetime=4))
    assert lost(simulation) == []
    assert simulation.launches <= 1600 / 16 / 4 + 4


@BOTH_STAGES
@pytest.mark.parametrize("starts", [True, False])
def test_a_node_that_goes_bad_at_any_moment_costs_no_event(unit, starts):
    healthy = Faults(unit=unit, guilty=segfaults(40))
    for moment in range(finished(healthy).batches):
        simulation = Simulation(replace(healthy, node_dies=moment, node_starts=starts))
        assert isinstance(simulation.run(), Stop)
        assert simulation.launches_on_a_bad_node <= 8
        assert not simulation.convictions_on_a_bad_node
        assert (simulation.run(), lost(simulation)) == (Finish(), [40])


@BOTH_STAGES
@pytest.mark.parametrize("events", [1, 13, 1024])
def test_a_file_in_which_everything_crashes_is_held(unit, events):
    faults = Faults(events, 1024, unit=unit, guilty=segfaults(*range(events)))
    simulation = Simulation(faults)
    assert simulation.run().blame == "file"
    assert (lost(simulation), simulation.launches <= 8) == ([], True)


@BOTH_STAGES
def test_a_file_over_its_loss_limit_is_held_until_the_tool_is_fixed(unit):
    faults = Faults(unit=unit, guilty=segfaults(*range(20, 90, 10)))
    simulation = Simulation(faults, limits=Recovery(max_lost_events=3))
    assert simulation.run().blame == "loss_limit"
    assert set() < set(lost(simulation)) <= faults.guilty.keys()
    simulation.faults.guilty = {}
    assert (simulation.run(), lost(simulation)) == (Finish(), [])
    assert sorted(simulation.computed) == list(range(100))


@pytest.mark.parametrize("times", [2, 3, 6])
def test_a_sparse_event_that_meets_a_bad_spell_is_written(times):
    faults = Faults(17, sparse=frozenset({16}))
    trial = [batch.role for batch in batches(finished(faults))].index(Role.TRIAL)
    simulation = Simulation(replace(faults, spell=range(trial, trial + times)))
    assert Finish() in [simulation.run() for _ in range(3)]
    assert lost(simulation) == []


@BOTH_STAGES
def test_every_required_failure_is_seen_however_many_controls_come_between(unit):
    faults = Faults(unit=unit, guilty=segfaults(40))
    simulation = finished(faults, Recovery(failures_to_quarantine=12))
    trials = [batch for batch in batches(simulation) if batch.keep == (40,)]
    counted = [trial for trial in trials if trial.escort or unit is Unit.RANGE]
    assert (lost(simulation), len(counted)) == ([40], 12)


def test_a_bad_row_is_isolated_by_the_ranges_around_it():
    simulation = finished(Faults(200, unit=Unit.RANGE, guilty=segfaults(80)))
    ran = [(batch.role, batch.keep or batch.escort) for batch in batches(simulation)]
    assert [(role, rows[0], rows[-1]) for role, rows in ran] == [
        ("bulk", 0, 199),
        ("bulk", 0, 79),
        ("trial", 80, 80),
        ("trial", 80, 80),
        ("bulk", 81, 199),
    ]


@pytest.mark.parametrize(("rows", "most"), [(2, 21), (10, 11), (30, 8), (100, 6), (200, 6)])
def test_chance_would_take_an_innocent_row_the_way_of_a_bad_one_once_in_a_million(rows, most):
    for bad in range(rows):
        simulation = finished(Faults(rows, unit=Unit.RANGE, guilty=segfaults(bad)))
        ran = [batch.keep or batch.escort for batch in batches(simulation)]
        failures = sum(bad in each for each in ran)
        passes = sum(len(each) for each in ran if bad not in each)
        # The rate of random crashes at which this very course is likeliest.
        rate = failures / (failures + passes)
        assert rate**failures * (1 - rate) ** passes <= 1e-6, bad
        assert (lost(simulation), simulation.launches <= most) == ([bad], True), bad


def test_one_failure_never_convicts_a_row_of_a_known_bug():
    known = {"known_bugs": frozenset({"native_crash"}), "earlier_batches": 3000}
    faults = Faults(2, unit=Unit.RANGE, delayed={1: sim.NEVER}, **known)
    simulation = finished(faults, Recovery(failures_to_quarantine=1))
    assert simulation.opinions[1][0]["chance"] <= 1e-6


def test_a_range_that_is_interrupted_twice_is_halved():
    simulation = Simulation(Faults(unit=Unit.RANGE, kills=frozenset({0, 1})))
    assert [simulation.run() for _ in range(3)] == [None, None, Finish()]
    assert [len(batch.keep) for batch in batches(simulation)] == [100, 100, 50, 50]


def test_a_lost_range_runs_again_as_one_despite_its_dropped_rows():
    drops = {row: row for row in range(1, 100, 2)}
    assert finished(Faults(unit=Unit.RANGE, drops=drops, lost_parts=1)).launches == 2


def test_a_row_folded_into_the_input_runs_beside_an_escort_that_kept_its_proof():
    simulation = finished(Faults(sparse=frozenset(range(96, 100))))
    before = len(batches(simulation))
    simulation.record("source", moved=list(range(1, 101)), total=101)
    simulation.faults = Faults(101, sparse=frozenset({0, *range(97, 101)}))
    assert simulation.run() == Finish()
    (trial,) = batches(simulation)[before:]
    assert (trial.keep, len(trial.escort)) == ((0,), 1)


def settled(faults, seed=0):
    """Run the command again, wherever its job would, until the file is finished."""
    simulation = Simulation(faults, seed)
    while not isinstance(decision := simulation.run(), Finish):
        assert simulation.runs < 5
        simulation.move(decision)
    return simulation


def test_a_second_opinion_costs_what_the_first_did():
    simulation = settled(Faults(guilty=segfaults(40), gpus=2, sizes=SIZES))
    assert (simulation.launches, [each["gpu"] for each in simulation.opinions[40]]) == (
        10,
        ["0", "1"],
    )


@pytest.mark.slow
@pytest.mark.parametrize(("guilty", "launches"), [([], 7), ([40], 48)])
def test_a_gpu_that_crashes_one_batch_in_five_costs_only_launches(guilty, launches):
    faults = Faults(flaky={(0, 0): 0.2}, guilty=segfaults(*guilty))
    files = [settled(faults, seed) for seed in range(400)]
    assert all(lost(simulation) == guilty for simulation in files)
    assert median(simulation.launches for simulation in files) == launches


@pytest.mark.parametrize(
    ("crowded", "exclusive"), [(False, [False] * 2), (True, [False, True, True])]
)
def test_a_whole_file_gets_a_second_try_and_then_one_more_if_it_was_crowded(crowded, exclusive):
    history, plans = History(Unit.FILE), []
    history.apply({"t": "ready", "total": 1, "batch_size": 1, "workers": 0})
    while isinstance(decision := decide(history, Recovery()), Plan):
        plans.append(decision.exclusive)
        history.apply({"t": "batch", "role": "bulk", "keep": [0], "escort": [], "workers": 0})
        history.apply({"t": "end", "failure": sim.HOST_OOM, "crowded": crowded and not plans[-1]})
    assert (plans, decision.blame, history.ledger.quarantined) == (exclusive, "file", set())
