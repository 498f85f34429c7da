"""How much an accused event's failures weigh, and the verdict that they lead to."""

from collections.abc import Sequence
from functools import cached_property

from spineboard.core.records import FailedTrial, Failure, Opinion
from spineboard.core.vocabulary import Positions
from spineboard.policy.evidence import FailedBatch, bug_of, has_stack, signature_in, weight
from spineboard.policy.facts import Facts
from spineboard.policy.plans import JobContext, Need, Quarantine, Refer
from spineboard.policy.statistics import (
    ALLOWED,
    Tally,
    chance,
    chance_if_it_went_bad,
    has_long_record,
    passes_wanted,
)

# So many passes at least follow a first trial, since a tool that wears out can crash on every
# second batch.
FEWEST_PASSES = 16


def is_known(failure: Failure, context: JobContext) -> bool:
    """Say whether a failure is surely of a bug that the campaign has convicted."""
    return has_stack(failure) and bug_of(failure) in context.known_bugs


def confirmed_meanwhile(facts: Facts, context: JobContext) -> Quarantine | None:
    """Convict an event whose own evidence was complete before its bug was confirmed."""
    for position, opinion in facts.evidence.provisional.items():
        if signature_in(opinion) in context.known_bugs:
            return Quarantine(position, [opinion])
    return None


class Accused:
    """An event that has failed a trial here, as its evidence stands for one decision."""

    def __init__(self, facts: Facts, position: int, context: JobContext) -> None:
        self._facts, self._evidence, self._context = facts, facts.evidence, context
        self.position, self.suspect = position, facts.evidence.on_trial[position]

    @cached_property
    def is_familiar(self) -> bool:
        """Whether its bug is known, or is being investigated on another event."""
        bug = self.suspect.bug
        if not (bug and has_stack(self.suspect.trials[0].failure)) or self.company_may_fail:
            return False
        if bug in self._facts.chance_signatures:
            return False
        is_known = bug in self._context.known_bugs
        return is_known or self._evidence.first_event_with(bug) != self.position

    @cached_property
    def company_may_fail(self) -> bool:
        """Whether its escorted trials may have failed only by being too large."""
        escorted = [trial for trial in self.suspect.trials if trial.escort]
        largest = self._facts.sizing.largest_pass
        return any(trial.of_memory or trial.size > largest for trial in escorted)

    @cached_property
    def fails_as_before(self) -> bool:
        """Whether it is retried, and shows the bug of its conviction under the same settings."""
        before, bug = self._facts.convictions.get(self.position), self.suspect.bug
        same = bool(before and bug in self._context.known_bugs and bug == signature_in(before[-1]))
        return same and not self._evidence.tally.crashes

    @cached_property
    def whole_tally(self) -> Tally:
        """All that this GPU or host has run."""
        return self._evidence.tally.plus(*self._context.other_files)

    def odds(self, failures: Sequence[FailedBatch], passes: int = 0, more: int = 0) -> float:
        """Bound the chance that random crashes would give an innocent event these failures.

        With `more` and `passes`, it is what the bound would be after so many more of each.
        """
        evidence, counted = self._evidence, weight(failures)
        if not counted:
            return 1
        since = evidence.since(failures[0]).plus(passes)
        if since.crashes:
            bound = chance(counted + more, since)
        else:
            marks = [crash.mark for crash in failures[-counted:]] + [evidence.seen] * more
            bound = chance_if_it_went_bad(marks, evidence.seen.plus(passes))
        # Where something has crashed by chance, they must stand out from the longer tallies too.
        for tally in (evidence.tally, self.whole_tally):
            if tally.crashes:
                bound = max(bound, chance(counted + more, tally.plus(passes)))
        return bound

    def verdict(
        self, failures: Sequence[FailedBatch], by_whole_tally: bool = False
    ) -> Quarantine | Refer | None:
        """Convict on this place's complete evidence, unless a second opinion is wanted.

        None says that the event must wait, since its bug is still being investigated on another.
        """
        facts, context, position, suspect = self._facts, self._context, self.position, self.suspect
        if self.fails_as_before:
            # Nothing new is decided, so the conviction stands on the evidence that it had.
            return Quarantine(position, facts.convictions[position])
        opinion = self._opinion(failures, by_whole_tally)
        if suspect.bug and self.is_familiar:
            opinion["known_bug"] = True
            if suspect.bug in context.known_bugs:
                return Quarantine(position, [opinion])
            first = self._evidence.first_event_with(suspect.bug)
            if first in facts.referred:
                return Refer(position, opinion, facts.referred[first])
            return None

        opinions = [*self._evidence.opinions[position].values(), opinion]
        is_first = len(opinions) == 1
        if len({given["node"] for given in opinions}) > 1:
            return Quarantine(position, opinions, suspect.bug)
        if any(trial.failure["blame"] == "node" for trial in suspect.trials):
            # Against the log's word, one node is never enough.
            return Refer(position, opinion, Need.NODE)
        # Whatever fails large events on this GPU may do so on all the GPUs of its node.
        sizes = facts.sizes
        maybe_too_large = (
            not sizes
            or any(trial.of_memory for trial in suspect.trials)
            or all(sizes[p] < sizes[position] for p in facts.passed_on_this_node)
        )
        if context.other_node and (maybe_too_large or (is_first and not context.other_gpu)):
            return Refer(position, opinion, Need.NODE)
        if context.other_gpu and is_first:
            return Refer(position, opinion, Need.GPU)
        return Quarantine(position, opinions, suspect.bug)

    def _opinion(self, failures: Sequence[FailedBatch], by_whole_tally: bool) -> Opinion:
        first, trials = self.suspect.open_crash, self.suspect.trials
        controls = self.whole_tally if by_whole_tally else self._evidence.since(failures[0])
        bound = chance(weight(failures), controls) if by_whole_tally else self.odds(failures)
        return Opinion(
            node=self._evidence.here.node,
            gpu=self._evidence.here.gpu,
            trials=[_describe(crash) for crash in ([first.batch, *trials] if first else trials)],
            counted=weight(failures),
            controls_passed=controls.passes,
            controls_failed=controls.crashes,
            chance=float(f"{bound:.2g}"),
        )


def _describe(crash: FailedBatch) -> FailedTrial:
    return FailedTrial(
        attempt=crash.attempt,
        company="batch" if len(crash.keep) > 1 else "escort" if crash.escort else "alone",
        signature=crash.failure["signature"],
    )


class AccusedInBatch(Accused):
    """An accused event of a tool that runs batches, and which of its failures count.

    A sparse event always fails alone, so only failures in company count. But if company may be
    what fails, for want of memory or because it has never passed, failures alone must count too.
    """

    def __init__(self, facts: Facts, position: int, context: JobContext) -> None:
        super().__init__(facts, position, context)
        self.escorted_trials = [trial for trial in self.suspect.trials if trial.escort]
        # The crash that raised suspicion counts if its batch would have passed without the event.
        # It may yet count while the neighbours have yet to pass, or to pass together.
        self.proof: Positions = ()
        self._first_counts, self._first_may_count = self._weigh_first_crash()
        self.in_company, self.alone = self._split(self._first_counts)
        self.failures = self._counted(self.in_company, self.alone)

    @property
    def follows_another(self) -> bool:
        """Whether its verdict must wait for that of the first event with its bug."""
        return self.is_familiar and self.suspect.bug not in self._context.known_bugs

    @property
    def likely_failures(self) -> list[FailedBatch]:
        """The failures that will count, if its neighbours turn out to be innocent."""
        return self._counted(*self._split(self._first_may_count))

    def _weigh_first_crash(self) -> tuple[bool, bool]:
        """Say whether the crash that raised suspicion counts, and whether it may yet."""
        facts, open_crash = self._facts, self.suspect.open_crash
        if open_crash is None:
            return False, False
        crash = open_crash.batch
        passed_between = crash.mark.passes < self.suspect.trials[0].mark.passes
        if crash.size == 1:
            # With workers it may be they that failed, so such a crash is no trial alone.
            counts = passed_between if self._shows_its_bug(crash) else not crash.workers
            return counts, counts
        if not passed_between:
            return False, False
        if uncleared := open_crash.uncleared - {self.position}:
            untried = uncleared.isdisjoint(self._evidence.on_trial)
            return False, untried and all(map(facts.is_due, uncleared))
        rest = tuple(p for p in crash.keep + crash.escort if p != self.position)
        # For a known bug it is enough that the batch was neither sparse nor too large.
        ordinary = any(map(facts.yields.get, rest)) and crash.size <= facts.sizing.largest_pass
        if (ordinary and self.is_familiar) or any(map(set(rest).issuperset, facts.proven)):
            return True, True
        if min(rest) >= 0 and rest not in facts.rejected and not facts.look_sparse(rest):
            self.proof = rest
        return False, bool(self.proof)

    def _shows_its_bug(self, crash: FailedBatch) -> bool:
        return self.is_familiar and bug_of(crash.failure) == self.suspect.bug

    def _split(self, with_first_crash: bool) -> tuple[list[FailedBatch], list[FailedBatch]]:
        """Return the failures in company, and those alone."""
        company = list(self.escorted_trials)
        alone = [trial for trial in self.suspect.trials if not trial.escort]
        if with_first_crash and self.suspect.open_crash:
            first = self.suspect.open_crash.batch
            # A known stack shows that a crash alone was not that of a sparse event.
            (company if first.size > 1 or self._shows_its_bug(first) else alone).insert(0, first)
        return company, alone

    def _counted(self, company: list[FailedBatch], alone: list[FailedBatch]) -> list[FailedBatch]:
        return min(company, alone, key=weight) if self.company_may_fail else company

    def last_odds(self, failures: list[FailedBatch], passes: int, more: int = 0) -> float:
        """Return the `odds` for when no real work is left to pass after these failures."""
        bound = self.odds(failures, passes, more)
        if self._may_use_whole_tally(failures, passes):
            return min(bound, chance(len(failures) + more, self.whole_tally.plus(passes)))
        return bound

    def _may_use_whole_tally(self, failures: list[FailedBatch], passes: int) -> bool:
        """A GPU that goes bad does not copy a bug's stack, so here earlier passes count too."""
        if not (self.is_familiar and has_long_record(self.whole_tally.plus(passes))):
            return False
        return weight(failures) == len(failures)

    @property
    def too_few_passes(self) -> int:
        """How many passes it lacks, whatever the odds."""
        return max(0, FEWEST_PASSES - self._evidence.since(self.suspect.trials[0]).passes)

    def controls_wanted(self, most: int, more: int = 0) -> int | None:
        """Return how many controls its verdict needs after `more` failures, if `most` will do."""
        if self.fails_as_before:
            return 0
        wanted = passes_wanted(lambda passes: self.last_odds(self.failures, passes, more), most)
        if wanted is None or self._may_use_whole_tally(self.failures, wanted):
            return wanted
        return max(wanted, self.too_few_passes)

    def final_verdict(self) -> Quarantine | Refer | None:
        """Convict it or refer it, now that its evidence here is complete."""
        return self.verdict(self.failures, by_whole_tally=self.odds(self.failures) > ALLOWED)
