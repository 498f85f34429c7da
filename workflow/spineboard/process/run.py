"""Run a command to its end in a tool's environment, outside any attempt."""

import contextlib
import re
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from spineboard.config import Tool
from spineboard.core.errors import BY_BLAME, SpineboardError
from spineboard.diagnosis import Diagnosis, diagnose, own_frames, without_colour
from spineboard.process import runtime
from spineboard.process.attempt import ToolRun
from spineboard.process.follow import BANNER_SECONDS, Process
from spineboard.process.log import ToolLog
from spineboard.process.runtime import ToolCommand
from spineboard.process.scrubber import Scrubber
from spineboard.process.watchdog import BatchTimes, StallClock

_COMPLAINT = re.compile(r"\b(?:error|fatal|failed)\b", re.IGNORECASE)
_LAST_LINES, _LONGEST = 10, 300


@dataclass(frozen=True)
class Ran:
    """A command that has ended. `status` is None if it had to be killed."""

    status: int | None
    # It made no progress, and had not said that it crashed.
    stalled: bool
    text: str
    diagnosis: Diagnosis
    seconds_allowed: float
    # It knows the secrets of the command's set-up, for whatever the command wrote elsewhere.
    scrubber: Scrubber
    # The failure that `status` stands for, if the command itself went on and exited with 0.
    hidden: str | None = None

    @property
    def why(self) -> str:
        """The tool's own words for why it failed."""
        if self.stalled:
            limit = f"no progress for {self.seconds_allowed:g} s; see `recovery.startup_seconds`"
            stack = own_frames(self.diagnosis.python_stack, self.diagnosis.native_frames)
            return f"{limit}; it was at {stack[0]}" if stack else limit
        if self.status is None or self.diagnosis.python_stack or self.diagnosis.signal:
            return self.diagnosis.headline
        lines = [" ".join(line.split()) for line in self.text.splitlines() if line.strip()]
        # A runtime's reason is often followed by its consequence, and then by advice or usage.
        complaints = list(filter(_COMPLAINT.search, lines[-_LAST_LINES:]))[:2] or lines[-1:]
        return "; ".join(line[:_LONGEST] for line in complaints) or f"exit status {self.status}"


def blamed(diagnosis: Diagnosis, otherwise: type[SpineboardError]) -> type[SpineboardError]:
    """Return the class of error for a fault around the tool, if its log shows one."""
    is_around_the_tool = diagnosis.blame in ("setup", "storage", "node", "scheduler")
    return BY_BLAME[diagnosis.blame] if is_around_the_tool else otherwise


def run_tool(
    tool: Tool,
    command: ToolCommand,
    base: Path,
    seconds: float,
    *,
    log: Path | None = None,
    progress: Callable[[], object] = lambda: None,
    banner_seconds: float = BANNER_SECONDS,
) -> Ran:
    """End the command once `progress` has not changed for `seconds`. `log` keeps its output.

    After a crash banner it has only `banner_seconds`, since a crashed process may hang.
    """
    argv = runtime.wrap(tool, command, base)
    scrubber = Scrubber.of(tool, base)
    with contextlib.ExitStack() as stack:
        path = log or Path(stack.enter_context(tempfile.NamedTemporaryFile()).name)
        with closing(ToolLog(path, scrubber)) as output:
            run = ToolRun(output, StallClock(seconds, seconds, seconds, BatchTimes()), progress)
            with closing(Process(argv, awaits=command.awaits)) as process:
                ending = process.follow(
                    run, banner_seconds=min(seconds, banner_seconds), wants_trace=lambda: False
                )
        text = without_colour(path.read_bytes()).decode(errors="replace")
        diagnosis = diagnose(path, ending.status, stalled=ending.stalled)
    return Ran(ending.status, ending.stalled, text, diagnosis, seconds, scrubber)
