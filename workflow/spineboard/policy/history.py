"""What the journal's records add up to: suspects, escorts and the evidence against each event."""

from collections import Counter
from dataclasses import dataclass

from spineboard.core.positions import Positions, chunks, ranges
from spineboard.core.records import Record
from spineboard.core.vocabulary import Unit
from spineboard.policy.ledger import OUTPUT, Ledger
from spineboard.policy.pace import Pace
from spineboard.policy.plans import Batch, Role

# Many suspects are tried in groups of this size first.
GROUP = 16
# Interruptions stop halving a file's ranges at about this many.
MOST_RANGES = 16
# No experiment on events can help with these.
OUTSIDE = frozenset({"node", "storage", "scheduler", "setup", "input_file"})
WORKER_KINDS = frozenset({"worker_crash", "worker_cuda_init"})
MEMORY_KINDS = frozenset({"gpu_oom", "host_oom"})


@dataclass
class Case:
    """A batch that crashed, and those of its events that have not passed since."""

    size: int
    workers: int
    hung: bool
    left: set[int]


def must_repeat(failure: Record) -> bool:
    """Say whether a log that blames something outside may tell of a passing fault."""
    # A crash or a stall is blamed on the set-up only for where it struck.
    sudden = bool(failure.get("signal")) or failure["kind"] == "hang"
    return failure["blame"] == "input_file" or (failure["blame"] == "setup" and sudden)


class History:
    """Apply the journal's records in order.

    A tool that `takes_ranges` runs one range of entries per process, names the entry that it
    crashed on, and has no use for escorts.
    """

    def __init__(self, unit: Unit = Unit.BATCH) -> None:
        self.takes_ranges = unit is Unit.RANGE
        self.ledger = Ledger()
        self._forget_evidence()
        self._start_run()

    def _forget_evidence(self) -> None:
        self.pace = Pace()
        self.in_flight: Record | None = None
        self.warm = False
        self.sizes: list[int] | None = None
        self.yields: dict[int, int | None] = {}
        self.suspects: list[Positions] = []
        self.failed_alone: set[int] = set()
        self.cases: list[Case] = []
        # Crashes that no event turned out to cause.
        self.mysteries = 0
        self.known_good: Positions = ()
        self.proven: list[Positions] = []
        self.searched: Counter[Positions] = Counter()
        # Batches that this process has passed, the suspects that last failed late in a process,
        # and how many of those then passed in a fresh one.
        self.age = 0
        self.failed_late: set[int] = set()
        self.cured_by_restart = 0
        # For ranges: interruptions in a row, their remedy, and the rows dropped with each part.
        self.interruptions = 0
        self.longest_range: int | None = None
        self.dropped_with: dict[str, list[int]] = {}

    def _start_run(self) -> None:
        # Evidence convicts only on the host and GPU that gave it.
        self.strikes: dict[int, list[Positions]] = {}
        self.accused: int | None = None
        self.convicted: int | None = None
        self.rejected: set[Positions] = set()
        self.failure: Record | None = None
        self.failures_in_a_row = 0
        self.startup_failures = 0
        self.input_failures = 0
        self.control_failures = 0
        self.voided = 0
        # Whether a failure came while memory was shared, and how many experiments that spoilt.
        self.crowded = False
        self.spoilt = 0
        self.losses: Counter[int] = Counter()

    @property
    def wears_out(self) -> bool:
        """Whether the tool crashes with age, so that only a process's first batch is evidence."""
        return self.cured_by_restart > 1

    def apply(self, record: Record) -> None:
        """Take one record into account. Those that hold no evidence are passed over."""
        if record["t"] == "steps":
            for step in record["steps"]:
                self.apply(step)
        elif handler := getattr(self, f"_on_{record['t']}", None):
            handler(record)

    def _on_source(self, record: Record) -> None:
        moved = record["moved"]
        yields, known_good, proven = self.yields, self.known_good, self.proven
        self._forget_evidence()
        if moved is None:
            self.ledger = Ledger()
            return
        self.ledger.move(moved)
        self.ledger.total = record["total"]
        self.yields = {moved[p]: count for p, count in yields.items()}
        self.known_good = tuple(moved[p] for p in known_good)
        self.proven = [tuple(moved[p] for p in escort) for escort in proven]
        # A lone new event may be sparse, so it starts beside an escort.
        self.suspects = [(p,) for p in self.ledger.open_positions()]

    def _on_restored(self, record: Record) -> None:
        """Take up a published output whose journal was lost."""
        self._forget_evidence()
        ledger = self.ledger = Ledger()
        ledger.total = record["total"]
        ledger.dropped, ledger.quarantined = set(record["dropped"]), set(record["quarantined"])
        written = ledger.open_positions()
        ledger.write(written, OUTPUT)
        ledger.publish(record["adler32"])
        self.yields = dict.fromkeys(written)
        self.known_good = tuple(record["known_good"])

    def _on_run(self, record: Record) -> None:
        if self.failures_in_a_row:
            # The last run ended in failures that may have been its node's.
            pace = self.pace
            self.pace = Pace(pace.full_size, pace.full_workers, largest_pass=pace.largest_pass)
        if not self.known_good:
            self.suspects, self.cases, self.failed_alone = [], [], set()
        self._start_run()
        self.pace.workers_barred |= record.get("no_workers", False)
        self.pace.limit = self.pace.limit or record.get("batch_size")

    def _on_attempt(self, record: Record) -> None:
        self.in_flight, self.warm, self.age = None, record["warm"], 0

    def _on_ready(self, record: Record) -> None:
        self.ledger.total = record["total"]
        self.pace.full_size, self.pace.full_workers = record["batch_size"], record["workers"]

    def _on_sizes(self, record: Record) -> None:
        self.sizes = record["sizes"]

    def _on_batch(self, record: Record) -> None:
        self.in_flight, self.convicted = record, None
        self.startup_failures = 0

    def _on_dropped(self, record: Record) -> None:
        self.ledger.dropped.update(record["positions"])
        for position in record["positions"]:
            self.strikes.pop(position, None)

    def _on_part(self, record: Record) -> None:
        self.ledger.seal(record)

    def _on_lost(self, record: Record) -> None:
        # What is lost has passed, so it is no suspect again.
        self.suspects = self.open_suspects()
        lost = self.ledger.lose(record["part"], record["events"])
        self.losses.update(lost)
        # Its range runs again as one, not in pieces between the dropped rows.
        self.ledger.dropped.difference_update(self.dropped_with.pop(record["part"], ()))

    def _on_published(self, record: Record) -> None:
        if not record["parts_kept"]:
            self.ledger.publish(record["adler32"])

    def _on_quarantine(self, record: Record) -> None:
        position = record["position"]
        self.ledger.quarantined.add(position)
        self.strikes.pop(position, None)
        self.convicted = None
        explained = [case for case in self.cases if position in case.left]
        self.cases = [case for case in self.cases if position not in case.left]
        if explained and not self.takes_ranges:
            # Its neighbours are suspects no longer, but may all be sparse: one escorted batch.
            tried = {position, *self.strikes, *self.failed_alone}
            if rest := tuple(sorted(explained[-1].left - tried)):
                self._suspect([rest])
        self.pace.explained(by_memory=record["kind"] in MEMORY_KINDS)

    def _on_release(self, record: Record) -> None:
        self.ledger.quarantined.difference_update(record["positions"])
        self._suspect([(position,) for position in record["positions"]])

    def _on_done(self, record: Record) -> None:
        assert self.in_flight is not None
        batch, workers = _batch(self.in_flight), self.in_flight["workers"]
        self.in_flight, self.failure = None, None
        self.age, self.interruptions = self.age + 1, 0
        accused, self.accused = self.accused, None
        kept = [p for p in batch.keep if p not in self.ledger.dropped]
        if kept:
            self.ledger.write(kept, record["part"])
            self.yields.update(zip(kept, record.get("yields") or [None] * len(kept), strict=True))
            if self.takes_ranges:
                self.dropped_with[record["part"]] = sorted(set(batch.keep).difference(kept))
        events = (*kept, *batch.escort)
        if not events:
            return
        self.failures_in_a_row = self.control_failures = self.input_failures = 0
        self.pace.passed(len(events), workers, ordinary=batch.role == Role.BULK)
        good = events[:1] if self.takes_ranges else events
        if not self.known_good or len(good) < len(self.known_good):
            self.known_good = good
        if (len(events) == 1 or not batch.keep) and events not in self.proven:
            self.proven.append(events)
        if batch.role == Role.CONTROL:
            self.convicted = accused
        cleared = [position for position in kept if self.strikes.pop(position, None)]
        if not self.takes_ranges:
            self._learn_from(cleared, alone=len(events) == 1)
            self._close_cases(kept)

    def _learn_from(self, cleared: list[int], alone: bool) -> None:
        """Draw the lesson of suspects that failed beside an escort and have now passed."""
        if cleared and alone and (self.pace.largest_pass == 1 or self.pace.limit == 1):
            self.pace.company_failed()
        elif not alone and not self.wears_out and self.failed_late.intersection(cleared):
            self.cured_by_restart += 1
            if self.wears_out:
                self.suspects = [group for group in self.suspects if group[0] in self.strikes]
                self.cases = []

    def _close_cases(self, passed: list[int]) -> None:
        for case in self.cases:
            case.left.difference_update(passed)
            if case.left:
                continue
            self.mysteries += 1
            if case.workers and case.hung:
                # A worker may have died unseen, on an event that it had read ahead.
                self.pace.worker_failed(for_good=False)
            # Once is chance. After that, suspect whatever has never been seen to work.
            if self.mysteries > 1 and case.workers and not self.pace.workers_passed:
                self.pace.worker_failed(for_good=True)
            if self.mysteries > 1 and self.pace.largest_pass < case.size <= self.pace.size:
                self.pace.shrink(case.size)
        self.cases = [case for case in self.cases if case.left]

    def _on_end(self, record: Record) -> None:
        started, self.in_flight = self.in_flight, None
        failure = record["failure"]
        if failure is None:
            if started and self.takes_ranges and record.get("interrupted"):
                self._interrupted(_batch(started))
            return
        # A control counts only as the very next attempt.
        accused, self.accused = self.accused, None
        self.failures_in_a_row += 1
        if self.warm:
            # An earlier file may have caused it, so it is evidence of nothing.
            self.failure = failure | {"blame": "none"}
            return
        self.failure = failure
        self.pace.good_run = 0
        self.crowded |= record.get("crowded", False)
        if failure["blame"] in OUTSIDE:
            self.input_failures += must_repeat(failure)
        elif started is None:
            self.startup_failures += 1
        elif record.get("crowded") and started["role"] != Role.BULK:
            self.spoilt += 1
        else:
            self._judge(_batch(started), started["workers"], failure, record.get("at"), accused)

    def _interrupted(self, batch: Batch) -> None:
        # A range is saved only as it ends, so one that outlasts every job would never finish.
        if batch.role == Role.BULK and len(batch.keep) * MOST_RANGES > (self.ledger.total or 0):
            self.interruptions += 1
            if self.interruptions > 1:
                self.longest_range = (len(batch.keep) + 1) // 2

    def _judge(
        self, batch: Batch, workers: int, failure: Record, at: int | None, accused: int | None
    ) -> None:
        size = len(batch.keep) + len(batch.escort)
        too_large = failure["kind"] in MEMORY_KINDS or failure["blame"] == "batch_size"
        if workers and (failure["kind"] in WORKER_KINDS or failure["blame"] == "workers"):
            self.pace.worker_failed(for_good=failure["blame"] == "workers", of_memory=too_large)
        elif batch.role == Role.CONTROL:
            self.control_failures += 1
            self.voided += accused is not None
            self.strikes.clear()
            self.rejected.clear()
        elif self.wears_out and self.age and not too_large:
            # The same batch comes next, first in a fresh process.
            return
        elif batch.role == Role.PROOF:
            self.rejected.add(batch.escort)
        elif too_large and len(batch.keep) > 1 and not self.takes_ranges:
            self.pace.shrink(size)
        elif batch.role == Role.SEARCH:
            self.searched[batch.keep] += 1
        elif batch.role == Role.TRIAL and len(batch.keep) == 1:
            self._strike(batch.keep[0], batch.escort)
        elif at in batch.keep:
            self._suspect([(at,)])
        else:
            if size == 1:
                self.failed_alone.update(batch.keep)
            if not self.known_good:
                self.searched[batch.keep] += 1
            self.cases.append(Case(size, workers, failure["kind"] == "hang", set(batch.keep)))
            self._suspect(self._split(batch.keep))

    def _strike(self, position: int, escort: Positions) -> None:
        if not self.ledger.is_open(position):
            return
        self.strikes.setdefault(position, []).append(escort)
        if self.age:
            self.failed_late.add(position)
        else:
            self.failed_late.discard(position)
        if not escort:
            self.accused = position
            self.failed_alone.add(position)

    def _split(self, positions: Positions) -> list[Positions]:
        # Halving takes the fewest batches, and these tools need a launch every batch or few.
        if self.takes_ranges or self.wears_out:
            return chunks(positions, (len(positions) + 1) // 2)
        return chunks(positions, GROUP if len(positions) > 2 * GROUP else 1)

    def _suspect(self, groups: list[Positions]) -> None:
        taken = {position for group in groups for position in group}
        rest = ([p for p in group if p not in taken] for group in self.open_suspects())
        self.suspects = groups + [tuple(group) for group in rest if group]

    def open_suspects(self) -> list[Positions]:
        """Return the groups of suspects that are still to be tried."""
        groups = ([p for p in group if self.ledger.is_open(p)] for group in self.suspects)
        if self.takes_ranges:
            return [piece for group in groups for piece in ranges(group)]
        return [tuple(group) for group in groups if group]


def _batch(record: Record) -> Batch:
    return Batch(Role(record["role"]), tuple(record["keep"]), tuple(record["escort"]))
