"""Ask the processes of a stalled tool where they are, just before they are killed.

Python answers through `boot/sitecustomize.py`. Another program is aborted, if it has a
handler that may print its stack, as ROOT's programs do. Nothing is attached to a process.
"""

import contextlib
import re
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from spineboard.diagnosis.stall import MOST_BYTES, stall_report
from spineboard.process.runtime import LAST_LOOK, LOOK
from spineboard.process.tree import cpu_seconds

_MOST_PROCESSES = 24
# A process that moves is looked at this often, this far apart, to find the loop that it is in.
_LOOKS, _LOOK_SECONDS = 4, 0.15
# How long Python may take to answer, and all processes together. ROOT's trace takes up to 25 s.
_ANSWER_SECONDS, _ALL_SECONDS = 3.0, 30.0
_TICK = 0.03
_STACK_LINE = re.compile(rb'(?m)Stack \(most recent call first\):$|^  File ".*')


def _status(process: psutil.Process, field: str) -> str:
    with contextlib.suppress(OSError):
        text = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
        return " ".join(re.findall(rf"(?m)^\w*{field}:\s*(\S+)", text))
    return ""


def _catches(process: psutil.Process, number: int) -> bool:
    return bool(int(_status(process, "SigCgt") or "0", 16) >> (number - 1) & 1)


def _can_be_heard(process: psutil.Process) -> bool:
    """Our watchers have no error stream, and a file of the user's must not be written to."""
    try:
        return Path(f"/proc/{process.pid}/fd/2").is_fifo()
    except OSError:
        return False


def _is_running(process: psutil.Process) -> bool:
    return _status(process, "State") == "R"


class Stacks:
    """Collects the stacks of a stalled tool's processes. None of them can go on afterwards.

    They are asked one at a time, since they all answer into one pipe.
    `read` returns the output that comes within a time, and `hurry` says when to give up.
    """

    def __init__(self, read: Callable[[float], bytes], hurry: Callable[[], bool]) -> None:
        self._read, self._hurry = read, hurry
        self._deadline = time.monotonic() + _ALL_SECONDS

    def report(self, processes: Sequence[psutil.Process]) -> bytes:
        """Return the last lines of the log. `processes` are the tool's own, the oldest first."""
        heard = list(filter(_can_be_heard, processes))
        listening = [process for process in heard if _catches(process, LAST_LOOK)][:_MOST_PROCESSES]
        still = self._still(listening)
        answers = []
        for process in listening:
            with contextlib.suppress(psutil.Error):
                answers.append((process.name(), self._ask(process, process in still)))
        with contextlib.suppress(psutil.Error):
            answers += self._ask_busiest_program(heard, processes)
        return stall_report(answers)

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline and not self._hurry()

    def _listen(self, seconds: float) -> bytes:
        """Return the stacks that are printed in this time. A tool in a loop may print much else."""
        data, until = b"", time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            data += self._read(left)
            if len(data) > MOST_BYTES:
                whole, _, partial = data.rpartition(b"\n")
                data = b"\n".join([*_STACK_LINE.findall(whole), partial[-4096:]])
        return data

    def _still(self, processes: Sequence[psutil.Process]) -> list[psutil.Process]:
        """Return those that sleep without waking. A signal may end that, so one look must do."""
        if not processes:
            return []
        before = [_status(process, "ctxt_switches") for process in processes]
        self._listen(_LOOK_SECONDS)
        return [
            process
            for process, switches in zip(processes, before, strict=True)
            if not _is_running(process) and _status(process, "ctxt_switches") == switches
        ]

    def _ask(self, process: psutil.Process, is_still: bool) -> bytes:
        data = b""
        for number in [LAST_LOOK] if is_still else [*[LOOK] * _LOOKS, LAST_LOOK]:
            if not self._has_time():
                break
            process.send_signal(number)
            if not (answer := self._answer(process)):
                break
            data += answer + (self._listen(_LOOK_SECONDS) if number == LOOK else b"")
        return b"\n".join(_STACK_LINE.findall(data))

    def _answer(self, process: psutil.Process) -> bytes:
        """Wait until a stack is whole: the process sleeps again, or works on and adds nothing."""
        data, lines, cpu = b"", 0, 0.0
        until = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < until:
            has_gone_on = not _is_running(process) or cpu_seconds(process) > cpu + 0.015
            data = data[-4 * MOST_BYTES :] + self._listen(_TICK)
            if (count := len(_STACK_LINE.findall(data))) != lines:
                lines, cpu = count, cpu_seconds(process)
            elif lines and has_gone_on:
                break
        return data if lines else b""

    def _ask_busiest_program(
        self, heard: Sequence[psutil.Process], processes: Sequence[psutil.Process]
    ) -> list[tuple[str, bytes]]:
        """Of the processes that wait for no child, ask the busiest, unless it is Python."""
        parents = set()
        for process in heard:
            with contextlib.suppress(psutil.Error):
                parents.add(process.ppid())
        leaves = [process for process in heard if process.pid not in parents]
        program = max(leaves, key=cpu_seconds, default=None)
        if program is None or _catches(program, LAST_LOOK):
            return []
        name, data = program.name(), b""
        if _catches(program, signal.SIGABRT) and self._has_time():
            # A script must not go on to its next command, and a core file would fill the quota.
            for parent in set(program.parents()).intersection(processes):
                parent.suspend()
            program.rlimit(psutil.RLIMIT_CORE, (0, 0))
            program.send_signal(signal.SIGABRT)
            data = self._last_output(program)
        return [(name, data)]

    def _last_output(self, program: psutil.Process) -> bytes:
        """Return what it prints as it dies. A handler that is silent at first has no stack."""
        data, silent_until = b"", time.monotonic() + _ANSWER_SECONDS
        while self._has_time() and len(data) < MOST_BYTES:
            has_ended = _status(program, "State") in ("", "Z")
            data += (more := self._read(_TICK))
            if (has_ended and not more) or (not data and time.monotonic() > silent_until):
                break
        return data
