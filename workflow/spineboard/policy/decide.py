"""The next plan or the verdict, as a pure function of the history."""

import random
from dataclasses import replace
from functools import lru_cache
from itertools import chain, zip_longest

from spineboard.config import Recovery
from spineboard.core.vocabulary import Unit
from spineboard.policy import loading, verdicts
from spineboard.policy.evidence import MEMORY_KINDS
from spineboard.policy.facts import Facts
from spineboard.policy.history import OUTSIDE, History, must_repeat
from spineboard.policy.plans import (
    REPEATS,
    Batch,
    Decision,
    Finish,
    JobContext,
    Need,
    Plan,
    Role,
    Stop,
)
from spineboard.policy.statistics import far_worse, share_is_above

# A guilty event fails this often in a row at most. More calls for a control, whatever is on trial.
LONGEST_STREAK, FLAKY_STREAK = 5, 2
# Where controls fail three times in ten, a verdict takes about 30 trials.
MOST_TRIALS = 100
# A tool that can only run whole files gets this many tries in a run.
FILE_TRIES = 2
# Fewer failing events than this are each given their verdict.
MANY = 6
# A sample is this large at least. Nor is one drawn if as few more losses would settle the matter.
SMALLEST_SAMPLE = 12
NO_CONTEXT = JobContext()


def wants_to_borrow(history: History) -> bool:
    """Say whether it is time to borrow good events, since the file has too few of its own."""
    if history.borrowed or history.ledger.total is None:
        return False
    if history.known_good:
        return history.strategy.short_of_escorts()
    # Looking within the file gets one try, if there is anything else to look at.
    tries = 1 if history.ledger.total == 1 else 2
    failed = max(history.searched.total(), history.failures_in_a_row - history.startup_failures)
    return bool(history.yields) or failed >= tries


def decide(history: History, limits: Recovery, context: JobContext = NO_CONTEXT) -> Decision:
    """Say what to do next. The first of these that applies is the answer.

    1. Stop, if the file is sure to lose more events than it may.
    2. Quarantine an event that only waited for its bug to be confirmed.
    3. Stop, to move on, if all that is left needs a second opinion on another GPU or node.
    4. Finish, if every event is accounted for and `loading` finds them all made alike.
    5. Stop, if the failures cannot be an event's (`_reason_to_stop`), or this GPU is flaky.
    6. Start the tool, if the number of events is not known yet.
    7. Run ordinary work or search, until some event has passed. None can be judged before.
    8. Run known good work, if so much has failed in a row that the node is in doubt.
    9. Stop, to wait for an escort from another file, if this one has too few.
    10. Let the strategy plan ordinary work, trials and verdicts (`Batches` or `Ranges`).

    docs/recovery.md has the reasons, and the bound on a wrong conviction.
    """
    if history.unit is Unit.FILE:
        return _decide_whole_file(history, limits)
    decision = _decide(history, limits, context)
    if isinstance(decision, Plan) and decision.batches:
        plan = loading.guard(history, decision, context)
        # Events that are made again may have passed only with the memory to themselves.
        exclusive = history.crowded and (plan.batches[0].role != Role.BULK or history.redone > 0)
        return replace(plan, exclusive=exclusive, survive=not history.wears_out)
    return decision


def _decide_whole_file(history: History, limits: Recovery) -> Decision:
    """With no way to leave an event out, all that can be done is to rule out chance."""
    if history.ledger.written:
        return Finish()
    failures = history.failures_in_a_row - history.startup_failures
    stop = _reason_to_stop(history, limits)
    if stop and not stop.need:
        return stop
    # A try that shared the memory may have been a neighbour's fault.
    tries = FILE_TRIES + 1 if history.crowded else FILE_TRIES
    if stop or failures >= tries:
        return Stop("file", "it fails every time")
    if history.ledger.total is None:
        return Plan((), "starting")
    why = "trying again, since it may have been chance" if failures else "running the whole file"
    return Plan([Batch(Role.BULK, (0,))], why, exclusive=history.crowded)


def _decide(history: History, limits: Recovery, context: JobContext) -> Decision:
    ledger, strategy, referred = history.ledger, history.strategy, history.referred
    allowed = loss_limit(history, limits)
    if stop := _past_the_limit(history, allowed, context):
        return stop
    if confirmed := verdicts.confirmed_meanwhile(history, context):
        return confirmed
    left = history.due()
    sample = _next_sample(history, allowed)
    # If the file may be past its limit, a second opinion comes before the rest of its work. But
    # those that it has come here for come first, or it would go to and fro.
    too_many = sample is not None or len(ledger.quarantined) + len(referred) > allowed
    if referred and (not left or (too_many and not any(map(history.evidence.opinions.get, left)))):
        need = Need.NODE if Need.NODE in referred.values() else Need.GPU
        where = "node" if need is Need.NODE else "GPU"
        return Stop("node", f"what always crashes here is to be tried on another {where}", need)
    if ledger.total is not None and not left:
        return _finish(history, limits, context)
    if stop := _reason_to_stop(history, limits):
        return stop
    flaky = far_worse(context.other_files.plus(*history.evidence.tally), context.other_gpus)
    # Even a flaky GPU can clear an event that was referred to it.
    if flaky and context.other_gpu and not any(history.evidence.opinions.values()):
        return Stop("node", "this GPU crashes far more often than the others", Need.SOUND_GPU)
    if ledger.total is None:
        return Plan((), "starting again" if history.failure else "starting")
    if not history.known_good:
        return _search(history, left, context)
    if _needs_control(history):
        return strategy.controls(1)
    if context.escort_may_come and wants_to_borrow(history):
        return Stop("file", "it has too few good events to judge the others by", Need.ESCORT)
    if len(ledger.quarantined) + len(history.evidence.on_trial) > allowed:
        # It will most likely be held, which the campaign's brake should soon hear of.
        context = replace(context, more_work=False)
    return strategy.next_step(left, limits, context, sample)


def _finish(history: History, limits: Recovery, context: JobContext) -> Decision:
    assert not history.ledger.open_positions()
    if history.unit is not Unit.BATCH:
        return Finish()
    decision = loading.finish(history, context)
    if not isinstance(decision, Plan):
        return decision
    if stop := _reason_to_stop(history, limits):
        return stop
    if not history.known_good:
        return _search(history, [], context)
    # If the witness has just failed, a control separates the workers' fault from the node's.
    return history.strategy.controls(1) if history.failures_in_a_row else decision


def _reason_to_stop(history: History, limits: Recovery) -> Stop | None:
    failure = history.failure
    if max(history.times_lost.values(), default=0) >= REPEATS:
        return Stop("storage", "finished work keeps failing to read back")
    if failure is None:
        return None
    blame = failure["blame"]
    outside = blame in OUTSIDE and not history.doubts_blame
    if outside and (not must_repeat(failure) or history.input_failures > 1):
        return Stop(blame, "no event is at fault")
    exception = failure["kind"] == "python_exception"
    if history.startup_failures >= (REPEATS - 1 if exception else REPEATS):
        blame = "setup" if exception else "node"
        # Any other tool may read something of every row as it starts.
        blame = blame if history.unit is Unit.BATCH else "file"
        return Stop(blame, "the tool keeps failing as it starts")
    if history.crowded_trials >= REPEATS:
        return Stop("node", "its suspects never get the memory to themselves")
    if max(history.failed_trials.values(), default=0) >= MOST_TRIALS:
        return Stop("node", "good work crashes too often here to judge any event")
    stuck = history.failures_in_a_row >= limits.max_attempts_without_progress
    # Where crashes are known to come by chance, two in a row say little.
    if history.control_failures > 1 and (stuck or not history.evidence.tally.crashes):
        return Stop("node", "work that passed before now fails")
    if stuck and not (history.known_good and history.accused()):
        return _nothing_passes(history, "no event of it passes, so none can be blamed")
    return None


def _nothing_passes(history: History, why: str) -> Stop:
    if history.known_good:
        return Stop("node", "nothing passes any more")
    blames_node = history.failure is not None and history.failure["blame"] == "node"
    if blames_node or any(min(batch) < 0 for batch in history.searched):
        return Stop("node", "nothing passes here, not even work that passed in another file")
    return Stop("file", why, Need.ESCORT)


def _search(history: History, left: list[int], context: JobContext) -> Plan | Stop:
    """Find a first good event: without one there is neither escort nor control."""
    strategy, failures = history.strategy, history.failures_in_a_row
    suspects = history.open_suspects()
    if left and not (suspects or history.borrowed):
        return strategy.bulk(left)
    # Events that passed in another file, or before the journal was lost, are the best guess.
    in_turn = chain(*zip_longest(*map(strategy.guesses, history.borrowed)))
    guesses = [*filter(None, in_turn), *strategy.guesses(history.yields)]
    guess = min(guesses, key=history.searched.__getitem__, default=None)
    if guess and (history.searched[guess] < REPEATS or len(left) <= 1):
        return Plan([Batch(Role.PROOF, (), guess)], "running events that have passed before")
    if failures >= REPEATS and not history.startup_failures:
        if len(left) == 1 and history.searched[(*left,)] >= REPEATS:
            why = "its only event crashes, and there is no other to compare it with"
            return _nothing_passes(history, why)
        if context.escort_may_come and not history.borrowed:
            return _nothing_passes(history, "no event of it has passed, so none can be blamed")
    return strategy.search(left, suspects)


def _needs_control(history: History) -> bool:
    if history.control_failures or history.failures_in_a_row >= LONGEST_STREAK:
        return True
    if history.accused():
        # Where controls crash by chance, they need most of a streak to show that the node lives.
        return history.evidence.tally.crashes > 0 and history.failures_in_a_row >= FLAKY_STREAK
    shrinking = history.failure is not None and history.failure["kind"] in MEMORY_KINDS
    return history.failures_in_a_row >= REPEATS and not shrinking


def loss_limit(facts: Facts, limits: Recovery) -> int:
    """Return how many events the file may lose."""
    share = int(limits.max_lost_fraction * (facts.ledger.total or 0))
    return max(limits.max_lost_events, share)


def _past_the_limit(facts: Facts, allowed: int, context: JobContext) -> Stop | None:
    """Give the file up, if its convictions, its failing events or a sample show too many losses."""
    total, lost = facts.ledger.total or 0, facts.ledger.quarantined
    failing = lost
    if lost and not facts.evidence.tally.crashes and not facts.failures_in_a_row:
        on_trial = facts.evidence.on_trial
        known = {p for p in _failed_twice(facts) if on_trial[p].bug in context.known_bugs}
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


def _next_sample(facts: Facts, allowed: int) -> list[int] | None:
    """Return the events to try next, or None unless so many fail that the file looks hopeless.

    Bad events may lie together, so only a random sample can speak for the rest of the file.
    """
    ledger = facts.ledger
    if (
        len(ledger.quarantined) + len(facts.evidence.on_trial) < MANY
        or facts.evidence.tally.crashes
    ):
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
    on_trial = facts.evidence.on_trial.items()
    return {
        position
        for position, suspect in on_trial
        if len(suspect.trials) > 1
        or (suspect.open_crash and suspect.open_crash.uncleared == {position})
    }


def _sample(facts: Facts, failing: set[int]) -> tuple[int, int, list[int]]:
    """Count the bad and the good events up to the first whose fate is open, and return that one."""
    bad = good = 0
    for position in _shuffled(facts.ledger.total or 0):
        if position in failing:
            bad += 1
        elif not facts.ledger.is_open(position):
            good += 1
        elif position in facts.evidence.on_trial or not facts.is_due(position):
            break
        else:
            return bad, good, [position]
    return bad, good, []


@lru_cache(4)
def _shuffled(total: int) -> list[int]:
    """Return the positions in a fixed order that has nothing to do with the events."""
    return random.Random(total).sample(range(total), total)
