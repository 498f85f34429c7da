"""One process's work on one file: its log, its steps and its clock."""

import contextlib
import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from spineboard.config import Tool
from spineboard.core import durable
from spineboard.core.errors import SetupError
from spineboard.core.journal_records import ProgressStep
from spineboard.process.log import ToolLog
from spineboard.process.scrubber import Scrubber
from spineboard.process.timing import Timing
from spineboard.process.watchdog import BatchTimes, StallClock

PARTS = "parts"
# The least that a batch is given, unless the user says otherwise.
DEFAULT_STALL_SECONDS = 600.0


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


def read_steps(path: Path, offset: int = 0) -> tuple[list[ProgressStep], int]:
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
        steps.append(cast(ProgressStep, step))
        offset += len(line) + 1
    return steps, offset


class ToolRun:
    """A tool's work as `Process.follow` sees it: a log, a stall clock, and reasons to end early."""

    def __init__(
        self, output: ToolLog, clock: StallClock, measure: Callable[[], object] = lambda: None
    ) -> None:
        """`measure` returns something that changes as the tool works, such as its output's size."""
        self.output, self.clock = output, clock
        self.stop = threading.Event()
        # Says whether the order should end early, for the sake of other slots.
        self.in_the_way: Callable[[], bool] = lambda: False
        self.timing: Timing | None = None
        self._measure, self._measured = measure, measure()

    def poll(self) -> list[ProgressStep]:
        """Take in the steps that the tool has reported since the last call, and return them."""
        return []

    def measure_progress(self) -> bool:
        """Measure the work again, and say whether it has changed since the last time."""
        before, self._measured = self._measured, self._measure()
        return self._measured != before


class Attempt(ToolRun):
    """One process's work on one file: a series of orders, each with a file of progress steps.

    The tool's shim appends the steps, or the stage does so with `report`. `poll` reads them, sets
    the stall clock by them, and hands them to `on_step`. The files have names of their own,
    starting with `prefix`, because a lease does not fence an earlier holder.
    """

    def __init__(
        self,
        number: int,
        state: Path,
        *,
        stall_seconds: float | None,
        checkpoint_seconds: float,
        stop: threading.Event,
        on_step: Callable[[ProgressStep], None],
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
        self.number, self.gpu, self.tool = number, gpu, tool
        self.folder = state / PARTS
        self.prefix = f"{number}-{secrets.token_hex(3)}"
        self.log = state / log_name(number)
        self.folder.mkdir(parents=True, exist_ok=True)
        super().__init__(
            ToolLog(self.log, Scrubber.of(tool, base), log_copy),
            StallClock(
                stall_seconds, DEFAULT_STALL_SECONDS, startup_seconds, times or BatchTimes()
            ),
        )
        self.stop, self.in_the_way, self.timing = stop, in_the_way, timing
        self.checkpoint_seconds, self.reports_usage = checkpoint_seconds, reports_usage
        # Whether any batch or row has begun.
        self.started = False
        self.used = False
        self.steps: list[ProgressStep] = []
        self._startup_seconds = startup_seconds
        self._on_step, self._on_row = on_step, on_row
        self._orders = 0
        self.begin_order()

    def begin_order(self) -> None:
        """Start a new progress file, and allow its first step as long as a start-up."""
        self._orders += 1
        self.progress = self.folder / f"{self.prefix}-{self._orders}.progress"
        self.steps, self._offset = [], 0
        self.touch(self._startup_seconds)

    def report(self, step: ProgressStep) -> None:
        """Add a step on behalf of a tool that has no shim."""
        with self.progress.open("a") as stream:
            stream.write(json.dumps(step) + "\n")
        self.poll()

    def report_part(self, part: Path | None, events: int) -> None:
        """Report a batch that has passed, and the closed part that holds its events, if any."""
        self.report({"t": "done", "part": part.name if part else None, "events": events})
        if part:
            self.report({"t": "part", "part": part.name, "adler32": durable.adler32(part)})

    def poll(self) -> list[ProgressStep]:
        steps, self._offset = read_steps(self.progress, self._offset)
        for step in steps:
            self.output.bytes_since_progress = 0
            if step["t"] == "refused" or step["t"] == "unsupported":
                step["why"] = self.output.scrubber.scrub_text(step["why"])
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

    def raise_if_refused(self, config: str) -> None:
        """Raise if the tool has answered this order by refusing its config."""
        for step in self.steps:
            if step["t"] == "refused":
                raise SetupError(f"{config}: {step['why']}", remedy=step.get("remedy", ""))

    def touch(self, allowed: float | None = None) -> None:
        """Start the stall clock again: for a row that begins, or else for `allowed` seconds."""
        self.output.bytes_since_progress = 0
        if allowed:
            self.clock.allow(allowed)
        else:
            self.clock.begin_row()
            self._on_row()

    def write_log(self, data: bytes) -> None:
        """Add to the log, less the values that may be secret."""
        self.output.write(data)

    def close_log(self) -> None:
        """Finish the log and the timing file's line. Closing twice is harmless."""
        self.output.close()
        timing, self.timing = self.timing, None
        if timing:
            timing.write()
