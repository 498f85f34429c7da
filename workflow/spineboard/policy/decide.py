"""The next plan or the verdict, as a pure function of the history."""

from dataclasses import replace

from spineboard.core.positions import Positions, chunks, ranges
from spineboard.policy.escorts import best_escorts, escorted, next_proof, next_search
from spineboard.policy.history import MEMORY_KINDS, OUTSIDE, History, must_repeat
from spineboard.policy.plans import Batch, Decision, Finish, Limits, Plan, Quarantine, Role, Stop

# How often the same thing may go wrong before it is taken for a rule.
REPEATS = 3
# A guilty event fails this often in a row at most. More calls for a control, whatever is on trial.
LONGEST_TRIAL = 5


def loss_limit(history: History, limits: Limits) -> int:
    """Return how many events the file may lose."""
    share = int(limits.max_lost_fraction * (history.ledger.total or 0))
    return max(limits.max_lost_events, share)


def decide(history: History, limits: Limits) -> Decision:
    """Say what to do next."""
    decision = _decide(history, limits)
    if isinstance(decision, Plan) and history.crowded and decision.batches:
        return replace(decision, exclusive=decision.batches[0].role != Role.BULK)
    return decision


def _decide(history: History, limits: Limits) -> Decision:
    ledger = history.ledger
    if history.convicted is not None and _fully_tried(history, history.convicted, limits):
        return Quarantine(history.convicted)
    if len(ledger.quarantined) > (allowed := loss_limit(history, limits)):
        return Stop("loss_limit", f"more than {allowed} of its events always crash")
    left = ledger.open_positions()
    if ledger.total is not None and not left:
        return Finish()
    if stop := _brake(history, limits):
        return stop
    if ledger.total is None:
        return Plan((), "starting again" if history.failure else "starting")
    suspects = history.open_suspects()
    if not history.known_good:
        return _search(history, left, suspects)
    if _needs_control(history, limits):
        return _control(history)
    if suspects:
        return _try_suspects(history, limits, suspects)
    return _bulk(history, left)


def _brake(history: History, limits: Limits) -> Stop | None:
    failure = history.failure
    if max(history.losses.values(), default=0) >= REPEATS:
        return Stop("storage", "finished work keeps failing to read back")
    if failure is None:
        return None
    blame = failure["blame"]
    if blame in OUTSIDE and (not must_repeat(failure) or history.input_failures > 1):
        return Stop(blame, "no event is at fault")
    if history.startup_failures >= REPEATS - (failure["kind"] == "python_exception"):
        # flow2supera reads every row's truth as it starts, so its file may be at fault.
        own = "setup" if failure["kind"] == "python_exception" else "node"
        return Stop("file" if history.takes_ranges else own, "the tool keeps failing as it starts")
    if history.spoilt >= REPEATS:
        return Stop("node", "its suspects never get the memory to themselves")
    if history.control_failures > 1 or history.voided >= REPEATS:
        return Stop("node", "work that passed before now fails")
    if history.failures_in_a_row >= limits.max_attempts_without_progress and not history.strikes:
        if history.known_good:
            return Stop("node", "nothing passes any more")
        return Stop("file", "no event of it passes, so none can be blamed")
    return None


def _search(history: History, left: list[int], suspects: list[Positions]) -> Plan | Stop:
    if not suspects:
        return _bulk(history, left)
    if history.takes_ranges and history.failures_in_a_row < REPEATS:
        taken = {position for group in suspects for position in group}
        if others := [position for position in left if position not in taken]:
            return _bulk(history, others)
        if len(suspects[0]) > 1:
            return _try_range(suspects[0])
    if len(left) == 1 and min(history.failures_in_a_row, history.searched[(*left,)]) >= REPEATS:
        return Stop("file", "its only event crashes, and there is no other to compare it with")
    batch = Batch(Role.SEARCH, next_search(history, left))
    return Plan([batch], "looking for a good event before judging any")


def _fully_tried(history: History, position: int, limits: Limits) -> bool:
    """Say whether a suspect that has just failed alone has failed often enough."""
    trials, needed = history.strikes[position], limits.failures_to_quarantine
    alone = trials.count(())
    if history.takes_ranges:
        return alone >= needed
    # Until two events have passed together, company itself may be what fails.
    return len(trials) - alone >= needed and (history.pace.largest_pass > 1 or alone >= needed)


def _needs_control(history: History, limits: Limits) -> bool:
    if history.control_failures or history.failures_in_a_row >= LONGEST_TRIAL:
        return True
    if history.accused is not None:
        return _fully_tried(history, history.accused, limits)
    shrinking = history.failure is not None and history.failure["kind"] in MEMORY_KINDS
    return history.failures_in_a_row >= REPEATS and not history.strikes and not shrinking


def _control(history: History) -> Plan:
    work = next(iter(best_escorts(history)), history.known_good)
    batch = Batch(Role.CONTROL, (), work)
    return Plan([batch], "running known good work, to tell a bad event from a bad node")


def _try_range(rows: Positions) -> Plan:
    why = "running the suspect alone" if len(rows) == 1 else "halving the range"
    return Plan([Batch(Role.TRIAL, rows)], why, fresh=True)


def _try_suspects(history: History, limits: Limits, suspects: list[Positions]) -> Plan:
    if history.takes_ranges:
        return _try_range(suspects[0])
    struck = [group[0] for group in suspects if group[0] in history.strikes]
    untried = [group for group in suspects if group[0] not in history.strikes]
    if history.pace.one_at_a_time and suspects[0][0] not in history.failed_alone:
        alone = [p for group in suspects for p in group if p not in history.failed_alone]
        return Plan([Batch(Role.BULK, (p,)) for p in alone], "running events one at a time")
    if proof := next_proof(history, accusing=bool(struck)):
        why = "proving an escort, to try the suspects beside it"
        return Plan([Batch(Role.PROOF, (), proof)], why)
    if not (escorts := best_escorts(history)):
        return _control(history)
    # With one escort only, the other suspects go first: one of them may make a second.
    if struck and (len(escorts) > 1 or not untried or len(struck) >= REPEATS):
        return _retrial(struck[0], history.strikes[struck[0]], escorts, limits)
    room = max(1, history.pace.size - len(escorts[0]))
    batches = [escorted(Role.TRIAL, keep, escorts[0]) for g in untried for keep in chunks(g, room)]
    return Plan(batches, "trying the suspects beside an escort, with no workers")


def _retrial(
    position: int, failed_beside: list[Positions], escorts: list[Positions], limits: Limits
) -> Plan:
    if len(failed_beside) - failed_beside.count(()) >= limits.failures_to_quarantine:
        why = "running the suspect alone, first in a fresh process"
        return Plan([Batch(Role.TRIAL, (position,))], why, fresh=True)
    escort = min(escorts, key=lambda escort: (position in escort, failed_beside.count(escort)))
    why = "running the suspect beside another escort, first in a fresh process"
    return Plan([escorted(Role.TRIAL, (position,), escort)], why, fresh=True)


def _bulk(history: History, left: list[int]) -> Plan:
    if history.takes_ranges:
        rows = ranges(left)[0][: history.longest_range]
        whole = len(rows) == history.ledger.total
        why = "running the whole file" if whole else "running the next range of rows"
        return Plan([Batch(Role.BULK, rows)], why)
    pace = history.pace
    escort: Positions = ()
    if history.mysteries > 1 and history.proven and not pace.one_at_a_time:
        # Batches keep crashing with no event to blame, as they do when all are sparse.
        escort = best_escorts(history)[0]
    keeps = chunks(left, max(1, pace.size - len(escort)))[: pace.batches_until_change()]
    why = f"going on with batches of {pace.size} and {pace.workers or 'no'} workers"
    return Plan([escorted(Role.BULK, keep, escort) for keep in keeps], why, pace.workers)
