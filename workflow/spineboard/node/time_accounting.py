"""Where a node's time goes, and how far each of its files has come. Any thread may call it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from typing_extensions import TypedDict

# `start` is paid once for each job or process, `around` once for each file, and `batches` for
# each event. `open` is a batch that has not ended, so that its worth is not yet known.
Use = Literal["start", "around", "batches", "open", "crashes", "redone"]


class RunningFile(TypedDict):
    """A file in a slot. `entries` is None until its tool has opened it."""

    file: str
    gpu: str | None
    done: int
    entries: int | None
    size: int
    recovering: bool


class TimeReading(TypedDict):
    """A job's account so far. With four slots, a file's second is a quarter of the node's."""

    seconds: dict[Use, float]
    slots: int
    begun: int
    finished: int
    # The entries that were done, and the bytes of the campaign's inputs that they stand for.
    events: int
    size: float
    running: list[RunningFile]


@dataclass
class _TimedFile:
    shown: RunningFile
    since: float
    use: Use = "around"


class TimeAccount:
    """Books each second of a job to a `Use`. A file that was not begun here is not measured."""

    def __init__(self, began: float | None = None, clock: Callable[[], float] = time.time) -> None:
        """`began` is when the node was given to the job."""
        # The files that the node would run at once, if it had enough.
        self.slots = 1
        self._clock, self._lock = clock, threading.Lock()
        self._began = clock() if began is None else began
        self._files: dict[str, _TimedFile] = {}
        self._seconds: dict[Use, float] = dict.fromkeys(get_args(Use), 0.0)
        self._begun = self._finished = self._events = 0
        self._size = 0.0
        self._crashes: dict[str, float] = {}

    def _share(self, file: _TimedFile) -> float:
        return (self._clock() - file.since) / max(self.slots, len(self._files))

    def _book(self, name: str, to: Use | None, spent_on: Use | None = None) -> None:
        """Book the time since the file's last turn, and go on to another use."""
        with self._lock:
            if file := self._files.get(name):
                use = "crashes" if file.shown["recovering"] and not spent_on else file.use
                use, seconds = spent_on or use, self._share(file)
                self._seconds[use] += seconds
                if use == "crashes":
                    self._crashes[name] = self._crashes.get(name, 0) + seconds
                file.since, file.use = self._clock(), to or file.use

    def begin(self, name: str, size: int, gpu: str | None = None) -> None:
        """Note that a slot has taken a file, whose input to the campaign has this size."""
        shown = RunningFile(file=name, gpu=gpu, done=0, entries=None, size=size, recovering=False)
        with self._lock:
            if not self._begun:
                self._seconds["start"] += max(0, self._clock() - self._began)
            self._files[name] = _TimedFile(shown, self._clock())
            self._begun += 1

    def resume(self, name: str, gpu: str | None) -> None:
        """Note that a slot has come back to a file for its last verdicts."""
        shown = RunningFile(file=name, gpu=gpu, done=0, entries=None, size=0, recovering=True)
        with self._lock:
            self._files[name] = _TimedFile(shown, self._clock())

    def process_starts(self, name: str) -> None:
        """Note the start of a process that will go on to other files."""
        self._book(name, "start")

    def batch_begins(self, name: str) -> None:
        """Note the start of a batch or a range."""
        self._book(name, "open")

    def batch_done(self, name: str, kept_events: bool) -> None:
        """Note its end. One that keeps no event was run only because of a crash."""
        self._book(name, "around", "batches" if kept_events else "crashes")
        if kept_events and (file := self._files.get(name)):
            file.shown["recovering"] = False

    def crashed(self, name: str) -> None:
        """Note a crash. All is its cost until the file makes headway again."""
        self._book(name, "around", "crashes")
        if file := self._files.get(name):
            file.shown["recovering"] = True

    def progress(self, name: str, done: int, entries: int) -> None:
        """Note how many entries are done. The first call gives what earlier jobs did."""
        with self._lock:
            if file := self._files.get(name):
                shown = file.shown
                if shown["entries"]:
                    self._events += done - shown["done"]
                    self._size += shown["size"] * (done - shown["done"]) / shown["entries"]
                shown["done"], shown["entries"] = done, entries

    def end(self, name: str) -> None:
        """Note that the slot has left the file. A batch that is still open will be run again."""
        if file := self._files.get(name):
            self._book(name, None, "redone" if file.use == "open" else None)
            with self._lock:
                self._files.pop(name, None)

    def finished(self) -> None:
        """Count a published file."""
        with self._lock:
            self._finished += 1

    def crashes_by_file(self) -> dict[str, float]:
        """Return the seconds that have been booked to crashes, for each file that had any."""
        with self._lock:
            return {name: round(seconds, 3) for name, seconds in self._crashes.items()}

    def read(self) -> TimeReading:
        """Return everything up to now."""
        with self._lock:
            seconds = dict(self._seconds)
            for file in self._files.values():
                recovering = file.shown["recovering"] and file.use != "open"
                seconds["crashes" if recovering else file.use] += self._share(file)
            return TimeReading(
                seconds={use: round(spent, 3) for use, spent in seconds.items()},
                slots=self.slots,
                begun=self._begun,
                finished=self._finished,
                events=self._events,
                size=self._size,
                running=[file.shown.copy() for file in self._files.values()],
            )
