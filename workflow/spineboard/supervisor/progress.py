"""Passes on a tool's live progress, before its steps are journalled."""

import time
from collections.abc import Sequence

from spineboard.core.journal_records import BatchStep, DoneStep, ProgressStep
from spineboard.core.vocabulary import Unit
from spineboard.node.health import NodeHealth
from spineboard.node.memory_lock import Slot
from spineboard.policy.plans import Batch, JobContext, Role
from spineboard.policy.statistics import Tally
from spineboard.supervisor.file_state import FileState
from spineboard.supervisor.options import Options

# A message comes this often at most.
PROGRESS_SECONDS = 10.0


class FileProgress:
    """Passes one file's progress on: to the user, the job's time account, its slot and its node.

    The journal gets an order's steps only as the order ends, which can take hours.
    """

    def __init__(self, state: FileState, options: Options, slot: Slot) -> None:
        self._state, self._name, self._slot = state, state.task.name, slot
        self._show, self._account = options.show_progress, options.account
        # How the file's batches have fared here, with those of the order in hand.
        self._tally = Tally()
        # From the start of a batch that fails until the next one ends, as last measured.
        self.failure_seconds = JobContext.failure_seconds
        self.failed_at = 0.0
        self.batch_began = self._logged_at = time.monotonic()
        self._is_new_process = False
        self.begin_order([])

    def begin_process(self) -> None:
        """Note that a new process starts."""
        self._is_new_process = True
        self._slot.begin_process()
        if self._state.stage.unit is Unit.BATCH:
            self._account.process_starts(self._name)

    def begin_order(self, batches: Sequence[Batch]) -> None:
        """Note what is to be run. The journal has all that came before."""
        # The order's latest batch, and whether that is its first.
        self.batch: BatchStep | None = None
        self._is_first_batch = False
        # The events written by the order, and the rows that have begun of the range in hand.
        self._unjournalled = self._rows = 0
        self._controls = sum(batch.role == Role.CONTROL for batch in batches)
        self._batches_done = 0

    def count(self, tally: Tally) -> None:
        """Let the job's other slots know how the file's batches have fared here."""
        self._tally = tally
        self._slot.gpus.count(self._slot.gpu, self._name, tally)

    def begin_row(self) -> None:
        """Note that a range has come to its next row."""
        self._rows += 1
        self.report()

    def on_step(self, step: ProgressStep) -> None:
        """Take in a step of the tool."""
        # A range is done only with its process, so its start must show that the set-up works.
        proof_of_start = "batch" if self._state.stage.unit is Unit.RANGE else "done"
        if self._is_new_process and step["t"] == proof_of_start:
            self._is_new_process = False
            NodeHealth(self._state.stage).note_good_start()
        if step["t"] == "batch":
            # No record is written meanwhile, which would notice a takeover.
            self._state.lease.check()
            self.batch, self._is_first_batch = step, self.batch is None
            self.batch_began, self._rows = time.monotonic(), 0
            self._slot.begin_batch()
            self._account.batch_begins(self._name)
        elif step["t"] == "done" and self.batch:
            self._end_batch(self.batch, step)

    def _end_batch(self, batch: BatchStep, done: DoneStep) -> None:
        if "usage" in done:
            size = len(batch["keep"]) + len(batch["escort"])
            kind = (self._name, size, self._is_first_batch) if batch["role"] == Role.BULK else None
            # The tool rounds its times to milliseconds.
            self._slot.end_batch(kind, max(done["seconds"], 0.001) / size, done.pop("usage"))
        if self.failed_at:
            self.failure_seconds, self.failed_at = time.monotonic() - self.failed_at, 0
        if self._state.stage.unit is Unit.BATCH:
            # Other slots must learn of it now, or they would take it to follow a later failure.
            self.count(self._tally.plus(passes=1))
        self._account.batch_done(self._name, bool(batch["keep"]))
        self._unjournalled, self._rows = self._unjournalled + len(batch["keep"]), 0
        self._batches_done += 1
        # Controls settle no entry, so the count of entries would seem to be stuck.
        if self._controls > 1:
            self._log_rarely(
                f"ruling out chance: {self._batches_done} of {self._controls} batches of known "
                "good events have passed"
            )
        self.report()

    def report(self) -> None:
        """Pass on how many entries are settled."""
        ledger = self._state.history.ledger
        if not ledger.total:
            return
        settled = len(ledger.written) + len(ledger.dropped) + len(ledger.quarantined)
        rows_begun = min(self._rows, len(self.batch["keep"])) if self.batch else 0
        done = min(ledger.total, settled + self._unjournalled + max(0, rows_begun - 1))
        self._account.progress(self._name, done, ledger.total)
        if self._show:
            self._show(done, ledger.total)
        elif done:
            self._log_rarely(f"{done:,} of {ledger.total:,} entries done")

    def _log_rarely(self, message: str) -> None:
        if time.monotonic() - self._logged_at > PROGRESS_SECONDS:
            self._logged_at = time.monotonic()
            self._state.log.info(message)
