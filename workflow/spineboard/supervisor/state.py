"""One file's state folder while its lease is held: the journal and what follows from it."""

import logging
import os
import shutil
import time
from pathlib import Path
from typing import Any

from spineboard.core.errors import Interrupted
from spineboard.core.records import Record, Stopped, Summary
from spineboard.core.task import Task
from spineboard.policy import History
from spineboard.policy.ledger import OUTPUT
from spineboard.stage.attempt import PARTS
from spineboard.stage.base import Stage
from spineboard.store import summary
from spineboard.store.journal import Journal
from spineboard.store.lease import Lease
from spineboard.supervisor.timeline import Timeline


class FileLog(logging.LoggerAdapter[logging.Logger]):
    """Starts each message with its file and stage."""

    def __init__(self, task: Task, stage: Stage) -> None:
        super().__init__(logging.getLogger(__name__))
        self._lead = f"{os.path.basename(task.name)} [{stage.name}]"

    def process(self, msg: str, kwargs: Any) -> tuple[str, Any]:
        return f"{self._lead}: {msg}", kwargs


class FileState:
    """Every change is a record: journalled first, then applied."""

    def __init__(self, task: Task, stage: Stage, lease: Lease) -> None:
        self.task, self.stage, self.lease = task, stage, lease
        self.log = FileLog(task, stage)
        self.journal = Journal(task.state)
        self.history = History(stage.unit)
        self.timeline = Timeline()
        # True while `summary.json` describes an output that the journal knows nothing of.
        self.summary_stands = False
        for record in self.journal.records:
            self._apply(record)

    def _apply(self, record: Record) -> None:
        self.history.apply(record)
        self.timeline.apply(record)

    def record(self, kind: str, /, **fields: object) -> None:
        """Journal a record and take it into account."""
        self.check_lease()
        record = {"t": kind, "time": round(time.time(), 3), **fields}
        self.journal.append(record)
        self._apply(record)

    def check_lease(self) -> None:
        """Refuse to go on with a file that another process has taken over."""
        if self.lease.lost:
            raise Interrupted(
                f"{self.task.name}: another process took it over. Nothing to do here."
            )

    def part_path(self, name: str) -> Path:
        """Return where a part is."""
        return self.task.output if name == OUTPUT else self.task.state / PARTS / name

    def remove_unused_parts(self) -> None:
        """Delete what the ledger does not point to, to spare inodes."""
        folder = self.task.state / PARTS
        needed = self.history.ledger.parts.keys() - {OUTPUT}
        if not needed:
            shutil.rmtree(folder, ignore_errors=True)
        elif folder.is_dir():
            for path in folder.iterdir():
                if path.name not in needed:
                    path.unlink(missing_ok=True)

    def summarise(self, stopped: Stopped | None = None) -> Summary:
        """Derive the file's summary from the journal."""
        return self.timeline.summarise(self.task, self.stage, self.history, stopped)

    def save(self, stopped: Stopped | None = None) -> Summary:
        """Bring `summary.json` up to date."""
        self.check_lease()
        result = self.summarise(stopped)
        summary.write(self.task.state, result)
        return result
