"""What each controller has said about its run: its jobs and its end. A lease shows it alive."""

import contextlib
import shutil
import threading
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple

from typing_extensions import TypedDict

from spineboard.campaign.file_set import FileSet
from spineboard.core import stored
from spineboard.core.host import node_name
from spineboard.state import lease

# scrontab starts a run every hour, and most have nothing to tell.
_KEPT = 20
_NAME = "run.json"

Outcome = Literal["ended", "refused", "interrupted", "paused"]


class Submitted(TypedDict):
    """A job that Slurm has, as the controller last saw it."""

    id: str
    name: str
    stage: str
    nodes: int
    running: bool


class Retired(TypedDict):
    """A GPU that a run stopped using, or with no `gpu` a whole node."""

    node: str
    gpu: str | None


class ControllerRecord(TypedDict):
    """A run with no `outcome` is going on, or was killed. `why` is a refusal or a last failure."""

    format: int
    node: str
    began: float
    whole: bool
    outcome: Outcome | None
    why: str | None
    # Why Slurm would not take a job.
    turned_down: str | None
    brake: str | None
    jobs: list[Submitted]
    retired: list[Retired]


class RecordedRun(NamedTuple):
    """A run's record, and whether its controller still steers it."""

    record: ControllerRecord
    alive: bool


def read(subject: FileSet) -> list[RecordedRun]:
    """Return the runs on record, oldest first."""
    found = []
    for folder in subject.records.glob("runs/*"):
        if record := stored.load_cache(folder / _NAME, ControllerRecord):
            found.append(RecordedRun(record, not record["outcome"] and lease.is_held(folder)))
    return sorted(found, key=lambda seen: seen.record["began"])


def lease_folder(subject: FileSet, run: str) -> Path:
    """Return the folder whose lease is held by the process that steers a run."""
    return subject.records / "runs" / run


def is_steered(subject: FileSet, run: str) -> bool:
    """Say whether the process that steers a run is alive."""
    return lease.is_held(lease_folder(subject, run))


class Recorder:
    """A controller's own record. A write that fails costs the run nothing."""

    def __init__(self, subject: FileSet, run: str) -> None:
        self._folder = lease_folder(subject, run)
        self._lease, self._lock = lease.Lease(self._folder), threading.Lock()
        self.record = ControllerRecord(
            format=stored.FORMAT,
            node=node_name(),
            began=time.time(),
            whole=False,
            outcome=None,
            why=None,
            turned_down=None,
            brake=None,
            jobs=[],
            retired=[],
        )

    def begin(self) -> None:
        """Show that a controller is alive, and forget old runs that retired nothing."""
        with contextlib.suppress(OSError):
            self._lease.take()
            stored.save(self._folder / _NAME, self.record)
            for old in sorted(self._folder.parent.iterdir())[:-_KEPT]:
                record = stored.load_cache(old / _NAME, ControllerRecord)
                if not (record and record["retired"]) and not lease.is_held(old):
                    shutil.rmtree(old)

    def update(self, **facts: Any) -> None:
        """Save these fields, if any has changed."""
        with self._lock, contextlib.suppress(OSError):
            if facts.items() <= self.record.items():
                return
            self.record |= facts  # type: ignore[typeddict-item]
            stored.save(self._folder / _NAME, self.record)

    def discard(self) -> None:
        """Leave no trace of a run that says nothing about the campaign."""
        with self._lock, contextlib.suppress(OSError):
            self._lease.release()
            shutil.rmtree(self._folder)

    def end(self, outcome: Outcome) -> None:
        """Save how the run ended."""
        self.record["outcome"] = outcome
        with self._lock, contextlib.suppress(OSError):
            stored.save(self._folder / _NAME, self.record)
            self._lease.release()
