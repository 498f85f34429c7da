"""One process's work on one file: its log, its steps and its clock."""

import contextlib
import json
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from spineboard.config import Tool
from spineboard.core.records import Record
from spineboard.process.scrubber import Scrubber
from spineboard.process.timing import Timing
from spineboard.process.watchdog import BatchTimes, StallClock

PARTS = "parts"
# The least that a batch is given, unless the user says otherwise.
DEFAULT_STALL_SECONDS = 600.0
# Past this size only the end of a log is kept, so that a tool in a loop cannot fill the disk.
LOG_LIMIT = 1 << 28
# No more than this of an unfinished line is scrubbed again when its rest comes.
_LONGEST_LINE = 1 << 14
# No more than this of a set-up's output is scrubbed again when its secrets are known.
_LONGEST_SETUP = 1 << 22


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
    # What the storage lacked, if the stage asked before it deleted the attempt's scratch files.
    shortage: str | None = None
    # The attempt failed with an exception, and its process is alive for the next attempt.
    survived: bool = False


def log_name(number: int) -> str:
    """Return the name of an attempt's log in the state folder."""
    return f"attempt-{number}.log"


def last_sign_of_life(state: Path, number: int, started: float) -> float:
    """Return when an attempt that never recorded its end last wrote anything."""
    times = [started]
    for path in (state / log_name(number), *(state / PARTS).glob(f"{number}-*")):
        with contextlib.suppress(OSError):
            times.append(path.stat().st_mtime)
    return round(max(times), 3)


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
        startup_seconds: float,
        times: BatchTimes | None = None,
        in_the_way: Callable[[], bool] = lambda: False,
        reports_usage: bool = False,
        on_row: Callable[[], None] = lambda: None,
        log_copy: Path | None = None,
        timing: Timing | None = None,
        gpu: str | None = None,
        tool: Tool | None = None,
        base: Path = Path(),
    ) -> None:
        """`in_the_way` says whether the order should end early, for the sake of other slots.

        The tool's output is appended to `log_copy` too, as it comes.
        """
        self.number, self.gpu, self.tool = number, gpu, tool
        self.state = state
        self.folder = state / PARTS
        self.prefix = f"{number}-{secrets.token_hex(3)}"
        self.log = state / log_name(number)
        self.checkpoint_seconds = checkpoint_seconds
        self.stop, self.in_the_way, self.reports_usage = stop, in_the_way, reports_usage
        self.clock = StallClock(
            stall_seconds, DEFAULT_STALL_SECONDS, startup_seconds, times or BatchTimes()
        )
        # Whether any batch or row has begun.
        self.started = False
        self.used = False
        self.steps: list[Record] = []
        self._startup_seconds = startup_seconds
        self._on_step, self._on_row, self.timing = on_step, on_row, timing
        self._orders = 0
        self._overflow: deque[bytes] = deque(maxlen=64)
        self._scrubber = Scrubber.of(tool, base)
        # The log's last line as it was printed, if it is unfinished, and where it starts.
        self._open_line, self._line_start = b"", 0
        # The same for all that a set-up has printed, until it ends.
        self._setup: bytearray | None = None
        self._setup_start = 0
        self.folder.mkdir(parents=True, exist_ok=True)
        self._copy = None
        if log_copy:
            log_copy.parent.mkdir(parents=True, exist_ok=True)
            self._copy = log_copy.open("ab", buffering=0)
        self._log = self.log.open("wb", buffering=0)
        self.begin_order()

    def begin_order(self) -> None:
        """Start a new progress file, and allow its first step as long as a start-up."""
        self._orders += 1
        self.progress = self.folder / f"{self.prefix}-{self._orders}.progress"
        self.steps, self._offset = [], 0
        self.touch(self._startup_seconds)

    def report(self, step: Record) -> None:
        """Add a step on behalf of a tool that has no shim."""
        with self.progress.open("a") as stream:
            stream.write(json.dumps(step) + "\n")
        self.poll()

    def poll(self) -> list[Record]:
        """Take in the new steps, and return them."""
        steps, self._offset = read_steps(self.progress, self._offset)
        for step in steps:
            self._printed = 0
            if "why" in step:
                step["why"] = self._scrubber.scrub_text(step["why"])
            if step["t"] == "batch":
                self.started = True
                self.clock.begin_batch(len(step["keep"]) + len(step["escort"]), step["first"])
            else:
                if step["t"] == "done" and "seconds" in step:
                    self.clock.end_batch(step["seconds"])
                self.clock.expect()
            self.steps.append(step)
            self._on_step(step)
        return steps

    def touch(self, allowed: float | None = None) -> None:
        """Start the stall clock again: for a row that begins, or else for `allowed` seconds."""
        self._printed = 0
        if allowed:
            self.clock.allow(allowed)
        else:
            self.clock.begin_row()
            self._on_row()

    @property
    def floods(self) -> bool:
        """Whether the tool has printed more than a log keeps, since it last made progress."""
        return self._printed > LOG_LIMIT

    def write_log(self, data: bytes) -> None:
        """Add the tool's output to the log, less the values that may be secret."""
        if not data:
            return
        self._printed += len(data)
        if self._log.tell() < LOG_LIMIT:
            self._keep(data)
        else:
            self._overflow.append(data)
        if self._setup and len(self._setup) > _LONGEST_SETUP:
            self.end_setup()

    def begin_setup(self) -> None:
        """Remember the output from here on, and keep it out of the log's copy until `end_setup`."""
        if self._setup is None:
            self._setup, self._setup_start = bytearray(self._open_line), self._line_start

    def end_setup(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        """Withhold the secrets that a set-up has defined, even from what it has printed itself."""
        self._scrubber.learn(secrets)
        printed, self._setup = self._setup, None
        if printed:
            self._open_line, self._line_start = b"", self._setup_start
            self._keep(bytes(printed))

    def _keep(self, data: bytes) -> None:
        """A value may come in two pieces, so an unfinished line is written again with its rest."""
        if self._setup is not None:
            self._setup += data
        data = self._open_line + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > 2 * _LONGEST_LINE:
            data = self._scrubber.scrub(data)
            end = max(0, len(data) - _LONGEST_LINE)
        whole, self._open_line = self._scrubber.scrub(data[:end]), data[end:]
        size = self._log.tell()
        self._log.seek(self._line_start)
        self._log.write(whole + self._scrubber.scrub(self._open_line))
        if self._log.tell() < size:
            self._log.truncate()
        self._line_start += len(whole)
        if self._copy and self._setup is None:
            self._copy.write(whole)

    def close_log(self) -> None:
        """Finish the log. Closing twice is harmless."""
        try:
            self.end_setup()
            if self._overflow:
                tail, self._overflow = b"".join(self._overflow), deque()
                self._keep(b"\n[spineboard] the middle of this log was left out\n" + tail)
            last_line, self._open_line = self._open_line, b""
            if self._copy and last_line:
                self._copy.write(self._scrubber.scrub(last_line))
            if timing := self.timing:
                self.timing = None
                timing.write()
        finally:
            self._log.close()
            if self._copy:
                self._copy.close()
