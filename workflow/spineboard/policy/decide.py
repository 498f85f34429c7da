"""The next plan or the verdict, as a pure function of the history."""

from dataclasses import replace
from itertools import chain, zip_longest

from spineboard.core.vocabulary import Unit
from spineboard.policy import loading, losses, verdicts
from spineboard.policy.evidence import MEMORY_KINDS
from spineboard.policy.history import OUTSIDE, History, must_repeat
from spineboard.policy.losses import loss_limit
from spineboard.policy.plans import (
    REPEATS,
    Batch,
    Decision,
    Finish,
    HardwareContext,
    Limits,
    Need,
    Plan,
    Role,
    Stop,
)
from spineboard.policy.statistics import far_worse

# A guilty event fails this often in a row at most. More calls for a control, whatever is on trial.
LONGEST_STREAK, FLAKY_STREAK = 5, 2
# Where controls fail three times in ten, a verdict takes about 30 trials.
MOST_TRIALS = 100
# A tool that can only run whole files gets this many tries in a run.
FILE_TRIES = 2
ALONE = HardwareContext()


def wants_loan(history: History) -> bool:
    """Say whether it is time to borrow good events, since the file has too few of its own."""
    if history.loans or history.ledger.total is None:
        return False
    if history.known_good:
        return history.strategy.short_of_escorts()
    # Looking within the file gets one try, if there is anything else to look at.
    tries = 1 if history.ledger.total == 1 else 2
    failed = max(history.searched.total(), history.failures_in_a_row - history.startup_failures)
    return bool(history.yields) or failed >= tries


def decide(history: History, limits: Limits, around: HardwareContext = ALONE) -> Decision:
    """Say what to do next."""
    if history.unit is Unit.FILE:
        return _decide_whole_file(history, limits)
    decision = _decide(history, limits, around)
    if isinstance(decision, Plan) and decision.batches:
        plan = loading.guard(history, decision, around)
        # Events that are made again may have passed only with the memory to themselves.
        exclusive = history.crowded and (plan.batches[0].role != Role.BULK or history.redone > 0)
        return replace(plan, exclusive=exclusive, survive=not history.wears_out)
    return decision


def _decide_whole_file(history: History, limits: Limits) -> Decision:
    """With no way to leave an event out, all that can be done is to rule out chance."""
    if history.ledger.written:
        return Finish()
    failures = history.failures_in_a_row - history.startup_failures
    stop = _brake(history, limits)
    if stop and not stop.need:
        return stop
    # A try that shared the memory may have been a neighbour's fault.
    if stop or failures >= FILE_TRIES + history.crowded:
        return Stop("file", "it fails every time")
    if history.ledger.total is None:
        return Plan((), "starting")
    why = "trying again, since it may have been chance" if failures else "running the whole file"
    return Plan([Batch(Role.BULK, (0,))], why, exclusive=history.crowded)


def _decide(history: History, limits: Limits, around: HardwareContext) -> Decision:
    ledger, strategy, referred = history.ledger, history.strategy, history.referred
    allowed = loss_limit(history, limits)
    if stop := losses.past_the_limit(history, allowed, around):
        return stop
    if confirmed := verdicts.confirmed_meanwhile(history, around):
        return confirmed
    left = history.due()
    sample = losses.next_sample(history, allowed)
    # If the file may be past its limit, a second opinion comes before the rest of its work. But
    # those that it has come here for come first, or it would go to and fro.
    too_many = sample is not None or len(ledger.quarantined) + len(referred) > allowed
    if referred and (not left or (too_many and not any(map(history.court.opinions.get, left)))):
        need = Need.NODE if Need.NODE in referred.values() else Need.GPU
        where = "node" if need is Need.NODE else "GPU"
        return Stop("node", f"what always crashes here is to be tried on another {where}", need)
    if ledger.total is not None and not left:
        return _finish(history, limits, around)
    if stop := _brake(history, limits):
        return stop
    flaky = far_worse(around.record.plus(*history.court.tally), around.rivals)
    # Even a flaky GPU can clear an event that was referred to it.
    if flaky and around.other_gpu and not any(history.court.opinions.values()):
        return Stop("node", "this GPU crashes far more often than the others", Need.SOUND_GPU)
    if ledger.total is None:
        return Plan((), "starting again" if history.failure else "starting")
    if not history.known_good:
        return _search(history, left, around)
    if _needs_control(history):
        return strategy.controls(1)
    if around.escort_may_come and wants_loan(history):
        return Stop("file", "it has too few good events to judge the others by", Need.ESCORT)
    if len(ledger.quarantined) + len(history.court.dossiers) > allowed:
        # It will most likely be held, which the campaign's brake should soon hear of.
        around = replace(around, more_work=False)
    return strategy.next_step(left, limits, around, sample)


def _finish(history: History, limits: Limits, around: HardwareContext) -> Decision:
    assert not history.ledger.open_positions()
    if history.unit is not Unit.BATCH:
        return Finish()
    decision = loading.finish(history, around)
    if not isinstance(decision, Plan):
        return decision
    if stop := _brake(history, limits):
        return stop
    if not history.known_good:
        return _search(history, [], around)
    # If the witness has just failed, a control tells the workers' fault from the node's.
    return history.strategy.controls(1) if history.failures_in_a_row else decision


def _brake(history: History, limits: Limits) -> Stop | None:
    failure = history.failure
    if max(history.losses.values(), default=0) >= REPEATS:
        return Stop("storage", "finished work keeps failing to read back")
    if failure is None:
        return None
    blame = failure["blame"]
    outside = blame in OUTSIDE and not failure.get("doubted")
    if outside and (not must_repeat(failure) or history.input_failures > 1):
        return Stop(blame, "no event is at fault")
    exception = failure["kind"] == "python_exception"
    if history.startup_failures >= REPEATS - exception:
        return Stop(history.strategy.blame_start(exception), "the tool keeps failing as it starts")
    if history.spoilt >= REPEATS:
        return Stop("node", "its suspects never get the memory to themselves")
    if max(history.failed_trials.values(), default=0) >= MOST_TRIALS:
        return Stop("node", "good work crashes too often here to judge any event")
    stuck = history.failures_in_a_row >= limits.max_attempts_without_progress
    # Where crashes are known to come by chance, two in a row say little.
    if history.control_failures > 1 and (stuck or not history.court.tally.crashes):
        return Stop("node", "work that passed before now fails")
    if stuck and not (history.known_good and history.accused()):
        return _nothing_passes(history, "no event of it passes, so none can be blamed")
    return None


def _nothing_passes(history: History, why: str) -> Stop:
    if history.known_good:
        return Stop("node", "nothing passes any more")
    blames_node = history.failure is not None and history.failure["blame"] == "node"
    if blames_node or any(min(batch) < 0 for batch in +history.searched):
        return Stop("node", "nothing passes here, not even work that passed in another file")
    return Stop("file", why, Need.ESCORT)


def _search(history: History, left: list[int], around: HardwareContext) -> Plan | Stop:
    """Find a first good event: without one there is neither escort nor control."""
    strategy, failures = history.strategy, history.failures_in_a_row
    suspects = history.open_suspects()
    if left and not (suspects or history.loans):
        return strategy.bulk(left)
    # Events that passed in another file, or before the journal was lost, are the best guess.
    in_turn = chain(*zip_longest(*map(strategy.guesses, history.loans)))
    guesses = [*filter(None, in_turn), *strategy.guesses(history.yields)]
    guess = min(guesses, key=history.searched.__getitem__, default=None)
    if guess and (history.searched[guess] < REPEATS or len(left) <= 1):
        return Plan([Batch(Role.PROOF, (), guess)], "running events that have passed before")
    if failures >= REPEATS and not history.startup_failures:
        if len(left) == 1 and history.searched[(*left,)] >= REPEATS:
            why = "its only event crashes, and there is no other to compare it with"
            return _nothing_passes(history, why)
        if around.escort_may_come and not history.loans:
            return _nothing_passes(history, "no event of it has passed, so none can be blamed")
    return strategy.search(left, suspects)


def _needs_control(history: History) -> bool:
    if history.control_failures or history.failures_in_a_row >= LONGEST_STREAK:
        return True
    if history.accused():
        # Where controls crash by chance, they need most of a streak to show that the node lives.
        return history.court.tally.crashes > 0 and history.failures_in_a_row >= FLAKY_STREAK
    shrinking = history.failure is not None and history.failure["kind"] in MEMORY_KINDS
    return history.failures_in_a_row >= REPEATS and not shrinking
