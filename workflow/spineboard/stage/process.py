"""A tool's process tree: follow its output, notice that it is dead or stuck, and end it."""

import contextlib
import itertools
import os
import secrets
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

import psutil

from spineboard.core.errors import SetupError
from spineboard.diagnosis import crash_banner
from spineboard.stage.attempt import Attempt, Ending

# Every descendant inherits this variable, even one that leaves the session.
_MARK = "SPINEBOARD_PROCESS"
# A crashed process may hang. It gets this long to finish its trace and exit.
BANNER_SECONDS = 3.0
# When asked to stop, a tool gets this long to finish its batch. Slurm allows 30 s in all.
STOP_SECONDS = 10.0
_TICK = 0.1
# More than any pipe holds. Past it, the writer is a process that could not be found and killed.
_LAST_READS = 1024


class Process:
    """Runs in a session of its own. Its standard input closes when the supervisor dies."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._mark = secrets.token_hex(8)
        try:
            self._child = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env={**os.environ, **(env or {}), _MARK: self._mark},
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise SetupError(
                f"cannot run {argv[0]}: {error.strerror}. Install it, or put it on the PATH."
            ) from None
        assert self._child.stdin is not None and self._child.stdout is not None
        self._input, self._output = self._child.stdin, self._child.stdout
        self._partial = b""
        self._output_open = True

    @property
    def alive(self) -> bool:
        """Whether the first process of the tree still runs."""
        return self._child.poll() is None

    @property
    def status(self) -> int | None:
        """The exit status, or None while the first process runs."""
        return self._child.poll()

    def drain(self) -> bytes:
        """Kill the whole tree, and return the output that it left."""
        self._kill_tree()
        return b"".join(itertools.islice(iter(lambda: self.read(0), b""), _LAST_READS))

    def send(self, line: bytes) -> None:
        """Write a line to the process. If it is dead, `follow` says so."""
        with contextlib.suppress(BrokenPipeError):
            self._input.write(line + b"\n")

    def read(self, seconds: float) -> bytes:
        """Return the output that comes within this time, if any."""
        if not self._output_open:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)
        elif select.select([self._output], [], [], seconds)[0]:
            data = os.read(self._output.fileno(), 1 << 16)
            self._output_open = bool(data)
            return data
        return b""

    def _lines(self, data: bytes) -> list[bytes]:
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = partial[-4096:]
        return lines

    def follow(
        self,
        attempt: Attempt,
        on_line: Callable[[bytes], Ending | None],
        on_stop: Callable[[], None] | None = None,
        banner_seconds: float = BANNER_SECONDS,
    ) -> Ending:
        """Log the output until `on_line` returns an ending, or the process dies or must be killed.

        `on_stop` asks the tool to stop early. Without it a stop request kills the tool at once.
        """
        kill_at: float | None = None
        stop_at: float | None = None
        ending = None
        last_reads = 0
        while True:
            exited = not self.alive
            if exited and not last_reads:
                # Orphaned workers may hold the pipe, or go on writing to it.
                self._kill_tree()
            last_reads += exited
            data = self.read(0 if exited else _TICK)
            attempt.write_log(data)
            if any(step["t"] == "done" for step in attempt.poll()):
                kill_at = None
            now = time.monotonic()
            for line in self._lines(data):
                ending = on_line(line) or ending
                if kill_at is None and crash_banner(line):
                    kill_at = now + banner_seconds
            if ending:
                return ending
            if exited and (not data or last_reads > _LAST_READS):
                status = self._child.returncode
                self.close()
                return Ending(over=True, failed=status != 0, status=status)
            if attempt.stop.is_set() and stop_at is None:
                stop_at = now + (STOP_SECONDS if on_stop else 0)
                if on_stop:
                    on_stop()
            due = any(limit is not None and now >= limit for limit in (kill_at, stop_at))
            if not exited and (due or attempt.stalled):
                self.close()
                attempt.poll()
                return Ending(over=True, failed=True, stalled=not due)

    def _kill_tree(self) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
        deadline = time.monotonic() + STOP_SECONDS
        # A dying process keeps its GPU memory, so wait until each one is gone.
        while (members := self._members()) and time.monotonic() < deadline:
            for member in members:
                with contextlib.suppress(psutil.Error):
                    member.kill()
            time.sleep(0.005)

    def _members(self) -> list[psutil.Process]:
        members = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                ours = process.environ().get(_MARK) == self._mark
                in_session = os.getsid(pid) == self._child.pid
                if ours or (in_session and process.status() != psutil.STATUS_ZOMBIE):
                    members.append(process)
        return members

    def close(self) -> None:
        """Kill the whole tree. Closing twice is harmless."""
        if self._input.closed:
            return
        # Inside a container that hides its processes, this is what ends them.
        self._input.close()
        self._kill_tree()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(STOP_SECONDS)
        self._output.close()
        self._output_open = False
