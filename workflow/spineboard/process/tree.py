"""The processes of one launch: its session, and whatever left it but carries its mark."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import ClassVar

import psutil

from spineboard.process.runtime import MARK

# A process that is stuck in the kernel does not die, and is not waited for any longer.
_DEATH_SECONDS = 10.0
_DEBUGGERS = ("gdb", "addr2line", "eu-addr2line")


class Tree:
    """Finds, measures and kills the processes of one launch.

    To keep that cheap, a process's environment is read only if its session is new, and is not that
    of another launch.
    """

    _launches: ClassVar[set[int]] = set()
    # The other sessions at the last scan. A launch that starts later cannot have made them.
    _other_sessions: ClassVar[frozenset[int]] = frozenset()

    def __init__(self, mark: str) -> None:
        """Make it before the launch, and then call `set_session`."""
        self._mark = f"{MARK}={mark}".encode()
        self._older = Tree._other_sessions
        self._session: int | None = None

    @classmethod
    def running(cls) -> int:
        """Return how many launches this process has under way."""
        return len(cls._launches)

    def set_session(self, session: int) -> None:
        """Name the launch's own session."""
        self._session = session
        Tree._launches.add(session)

    def _is_marked(self, pid: int) -> bool:
        return self._mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")

    def members(self) -> list[psutil.Process]:
        """Return the processes that still run."""
        return self.scan()[0]

    def scan(self) -> tuple[list[psutil.Process], list[int]]:
        """Return the members, and the ids of new processes that may have shed session and mark."""
        members, unknown, others = [], [], set()
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            try:
                session = os.getsid(pid)
                if session == self._session:
                    members.append(psutil.Process(pid))
                elif session not in Tree._launches:
                    others.add(session)
                    # The kernel's own threads are in session 0.
                    if not session or session in self._older:
                        continue
                    if self._is_marked(pid):
                        members.append(psutil.Process(pid))
                    else:
                        unknown.append(pid)
            except (psutil.Error, OSError):
                continue
        Tree._other_sessions = frozenset(others)
        return list(filter(_runs, members)), unknown

    def tools(self) -> list[psutil.Process]:
        """Return the tool's own processes, the oldest first. A container's runtime is not one."""
        own = []
        for member in self.members():
            with contextlib.suppress(psutil.Error, OSError):
                if self._is_marked(member.pid):
                    own.append((member.create_time(), member.pid, member))
        return [member for _, _, member in sorted(own)]

    def is_being_traced(self) -> bool:
        """Say whether a debugger runs, as it does while ROOT makes the trace of a crash."""
        for member in self.members():
            with contextlib.suppress(psutil.Error):
                if member.name().startswith(_DEBUGGERS):
                    return True
        return False

    def cpu_seconds(self) -> float:
        """Return the CPU time of the processes, and of the children that they have waited for."""
        return sum(cpu_seconds(member, with_children=True) for member in self.members())

    def peak_kb(self) -> int:
        """Return the most memory that any one of the processes has held."""
        peaks = [0]
        for member in self.members():
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{member.pid}/status").read_bytes()
                peaks += map(int, re.findall(rb"VmHWM:\s*(\d+)", status))
        return max(peaks)

    def kill(self) -> None:
        """Return when all are gone, since a dying process keeps its GPU memory."""
        if self._session is None:
            return
        deadline = time.monotonic() + _DEATH_SECONDS
        while (members := self.members()) and time.monotonic() < deadline:
            for member in members:
                with contextlib.suppress(psutil.Error):
                    member.kill()
            while any(map(_runs, members)) and time.monotonic() < deadline:
                time.sleep(0.005)
        Tree._launches.discard(self._session)
        self._session = None


def cpu_seconds(process: psutil.Process, with_children: bool = False) -> float:
    """Return the CPU time that a process has used, or 0 if it is gone."""
    try:
        return float(sum(process.cpu_times()[: 4 if with_children else 2]))
    except psutil.Error:
        return 0.0


def _runs(process: psutil.Process) -> bool:
    try:
        # A first thread that has ended shows as a zombie while the others still run.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False
