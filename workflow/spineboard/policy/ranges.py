"""For a tool that runs one range of rows a process, and names the row that it crashed on."""

from collections.abc import Mapping

from spineboard.config import Recovery
from spineboard.core.journal_records import BatchStep
from spineboard.core.vocabulary import Positions, chunks, ranges
from spineboard.policy.evidence import FailedBatch, RunPlace, weight
from spineboard.policy.facts import Facts
from spineboard.policy.plans import REPEATS, Batch, JobContext, Plan, Role
from spineboard.policy.statistics import ALLOWED, MOST_CONTROLS, has_long_record, passes_wanted
from spineboard.policy.strategy import NextStep, Strategy, control
from spineboard.policy.verdicts import Accused

# Interruptions stop halving a file's ranges at about this many.
MOST_RANGES = 16


class Ranges(Strategy):
    """flow2supera's strategy: every batch costs a launch, so each row that passes is a control."""

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._interruptions = 0
        self._longest: int | None = None
        self._dropped_with: dict[str, list[int]] = {}
        # The longest run of rows that one launch has written at each place.
        self._good_rows: dict[RunPlace, Positions] = {}

    def passed(self, batch: BatchStep, kept: list[int], part: str) -> None:
        facts, rows = self.facts, kept or batch["escort"]
        self._interruptions = 0
        if kept:
            self._dropped_with[part] = sorted(set(batch["keep"]).difference(kept))
            here = facts.evidence.here
            self._good_rows[here] = max(self._good_rows.get(here, ()), *ranges(kept), key=len)
        facts.known_good = facts.known_good or tuple(rows[:1])
        facts.evidence.count(passes=len(rows))
        for open_crash in facts.evidence.clear(kept):
            facts.evidence.count(crashes=int(not open_crash.batch.crowded), place=open_crash.place)

    def lost(self, part: str) -> None:
        # Its range runs again as one, not in pieces between the dropped rows.
        self.facts.ledger.dropped.difference_update(self._dropped_with.pop(part, ()))

    def interrupted(self, batch: BatchStep) -> None:
        # A range is saved only as it ends, so one that outlasts every job would never finish.
        rows = len(batch["keep"])
        if batch["role"] == Role.BULK and rows * MOST_RANGES > (self.facts.ledger.total or 0):
            self._interruptions += 1
            if self._interruptions > 1:
                self._longest = (rows + 1) // 2

    def split(self, crash: FailedBatch) -> list[Positions]:
        return chunks(crash.keep, (len(crash.keep) + 1) // 2)

    def bulk(self, left: list[int]) -> Plan:
        rows = ranges(left)[0][: self._longest]
        whole = len(rows) == self.facts.ledger.total
        why = "running the whole file" if whole else "running the next range of rows"
        return Plan([Batch(Role.BULK, rows)], why)

    def guesses(self, passed: Mapping[int, int | None]) -> list[Positions]:
        return chunks(list(passed), 1)

    def known_work(self) -> list[Positions]:
        return super().known_work() + self.guesses(self.facts.yields)

    def search(self, left: list[int], suspects: list[Positions]) -> Plan:
        taken = set().union(*suspects)
        if self.facts.failures_in_a_row < REPEATS:
            if others := self.facts.unsuspected(left):
                return self.bulk(others)
            if len(rows := ranges(suspects[0])[0]) > 1:
                return _trial(rows)
        return self.pick(sorted(self.singles(left), key=lambda single: single[0] in taken))

    def next_step(
        self, left: list[int], limits: Recovery, context: JobContext, sample: list[int] | None
    ) -> NextStep:
        """The rows around a suspect must be run anyway, so they take the place of controls."""
        facts = self.facts
        suspects = facts.open_suspects()
        work = [] if sample is not None else facts.unsuspected(left)
        untried = [group for group in suspects if group[0] not in facts.evidence.on_trial]
        if untried and len(rows := ranges(untried[0])[0]) > 1:
            return _trial(rows)
        accused = facts.accused()
        if sample is not None and facts.ledger.quarantined:
            # The sample may give the file up, so a row that already counts in it needs no verdict.
            unsettled = [row for row in accused if not self._counts_in_sample(row, context)]
            accused = unsettled if unsettled or sample else accused
        for row in accused:
            if step := self._step_for(row, limits, context, len(work)):
                return step
        # After a failure some real work comes first, to show that the host still works.
        if untried and not (work and 0 < facts.failures_in_a_row <= REPEATS):
            return _trial(ranges(untried[0])[0])
        if sample:
            return _trial((sample[0],))
        return self.bulk(work or left)

    def _counts_in_sample(self, row: int, context: JobContext) -> bool:
        suspect = self.facts.evidence.on_trial[row]
        return suspect.bug in context.known_bugs and len(suspect.trials) > 1

    def _step_for(
        self, row: int, limits: Recovery, context: JobContext, ahead: int
    ) -> NextStep | None:
        """Return an accused row's next step, or None if it can wait for the `ahead` other rows."""
        facts, evidence = self.facts, self.facts.evidence
        event = Accused(facts, row, context)
        suspect = event.suspect
        failures, first = suspect.trials, suspect.open_crash
        if first and first.uncleared == {row}:
            failures = [first.batch, *failures]
        # For a known bug on a host with a long record, the crash that named the row is one trial.
        known = suspect.bug in context.known_bugs and weight(failures) == len(failures)
        proven_host = known and len(failures) > 1 and has_long_record(event.whole_tally.plus(ahead))
        enough = len(failures) >= limits.failures_to_quarantine
        too_few = len(suspect.trials) < limits.failures_to_quarantine
        if not suspect.current or (too_few and not (proven_host and enough)):
            return _trial((row,))

        works = evidence.since(suspect.trials[-1]).passes and not facts.failures_in_a_row
        if works and event.odds(failures) <= ALLOWED:
            return event.verdict(failures)
        if ahead:
            return None
        if proven_host or event.fails_as_before:
            if works:
                return event.verdict(failures, by_whole_tally=True)
            return self.controls(1)
        # A long range would soon meet a crash that comes by chance, and then show nothing.
        is_steady = not (evidence.tally.crashes or facts.failed_controls)
        rows = self._good_rows.get(evidence.here, ())[:MOST_CONTROLS] if is_steady else ()
        wanted = passes_wanted(lambda n: event.odds(failures, n), len(rows))
        if works and wanted is None:
            return _trial((row,))
        rows = rows[:wanted]
        return control(rows) if len(rows) > 1 else self.controls(1)


def _trial(rows: Positions) -> Plan:
    why = "running the suspect alone" if len(rows) == 1 else "halving the range"
    return Plan([Batch(Role.TRIAL, rows)], why, fresh=True)
