"""The policy against 10,000 seeded mixes of faults, in both kinds of stage."""

import math

import pytest

from policy.fault_plans import cannot_pass, draw_faults
from policy.simulation import Simulation
from spineboard.config import Recovery
from spineboard.policy import Finish, Stop

PLANS_PER_TEST = 2500
# Generous, so that most plans run to their end.
LIMITS = Recovery(max_lost_events=10)
MOST_RUNS = 12


def launches_allowed(faults, names, runs):
    """What the faults force, times a constant, plus a fixed price for each guilty event."""
    halvings = math.ceil(math.log2(faults.events))
    if faults.takes_ranges:
        per_process = min(faults.lifetime, faults.largest_batch)
    else:
        per_process = faults.lifetime * min(faults.batch_size, faults.largest_batch)
    forced = math.ceil(faults.events / per_process)
    # A range that ends too early for one of these rows is run again, in two pieces.
    forced += sum(row != reach for row, reach in faults.drops.items())
    bisected = "delayed" in names or "age" in names
    per_event = 6 + 3 * halvings * bisected
    bad = len(cannot_pass(faults)) + len(faults.pairs)
    return 4 * forced + per_event * bad + (5 + halvings) * len(names) + 8 * (runs - 1)


def check(seed):
    """Run the command until the file is settled. Return how often it was held on the way."""
    faults, names = draw_faults(seed)
    simulation, bad = Simulation(faults, seed, LIMITS), cannot_pass(faults)
    ledger, everything = simulation.history.ledger, set(range(faults.events))
    good = everything - bad - faults.drops.keys()
    held = 0
    for _ in range(MOST_RUNS):
        decision = simulation.run()
        assert ledger.quarantined <= bad, "an innocent event was quarantined"
        if simulation.runs == 1 and simulation.launches_on_a_bad_node:
            assert simulation.launches_on_a_bad_node <= 8
            assert not simulation.convictions_on_a_bad_node
        elif isinstance(decision, Stop) and decision.blame == "loss_limit":
            assert len(bad) > LIMITS.max_lost_events
            break
        elif isinstance(decision, Stop):
            # The only other excuse is that no good event has been found to compare with.
            assert decision.blame == "file"
            assert not ledger.written and not ledger.quarantined
            if not good:
                break
            held += 1
        if isinstance(decision, Finish):
            assert ledger.written.keys() == good
            assert ledger.dropped <= faults.drops.keys()
            assert sorted([*ledger.dropped, *ledger.quarantined]) == sorted(everything - good)
            break
    else:
        pytest.fail("the file was never finished")
    if not (faults.lost_parts or faults.drops):
        assert len(simulation.computed) == len(set(simulation.computed)), "work was done twice"
    assert simulation.launches <= launches_allowed(faults, names, simulation.runs)
    return held


@pytest.mark.parametrize("first", range(0, 4 * PLANS_PER_TEST, PLANS_PER_TEST))
def test_only_the_guilty_are_quarantined_and_launches_are_bounded(first):
    held = 0
    for seed in range(first, first + PLANS_PER_TEST):
        try:
            held += check(seed) > 0
        except BaseException as error:
            error.add_note(f"seed {seed}: {draw_faults(seed)}")
            raise
    assert held < PLANS_PER_TEST / 100
