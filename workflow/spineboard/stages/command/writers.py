"""Wait for the processes that outlive a command's shell, since they may still be writing."""

import contextlib
import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import psutil

from spineboard.core.fingerprint import stamp
from spineboard.core.writing import written_by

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
        self._patience = min(DAEMON_SECONDS, (stall_seconds or float("inf")) / 2)
        self._stamps: object = None
        self._active_at = self._measured_at = self._cpu_seconds = 0.0

    def __call__(self, members: Sequence[psutil.Process], unknown: Sequence[int]) -> bool:
        now, left = time.monotonic(), list(filter(self._is_of_the_command, members))
        stamps = list(map(stamp, self._outputs))
        pids = [*(member.pid for member in members), *unknown]
        is_writing = any(written_by(pid, self._real) for pid in pids) or any(
            map(self._names_output, left)
        )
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
        before, self._cpu_seconds = self._cpu_seconds, 0.0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                self._cpu_seconds += sum(process.cpu_times()[:2])
        seconds, self._measured_at = now - self._measured_at, now
        return self._cpu_seconds - before > _BUSY * seconds
