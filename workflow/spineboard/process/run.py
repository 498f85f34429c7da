"""Run a command to its end in a tool's environment, outside any attempt."""

import re
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from spineboard.config import Tool
from spineboard.core.errors import BY_BLAME, SpineboardError
from spineboard.diagnosis import Diagnosis, crash_banner, diagnose, without_colour
from spineboard.diagnosis.own_frames import own_frames
from spineboard.process import runtime
from spineboard.process.follow import BANNER_SECONDS, Awaits, Process
from spineboard.process.scrubber import Scrubber

_TICK = 0.1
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
        said = [line for line in lines[-_LAST_LINES:] if _COMPLAINT.search(line)][:2] or lines[-1:]
        return "; ".join(line[:_LONGEST] for line in said) or f"exit status {self.status}"


def blamed(found: Diagnosis, otherwise: type[SpineboardError]) -> type[SpineboardError]:
    """Return the class of error for a fault around the tool, if its log shows one."""
    around = found.blame in ("setup", "storage", "node", "scheduler")
    return BY_BLAME[found.blame] if around else otherwise


def run_tool(
    tool: Tool,
    words: Sequence[str],
    base: Path,
    seconds: float,
    *,
    log: Path | None = None,
    mounts: Sequence[Path] = (),
    defaults: Mapping[str, str] | None = None,
    python_path: Path | None = None,
    progress: Callable[[], object] = lambda: None,
    banner_seconds: float = BANNER_SECONDS,
    awaits: Awaits | None = None,
) -> Ran:
    """End the command once `progress` has not changed for `seconds`. `log` keeps its output.

    After a crash banner it has only `banner_seconds`, since a crashed process may hang.
    """
    argv = runtime.wrap(
        tool,
        words,
        base,
        mounts=mounts,
        defaults=defaults,
        python_path=python_path,
        ends_with_input=True,
    )
    with log.open("wb") if log else tempfile.NamedTemporaryFile() as stream:
        with closing(Process(argv, awaits=awaits)) as process:
            seen, deadline = progress(), time.monotonic() + seconds
            crashed = False
            while process.alive:
                stream.write(data := process.read(_TICK))
                if not crashed and crash_banner(process.whole_lines(data)):
                    crashed, deadline = True, time.monotonic() + min(seconds, banner_seconds)
                    seen = progress()
                if time.monotonic() > deadline:
                    if seen == (seen := progress()):
                        break
                    deadline = time.monotonic() + seconds
            status = process.status
            stalled = status is None and not crashed
            stacks = process.where_stuck() if stalled else b""
            stream.write(process.drain() + stacks)
        stream.flush()
        path, scrubber = Path(stream.name), Scrubber.of(tool, base)
        scrubber.learn(process.secrets or ())
        path.write_bytes(printed := scrubber.scrub(path.read_bytes()))
        text = without_colour(printed).decode(errors="replace")
        return Ran(
            status, stalled, text, diagnose(path, status, stalled=stalled), seconds, scrubber
        )
