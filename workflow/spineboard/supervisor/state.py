"""One file's state folder while its lease is held: the journal and what follows from it."""

import os
import shutil
import socket
import time
from pathlib import Path

import psutil

from spineboard import summary
from spineboard.errors import TryAgain
from spineboard.journal import Journal, Record
from spineboard.lease import Lease
from spineboard.policy import History
from spineboard.policy.ledger import OUTPUT
from spineboard.stages.base import Stage
from spineboard.supervisor.attempt import PARTS
from spineboard.supervisor.story import Story
from spineboard.task import Task


def node_name() -> str:
    """Return this node's name as Slurm knows it."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def boot_id() -> str:
    """Name this boot of this node. What it left unsynced is safe to read only under that name."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return f"{socket.gethostname()}-{psutil.boot_time():.0f}"


class FileState:
    """Every change is a record: journalled first, then applied."""

    def __init__(self, task: Task, stage: Stage, lease: Lease) -> None:
        self.task, self.stage, self.lease = task, stage, lease
        self.journal = Journal(task.state)
        self.history = History(stage.takes_ranges)
        self.story = Story()
        # True while `summary.json` describes an output that the journal knows nothing of.
        self.summary_stands = False
        for record in self.journal.records:
            self._apply(record)

    def _apply(self, record: Record) -> None:
        self.history.apply(record)
        self.story.apply(record)

    def record(self, kind: str, /, **fields: object) -> None:
        """Journal a record and take it into account."""
        self.check_lease()
        record = {"t": kind, "time": round(time.time(), 3), **fields}
        self.journal.append(record)
        self._apply(record)

    def check_lease(self) -> None:
        """Refuse to go on with a file that another process has taken over."""
        if self.lease.lost:
            raise TryAgain(f"{self.task.name}: another process took it over. Nothing to do here.")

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

    def summarise(self, stopped: summary.Stopped | None = None) -> summary.Summary:
        """Derive the file's summary from the journal."""
        return self.story.summarise(self.task, self.stage, self.history, stopped)

    def save(self, stopped: summary.Stopped | None = None) -> summary.Summary:
        """Bring `summary.json` up to date."""
        self.check_lease()
        result = self.summarise(stopped)
        summary.write(self.task.state, result)
        return result
