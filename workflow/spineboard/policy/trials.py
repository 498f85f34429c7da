"""The experiments on a batch's suspects: which escorts to use, and which trial to run next."""

from functools import partial

from spineboard.config import Recovery
from spineboard.core.vocabulary import Positions, chunks
from spineboard.policy.evidence import weight
from spineboard.policy.facts import Facts
from spineboard.policy.plans import REPEATS, Batch, JobContext, Plan, Role
from spineboard.policy.statistics import ALLOWED, MOST_CONTROLS, passes_wanted
from spineboard.policy.strategy import NextStep, Strategy
from spineboard.policy.verdicts import FEWEST_PASSES, AccusedInBatch

# A verdict waits for this many passes of other files at most.
LONGEST_WAIT = 1024
# What a control is taken to cost until one has been timed.
CONTROL_SECONDS = 0.4
# A launch's time varies, so one is not bought in place of controls for a smaller gain than this.
LEAST_GAIN_SECONDS = 3


def best_escorts(facts: Facts) -> list[Positions]:
    """Return proven escorts that share no event, cheapest first."""
    chosen: list[Positions] = []
    taken: set[int] = set()
    for escort in sorted(facts.proven, key=len):
        if taken.isdisjoint(escort):
            chosen.append(escort)
            taken.update(escort)
    return chosen


def escorted(role: Role, keep: Positions, escort: Positions) -> Batch:
    """Put an escort beside a batch. After a lost part, the batch may hold some of it already."""
    return Batch(role, keep, tuple(position for position in escort if position not in keep))


def next_proof(facts: Facts, accusing: bool, wanted: int = 2) -> Positions | None:
    """Choose an escort to prove, or None when there are enough or more would cost too much.

    A new bug wants two, so that it is never judged beside one event only. A second one is
    worth more failed launches once a suspect has failed beside the first.
    """
    proven, rejected = best_escorts(facts), facts.rejected
    if proven and len(proven[0]) > 1 and len(proven[0]) >= facts.sizing.largest_pass:
        # With a suspect beside it this batch would be larger than any that passed.
        for half in chunks(proven[0], (len(proven[0]) + 1) // 2):
            if half not in rejected:
                return half
    if len(proven) >= wanted:
        return None
    if accusing and proven:
        # A borrowed batch has passed elsewhere, so it gets another chance after each trial.
        chances = min(REPEATS, max(facts.failed_trials.values(), default=1))
        for yields in facts.borrowed:
            best = max(yields, key=lambda position: yields[position] or 0)
            escort = (best,) if yields[best] else tuple(yields)
            if rejected[escort] < chances and set(escort).isdisjoint(proven[0]):
                return escort
    # Each escort that fails costs a launch.
    allowed = 2
    if proven:
        allowed = 6 if accusing else 1
    if len(rejected) >= allowed:
        return None
    taken = set(proven[0] if proven else ())
    fresh = [p for p in facts.yields if (p,) not in rejected and p not in taken]
    productive = [p for p in fresh if facts.yields[p]]
    if proven and not productive and rejected and any(facts.yields.values()):
        # Events do yield particles here, so those that are left are most likely sparse.
        return None
    if proven and not productive and len(rejected) > 1:
        # Single events keep failing, and a batch needs only one good event in it.
        rest = tuple(fresh[-max(1, facts.sizing.largest_pass // 2) :])
        if rest and rest not in rejected:
            return rest
    if not (candidates := productive or fresh):
        return None
    sizes = facts.sizes
    candidates.sort(key=lambda p: (sizes[p] if sizes and p >= 0 else facts.yields[p] or 0, p))
    # A modest event is quick. Without yields, a large one is least likely to be sparse.
    return (candidates[len(candidates) // 2 if productive else -1],)


class TrialPlanner:
    """Plans the cheapest way to the accused events' verdicts, for one decision of `Batches`."""

    def __init__(
        self, strategy: Strategy, limits: Recovery, context: JobContext, real_work: list[Batch]
    ) -> None:
        """`real_work` is a batch that must run anyway and should pass, if there is one."""
        self._strategy, self._facts = strategy, strategy.facts
        self._evidence = strategy.facts.evidence
        self._needed, self._context = limits.failures_to_quarantine, context
        self._real_work = real_work
        self._escorts = best_escorts(self._facts)
        self._flaky = self._evidence.tally.crashes > 0

    def required(self, event: AccusedInBatch, ahead: int) -> Plan | None:
        """Return a trial that no number of passes could replace. `ahead` will come for nothing."""
        least = max(2, self._needed)
        if not event.suspect.current:
            return self._escorted_trial(event)
        if event.fails_as_before:
            return self._escorted_trial(event) if len(event.suspect.trials) < least else None
        if not event.is_familiar and (plan := self._investigate(event)):
            return plan
        if len(failures := event.likely_failures) < least:
            return self._another_failure(event)
        if self._context.more_work or self._flaky:
            return None
        if event.last_odds(failures, ahead + MOST_CONTROLS) > ALLOWED:
            return self._another_failure(event)
        return None

    def _investigate(self, event: AccusedInBatch) -> Plan | None:
        """Rule out what only looks like guilt: its escorts, its company, or an old process."""
        sizing, pair = self._facts.sizing, self._escorts[0] + self._escorts[-1][-1:]
        if len(pair) > sizing.largest_pass and not sizing.one_at_a_time:
            if pair not in self._facts.rejected:
                return prove(pair, "running the suspect's company without it")
            if sizing.company_passes and not event.alone:
                # So many events fail without it too, so it may well pass alone.
                return self._lone_trial(event)
        if len(event.escorted_trials) < self._needed:
            return self._escorted_trial(event)
        least_alone = self._needed + 1 if event.company_may_fail else 1
        if len(event.alone) < least_alone or REPEATS * len(event.alone) < len(event.in_company) - 1:
            return self._lone_trial(event)
        if self._flaky and not any(trial.first for trial in event.escorted_trials):
            return self._escorted_trial(event)
        if not any(trial.clean for trial in event.escorted_trials):
            # The control gives the new process a result by which to check itself afterwards.
            batches = [*self._strategy.controls(1).batches, self._escorted_batch(event)]
            return Plan(batches, "running the suspect in a fresh process", fresh=True)
        return None

    def complete(self, accused: list[AccusedInBatch]) -> NextStep | None:
        """Return a verdict that needs nothing more, or the one batch that may make it so."""
        for event in accused:
            if event.proof:
                return prove(event.proof, "running the suspect's company without it")
        if self._facts.failures_in_a_row:
            return None
        for event in accused:
            sure = not event.too_few_passes and event.odds(event.failures) <= ALLOWED
            if sure and (verdict := event.final_verdict()):
                return verdict
        return None

    def passes_to_wait_for(self, accused: list[AccusedInBatch]) -> int | None:
        """Return after how many passes of other files a verdict could come."""
        if self._flaky or self._facts.failures_in_a_row:
            return None
        waits = []
        for event in accused:
            wanted = passes_wanted(partial(event.odds, event.failures), LONGEST_WAIT)
            if wanted is None or event.fails_as_before:
                return None
            waits.append(max(wanted, event.too_few_passes))
        return min(filter(None, waits), default=None)

    def conclude(self, accused: list[AccusedInBatch]) -> NextStep:
        """Buy what is still missing, now that no real work will bring it."""
        lacking = []
        for event in accused:
            too_few = len(event.failures) < self._needed and not event.fails_as_before
            if too_few:
                return self._another_failure(event)
            if event.controls_wanted(most=0) != 0:
                lacking.append(event)
            elif not self._facts.failures_in_a_row and (verdict := event.final_verdict()):
                return verdict
        if not lacking:
            # Only a pass after the last failure is missing.
            return self._strategy.controls(1)
        event, controls = self._neediest(lacking)
        latest = self._evidence.since(event.suspect.trials[-1])
        if controls is None and self._flaky and not any(latest):
            return self._strategy.controls(FEWEST_PASSES)
        if controls is None or latest.crashes or self._failure_is_cheaper(event, controls, lacking):
            return self._another_failure(event)
        return self._strategy.controls(controls)

    @staticmethod
    def _neediest(lacking: list[AccusedInBatch]) -> tuple[AccusedInBatch, int | None]:
        """A control serves them all, so the one that wants most has the say."""
        neediest, most = lacking[0], 0
        for event in lacking:
            if (wanted := event.controls_wanted(MOST_CONTROLS)) is None:
                return event, None
            if wanted > most:
                neediest, most = event, wanted
        return neediest, most

    def _failure_is_cheaper(
        self, event: AccusedInBatch, controls: int, lacking: list[AccusedInBatch]
    ) -> bool:
        if (then := event.controls_wanted(MOST_CONTROLS, more=1)) is None:
            return False
        # The failure needs a pass before it and one after it.
        saved = (controls - max(1, then) - 1) * (self._facts.control_seconds or CONTROL_SECONDS)
        least = 0 if event.suspect.trials[-1].survived else LEAST_GAIN_SECONDS
        return saved - len(lacking) * self._context.failure_seconds > least

    def one_pass(self) -> Plan:
        """Plan one batch that should pass: real work, or else a control."""
        if self._real_work and self._facts.sizing.company_passes:
            return Plan(self._real_work, "trying the next event beside an escort")
        return self._strategy.controls(1)

    def _another_failure(self, event: AccusedInBatch) -> Plan:
        if event.company_may_fail and weight(event.alone) < weight(event.in_company):
            return self._lone_trial(event)
        return self._escorted_trial(event)

    def _lone_trial(self, event: AccusedInBatch) -> Plan:
        last = event.suspect.trials[-1]
        if not (last.escort or self._flaky or self._evidence.since(last).passes):
            return self.one_pass()
        return alone(event.position, fresh=not last.survived)

    def _escorted_trial(self, event: AccusedInBatch) -> Plan:
        # A tool that wears out fails late in any process, whatever the event.
        never_first = not any(trial.first for trial in event.escorted_trials)
        may_be_wear = self._flaky or not self._facts.sizing.company_passes
        fresh = self._facts.wears_out or (may_be_wear and never_first)
        if self._facts.failures_in_a_row and not (fresh or self._flaky):
            # A pass between two failures separates a bad event from a bad spell.
            return self.one_pass()
        return Plan([self._escorted_batch(event)], "running the suspect again", fresh=fresh)

    def _escorted_batch(self, event: AccusedInBatch) -> Batch:
        position, used = event.position, [trial.escort for trial in event.escorted_trials]
        # A third escort must be no larger than the second, or its size might be what fails.
        largest = max(map(len, self._escorts[:2]))
        escorts = [escort for escort in self._escorts if len(escort) <= largest]
        escort = min(escorts, key=lambda escort: (position in escort, used.count(escort)))
        return escorted(Role.TRIAL, (position,), escort)


def prove(events: Positions, why: str) -> Plan:
    """Plan a batch of events that have passed, to see them pass with nothing beside them."""
    return Plan([Batch(Role.PROOF, (), events)], why)


def alone(position: int, fresh: bool = True) -> Plan:
    """Plan a suspect with nothing beside it."""
    why = "running the suspect alone" + (", first in a fresh process" if fresh else "")
    return Plan([Batch(Role.TRIAL, (position,))], why, fresh=fresh)
