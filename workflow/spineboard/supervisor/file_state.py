"""One file's state folder while its lease is held: the journal and what follows from it."""

import contextlib
import logging
import os
import shutil
import threading
import time
from pathlib import Path
from typing import Any, cast

from spineboard.core.fingerprint import Stamp, fingerprint
from spineboard.core.journal_records import JournalRecord, ProgressStep
from spineboard.core.records import Summary
from spineboard.core.task import Task, joint_stamp
from spineboard.policy.facts import OUTPUT
from spineboard.process.attempt import PARTS
from spineboard.stage.base import Stage
from spineboard.state import product
from spineboard.state.journal import Journal
from spineboard.state.lease import Lease
from spineboard.state.replay import Timeline
from spineboard.state.summary import base_today, blank_for, write_summary
from spineboard.state.tracked_files import stamped
from spineboard.supervisor.escort_store import EscortStore


class FileLog(logging.LoggerAdapter[logging.Logger]):
    """Starts each message with its file and stage."""

    def __init__(self, task: Task, stage: Stage) -> None:
        super().__init__(logging.getLogger(__name__))
        self._lead = f"{os.path.basename(task.name)} [{stage.name}]"

    def process(self, msg: str, kwargs: Any) -> tuple[str, Any]:
        return f"{self._lead}: {msg}", kwargs


class FileState:
    """A leased file. Every change to it is a record, which is journalled first and then applied."""

    def __init__(self, task: Task, stage: Stage, lease: Lease) -> None:
        self.task, self.stage, self.lease = task, stage, lease
        self.log = FileLog(task, stage)
        source, output, folder = map(str, (task.source, task.output, task.state))
        self.paths = stage.paths_for(task.name, source, output, folder, task.io)
        self.journal = Journal(task.state)
        self.timeline = Timeline(stage.unit, self.journal.records)
        self.history = self.timeline.history
        # The input as this run found it.
        self.source_stamp: Stamp | None = None
        # The summary of the stage that made the input, if spineboard did.
        self.upstream = product.producer(task.source, task.upstream) if stage.reads else None
        self._reading: threading.Thread | None = None

    def stamp_of_inputs(self) -> Stamp | None:
        """Return what any write to any of its inputs changes."""
        return joint_stamp(self.task.io.files())

    def begin_reading_inputs(self) -> None:
        """Work out the inputs' fingerprints beside the tool's start, which leaves CPUs idle."""

        def read() -> None:
            for paths in self.task.io.files().values():
                # Whoever needs a fingerprint meets the error again.
                with contextlib.suppress(OSError):
                    list(map(fingerprint, paths))

        if not self.is_reading_inputs():
            self._reading = threading.Thread(target=read, daemon=True)
            self._reading.start()

    def is_reading_inputs(self, wait: bool = False) -> bool:
        """Say whether that is still going on, perhaps after waiting for it."""
        if self._reading and wait:
            self._reading.join()
        return bool(self._reading and self._reading.is_alive())

    @property
    def escort_store(self) -> EscortStore | None:
        """Where this file finds and leaves escorts, once its tool's settings are known."""
        provenance = self.timeline.tool_provenance
        if not (provenance and self.stage.takes_escorts):
            return None
        return EscortStore(self.stage, provenance, any_settings=bool(self.timeline.published))

    def record(self, record: JournalRecord) -> None:
        """Journal a record with its time, and take it into account."""
        self.lease.check()
        timed = cast(JournalRecord, {"t": record["t"], "time": round(time.time(), 3), **record})
        self.journal.append(timed)
        self.timeline.apply(timed)

    def record_parts(self, steps: list[ProgressStep]) -> bool:
        """Journal what reading parts back has shown, and say whether any work was lost."""
        if steps:
            self.record({"t": "steps", "steps": steps})
        return any(step["t"] == "lost" for step in steps)

    def part_path(self, name: str) -> Path:
        """Return where a part is."""
        return self.task.output if name == OUTPUT else self.task.state / PARTS / name

    def remove_unused_parts(self) -> None:
        """Delete what the ledger does not point to, to spare inodes."""
        self.lease.check()
        folder = self.task.state / PARTS
        needed = self.history.ledger.parts.keys() - {OUTPUT}
        if not needed:
            shutil.rmtree(folder, ignore_errors=True)
        elif folder.is_dir():
            for path in folder.iterdir():
                if path.name in needed or path.name.startswith(tuple(f"{n}." for n in needed)):
                    continue
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)

    def summarise(self, timeline: Timeline | None = None) -> Summary:
        """Derive the file's summary from the journal."""
        tool, base = self.stage.settings.recorded(), str(self.stage.base)
        blank = blank_for(self.paths) | {"tool": tool, "base": base}
        derived = (timeline or self.timeline).summarise(blank)
        return derived | {"base": base_today(derived, self.task.state)}

    def save(self, known: Summary | None = None) -> Summary:
        """Bring `summary.json` up to date."""
        result = stamped(known or self.summarise())
        self.lease.check()
        write_summary(self.task.state, result)
        return result
