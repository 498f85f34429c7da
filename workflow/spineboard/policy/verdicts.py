"""How much an accused event's failures weigh, and the verdict that they lead to."""

from collections.abc import Sequence
from functools import cached_property

from spineboard.core.positions import Positions
from spineboard.core.records import FailedTrial, Failure, Opinion
from spineboard.policy.evidence import FailedBatch, bug_of, has_stack, signature_in, weight
from spineboard.policy.facts import Facts
from spineboard.policy.plans import HardwareContext, Need, Quarantine, Refer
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


def odds(
    facts: Facts,
    failures: Sequence[FailedBatch],
    context: HardwareContext,
    passes: int = 0,
    more: int = 0,
) -> float:
    """Bound the chance that random crashes would give an innocent event these failures.

    With `more` and `passes`, it is what the bound would be after so many more of each.
    """
    evidence = facts.evidence
    if not (counted := weight(failures)):
        return 1
    since = evidence.since(failures[0]).plus(passes)
    if since.crashes:
        bound = chance(counted + more, since)
    else:
        marks = [crash.mark for crash in failures[-counted:]] + [evidence.seen] * more
        bound = chance_if_it_went_bad(marks, evidence.seen.plus(passes))
    # Where something has crashed by chance, they must stand out from the longer records too.
    for record in (evidence.tally, evidence.tally.plus(*context.other_files)):
        if record.crashes:
            bound = max(bound, chance(counted + more, record.plus(passes)))
    return bound


def is_known(failure: Failure, context: HardwareContext) -> bool:
    """Say whether a failure is surely of a bug that the campaign has convicted."""
    return has_stack(failure) and bug_of(failure) in context.known_bugs


def is_familiar(facts: Facts, position: int, context: HardwareContext) -> bool:
    """Say whether an event's bug is known, or is being investigated on another event."""
    on_trial = facts.evidence.on_trial
    bug, first_trial = on_trial[position].bug, on_trial[position].trials[0]
    if not (bug and has_stack(first_trial.failure)) or facts.company_may_fail(position):
        return False
    if bug in facts.chance_signatures:
        return False
    return bug in context.known_bugs or facts.evidence.first_event_with(bug) != position


def confirmed_meanwhile(facts: Facts, context: HardwareContext) -> Quarantine | None:
    """Convict an event whose own evidence was complete before its bug was confirmed."""
    for position, opinion in facts.evidence.provisional.items():
        if signature_in(opinion) in context.known_bugs:
            return Quarantine(position, [opinion])
    return None


def fails_as_before(facts: Facts, position: int, context: HardwareContext) -> bool:
    """Say whether a retried event shows the bug that it was convicted of, in the same settings."""
    before, bug = facts.convictions.get(position), facts.evidence.on_trial[position].bug
    same = bool(before and bug in context.known_bugs and bug == signature_in(before[-1]))
    return same and not facts.evidence.tally.crashes


def verdict(
    facts: Facts,
    position: int,
    failures: Sequence[FailedBatch],
    context: HardwareContext,
    record: Tally | None = None,
) -> Quarantine | Refer | None:
    """Convict on this place's complete evidence, unless a second opinion is wanted.

    The failures are weighed against a `record`, or else as in `odds`.
    None says that the event must wait, since its bug is still being investigated on another.
    """
    evidence, suspect = facts.evidence, facts.evidence.on_trial[position]
    if fails_as_before(facts, position, context):
        # Nothing new is decided, so the conviction stands on the evidence that it had.
        return Quarantine(position, facts.convictions[position])
    opinion = _opinion(facts, position, failures, context, record)
    if suspect.bug and is_familiar(facts, position, context):
        opinion["known_bug"] = True
        if suspect.bug in context.known_bugs:
            return Quarantine(position, [opinion])
        first = facts.evidence.first_event_with(suspect.bug)
        return Refer(position, opinion, facts.referred[first]) if first in facts.referred else None

    opinions = [*evidence.opinions[position].values(), opinion]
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
    if context.other_node and (maybe_too_large or not (context.other_gpu or opinions[1:])):
        return Refer(position, opinion, Need.NODE)
    if context.other_gpu and not opinions[1:]:
        return Refer(position, opinion, Need.GPU)
    return Quarantine(position, opinions, suspect.bug)


def _opinion(
    facts: Facts,
    position: int,
    failures: Sequence[FailedBatch],
    context: HardwareContext,
    record: Tally | None,
) -> Opinion:
    evidence, suspect = facts.evidence, facts.evidence.on_trial[position]
    crashes = [suspect.open_crash.batch, *suspect.trials] if suspect.open_crash else suspect.trials
    controls = record or evidence.since(failures[0])
    bound = chance(weight(failures), record) if record else odds(facts, failures, context)
    return Opinion(
        node=evidence.here.node,
        gpu=evidence.here.gpu,
        trials=[_describe(crash) for crash in crashes],
        counted=weight(failures),
        controls_passed=controls.passes,
        controls_failed=controls.crashes,
        chance=float(f"{bound:.2g}"),
    )


def _describe(crash: FailedBatch) -> FailedTrial:
    return FailedTrial(
        attempt=crash.attempt,
        company="batch" if len(crash.keep) > 1 else "escort" if crash.escort else "alone",
        signature=crash.failure.get("signature", ""),
    )


class Accused:
    """An event that has failed a trial in a batch, and which of its failures count against it.

    A sparse event always fails alone, so only failures in company count. But if company may be
    what fails, for want of memory or because it has never passed, failures alone must count too.
    """

    def __init__(self, facts: Facts, position: int, context: HardwareContext) -> None:
        self._facts, self._context = facts, context
        self.position, self.suspect = position, facts.evidence.on_trial[position]
        self.escorted_trials = [trial for trial in self.suspect.trials if trial.escort]
        self.company_may_fail = facts.company_may_fail(position)
        self.is_familiar = is_familiar(facts, position, context)
        self.fails_as_before = fails_as_before(facts, position, context)
        # The crash that raised suspicion counts if its batch would have passed without the event.
        # It `may_count` while the neighbours have yet to pass, or to pass together.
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
            return False, all(
                facts.is_due(p) and p not in facts.evidence.on_trial for p in uncleared
            )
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
        company, alone = (
            list(self.escorted_trials),
            [t for t in self.suspect.trials if not t.escort],
        )
        if with_first_crash and self.suspect.open_crash:
            first = self.suspect.open_crash.batch
            # A known stack shows that a crash alone was not that of a sparse event.
            (company if first.size > 1 or self._shows_its_bug(first) else alone).insert(0, first)
        return company, alone

    def _counted(self, company: list[FailedBatch], alone: list[FailedBatch]) -> list[FailedBatch]:
        return min(company, alone, key=weight) if self.company_may_fail else company

    def odds(self, passes: int = 0, more: int = 0) -> float:
        """Bound the chance that it is innocent, after so many more passes and failures."""
        return odds(self._facts, self.failures, self._context, passes, more)

    def last_odds(self, failures: list[FailedBatch], passes: int, more: int = 0) -> float:
        """Return such a bound for when no real work is left to pass after these failures."""
        bound = odds(self._facts, failures, self._context, passes, more)
        if self._may_use_record(failures, passes):
            return min(bound, chance(len(failures) + more, self._record.plus(passes)))
        return bound

    @cached_property
    def _record(self) -> Tally:
        """All that this GPU has run."""
        return self._facts.evidence.tally.plus(*self._context.other_files)

    def _may_use_record(self, failures: list[FailedBatch], passes: int) -> bool:
        """A GPU that goes bad does not copy a bug's stack, so here earlier passes count too."""
        if not (self.is_familiar and has_long_record(self._record.plus(passes))):
            return False
        return weight(failures) == len(failures)

    @property
    def too_few_passes(self) -> int:
        """How many passes it lacks, whatever the odds."""
        return max(0, FEWEST_PASSES - self._facts.evidence.since(self.suspect.trials[0]).passes)

    def controls_wanted(self, most: int, more: int = 0) -> int | None:
        """Return how many controls its verdict needs after `more` failures, if `most` will do."""
        if self.fails_as_before:
            return 0
        wanted = passes_wanted(lambda passes: self.last_odds(self.failures, passes, more), most)
        if wanted is None or self._may_use_record(self.failures, wanted):
            return wanted
        return max(wanted, self.too_few_passes)

    def verdict(self) -> Quarantine | Refer | None:
        """Convict it or refer it, now that its evidence here is complete."""
        record = None if self.odds() <= ALLOWED else self._record
        return verdict(self._facts, self.position, self.failures, self._context, record)
