"""One process's work on one file: its log, its steps and its clock."""

import json
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from spineboard.core.records import Record

PARTS = "parts"
# A cold numba cache makes a batch take minutes.
DEFAULT_STALL_SECONDS = 600.0
# Past this size only the end of a log is kept, so that a tool in a loop cannot fill the disk.
LOG_LIMIT = 1 << 28


@dataclass(frozen=True)
class Ending:
    """How an order ended. By default it was carried out, and the process waits for the next."""

    # The process is gone, so the attempt is over.
    over: bool = False
    failed: bool = False
    # None when the process had to be killed.
    status: int | None = None
    stalled: bool = False
    # The position that the tool was working on, if it names one.
    at: int | None = None
    # What was wrong, when the tool itself saw nothing wrong.
    problem: str | None = None


def log_name(number: int) -> str:
    """Return the name of an attempt's log in the state folder."""
    return f"attempt-{number}.log"


def read_steps(path: Path, offset: int = 0) -> tuple[list[Record], int]:
    """Return the whole steps of a progress file from `offset` on, and where they end."""
    try:
        with path.open("rb") as stream:
            stream.seek(offset)
            lines = stream.read().split(b"\n")[:-1]
    except FileNotFoundError:
        return [], offset
    steps = []
    for line in lines:
        try:
            step = json.loads(line)
        except ValueError:
            break
        if not isinstance(step, dict) or "t" not in step:
            break
        steps.append(step)
        offset += len(line) + 1
    return steps, offset


class Attempt:
    """Its files have names of their own, because a lease does not fence an earlier holder."""

    def __init__(
        self,
        number: int,
        state: Path,
        *,
        stall_seconds: float | None,
        checkpoint_seconds: float,
        stop: threading.Event,
        on_step: Callable[[Record], None],
    ) -> None:
        self.number = number
        self.state = state
        self.folder = state / PARTS
        self.prefix = f"{number}-{secrets.token_hex(3)}"
        self.log = state / log_name(number)
        self.checkpoint_seconds = checkpoint_seconds
        self.stop = stop
        self.used = False
        self.steps: list[Record] = []
        self._stall_seconds = stall_seconds
        self._on_step = on_step
        self._slowest = 0.0
        self._orders = 0
        self._overflow: deque[bytes] = deque(maxlen=64)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._log = self.log.open("wb", buffering=0)
        self.begin_order(0)

    def begin_order(self, first_step_seconds: float) -> None:
        """Start a new progress file, and allow this long for its first step."""
        self._orders += 1
        self.progress = self.folder / f"{self.prefix}-{self._orders}.progress"
        self.steps, self._offset = [], 0
        self._last_step, self._allowed = time.monotonic(), first_step_seconds

    def report(self, step: Record) -> None:
        """Add a step on behalf of a tool that has no shim."""
        with self.progress.open("a") as stream:
            stream.write(json.dumps(step) + "\n")
        self.poll()

    def poll(self) -> list[Record]:
        """Take in the new steps, and return them."""
        steps, self._offset = read_steps(self.progress, self._offset)
        for step in steps:
            if step["t"] == "done":
                self._slowest = max(self._slowest, step.get("seconds", 0))
            self.steps.append(step)
            self._on_step(step)
        if steps:
            self.touch()
        return steps

    def touch(self, allowed: float | None = None) -> None:
        """Note a sign of progress: the stall clock starts again."""
        usual = self._stall_seconds or max(DEFAULT_STALL_SECONDS, 10 * self._slowest)
        self._last_step, self._allowed = time.monotonic(), allowed or usual

    @property
    def stalled(self) -> bool:
        """Whether progress is overdue."""
        return time.monotonic() - self._last_step > self._allowed

    def write_log(self, data: bytes) -> None:
        """Add the tool's output to the log."""
        if self._log.tell() < LOG_LIMIT:
            self._log.write(data)
        else:
            self._overflow.append(data)

    def close_log(self) -> None:
        """Finish the log. Closing twice is harmless."""
        try:
            if self._overflow:
                tail, self._overflow = b"".join(self._overflow), deque()
                self._log.write(b"\n[spineboard] the middle of this log was left out\n" + tail)
        finally:
            self._log.close()
