"""Whether a file loses more events than it may, found out without convicting them all."""

import random
from functools import lru_cache

from spineboard.policy.facts import Facts
from spineboard.policy.plans import HardwareContext, Limits, Stop
from spineboard.policy.statistics import share_is_above

# Fewer failing events than this are each given their verdict.
MANY = 6
# A sample is this large at least. Nor is one drawn if as few more losses would settle the matter.
SMALLEST_SAMPLE = 12


def loss_limit(facts: Facts, limits: Limits) -> int:
    """Return how many events the file may lose."""
    share = int(limits.max_lost_fraction * (facts.ledger.total or 0))
    return max(limits.max_lost_events, share)


def past_the_limit(facts: Facts, allowed: int, around: HardwareContext) -> Stop | None:
    """Give the file up, if its convictions, its failing events or a sample show too many losses."""
    total, lost = facts.ledger.total or 0, facts.ledger.quarantined
    failing = lost
    if lost and not facts.court.tally.crashes and not facts.failures_in_a_row:
        dossiers = facts.court.dossiers
        known = {p for p in _failed_twice(facts) if dossiers[p].bug in around.known_bugs}
        failing = lost | known if len(lost | known) >= MANY else lost
    if len(failing) > allowed:
        why = f"at least {len(failing)} of its {total} events always crash"
        return Stop("loss_limit", f"{why}, and it may lose {allowed}")
    if len(failing) >= MANY:
        bad, good, _ = _sample(facts, failing)
        if share_is_above(allowed / total, bad, good):
            why = f"{bad} of a random {bad + good} of its {total} events always crash"
            return Stop("loss_limit", f"{why}, and it may lose {allowed}")
    return None


def next_sample(facts: Facts, allowed: int) -> list[int] | None:
    """Return the events to try next, or None unless so many fail that the file looks hopeless.

    Bad events may lie together, so only a random sample can speak for the rest of the file.
    """
    ledger = facts.ledger
    if len(ledger.quarantined) + len(facts.court.dossiers) < MANY or facts.court.tally.crashes:
        return None
    failing = ledger.quarantined | _failed_twice(facts)
    share = allowed / (ledger.total or 1)
    if len(failing) < MANY or len(failing) <= share * (len(failing) + len(ledger.written)):
        return None
    if allowed - len(failing) < SMALLEST_SAMPLE:
        return None if ledger.quarantined else []
    bad, good, untried = _sample(facts, failing)
    if bad + good >= SMALLEST_SAMPLE and bad <= share * (bad + good):
        return None
    return untried


def _failed_twice(facts: Facts) -> set[int]:
    dossiers = facts.court.dossiers.items()
    return {
        position
        for position, dossier in dossiers
        if len(dossier.trials) > 1 or (dossier.case and dossier.case.left == {position})
    }


def _sample(facts: Facts, failing: set[int]) -> tuple[int, int, list[int]]:
    """Count the bad and the good events up to the first whose fate is open, and return that one."""
    bad = good = 0
    for position in _shuffled(facts.ledger.total or 0):
        if position in failing:
            bad += 1
        elif not facts.ledger.is_open(position):
            good += 1
        elif position in facts.court.dossiers or not facts.is_due(position):
            break
        else:
            return bad, good, [position]
    return bad, good, []


@lru_cache(4)
def _shuffled(total: int) -> list[int]:
    """Return the positions in a fixed order that has nothing to do with the events."""
    return random.Random(total).sample(range(total), total)
