"""For a tool that runs any events together, many batches a process, and fails on sparse ones."""

from collections.abc import Mapping
from itertools import chain, zip_longest

from spineboard.config import Recovery
from spineboard.core.journal_records import BatchStep
from spineboard.core.vocabulary import Positions, chunks
from spineboard.policy.evidence import FailedBatch, SuspectRecord, UnexplainedCrash, bug_of
from spineboard.policy.facts import Facts
from spineboard.policy.plans import REPEATS, Batch, JobContext, Plan, Postpone, Role
from spineboard.policy.strategy import NextStep, Strategy
from spineboard.policy.trials import TrialPlanner, alone, best_escorts, escorted, next_proof, prove
from spineboard.policy.verdicts import AccusedInBatch, is_known

# Many suspects are tried in groups of this size first.
GROUP = 16
# Ordinary work goes on past this many crashed batches at most, before their events are tried.
MOST_OPEN_CRASHES = 8


class Batches(Strategy):
    """SPINE's strategy: a batch that passes costs little, and one that crashes costs a launch."""

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # Batches that crashed, and whose events then all passed.
        self._unexplained = 0
        # The batch that is being run again because it failed late in a process.
        self._repeated: Positions | None = None

    def passed(self, batch: BatchStep, kept: list[int], part: str) -> None:
        facts, evidence = self.facts, self.facts.evidence
        events = (*kept, *batch["escort"])
        if not facts.known_good or len(events) < len(facts.known_good):
            facts.known_good = events
        evidence.count(passes=1, crashes=int(self._repeated is not None))
        self._repeated = None
        if not kept:
            return
        if cleared := [evidence.on_trial[p] for p in kept if p in evidence.on_trial]:
            self._learn_from_cleared(cleared, alone=len(events) == 1)
        for open_crash in evidence.clear(kept):
            self._learn_from_unexplained(open_crash)

    def _learn_from_cleared(self, cleared: list[SuspectRecord], alone: bool) -> None:
        """Draw the lesson of suspects that failed beside an escort and have now passed."""
        facts = self.facts
        if alone and (facts.sizing.largest_pass == 1 or facts.sizing.limit == 1):
            facts.sizing.company_failed()
        elif not (alone or facts.age or facts.wears_out or cleared[0].trials[-1].first):
            facts.cured_by_restart += 1
            if facts.wears_out:
                facts.suspects = [(position,) for position in facts.accused()]
                facts.evidence.open_crashes = []

    def _learn_from_unexplained(self, open_crash: UnexplainedCrash) -> None:
        """Draw the lesson of a crash that none of its events turned out to cause."""
        facts, sizing, crash = self.facts, self.facts.sizing, open_crash.batch
        self._unexplained += 1
        facts.chance_signatures.add(crash.failure["signature"])
        # A worker may have died unseen, on an event that it had read ahead.
        hung_worker = crash.workers and crash.failure["kind"] == "hang"
        if hung_worker:
            sizing.worker_failed(for_good=False)
        # Once is chance. After that, suspect whatever has never been seen to work.
        if self._unexplained > 1 and crash.workers and not sizing.workers_passed:
            sizing.worker_failed(for_good=True)
        if self._unexplained > 1 and sizing.largest_pass < crash.size <= sizing.size:
            sizing.shrink(crash.size)
        if not (hung_worker or crash.crowded or facts.look_sparse(crash.keep + crash.escort)):
            facts.evidence.count(crashes=1, place=open_crash.place)

    def remedy(self, crash: FailedBatch, role: str) -> bool:
        proven = self.facts.proven
        if crash.crowded and crash.escort in proven:
            # It may be the escort that does not fit beside the neighbours, so another goes first.
            proven.append(proven.pop(proven.index(crash.escort)))
        if crash.of_memory and len(crash.keep) > 1:
            self.facts.sizing.shrink(crash.size)
            return True
        if self.facts.wears_out and not crash.first and not crash.of_memory:
            self._repeated = crash.keep
            return True
        self._repeated = None
        return False

    def split(self, crash: FailedBatch) -> list[Positions]:
        if crash.size == 1:
            self.facts.failed_alone.update(crash.keep)
        if self.facts.wears_out:
            # Halving takes the fewest batches, and such a tool needs a launch every few.
            return chunks(crash.keep, (len(crash.keep) + 1) // 2)
        return chunks(crash.keep, GROUP if len(crash.keep) > 2 * GROUP else 1)

    def bulk(self, left: list[int]) -> Plan:
        sizing, escorts = self.facts.sizing, best_escorts(self.facts)
        escort: Positions = ()
        # Batches keep crashing with no event to blame, or the file had to borrow: they are sparse.
        sparse = escorts and (self._unexplained > 1 or escorts[0][0] < 0)
        # Events that are made again may have passed only beside an escort, or only singly.
        if (sparse or (escorts and self.facts.redone)) and not sizing.one_at_a_time:
            escort = escorts[0]
        singly = self.facts.redone > 1 and not self.facts.without_workers
        size = 1 if singly else max(1, sizing.size - len(escort))
        keeps = chunks(left, size)[: sizing.batches_until_change()]
        why = f"going on with batches of {sizing.size} and {sizing.workers or 'no'} workers"
        return Plan([escorted(Role.BULK, keep, escort) for keep in keeps], why, sizing.workers)

    def guesses(self, passed: Mapping[int, int | None]) -> list[Positions]:
        guesses, ranked = [], sorted(passed, key=lambda p: -(passed[p] or 0))
        for group in chunks(ranked, self.facts.sizing.size):
            # One event that yielded particles is quicker, and most likely enough.
            guesses += [group[:1], group] if passed[group[0]] else [group]
        if ranked and ranked[0] < 0:
            # A borrowed batch has passed as a whole, whatever size this file has come down to.
            guesses.insert(1 if passed[ranked[0]] else 0, tuple(passed))
        return guesses

    def short_of_escorts(self) -> bool:
        facts = self.facts
        lonely = bool(facts.accused()) and len(best_escorts(facts)) == 1
        return lonely and not next_proof(facts, accusing=True)

    def search(self, left: list[int], suspects: list[Positions]) -> Plan:
        """Other batches escape a bad event, single events a fault of size, and halves either."""
        size, singles = self.facts.sizing.size, self.singles(left)
        top = [single[0] for single in singles[::2][:size]]
        # Each bit of an event's rank cuts the largest events in two, in another way.
        halves = [
            tuple(sorted(p for rank, p in enumerate(top) if rank >> bit & 1 == side))
            for bit in range((len(top) - 1).bit_length())
            for side in (1, 0)
        ]
        others = chunks(self.facts.unsuspected(left), size)
        return self.pick(list(filter(None, chain(*zip_longest(others, singles, halves)))))

    def next_step(
        self, left: list[int], limits: Recovery, context: JobContext, sample: list[int] | None
    ) -> NextStep:
        """Let failures come early and real work late, since what passes after them is evidence.

        1. Prove escorts.
        2. Give each accused event the trials that it needs in any case.
        3. Go on with ordinary work, while the crashes look like a bug that has been met.
        4. Try the events of crashed batches, until each batch has its accused. Then the others.
        5. Convict those whose evidence is complete.
        6. Gather passes: from the file's other work, then from other files, and last from controls.
        """
        facts = self.facts
        suspects = facts.open_suspects()
        if not (suspects or sample):
            return self.bulk(left)
        accused = facts.accused()
        if plan := self._prepare_escorts(suspects, accused, context):
            return plan
        escorts = best_escorts(facts)
        work = facts.unsuspected(left)
        unsolved, neighbours = self._untried(suspects, escorts[0], bool(work or context.more_work))
        untried = unsolved + neighbours
        ahead = len(untried) + len(work) // facts.sizing.size
        trials = TrialPlanner(self, limits, context, neighbours[:1])
        events = [AccusedInBatch(facts, position, context) for position in accused]

        if len(escorts) == 1 and not all(event.is_familiar for event in events):
            # Any event that passes may be a second escort, so the accused take turns, and last.
            if untried and len(events) < REPEATS:
                return _trials_plan(untried)
            events.sort(key=lambda event: len(event.suspect.trials))
        leading = [event for event in events if not event.follows_another]
        if sample is not None and leading and not facts.ledger.quarantined:
            # One that has been convicted elsewhere is the closest to its verdict.
            first = max(leading, key=lambda event: len(facts.evidence.opinions[event.position]))
            return trials.required(first, ahead=0) or trials.conclude([first])
        for event in events:
            if plan := trials.required(event, ahead):
                return plan
        if sample:
            return _trials_plan([escorted(Role.TRIAL, (p,), escorts[0]) for p in sample])
        if work and untried and self._can_wait(unsolved, accused, context):
            return self.bulk(work)
        if unsolved and self._nothing_passed_since_the_crash(unsolved[0]):
            return trials.one_pass()
        if untried:
            return _trials_plan(untried)
        if step := trials.complete(events):
            return step
        if work:
            return self.bulk(work)
        if context.more_work and (passes := trials.passes_to_wait_for(events)):
            return Postpone(passes)
        return trials.conclude(events)

    def _prepare_escorts(
        self, suspects: list[Positions], accused: list[int], context: JobContext
    ) -> Plan | None:
        """Return what must run before anything can be tried beside an escort."""
        facts = self.facts
        if facts.sizing.one_at_a_time:
            untried = [p for group in suspects for p in group if p not in accused]
            if new := [p for p in untried if p not in facts.failed_alone]:
                return Plan([Batch(Role.BULK, (p,)) for p in new], "running events one at a time")
            if untried and facts.evidence.tally.crashes:
                # No batch of several has passed, and crashes come by chance, so it may pass alone.
                return alone(untried[0])
        crashes = [open_crash.batch for open_crash in facts.evidence.open_crashes]
        crashes += [facts.evidence.on_trial[position].trials[0] for position in accused]
        known = crashes and all(is_known(crash.failure, context) for crash in crashes)
        if proof := next_proof(facts, accusing=bool(accused), wanted=1 if known else 2):
            return prove(proof, "proving an escort, to try the suspects beside it")
        return None if best_escorts(facts) else self.controls(1)

    def _untried(
        self, suspects: list[Positions], escort: Positions, work_to_come: bool
    ) -> tuple[list[Batch], list[Batch]]:
        """Return the trials of events whose batch has no accused yet, and of the others.

        The others go one by one too: a second bad event among them would cost another launch, and
        each pass is evidence. After an exception, with other passes to come, they go together.
        """
        evidence, room = self.facts.evidence, max(1, self.facts.sizing.size - len(escort))
        latest_crash = {p: crash for crash in evidence.open_crashes for p in crash.uncleared}
        may_group = work_to_come and not evidence.tally.crashes
        unsolved: list[list[int]] = []
        others: list[list[int]] = []
        last = None
        for group in suspects:
            untried = [p for p in group if p not in evidence.on_trial]
            if not untried:
                continue
            crash = latest_crash.get(untried[0])
            if crash is None or crash.uncleared.isdisjoint(evidence.on_trial):
                unsolved.append(untried)
            elif crash is last and crash.batch.survived and may_group:
                others[-1] += untried
            else:
                others.append(untried)
                last = crash

        def trials(groups: list[list[int]]) -> list[Batch]:
            return [escorted(Role.TRIAL, keep, escort) for g in groups for keep in chunks(g, room)]

        return trials(unsolved), trials(others)

    def _can_wait(self, unsolved: list[Batch], accused: list[int], context: JobContext) -> bool:
        """A crash of a new kind is looked into at once, since it may call for a remedy."""
        facts, evidence = self.facts, self.facts.evidence
        crashes = [c for c in evidence.open_crashes if not c.uncleared <= evidence.on_trial.keys()]
        in_trouble = evidence.tally.crashes or facts.failures_in_a_row > 1
        if in_trouble or len(crashes) >= MOST_OPEN_CRASHES:
            return False
        met = context.known_bugs.union(filter(None, (evidence.on_trial[p].bug for p in accused)))
        familiar = set().union(*(c.uncleared for c in crashes if bug_of(c.batch.failure) in met))
        return all(batch.keep[0] in familiar for batch in unsolved)

    def _nothing_passed_since_the_crash(self, trial: Batch) -> bool:
        """Two failures with no pass between them may be one bad spell, and would count as one."""
        evidence = self.facts.evidence
        crash = evidence.latest_crash_here(trial.keep[0])
        if not crash or evidence.tally.crashes or self.facts.wears_out:
            return False
        # A crash in a crowd does not count at all.
        return not (crash.batch.crowded or evidence.since(crash.batch).passes)


def _trials_plan(batches: list[Batch]) -> Plan:
    return Plan(batches, "trying the suspects beside an escort, with no workers")
