"""Follow a command that was not written to be followed: by what it prints and what it writes.

The processes that outlive its shell are waited for too, since they may still be writing.
"""

import contextlib
import math
import os
import re
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from spineboard.core.fingerprint import stamp
from spineboard.core.host import written_by
from spineboard.diagnosis import STARTED
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.follow import Process
from spineboard.process.log import LOG_LIMIT
from spineboard.process.tree import cpu_seconds
from spineboard.stages.command.folder import CommandFolder

# How often the working folder is looked at. Hundreds of slots share the file system.
_LOOK_SECONDS = 5.0

# All that a command starts has this variable, unlike what its set-up or its container starts.
VARIABLE = "SPINEBOARD_COMMAND"
# A process that shows no sign of being a writer for this long is taken for a daemon.
DAEMON_SECONDS = 20.0
# The share of one CPU above which a process is at work, and the time over which that is measured.
_BUSY, _BUSY_SECONDS = 0.05, 1.0

# A container ends with its first process, and would take the writers with it. So there the shell
# does the waiting.
_SHELL = f"""
[ $PPID = 1 ] || exec env "{VARIABLE}=$1" bash "$2"
env "{VARIABLE}=$1" bash "$2" || exit
any_left() {{ grep -qsxzF "{VARIABLE}=$1" /proc/[0-9]*/environ; }}
while any_left "$1" || {{ sleep 0.05; any_left "$1"; }}; do sleep 0.1; done
"""


class ProgressWatch:
    """Restarts an attempt's stall clock whenever a command shows progress.

    Any output is progress, and so is a change in the size of the command's folder. With a
    `pattern`, only the lines that match it are.
    """

    def __init__(
        self,
        process: Process,
        attempt: Attempt,
        folder: CommandFolder,
        pattern: str | None,
        stall_seconds: float | None,
    ) -> None:
        self._process, self._attempt, self._folder = process, attempt, folder
        self._pattern = re.compile(pattern) if pattern else None
        self._printed = self._size = 0
        self._looked_at = time.monotonic()
        self._look_seconds = min(_LOOK_SECONDS, (stall_seconds or math.inf) / 4)
        self._started = False
        # The last entry that the pattern has named.
        self._entry: int | None = None

    def follow(self, on_start: Callable[[], None]) -> Ending:
        """Follow the command to its end. `on_start` is called when the set-up is over."""

        def on_line(line: bytes) -> None:
            if self._started:
                self._match(line)
            elif line == STARTED.encode():
                self._started = True
                on_start()

        ending = self._process.follow(self._attempt, on_line, on_turn=self._on_turn)
        if not self._started:
            return replace(ending, failed=True, problem="the set-up ended the shell")
        return replace(ending, at=self._entry)

    def _on_turn(self, data: bytes) -> None:
        self._printed += len(data)
        if self._folder.gauge:
            self._folder.gauge.sample()
        # A tool in a loop may print for ever.
        if not self._started or self._pattern or self._printed > LOG_LIMIT:
            return
        # Once the shell is gone, what prints may be a daemon.
        if (data and not self._process.shell_has_exited) or self._has_written():
            self._attempt.clock.expect()

    def _has_written(self) -> bool:
        if time.monotonic() < self._looked_at + self._look_seconds:
            return False
        before, self._size, self._looked_at = self._size, self._folder.size(), time.monotonic()
        return self._size != before

    def _match(self, line: bytes) -> None:
        if not self._pattern:
            return
        # A progress bar writes many times on one line, so the last match counts.
        if matches := list(self._pattern.finditer(line.decode(errors="replace"))):
            self._attempt.touch()
            if self._pattern.groups and re.fullmatch("[0-9]{1,9}", matches[-1][1] or ""):
                self._entry = int(matches[-1][1])


def marked(script: Path, mark: Path) -> list[str]:
    """Return the words that run a script so that its processes can be told from others."""
    return ["bash", "-c", _SHELL, "bash", str(mark), str(script)]


class Writers:
    """Says, once the shell has exited with 0, whether what is left of its tree is worth a wait.

    A process that has an output open for writing, or names one, is waited for until it ends or
    stalls. Any other is, for as long as it computes or the outputs change, and a while longer.
    """

    def __init__(self, mark: Path, outputs: Collection[Path], stall_seconds: float | None) -> None:
        self._mark, self._outputs = os.fsencode(f"{VARIABLE}={mark}"), outputs
        self._real = set(map(os.path.realpath, outputs))
        self._patience = min(DAEMON_SECONDS, (stall_seconds or math.inf) / 2)
        self._stamps: object = None
        self._active_at = self._measured_at = self._cpu_seconds = 0.0

    def __call__(self, members: Sequence[psutil.Process], unknown: Sequence[int]) -> bool:
        now, left = time.monotonic(), list(filter(self._is_of_the_command, members))
        stamps = list(map(stamp, self._outputs))
        pids = [*(member.pid for member in members), *unknown]
        has_output_open = any(written_by(pid, self._real) for pid in pids)
        is_writing = has_output_open or any(map(self._names_output, left))
        if is_writing or stamps != self._stamps or self._is_busy(left, now):
            self._stamps, self._active_at = stamps, now
        return is_writing or (bool(left) and now < self._active_at + self._patience)

    def _is_of_the_command(self, process: psutil.Process) -> bool:
        with contextlib.suppress(OSError):
            variables = Path(f"/proc/{process.pid}/environ").read_bytes()
            # It has none for a moment, as it starts another program.
            return not variables or self._mark in variables.split(b"\0")
        return False

    def _names_output(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error):
            words = " ".join(process.cmdline())
            return any(str(output) in words for output in self._outputs)
        return False

    def _is_busy(self, processes: Sequence[psutil.Process], now: float) -> bool:
        if now < self._measured_at + _BUSY_SECONDS:
            return False
        before, self._cpu_seconds = self._cpu_seconds, sum(map(cpu_seconds, processes))
        seconds, self._measured_at = now - self._measured_at, now
        return self._cpu_seconds - before > _BUSY * seconds
