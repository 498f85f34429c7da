"""Which failures of an event of a batch count against it, and how far they go.

A sparse event always fails alone, so only failures in company count. But if company may be what
fails, for want of memory or because it has never passed, then failures alone must count too.
"""

from functools import cached_property

from spineboard.core.positions import Positions
from spineboard.policy import verdicts
from spineboard.policy.evidence import FailedBatch, bug_of, weight
from spineboard.policy.facts import Facts
from spineboard.policy.plans import HardwareContext, Quarantine, Refer
from spineboard.policy.statistics import ALLOWED, Tally, chance, has_long_record, passes_wanted

# So many passes at least follow a first trial, since a tool that wears out can crash on every
# second batch.
FEWEST_PASSES = 16


class Accused:
    """An event that has failed a trial here, as its evidence stands for one decision."""

    def __init__(self, facts: Facts, position: int, around: HardwareContext) -> None:
        self._facts, self._around = facts, around
        self.position, self.dossier = position, facts.court.dossiers[position]
        self.beside = [trial for trial in self.dossier.trials if trial.escort]
        self.company_may_fail = facts.company_may_fail(position)
        self.is_familiar = verdicts.is_familiar(facts, position, around)
        self.fails_as_before = verdicts.fails_as_before(facts, position, around)
        # The crash that raised suspicion counts if its batch would have passed without the event.
        # It `may_count` while the neighbours have yet to pass, or to pass together.
        self.proof: Positions = ()
        self._first_counts, self._first_may_count = self._weigh_first_crash()
        self.in_company, self.alone = self._split(self._first_counts)
        self.failures = self._counted(self.in_company, self.alone)

    @property
    def follows_another(self) -> bool:
        """Whether its verdict must wait for that of the first event with its bug."""
        return self.is_familiar and self.dossier.bug not in self._around.known_bugs

    @property
    def likely_failures(self) -> list[FailedBatch]:
        """The failures that will count, if its neighbours turn out to be innocent."""
        return self._counted(*self._split(self._first_may_count))

    def _weigh_first_crash(self) -> tuple[bool, bool]:
        facts, case = self._facts, self.dossier.case
        if case is None:
            return False, False
        crash = case.crash
        passed_between = crash.mark.passes < self.dossier.trials[0].mark.passes
        if crash.size == 1:
            # With workers it may be they that failed, so such a crash is no trial alone.
            counts = passed_between if self._shows_its_bug(crash) else not crash.workers
            return counts, counts
        if not passed_between:
            return False, False
        if uncleared := case.left - {self.position}:
            return False, all(facts.is_due(p) and p not in facts.court.dossiers for p in uncleared)
        rest = tuple(p for p in crash.keep + crash.escort if p != self.position)
        # For a known bug it is enough that the batch was neither sparse nor too large.
        ordinary = any(map(facts.yields.get, rest)) and crash.size <= facts.pace.largest_pass
        if (ordinary and self.is_familiar) or any(map(set(rest).issuperset, facts.proven)):
            return True, True
        if min(rest) >= 0 and rest not in facts.rejected and not facts.look_sparse(rest):
            self.proof = rest
        return False, bool(self.proof)

    def _shows_its_bug(self, crash: FailedBatch) -> bool:
        return self.is_familiar and bug_of(crash.failure) == self.dossier.bug

    def _split(self, with_first_crash: bool) -> tuple[list[FailedBatch], list[FailedBatch]]:
        """Return the failures in company, and those alone."""
        company, alone = list(self.beside), [t for t in self.dossier.trials if not t.escort]
        if with_first_crash and self.dossier.case:
            first = self.dossier.case.crash
            # A known stack shows that a crash alone was not that of a sparse event.
            (company if first.size > 1 or self._shows_its_bug(first) else alone).insert(0, first)
        return company, alone

    def _counted(self, company: list[FailedBatch], alone: list[FailedBatch]) -> list[FailedBatch]:
        return min(company, alone, key=weight) if self.company_may_fail else company

    def odds(self, passes: int = 0, more: int = 0) -> float:
        """Bound the chance that it is innocent, after so many more passes and failures."""
        return verdicts.odds(self._facts, self.failures, self._around, passes, more)

    def last_odds(self, failures: list[FailedBatch], passes: int, more: int = 0) -> float:
        """Return such a bound for when no real work is left to pass after these failures."""
        odds = verdicts.odds(self._facts, failures, self._around, passes, more)
        if self._may_use_record(failures, passes):
            return min(odds, chance(len(failures) + more, self._record.plus(passes)))
        return odds

    @cached_property
    def _record(self) -> Tally:
        """All that this GPU has run."""
        return self._facts.court.tally.plus(*self._around.record)

    def _may_use_record(self, failures: list[FailedBatch], passes: int) -> bool:
        """A GPU that goes bad does not copy a bug's stack, so here earlier passes count too."""
        if not (self.is_familiar and has_long_record(self._record.plus(passes))):
            return False
        return weight(failures) == len(failures)

    @property
    def too_few_passes(self) -> int:
        """How many passes it lacks, whatever the odds."""
        return max(0, FEWEST_PASSES - self._facts.court.since(self.dossier.trials[0]).passes)

    def controls_wanted(self, most: int, more: int = 0) -> int | None:
        """Return how many controls its verdict needs after `more` failures, if `most` will do."""
        if self.fails_as_before:
            return 0
        wanted = passes_wanted(lambda passes: self.last_odds(self.failures, passes, more), most)
        if wanted is None or self._may_use_record(self.failures, wanted):
            return wanted
        return max(wanted, self.too_few_passes)

    def verdict(self) -> Quarantine | Refer | None:
        """See `verdicts.verdict`."""
        record = None if self.odds() <= ALLOWED else self._record
        return verdicts.verdict(self._facts, self.position, self.failures, self._around, record)
