"""What each controller has said about its run: its jobs and its end. A lease shows it alive."""

import contextlib
import shutil
import threading
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired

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
    """What a controller has saved about its run.

    A run with no `outcome` is going on, or was killed. `why` is a refusal or a last failure.
    """

    format: int
    node: str
    began: float
    whole: bool
    # The names of a pilot's files.
    sample: NotRequired[list[str]]
    outcome: Outcome | None
    why: str | None
    # Why Slurm would not take a job.
    turned_down: str | None
    brake: str | None
    jobs: list[Submitted]
    retired: list[Retired]


class RecordedRun(NamedTuple):
    """A run's record, and whether its controller is still alive."""

    record: ControllerRecord
    alive: bool


def read(files: FileSet) -> list[RecordedRun]:
    """Return the runs on record, oldest first."""
    runs = []
    for folder in files.records.glob("runs/*"):
        if record := stored.load_cache(folder / _NAME, ControllerRecord):
            runs.append(RecordedRun(record, not record["outcome"] and lease.is_held(folder)))
    return sorted(runs, key=lambda run: run.record["began"])


def lease_folder(files: FileSet, run: str) -> Path:
    """Return the folder whose lease is held by a run's controller."""
    return files.records / "runs" / run


def has_controller(files: FileSet, run: str) -> bool:
    """Say whether a run's controller is alive."""
    return lease.is_held(lease_folder(files, run))


class Recorder:
    """Writes a controller's own record. A write that fails costs the run nothing."""

    def __init__(self, files: FileSet, run: str) -> None:
        self._folder = lease_folder(files, run)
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
