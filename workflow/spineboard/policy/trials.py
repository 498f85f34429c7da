"""What an accused event of a batch still needs for its verdict, and the cheapest way to get it.

A sparse event always fails alone, so only failures in company count. But if company may be what
fails, for want of memory or because it has never passed, then failures alone must count too.
"""

from functools import partial

from spineboard.core.positions import Positions
from spineboard.policy import verdicts
from spineboard.policy.court import Crash, Dossier, bug_of, weight
from spineboard.policy.escorts import best_escorts, escorted
from spineboard.policy.odds import ALLOWED, chance, has_long_record, passes_wanted
from spineboard.policy.plans import REPEATS, Around, Batch, Limits, Plan, Role
from spineboard.policy.strategy import Step, Strategy

# So many passes at least follow a first failure, since a tool that wears out can crash on every
# second batch. As many go between two trials where crashes come by chance.
FEWEST_PASSES = 16
# More controls than this are never bought at once. Another failure is then the better evidence.
MOST_CONTROLS = 128
# What a control is taken to cost until one has been timed.
CONTROL_SECONDS = 0.4


class Trials:
    """The accused events' evidence, as it stands for one decision."""

    def __init__(
        self, strategy: Strategy, limits: Limits, around: Around, real_work: list[Batch]
    ) -> None:
        """`real_work` is a batch that must run anyway and should pass, if there is one."""
        self._strategy, self._facts, self._court = strategy, strategy.facts, strategy.facts.court
        self._needed, self._around = limits.failures_to_quarantine, around
        self._real_work = real_work
        self._escorts = best_escorts(self._facts)
        # All that this GPU has run.
        self._record = self._court.tally.plus(*around.record)
        self._flaky = self._court.tally.crashes > 0

    def is_familiar(self, position: int) -> bool:
        """Say whether an event needs only its own failures, since its bug is no news."""
        return verdicts.is_familiar(self._facts, position, self._around)

    def required(self, position: int, ahead: int) -> Plan | None:
        """Return a trial that no number of passes could replace. `ahead` will come for nothing."""
        dossier = self._court.dossiers[position]
        if plan := self._research(position, dossier):
            return plan
        if verdicts.fails_as_before(self._facts, position, self._around):
            return None if len(dossier.trials) >= max(2, self._needed) else self._beside(position)
        failures = self._failures(position, hopeful=True)
        if len(failures) < max(2, self._needed):
            return self._another_failure(position)
        if self._around.more_work or self._flaky:
            return None
        if self._odds(position, failures, ahead + MOST_CONTROLS) > ALLOWED:
            return self._another_failure(position)
        return None

    def _research(self, position: int, dossier: Dossier) -> Plan | None:
        """Rule out what only looks like guilt: its escorts, its company, or an old process."""
        if not dossier.current:
            return self._beside(position)
        if self.is_familiar(position) or verdicts.fails_as_before(
            self._facts, position, self._around
        ):
            return None
        beside = [trial for trial in dossier.trials if trial.escort]
        pair = self._escorts[0] + self._escorts[-1][-1:]
        if len(pair) > self._facts.pace.largest_pass and pair not in self._facts.rejected:
            return prove(pair, "running the suspect's company without it")
        if len(beside) < self._needed:
            return self._beside(position)
        company, lone = self._in_company_and_alone(position, hopeful=False)
        too_few = self._facts.company_may_fail(position) and len(lone) <= self._needed
        if not lone or too_few or REPEATS * len(lone) < len(company) - 1:
            return self._alone(position)
        if self._flaky and not any(trial.first for trial in beside):
            return self._beside(position)
        if not any(trial.clean for trial in beside):
            # The control gives the new process a result by which to check itself afterwards.
            batches = [*self._strategy.controls(1).batches, self._escorted(position)]
            return Plan(batches, "running the suspect in a fresh process", fresh=True)
        return None

    def complete(self, accused: list[int]) -> Step | None:
        """Return a verdict that needs nothing more, or the one batch that may make it so."""
        for position in accused:
            if proof := self._proof_of_company(position):
                return prove(proof, "running the suspect's company without it")
        if self._facts.failures_in_a_row:
            return None
        for position in accused:
            odds = verdicts.odds(self._facts, self._failures(position), self._around)
            sure = odds <= ALLOWED and not self._too_few_passes(position)
            if sure and (verdict := self._verdict(position)):
                return verdict
        return None

    def passes_to_wait_for(self, accused: list[int], most: int) -> int | None:
        """Return after how many passes of other files a verdict could come."""
        if self._flaky or self._facts.failures_in_a_row:
            return None
        waits = []
        for position in accused:
            odds = partial(verdicts.odds, self._facts, self._failures(position), self._around)
            wanted = passes_wanted(odds, most)
            if wanted is None or verdicts.fails_as_before(self._facts, position, self._around):
                return None
            waits.append(max(wanted, self._too_few_passes(position)))
        return min(filter(None, waits), default=None)

    def conclude(self, accused: list[int]) -> Step:
        """Buy what is still missing, now that no real work will bring it."""
        if plan := next(filter(None, (self.required(p, 0) for p in accused)), None):
            return plan
        wanted = {position: self._controls_wanted(position) for position in accused}
        for position in accused:
            sure = wanted[position] == 0 and not self._facts.failures_in_a_row
            if sure and (verdict := self._verdict(position)):
                return verdict
        # A control serves them all, so the one that lacks most has the say.
        lacking = [position for position in accused if wanted[position] != 0]
        if not lacking:
            return self._strategy.controls(1)
        position = max(lacking, key=lambda p: wanted[p] or MOST_CONTROLS + 1)
        latest = self._court.since(self._court.dossiers[position].trials[-1])
        controls = wanted[position]
        if self._flaky and not any(latest) and controls is None:
            return self._strategy.controls(FEWEST_PASSES)
        if controls is None or latest.crashes or self._failure_is_cheaper(position, len(lacking)):
            return self._another_failure(position)
        return self._strategy.controls(controls)

    def _failure_is_cheaper(self, position: int, sharing: int) -> bool:
        now, then = self._controls_wanted(position), self._controls_wanted(position, more=1)
        if now is None or then is None:
            return False
        # The failure needs a pass before it and one after it.
        saved = (now - max(1, then) - 1) / sharing
        control_seconds = self._facts.control_seconds or CONTROL_SECONDS
        return self._around.failure_seconds < saved * control_seconds

    def _controls_wanted(self, position: int, more: int = 0) -> int | None:
        if verdicts.fails_as_before(self._facts, position, self._around):
            return 0
        failures = self._failures(position)
        if len(failures) < self._needed:
            return None
        wanted = passes_wanted(partial(self._odds, position, failures, more=more), MOST_CONTROLS)
        if wanted is None or self._rests_on_the_record(position, failures, wanted):
            return wanted
        return max(wanted, self._too_few_passes(position))

    def _too_few_passes(self, position: int) -> int:
        since = self._court.since(self._court.dossiers[position].trials[0])
        return max(0, FEWEST_PASSES - since.passes)

    def _odds(self, position: int, failures: list[Crash], passes: int, more: int = 0) -> float:
        """Return `verdicts.odds`, for when no real work is left to pass after the failures."""
        odds = verdicts.odds(self._facts, failures, self._around, passes, more)
        if self._rests_on_the_record(position, failures, passes):
            return min(odds, chance(weight(failures) + more, self._record.plus(passes)))
        return odds

    def _rests_on_the_record(self, position: int, failures: list[Crash], passes: int) -> bool:
        """A GPU that goes bad does not copy a bug's stack, so here earlier passes count too."""
        alike = weight(failures) == len(failures)
        return alike and has_long_record(self._record.plus(passes)) and self.is_familiar(position)

    def _verdict(self, position: int) -> Step | None:
        failures = self._failures(position)
        by_itself = verdicts.odds(self._facts, failures, self._around) <= ALLOWED
        record = None if by_itself else self._record
        return verdicts.verdict(self._facts, position, failures, self._around, record)

    def _failures(self, position: int, hopeful: bool = False) -> list[Crash]:
        """Return the failures that count. To be `hopeful` is to expect its neighbours to pass."""
        company, lone = self._in_company_and_alone(position, hopeful)
        if self._facts.company_may_fail(position):
            return min(company, lone, key=weight)
        return company

    def _in_company_and_alone(
        self, position: int, hopeful: bool
    ) -> tuple[list[Crash], list[Crash]]:
        dossier = self._court.dossiers[position]
        crashes = dossier.trials
        if dossier.case and self._first_crash_counts(position, dossier, hopeful):
            if dossier.case.crash.size == 1 and self._is_its_bug(position, dossier.case.crash):
                # Its stack shows that this was not the crash of a sparse event.
                return [dossier.case.crash, *(c for c in crashes if c.size > 1)], []
            crashes = [dossier.case.crash, *crashes]
        return [c for c in crashes if c.size > 1], [c for c in crashes if c.size == 1]

    def _first_crash_counts(self, position: int, dossier: Dossier, hopeful: bool) -> bool:
        """The crash that raised suspicion counts if its batch would have passed without it."""
        facts, case = self._facts, dossier.case
        assert case is not None
        passed_between = case.crash.mark.passes < dossier.trials[0].mark.passes
        if case.crash.size == 1:
            if self._is_its_bug(position, case.crash):
                return passed_between
            # With workers it may be they that failed, so such a crash is no trial alone.
            return not case.crash.workers
        if not passed_between:
            return False
        if uncleared := case.left - {position}:
            innocent = (facts.is_due(p) and p not in self._court.dossiers for p in uncleared)
            return hopeful and all(innocent)
        rest = _without(case.crash, position)
        if any(map(set(rest).issuperset, facts.proven)):
            return True
        return self._needs_no_proof(position, rest) or (hopeful and self._can_prove(rest))

    def _is_its_bug(self, position: int, crash: Crash) -> bool:
        bug = self._court.dossiers[position].bug
        return self.is_familiar(position) and bug_of(crash.failure) == bug

    def _needs_no_proof(self, position: int, rest: Positions) -> bool:
        """For a known bug it is enough that the batch was neither sparse nor too large."""
        productive = any(map(self._facts.yields.get, rest))
        fits = len(rest) < self._facts.pace.largest_pass
        return productive and fits and self.is_familiar(position)

    def _can_prove(self, rest: Positions) -> bool:
        facts = self._facts
        return min(rest) >= 0 and rest not in facts.rejected and not facts.look_sparse(rest)

    def _proof_of_company(self, position: int) -> Positions | None:
        """Return the rest of the event's batch, if its passing would make that crash count."""
        dossier = self._court.dossiers[position]
        if not dossier.case or dossier.case.left != {position}:
            return None
        counts = partial(self._first_crash_counts, position, dossier)
        return _without(dossier.case.crash, position) if counts(True) > counts(False) else None

    def one_pass(self) -> Plan:
        """Plan one batch that should pass: real work, or else a control."""
        if self._real_work and self._facts.pace.company_passes:
            return Plan(self._real_work, "trying the next event beside an escort")
        return self._strategy.controls(1)

    def _another_failure(self, position: int) -> Plan:
        company, lone = self._in_company_and_alone(position, hopeful=False)
        both_count = self._facts.company_may_fail(position)
        if both_count and weight(lone) < weight(company):
            return self._alone(position)
        return self._beside(position)

    def _alone(self, position: int) -> Plan:
        dossier = self._court.dossiers[position]
        last = dossier.trials[-1]
        if not (last.escort or self._flaky or self._court.since(last).passes):
            return self.one_pass()
        return alone(position, fresh=not last.survived)

    def _escorted(self, position: int) -> Batch:
        used = [trial.escort for trial in self._court.dossiers[position].trials]
        # A third escort must be no larger than the second, or its size might be what fails.
        largest = max(map(len, self._escorts[:2]))
        escorts = [escort for escort in self._escorts if len(escort) <= largest]
        escort = min(escorts, key=lambda escort: (position in escort, used.count(escort)))
        return escorted(Role.TRIAL, (position,), escort)

    def _beside(self, position: int) -> Plan:
        beside = [trial for trial in self._court.dossiers[position].trials if trial.escort]
        # A tool that wears out fails late in any process, whatever the event.
        fresh = self._facts.wears_out or (self._flaky and not any(trial.first for trial in beside))
        if self._facts.failures_in_a_row and not (fresh or self._flaky):
            # A pass between two failures tells a bad event from a bad spell.
            return self.one_pass()
        return Plan([self._escorted(position)], "running the suspect again", fresh=fresh)


def _without(crash: Crash, position: int) -> Positions:
    return tuple(p for p in crash.keep + crash.escort if p != position)


def prove(events: Positions, why: str) -> Plan:
    """Plan a batch of events that have passed, to see them pass with nothing beside them."""
    return Plan([Batch(Role.PROOF, (), events)], why)


def alone(position: int, fresh: bool = True) -> Plan:
    """Plan a suspect with nothing beside it."""
    why = "running the suspect alone" + (", first in a fresh process" if fresh else "")
    return Plan([Batch(Role.TRIAL, (position,))], why, fresh=fresh)
