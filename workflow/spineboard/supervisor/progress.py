"""Reports how far a file has come, to the job's `TimeAccount` and to the user."""

import time

from spineboard.core.journal_records import BatchStep
from spineboard.policy.plans import Plan, Role
from spineboard.supervisor.file_state import FileState
from spineboard.supervisor.options import Options

# A message comes this often at most.
PROGRESS_SECONDS = 10.0


class FileProgress:
    """One file's count of settled entries, with those that the journal does not have yet."""

    def __init__(self, state: FileState, options: Options) -> None:
        self._state, self._show, self._meter = state, options.show_progress, options.meter
        self._logged_at = time.monotonic()
        self._unjournalled = 0
        # The events to be written of the batch in hand, and the rows of it that have begun.
        self._keep = self._rows = 0
        # The controls that the plan in hand has, and has run.
        self._controls = self._controls_run = 0

    def begin_plan(self, plan: Plan) -> None:
        """Note what is to be run."""
        self._controls = sum(batch.role == Role.CONTROL for batch in plan.batches)
        self._controls_run = 0

    def begin_batch(self, step: BatchStep) -> None:
        """Note a `batch` step."""
        self._keep, self._rows = len(step["keep"]), 0
        self._meter.batch_begins(self._state.task.name)

    def begin_row(self) -> None:
        """Note that a range has come to its next row."""
        self._rows += 1
        self.report()

    def end_batch(self) -> None:
        """Note a `done` step."""
        self._meter.batch_done(self._state.task.name, bool(self._keep))
        self._unjournalled, self._rows = self._unjournalled + self._keep, 0
        self._controls_run += 1
        # Controls settle no entry, so the count of entries would seem to be stuck.
        if self._controls > 1 and self._take_turn_to_log():
            self._state.log.info(
                f"ruling out chance: {self._controls_run} of {self._controls} batches of known "
                "good events have passed"
            )
        self.report()

    def journalled(self) -> None:
        """Note that the journal has caught up."""
        self._unjournalled = self._rows = self._controls = 0
        self.report()

    def report(self) -> None:
        """Pass on the count."""
        ledger = self._state.history.ledger
        if not ledger.total:
            return
        settled = len(ledger.written) + len(ledger.dropped) + len(ledger.quarantined)
        in_range = max(0, min(self._rows, self._keep) - 1)
        done = min(ledger.total, settled + self._unjournalled + in_range)
        self._meter.progress(self._state.task.name, done, ledger.total)
        if self._show:
            self._show(done, ledger.total)
        elif done and self._take_turn_to_log():
            self._state.log.info(f"{done:,} of {ledger.total:,} entries done")

    def _take_turn_to_log(self) -> bool:
        if time.monotonic() - self._logged_at <= PROGRESS_SECONDS:
            return False
        self._logged_at = time.monotonic()
        return True
