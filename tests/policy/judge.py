"""Run one seeded plan to its end, and hold the policy to its promises."""

import math
from collections import Counter

from policy.fault_plans import COMMON_BUGS, cannot_pass, draw_faults
from policy.simulation import NODE_FAULT, Simulation
from spineboard.config import Recovery
from spineboard.policy.decide import loss_limit
from spineboard.policy.plans import Finish, Need, Stop
from spineboard.policy.statistics import ALLOWED

# Generous, so that most plans run to their end.
LIMITS = Recovery(max_lost_events=10)
MOST_RUNS = 30
# These crash good work now and then, so that a verdict takes many more trials.
NOISY = {"flaky", "spell", "age", "one_off", "another_one_off", "pairs", "batch_size", "delayed"}
NOISY |= {"bad_node", "broken_workers", "small_node", "misread", "unloadable", "mostly_sparse"}
AT_RANDOM = {"flaky", "age", "goes_bad", "flaky_known_bug"}


def launches_allowed(faults, names, runs):
    """What the faults force, times a constant, plus a price for each verdict."""
    halvings = math.ceil(math.log2(faults.events))
    if faults.in_ranges:
        per_process = min(faults.lifetime, faults.largest_batch)
    else:
        per_process = faults.lifetime * min(faults.batch_size, faults.largest_batch)
    forced = math.ceil(faults.events / per_process)
    # A range that ends too early for one of these rows is run again, in two pieces.
    forced += sum(row != reach for row, reach in faults.drops.items())
    forced += (faults.events + 20) * max(faults.flaky.values(), default=0)
    bisected = "delayed" in names or "age" in names
    verdict = 150 if AT_RANDOM.intersection(names) else 40 if NOISY.intersection(names) else 16
    # In a file of a few rows each control is a launch, and the bound needs about twenty.
    verdict = max(verdict, 21) if faults.in_ranges and faults.events <= 3 else verdict
    # Failures of unlike signatures count half.
    verdict *= 2 if "misread" in names else 1
    places = min(3, faults.nodes * faults.gpus)
    suspects = cannot_pass(faults) | faults.large | faults.too_large_in_a_crowd
    verdicts = (len(suspects) + len(faults.pairs)) * (places * verdict + 3 * halvings * bisected)
    return 4 * forced + verdicts + (8 + halvings) * len(names) + 8 * (runs - 1)


def excuse(simulation, stop, bad):
    """Name the reason why a run may stop like this, or fail."""
    faults, ledger = simulation.faults, simulation.history.ledger
    if simulation.runs == 1 and simulation.launches_on_a_bad_node:
        assert simulation.launches_on_a_bad_node <= 8
        assert not simulation.convictions_on_a_bad_node
        return "node given up"
    if stop.blame == "loss_limit":
        assert len(bad) > loss_limit(simulation.history, simulation.limits)
        return "over the loss limit"
    if stop.need in (Need.GPU, Need.NODE):
        assert simulation.history.referred.keys() <= bad | faults.large, "an innocent was referred"
        return "second opinion"
    if stop.blame == "file":
        if simulation.runs < faults.lenders_from:
            return "waited for an escort"
        assert not ledger.written and not ledger.quarantined
        assert not faults.lenders, "held, though the campaign has a good event"
        return "held with nothing to borrow"
    assert stop.blame == "node"
    if stop.need is Need.SOUND_GPU:
        assert simulation.history.evidence.tally.crashes or simulation.place in faults.flaky
        return "GPU retired"
    if simulation.history.failure["blame"] == "node":
        return "the log named the node"
    if simulation.place in faults.small_places and faults.large & {*simulation.last_batch.escort}:
        return "too small for a control"
    misbehaves = simulation.place in faults.flaky or faults.spell or len(faults.one_offs) > 1
    assert misbehaves, "a sound node was given up"
    return "node given up"


def unconfirmed_and_large(simulation):
    opinions, large = simulation.opinions, simulation.faults.large - cannot_pass(simulation.faults)
    return {event for event in large if len(opinions.get(event, ())) == 1}


def is_confirmed(simulation, event):
    """Two places agree on the event, or else it has a stack and its bug has been convicted."""
    crash = simulation.faults.guilty.get(event, {})
    known = crash.get("python_stack") and crash["signature"] in simulation.known_bugs
    return len(simulation.opinions[event]) > 1 or known


def check_physics(simulation, finish):
    """If workers matter, the file has one kind of result, and says so unless it is the usual."""
    if simulation.faults.workers_matter:
        kinds = {simulation.results[event] for event in simulation.history.ledger.written}
        as_configured = kinds <= {(True, False)}
        assert as_configured or (kinds == {(False, True)} and not finish.loading["workers"])


def check(seed):
    """Run the command until the file is settled. Count what happened on the way."""
    faults, names = draw_faults(seed)
    limits = Recovery() if seed >= COMMON_BUGS else LIMITS
    simulation, bad = Simulation(faults, seed, limits), cannot_pass(faults)
    ledger, everything = simulation.history.ledger, set(range(faults.events))
    good = everything - bad - faults.drops.keys()
    seen = set()
    for _ in range(MOST_RUNS):
        decision = simulation.run()
        if faults.nodes == 1 and (alone := unconfirmed_and_large(simulation)):
            # Every GPU that could hold them has been given up.
            assert simulation.retired >= {(0, gpu) for gpu in range(1, faults.gpus)}
            bad, good = bad | alone, good - alone
            seen.add("too large for the only GPU left")
        assert ledger.quarantined <= bad, "an innocent event was quarantined"
        chances = [each["chance"] for opinions in simulation.opinions.values() for each in opinions]
        assert max(chances, default=0) <= ALLOWED, "a conviction rests on too little"
        if isinstance(decision, Finish):
            assert ledger.written.keys() == good
            assert ledger.dropped <= faults.drops.keys()
            assert sorted([*ledger.dropped, *ledger.quarantined]) == sorted(everything - good)
            check_physics(simulation, decision)
            seen.add("finished")
            break
        if isinstance(decision, Stop):
            seen.add(reason := excuse(simulation, decision, bad))
            hopeless = not (good or faults.lenders) and reason != "waited for an escort"
            # A log that blames the node needs the opinions of two that can run a control.
            two_needed = NODE_FAULT in faults.guilty.values() and faults.nodes == 2
            hopeless |= two_needed and reason == "too small for a control"
            if hopeless or reason == "over the loss limit":
                break
        simulation.move(decision)
    else:
        assert seen >= {"held with nothing to borrow"}, "the file was never finished"
    if faults.nodes * faults.gpus > 1 and not (simulation.retired or simulation.useless):
        assert all(is_confirmed(simulation, event) for event in simulation.opinions), "unconfirmed"
    if not (faults.lost_parts or faults.drops or faults.workers_matter):
        assert len(simulation.computed) == len(set(simulation.computed)), "work was done twice"
    assert simulation.launches <= launches_allowed(faults, names, simulation.runs), "many launches"
    return Counter(seen) + Counter(
        launches=simulation.launches, quarantined=len(ledger.quarantined)
    )


def check_all(seeds):
    """Check many plans, and name the one that fails."""
    seen = Counter()
    for seed in seeds:
        try:
            seen += check(seed)
        except BaseException as error:
            error.add_note(f"seed {seed}: {draw_faults(seed)}")
            raise
    return seen
