"""Fold the journal's records into the facts."""

from spineboard.core.journal_records import (
    BatchStep,
    DoneStep,
    EndRecord,
    JournalRecord,
    ReferredRecord,
    RestoredRecord,
    RunRecord,
    SourceRecord,
)
from spineboard.core.records import Failure
from spineboard.core.vocabulary import Unit
from spineboard.policy.batch_size import BatchSize
from spineboard.policy.batches import Batches
from spineboard.policy.evidence import MEMORY_KINDS, FailedBatch, RunPlace
from spineboard.policy.facts import OUTPUT, Facts, Ledger, Loaded
from spineboard.policy.plans import REPEATS, Need, Role
from spineboard.policy.ranges import Ranges
from spineboard.policy.strategy import Strategy

# A whole file is a range of one entry, which `decide` never puts on trial.
STRATEGIES: dict[Unit, type[Strategy]] = {
    Unit.BATCH: Batches,
    Unit.RANGE: Ranges,
    Unit.FILE: Ranges,
}
# No experiment on events can help with these.
OUTSIDE = frozenset({"node", "storage", "scheduler", "setup", "input_file"})
WORKER_KINDS = frozenset({"worker_crash", "worker_cuda_init"})


def must_repeat(failure: Failure) -> bool:
    """Say whether a log that blames something outside may show only a passing fault."""
    # A crash or a stall is blamed on the set-up only for where it struck.
    sudden = bool(failure["signal"]) or failure["kind"] == "hang"
    return failure["blame"] == "input_file" or (failure["blame"] == "setup" and sudden)


class History(Facts):
    """The facts that a journal adds up to. Give `apply` its records in order."""

    def __init__(self, unit: Unit = Unit.BATCH) -> None:
        self.unit, self._attempt, self._place = unit, 0, RunPlace()
        super().__init__()

    def _forget_evidence(self) -> None:
        super()._forget_evidence()
        # A file may start over in the middle of a run.
        self.evidence.move_to(self._place)
        self.strategy = STRATEGIES[self.unit](self)
        self._in_flight: BatchStep | None = None

    def apply(self, record: JournalRecord) -> None:
        """Take one record into account. Those that hold no evidence are passed over."""
        ledger, sizing = self.ledger, self.sizing
        match record["t"]:
            case "steps":
                for step in record["steps"]:
                    self.apply(step)
            case "batch":
                self._in_flight, self.startup_failures = record, 0
                if _loaded(record) is not Loaded.BY_WORKERS or record["role"] == Role.WITNESS:
                    self.has_loaded = True
            case "done":
                self._on_done(record)
            case "end":
                self._on_end(record)
            case "source":
                self._on_source(record)
            case "restored":
                self._on_restored(record)
            case "imported":
                ledger.take_in(record["positions"], record["part"], record["adler32"])
            case "run":
                self._on_run(record)
            case "attempt":
                self._in_flight, self.warm, self.age = None, record["warm"], 0
                self._attempt = record["number"]
                self.has_loaded &= self.warm
            case "ready":
                ledger.total = record["total"]
                sizing.full_size, sizing.full_workers = record["batch_size"], record["workers"]
            case "sizes":
                self.sizes = record["sizes"]
            case "borrowed":
                self.borrowed.append(dict(zip(record["positions"], record["yields"], strict=True)))
            case "other_files":
                self.evidence.count_other_files(record["passes"], record["crashes"])
            case "dropped":
                ledger.dropped.update(record["positions"])
                for position in record["positions"]:
                    self.evidence.forget(position)
            case "part":
                ledger.seal(record["part"], record["adler32"])
            case "lost":
                # What is lost has passed, so it is no suspect again.
                self.suspects = self.open_suspects()
                self.times_lost.update(ledger.lose(record["part"], record["events"]))
                self.strategy.lost(record["part"])
            case "redo":
                self.suspects = self.open_suspects()
                ledger.forget(record["positions"])
                self.redone += 1
                self.without_workers = not record["workers"]
                sizing.workers_paused, sizing.workers_barred = False, self.without_workers
            case "referred":
                self._on_referred(record)
            case "quarantine":
                position = record["position"]
                ledger.quarantined.add(position)
                self.convictions[position] = record["event"].get("opinions", ())
                self.referred.pop(position, None)
                self.evidence.forget(position)
                sizing.explained(by_memory=record["kind"] in MEMORY_KINDS)
            case "release":
                ledger.quarantined.difference_update(record["positions"])
                self.add_suspects([(position,) for position in record["positions"]])
            case "published" if not record["parts_kept"]:
                ledger.publish(record["adler32"])

    def _on_source(self, record: SourceRecord) -> None:
        moved = record["moved"]
        self._forget_borrowed()
        yields, known_good, proven = self.yields, self.known_good, self.proven
        self._forget_evidence()
        self.referred = {}
        if moved is None:
            self.ledger, self.convictions = Ledger(), {}
            return
        self.convictions = {moved[p]: opinions for p, opinions in self.convictions.items()}
        self.ledger.move(moved)
        self.ledger.total = record["total"]
        self.yields = {moved[p]: count for p, count in yields.items()}
        self.known_good = tuple(moved[p] for p in known_good)
        self.proven = [tuple(moved[p] for p in escort) for escort in proven]
        # A lone new event may be sparse, so it starts beside an escort.
        self.suspects = [(p,) for p in self.ledger.open_positions()]

    def _on_restored(self, record: RestoredRecord) -> None:
        """Take up a published output whose journal was lost."""
        self._forget_evidence()
        ledger = self.ledger = Ledger()
        ledger.total = record["total"]
        ledger.dropped, ledger.quarantined = set(record["dropped"]), set(record["quarantined"])
        written = ledger.open_positions()
        ledger.write(written, OUTPUT)
        ledger.publish(record["adler32"])
        summary = record["summary"]
        ledger.loaded = dict.fromkeys(written, Loaded(summary.get("loaded_by", Loaded.MIXED)))
        lost = zip(record["quarantined"], summary["quarantined"], strict=False)
        self.convictions = {position: event.get("opinions", ()) for position, event in lost}
        self.yields = dict.fromkeys(written)
        # Borrowed events are of no use to another run.
        self.known_good = tuple(record["known_good"]) if _is_own(record["known_good"]) else ()

    def _on_run(self, record: RunRecord) -> None:
        place = self._place = RunPlace(record["node"], record["gpu"])
        if self.failures_in_a_row:
            # The last run ended in failures that may have been its node's.
            sizing = self.sizing
            self.sizing = BatchSize(
                sizing.full_size, sizing.full_workers, largest_pass=sizing.largest_pass
            )
        if self.control_failures:
            self.evidence.on_trial.clear()
        if not self.yields:
            self.suspects, self.evidence.open_crashes = [], []
            self.failed_alone = set()
        if place.node != self.evidence.here.node:
            self.passed_on_this_node = set()
        referred = sorted(self.referred)
        self._forget_borrowed()
        self._start_run()
        self.evidence.move_to(place)
        self.add_suspects([(position,) for position in referred])
        self.sizing.workers_barred |= record.get("no_workers", False) or self.without_workers
        self.has_loaded = False
        self.sizing.limit = self.sizing.limit or record.get("batch_size")

    def _forget_borrowed(self) -> None:
        """Their files may be gone by the next run, which borrows again."""
        self.borrowed = []
        self.yields = {p: count for p, count in self.yields.items() if p >= 0}
        self.proven = [escort for escort in self.proven if _is_own(escort)]
        if not _is_own(self.known_good):
            self.known_good = ()
        for tried in [batch for batch in self.searched if not _is_own(batch)]:
            del self.searched[tried]

    def _on_referred(self, record: ReferredRecord) -> None:
        self.referred[record["position"]] = Need(record["need"])
        if record["opinion"].get("known_bug"):
            self.evidence.provisional[record["position"]] = record["opinion"]
        else:
            self.evidence.opinions[record["position"]][self.evidence.here] = record["opinion"]
        self.sizing.explained(by_memory=record["kind"] in MEMORY_KINDS)

    def _on_done(self, record: DoneStep) -> None:
        batch, self._in_flight, self.failure = self._in_flight, None, None
        assert batch is not None
        kept = [p for p in batch["keep"] if p not in self.ledger.dropped]
        part = record["part"] or ""
        events = (*kept, *batch["escort"])
        if kept:
            self.ledger.write(kept, part)
            self.yields.update(zip(kept, record.get("yields") or [None] * len(kept), strict=True))
            self.ledger.loaded.update(dict.fromkeys(kept, _loaded(batch)))
            self.passed_on_this_node.update(kept)
            for position in self.evidence.provisional.keys() & kept:
                del self.evidence.provisional[position]
        elif batch["role"] == Role.WITNESS:
            self.differences = tuple(record["differences"])
        elif events:
            self._good_work_passed(events, batch["role"], record.get("seconds"))
        if events:
            self.failures_in_a_row = self.control_failures = self.input_failures = 0
            self.sizing.passed(len(events), batch["workers"], ordinary=batch["role"] == Role.BULK)
            is_escort = self.unit is Unit.BATCH and not (kept or batch["role"] == Role.WITNESS)
            if len(events) == 1 or is_escort:
                self.proven_in_this_run.add(events)
                if events not in self.proven:
                    self.proven.append(events)
        self.strategy.passed(batch, kept, part)
        self.age += 1

    def _good_work_passed(self, events: tuple[int, ...], role: str, seconds: float | None) -> None:
        if role == Role.CONTROL:
            # The node works again, so the controls that failed before this one did so by chance.
            self.evidence.count(crashes=self.control_failures)
        elif not _is_own(events):
            # The tool can read other files, so every borrowed event is a candidate escort.
            self.yields.update(entry for batch in self.borrowed for entry in batch.items())
        if seconds is not None:
            self.control_seconds = min(seconds, self.control_seconds or seconds)

    def _on_end(self, record: EndRecord) -> None:
        batch, self._in_flight = self._in_flight, None
        failure = record["failure"]
        if failure is None:
            if batch and record.get("interrupted"):
                self.strategy.interrupted(batch)
            return
        self.failures_in_a_row += 1
        self.doubts_blame = False
        survived = record.get("survived", False)
        self.has_loaded &= survived
        if self.warm and not (survived or record.get("known_bug")):
            # What the process did earlier may have caused it, so it is evidence of nothing.
            self.failure = failure | {"blame": "none"}
            return
        self.failure = failure
        self.sizing.failed(of_memory=failure["kind"] in MEMORY_KINDS)
        crowded, at = record.get("crowded", False), record.get("at")
        self.crowded |= crowded
        if failure["blame"] in OUTSIDE and batch:
            self.doubts_blame = self._doubt(failure, batch, at)
        if failure["blame"] in OUTSIDE and not self.doubts_blame:
            self.input_failures += must_repeat(failure)
        elif batch is None:
            self.startup_failures += 1
        elif crowded and batch["role"] != Role.BULK:
            self.crowded_trials += 1
        else:
            crash = FailedBatch(
                self._attempt,
                tuple(batch["keep"]),
                tuple(batch["escort"]),
                batch["workers"],
                first=not (self.age or self.warm),
                clean=not self.warm,
                survived=survived,
                crowded=crowded,
                failure=failure,
                mark=self.evidence.seen,
            )
            self._crashed(crash, batch["role"], at)

    def _doubt(self, failure: Failure, batch: BatchStep, at: int | None) -> bool:
        """Say whether a log that blames something outside is to be put to the test after all."""
        if failure["blame"] == "node":
            return self.evidence.node_fault_follows(batch["keep"] if at is None else [at])
        # The fault may lie with the file that the events were borrowed from.
        is_borrowed = batch["role"] == Role.PROOF and not _is_own(batch["escort"])
        return is_borrowed and failure["blame"] in ("input_file", "setup")

    def _crashed(self, crash: FailedBatch, role: str, at: int | None) -> None:
        """Put a crash down to the workers, the node, the batch's size, or else its events."""
        self.witness_failures += role == Role.WITNESS
        blames_workers = crash.failure["blame"] == "workers"
        if crash.workers and (blames_workers or crash.failure["kind"] in WORKER_KINDS):
            self.sizing.worker_failed(for_good=blames_workers, of_memory=crash.of_memory)
        elif role == Role.WITNESS:
            # If workers have never passed, it may be they that failed, and not chance.
            self.evidence.count(crashes=int(self.sizing.workers_passed))
        elif role == Role.CONTROL:
            self.failed_controls[crash.escort] += 1
            if self.failed_controls.total() <= REPEATS:
                # Whatever failed it may have failed the escorts that were rejected.
                self.rejected.clear()
            if crash.first:
                # If no control passes after it, the node has gone bad, which is not chance.
                self.control_failures += 1
            else:
                self.evidence.count(crashes=1)
        elif self.strategy.remedy(crash, role):
            return
        elif role == Role.PROOF and self.known_good:
            self.rejected[crash.escort] += 1
        elif role in (Role.PROOF, Role.SEARCH):
            self.searched[crash.keep or crash.escort] += 1
        elif role == Role.TRIAL and len(crash.keep) == 1:
            position = crash.keep[0]
            if self.ledger.is_open(position):
                self.failed_trials[position] += 1
                self.evidence.record_failed_trial(position, crash)
                if not crash.escort:
                    self.failed_alone.add(position)
                # Its verdict may be far off, and the size was only cut to find it.
                self.sizing.explained(by_memory=crash.of_memory and not crash.escort)
        elif at is not None and at in crash.keep:
            self.evidence.add_open_crash(crash, [at])
            self.add_suspects([(at,)])
        else:
            if not self.known_good:
                self.searched[crash.keep] += 1
            self.evidence.add_open_crash(crash, crash.keep)
            self.add_suspects(self.strategy.split(crash))


def _loaded(batch: BatchStep) -> Loaded:
    if not batch["workers"]:
        return Loaded.BY_MAIN_PROCESS
    return Loaded.BY_WORKERS if batch.get("as_configured", True) else Loaded.MIXED


def _is_own(positions: tuple[int, ...] | list[int]) -> bool:
    return min(positions, default=0) >= 0
