"""Fold the journal's records into the facts."""

from spineboard.core.records import Record
from spineboard.core.vocabulary import Unit
from spineboard.policy.batch_size import BatchSize
from spineboard.policy.batches import Batches
from spineboard.policy.evidence import MEMORY_KINDS, FailedBatch, RunPlace
from spineboard.policy.facts import Facts
from spineboard.policy.ledger import OUTPUT, Ledger, Loaded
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


def must_repeat(failure: Record) -> bool:
    """Say whether a log that blames something outside may tell of a passing fault."""
    # A crash or a stall is blamed on the set-up only for where it struck.
    sudden = bool(failure.get("signal")) or failure["kind"] == "hang"
    return failure["blame"] == "input_file" or (failure["blame"] == "setup" and sudden)


class History(Facts):
    """Apply the journal's records in order."""

    def __init__(self, unit: Unit = Unit.BATCH) -> None:
        self.unit, self._attempt = unit, 0
        super().__init__()

    def _forget_evidence(self) -> None:
        # A file may start over in the middle of a run.
        place = self.court.here if hasattr(self, "court") else RunPlace()
        super()._forget_evidence()
        self.court.move_to(place)
        self.strategy = STRATEGIES[self.unit](self)
        self._in_flight: Record | None = None

    def apply(self, record: Record) -> None:
        """Take one record into account. Those that hold no evidence are passed over."""
        if record["t"] == "steps":
            for step in record["steps"]:
                self.apply(step)
        elif handler := getattr(self, f"_on_{record['t']}", None):
            handler(record)

    def _on_source(self, record: Record) -> None:
        moved = record["moved"]
        self._return_loans()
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

    def _on_restored(self, record: Record) -> None:
        """Take up a published output whose journal was lost."""
        self._forget_evidence()
        ledger = self.ledger = Ledger()
        ledger.total = record["total"]
        ledger.dropped, ledger.quarantined = set(record["dropped"]), set(record["quarantined"])
        written = ledger.open_positions()
        ledger.write(written, OUTPUT)
        ledger.publish(record["adler32"])
        made = record.get("summary", {})
        ledger.loaded = dict.fromkeys(written, Loaded(made.get("loaded_by", Loaded.MIXED)))
        lost = zip(record["quarantined"], made.get("quarantined", ()), strict=False)
        self.convictions = {position: event.get("opinions", ()) for position, event in lost}
        self.yields = dict.fromkeys(written)
        # Borrowed events are of no use to another run.
        self.known_good = tuple(record["known_good"]) if _own(record["known_good"]) else ()

    def _on_run(self, record: Record) -> None:
        place = RunPlace(record.get("node", ""), record.get("gpu"))
        if self.failures_in_a_row:
            # The last run ended in failures that may have been its node's.
            pace = self.pace
            self.pace = BatchSize(pace.full_size, pace.full_workers, largest_pass=pace.largest_pass)
        if self.control_failures:
            self.court.dossiers.clear()
        if not self.yields:
            self.suspects, self.court.cases = [], []
            self.strategy.start_afresh()
        if place.node != self.court.here.node:
            self.passed_on_this_node = set()
        referred = sorted(self.referred)
        self._return_loans()
        self._start_run()
        self.court.move_to(place)
        self.suspect([(position,) for position in referred])
        self.pace.workers_barred |= record.get("no_workers", False) or self.without_workers
        self.has_loaded = False
        self.pace.limit = self.pace.limit or record.get("batch_size")

    def _on_borrowed(self, record: Record) -> None:
        self.loans.append(dict(zip(record["positions"], record["yields"], strict=True)))

    def _return_loans(self) -> None:
        """Their files may be gone by the next run, which borrows again."""
        self.loans = []
        self.yields = {p: count for p, count in self.yields.items() if p >= 0}
        self.proven = [escort for escort in self.proven if _own(escort)]
        if not _own(self.known_good):
            self.known_good = ()
        for tried in [batch for batch in self.searched if not _own(batch)]:
            del self.searched[tried]

    def _on_attempt(self, record: Record) -> None:
        self._in_flight, self.warm, self.age = None, record["warm"], 0
        self._attempt = record["number"]
        self.has_loaded &= self.warm

    def _on_ready(self, record: Record) -> None:
        self.ledger.total = record["total"]
        self.pace.full_size, self.pace.full_workers = record["batch_size"], record["workers"]

    def _on_sizes(self, record: Record) -> None:
        self.sizes = record["sizes"]

    def _on_batch(self, record: Record) -> None:
        self._in_flight, self.startup_failures = record, 0
        if _loaded(record) is not Loaded.BY_WORKERS or record["role"] == Role.WITNESS:
            self.has_loaded = True

    def _on_other_files(self, record: Record) -> None:
        self.court.count_other_files(record["passes"], record["crashes"])

    def _on_redo(self, record: Record) -> None:
        self.suspects = self.open_suspects()
        self.ledger.forget(record["positions"])
        self.redone += 1
        self.without_workers = not record["workers"]
        self.pace.workers_paused, self.pace.workers_barred = False, self.without_workers

    def _on_dropped(self, record: Record) -> None:
        self.ledger.dropped.update(record["positions"])
        for position in record["positions"]:
            self.court.dismiss(position)

    def _on_part(self, record: Record) -> None:
        self.ledger.seal(record)

    def _on_lost(self, record: Record) -> None:
        # What is lost has passed, so it is no suspect again.
        self.suspects = self.open_suspects()
        self.losses.update(self.ledger.lose(record["part"], record["events"]))
        self.strategy.lost(record["part"])

    def _on_published(self, record: Record) -> None:
        if not record["parts_kept"]:
            self.ledger.publish(record["adler32"])

    def _on_referred(self, record: Record) -> None:
        self.referred[record["position"]] = Need(record["need"])
        if record["opinion"].get("known_bug"):
            self.court.provisional[record["position"]] = record["opinion"]
        else:
            self.court.opinions[record["position"]][self.court.here] = record["opinion"]
        self.pace.explained(by_memory=record["kind"] in MEMORY_KINDS)

    def _on_quarantine(self, record: Record) -> None:
        self.ledger.quarantined.add(record["position"])
        self.convictions[record["position"]] = record["event"].get("opinions", ())
        self.referred.pop(record["position"], None)
        self.court.dismiss(record["position"])
        self.pace.explained(by_memory=record["kind"] in MEMORY_KINDS)

    def _on_release(self, record: Record) -> None:
        self.ledger.quarantined.difference_update(record["positions"])
        self.suspect([(position,) for position in record["positions"]])

    def _on_done(self, record: Record) -> None:
        batch, self._in_flight, self.failure = self._in_flight, None, None
        assert batch is not None
        kept = [p for p in batch["keep"] if p not in self.ledger.dropped]
        events = (*kept, *batch["escort"])
        if kept:
            self.ledger.write(kept, record["part"])
            self.yields.update(zip(kept, record.get("yields") or [None] * len(kept), strict=True))
            self.ledger.loaded.update(dict.fromkeys(kept, _loaded(batch)))
            self.passed_on_this_node.update(kept)
            for position in self.court.provisional.keys() & kept:
                del self.court.provisional[position]
        elif batch["role"] == Role.WITNESS:
            self.differences = tuple(record["differences"])
        elif events:
            self._good_work_passed(events, batch["role"], record.get("seconds"))
        if events:
            self.failures_in_a_row = self.control_failures = self.input_failures = 0
            self.pace.passed(len(events), batch["workers"], ordinary=batch["role"] == Role.BULK)
            is_escort = self.unit is Unit.BATCH and not (kept or batch["role"] == Role.WITNESS)
            if len(events) == 1 or is_escort:
                self.proven_in_this_run.add(events)
                if events not in self.proven:
                    self.proven.append(events)
        self.strategy.passed(batch, kept, record["part"])
        self.age += 1

    def _good_work_passed(self, events: tuple[int, ...], role: str, seconds: float | None) -> None:
        if role == Role.CONTROL:
            # The node works again, so the controls that failed before this one did so by chance.
            self.court.count(crashes=self.control_failures)
        elif not _own(events):
            # The tool can read other files, so every borrowed event is a candidate escort.
            self.yields.update(entry for loan in self.loans for entry in loan.items())
        if seconds is not None:
            self.control_seconds = min(seconds, self.control_seconds or seconds)

    def _on_end(self, record: Record) -> None:
        batch, self._in_flight = self._in_flight, None
        failure = record["failure"]
        if failure is None:
            if batch and record.get("interrupted"):
                self.strategy.interrupted(batch)
            return
        self.failures_in_a_row += 1
        survived = record.get("survived", False)
        self.has_loaded &= survived
        if self.warm and not (survived or record.get("known_bug")):
            # What the process did earlier may have caused it, so it is evidence of nothing.
            self.failure = failure | {"blame": "none"}
            return
        self.failure = failure
        self.pace.failed(of_memory=failure["kind"] in MEMORY_KINDS)
        crowded, at = record.get("crowded", False), record.get("at")
        self.crowded |= crowded
        if failure["blame"] in OUTSIDE and not (batch and self._doubt(failure, batch, at)):
            self.input_failures += must_repeat(failure)
        elif batch is None:
            self.startup_failures += 1
        elif crowded and batch["role"] != Role.BULK:
            self.spoilt += 1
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
                mark=self.court.seen,
            )
            self._crashed(crash, batch["role"], at)

    def _doubt(self, failure: Record, batch: Record, at: int | None) -> bool:
        """Say whether a log that blames something outside is to be put to the test after all."""
        if failure["blame"] == "node":
            doubted = self.court.node_fault_follows(batch["keep"] if at is None else [at])
        else:
            # The fault may lie with the lender's file.
            lent = batch["role"] == Role.PROOF and not _own(batch["escort"])
            doubted = lent and failure["blame"] in ("input_file", "setup")
        if doubted:
            self.failure = failure | {"doubted": True}
        return doubted

    def _crashed(self, crash: FailedBatch, role: str, at: int | None) -> None:
        self.witness_failures += role == Role.WITNESS
        blames_workers = crash.failure["blame"] == "workers"
        if crash.workers and (blames_workers or crash.failure["kind"] in WORKER_KINDS):
            self.pace.worker_failed(for_good=blames_workers, of_memory=crash.of_memory)
        elif role == Role.WITNESS:
            # If workers have never passed, it may be they that failed, and not chance.
            self.court.count(crashes=int(self.pace.workers_passed))
        elif role == Role.CONTROL:
            self.failed_controls[crash.escort] += 1
            if self.failed_controls.total() <= REPEATS:
                # Whatever failed it may have failed the escorts that were rejected.
                self.rejected.clear()
            if crash.first:
                # If no control passes after it, the node has gone bad, which is not chance.
                self.control_failures += 1
            else:
                self.court.count(crashes=1)
        elif self.strategy.remedy(crash, role):
            return
        elif role == Role.PROOF and self.known_good:
            self.rejected[crash.escort] += 1
        elif role in (Role.PROOF, Role.SEARCH):
            self.searched[crash.keep or crash.escort] += 1
        elif role == Role.TRIAL and len(crash.keep) == 1:
            if self.ledger.is_open(position := crash.keep[0]):
                self.failed_trials[position] += 1
                self.court.strike(position, crash)
                self.strategy.struck(position, crash)
                # Its verdict may be far off, and the pace was only lowered to find it.
                self.pace.explained(by_memory=crash.of_memory and not crash.escort)
        elif at in crash.keep:
            self.court.open_case(crash, [at])
            self.suspect([(at,)])
        else:
            if not self.known_good:
                self.searched[crash.keep] += 1
            self.court.open_case(crash, crash.keep)
            self.suspect(self.strategy.split(crash))


def _loaded(batch: Record) -> Loaded:
    if not batch["workers"]:
        return Loaded.BY_MAIN_PROCESS
    return Loaded.BY_WORKERS if batch.get("as_configured", True) else Loaded.MIXED


def _own(positions: tuple[int, ...] | list[int]) -> bool:
    return min(positions, default=0) >= 0
