"""A tool's process tree: follow its output, notice that it is dead or stuck, and end it."""

import contextlib
import math
import os
import secrets
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from spineboard.core.errors import SetupError
from spineboard.diagnosis import crash_banner
from spineboard.process import handover
from spineboard.process.attempt import Ending, ToolRun
from spineboard.process.runtime import MARK, Awaits, Command
from spineboard.process.stacks import Stacks
from spineboard.process.timing import Timing
from spineboard.process.tree import Tree
from spineboard.process.watchdog import StallClock

# A crashed process may hang. It gets this long to finish its trace and exit.
BANNER_SECONDS = 3.0
# ROOT's debugger takes up to 25 s. Without its trace, all of a tool's segfaults would sign alike.
TRACE_SECONDS = 40.0
# When asked to stop, a tool gets this long to finish its batch. Slurm allows 30 s in all.
STOP_SECONDS = 10.0
# A loader's worker may die this many batches before the main process waits for it in vain. Until
# then, a batch may take this many times as long as the last. After that the banner is forgotten.
_READ_AHEAD, _PATIENCE = 16, 10
# We look at a silent tool this often, or less if that makes more looks a second than this in all.
_TICK, _MOST_LOOKS = 0.1, 250
# A silent tool's steps are read this often. Hundreds of slots share the file system.
_QUIET_SECONDS = 1.0
# More than any pipe holds. Past it, the writer is a process that could not be found and killed.
_LAST_READS = 1024


class _CrashTimer:
    """Decides when to kill a tool that has printed a crash banner and has not exited."""

    def __init__(self, clock: StallClock, seconds: float) -> None:
        self._clock, self._seconds = clock, seconds
        self._kill_at = self._trace_until = math.inf
        self._batches_in_doubt = 0

    @property
    def is_running(self) -> bool:
        return self._kill_at < math.inf

    @property
    def is_due(self) -> bool:
        return self._clock.now >= self._kill_at

    def start(self) -> None:
        self._kill_at = self._clock.now + self._seconds
        self._trace_until = self._clock.now + TRACE_SECONDS
        self._batches_in_doubt = _READ_AHEAD

    def cancel(self) -> None:
        self._kill_at = math.inf

    def note_batch(self, seconds: float) -> None:
        """A batch has passed since the banner, so the crash may have been a loader worker's."""
        self._batches_in_doubt -= 1
        if self._batches_in_doubt:
            self._kill_at = self._clock.now + self._seconds + _PATIENCE * seconds
        else:
            self.cancel()

    def wait_for_trace(self) -> None:
        """Give a debugger a little longer, up to a limit."""
        if self._clock.now < self._trace_until:
            self._kill_at = self._clock.now + _QUIET_SECONDS


class Process:
    """A running tool and all its descendants.

    It has a session of its own, and its standard input closes when the supervisor dies.
    """

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        awaits: Awaits | None = None,
    ) -> None:
        self._awaits, self._next_scan = awaits, 0.0
        variables = {**os.environ, **(env or {})}
        if isinstance(argv, Command):
            self._tree = Tree(argv.mark)
        else:
            variables[MARK] = secrets.token_hex(8)
            self._tree = Tree(variables[MARK])
        try:
            self._child = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=variables,
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise SetupError(
                f"cannot run {argv[0]}: {error.strerror}.",
                remedy="Install it, or put it on the PATH.",
            ) from None
        self._tree.set_session(self._child.pid)
        assert self._child.stdin is not None and self._child.stdout is not None
        self._input, self._output = self._child.stdin, self._child.stdout
        if isinstance(argv, Command):
            with contextlib.suppress(BrokenPipeError):
                self._input.write(argv.first_input)
        # `select` cannot take a descriptor past 1023.
        self._poller = select.poll()
        self._poller.register(self._output, select.POLLIN)
        self._handover = handover.MessageFilter(expects_message=isinstance(argv, Command))
        self._partial = b""
        self._output_open = True
        self._cpu_seconds = 0.0

    @property
    def alive(self) -> bool:
        """Whether the first process of the tree still runs, or one that is waited for."""
        return self.status is None

    @property
    def status(self) -> int | None:
        """The first process's exit status, or None while it is `alive`."""
        status = self._child.poll()
        if status != 0 or not self._awaits:
            return status
        if time.monotonic() >= self._next_scan:
            self._next_scan = time.monotonic() + _TICK
            if not self._awaits(*self._tree.scan()):
                self._awaits = None
                return status
        return None

    @property
    def shell_has_exited(self) -> bool:
        """Whether the first process is known to be gone, even if others are waited for."""
        return self._child.returncode is not None

    def collect(self, seconds: float, until: Callable[[bytes], bool] = lambda _: False) -> bytes:
        """Return the output that comes before it ends, time runs out, or `until` accepts it."""
        output, deadline = b"", time.monotonic() + seconds
        while not until(output) and time.monotonic() < deadline:
            was_alive = self.alive
            output += (data := self.read(_TICK if was_alive else 0))
            if not (was_alive or data):
                break
        return output

    def send(self, line: bytes) -> None:
        """Write a line to the process. If it is dead, `follow` says so."""
        with contextlib.suppress(BrokenPipeError):
            self._input.write(line + b"\n")

    def read(self, seconds: float) -> bytes:
        """Return the output that comes within this time, if any."""
        if not self._output_open and self._awaits and self._child.returncode == 0:
            time.sleep(seconds)
        elif not self._output_open:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)
        else:
            while self._output_open and self._poller.poll(1000 * seconds):
                data = os.read(self._output.fileno(), 1 << 16)
                self._output_open = bool(data)
                if data := self._handover.take(data):
                    return data
                # That was only the message, and callers take no output for an empty pipe.
                seconds = 0
        return b""

    def _whole_lines(self, data: bytes) -> bytes:
        """Return the lines that this output completes."""
        text, newline, partial = (self._partial + data).rpartition(b"\n")
        self._partial = partial[-4096:]
        return text + newline

    def _wait_for_output(self, clock: StallClock) -> bytes:
        """The stall clock runs while we wait for the tool, and not while it may wait for us."""
        if data := self.read(0):
            return data
        began, tick = time.monotonic(), max(_TICK, Tree.running() / _MOST_LOOKS)
        data = self.read(tick)
        # Any more than was asked for, we were stopped or starved.
        clock.now += min(time.monotonic() - began, tick)
        return data

    def follow(
        self,
        run: ToolRun,
        on_line: Callable[[bytes], Ending | None] = lambda _: None,
        on_stop: Callable[[], None] | None = None,
        banner_seconds: float = BANNER_SECONDS,
        wants_trace: Callable[[], bool] = lambda: True,
        on_turn: Callable[[bytes], None] = lambda _: None,
    ) -> Ending:
        """Log the output until `on_line` returns an ending, or the process dies or must be killed.

        `on_stop` asks the tool to end its order after the batch. Without it a stop request kills
        the tool at once, and a neighbour that needs the memory waits for the whole order.
        `wants_trace` says whether a crash's trace is worth waiting for a debugger. `on_turn` gets
        what each turn of the loop has read, even if that is nothing.
        """
        clock, log = run.clock, run.output
        crash = _CrashTimer(clock, banner_seconds)
        stop_at, polled_at = math.inf, time.monotonic()
        reads_after_exit = 0
        is_setting_up, has_asked_to_stop = True, False
        log.begin_setup()
        while True:
            # 1. Read the output, and log it.
            exited = not self.alive
            if exited:
                if not reads_after_exit:
                    # Orphaned workers may hold the pipe, or go on writing to it.
                    self._kill_tree()
                reads_after_exit += 1
            data = self.read(0) if exited else self._wait_for_output(clock)
            now = time.monotonic()
            if is_setting_up and self._handover.variables is not None:
                is_setting_up = False
                log.end_setup(self._handover.variables)
            log.write(data)
            on_turn(data)
            if run.timing and run.timing.due and not exited:
                self._sample(run.timing)

            # 2. Take in the new steps and lines.
            if data or exited or clock.overdue or crash.is_due or now > polled_at + _QUIET_SECONDS:
                polled_at = now
                for step in run.poll():
                    if step["t"] == "done" and crash.is_running:
                        crash.note_batch(step.get("seconds", math.inf))
            text, ending = self._whole_lines(data), None
            for line in text.split(b"\n")[:-1]:
                ending = on_line(line) or ending
            if text and not crash.is_running and crash_banner(text):
                crash.start()
                run.measure_progress()
            if log.is_flooded:
                # A tool that never stops printing never lets us wait.
                clock.now += min(time.monotonic() - now, _QUIET_SECONDS)

            # 3. Return if the order or the process has ended.
            if ending:
                return ending
            if exited:
                if data and reads_after_exit <= _LAST_READS:
                    continue
                self.close()
                status = self._child.returncode
                return Ending(over=True, failed=status != 0, status=status)

            # 4. Pass on a request to stop.
            if run.stop.is_set() and stop_at == math.inf:
                stop_at = now + (STOP_SECONDS if on_stop else 0)
            if on_stop and not has_asked_to_stop and (stop_at < math.inf or run.in_the_way()):
                has_asked_to_stop = True
                on_stop()

            # 5. Kill a tool that has crashed, has not stopped in time, or has stalled.
            if (crash.is_due or clock.overdue) and run.measure_progress():
                crash.cancel()
                clock.restart()
            if crash.is_due and wants_trace() and self._tree.is_being_traced():
                crash.wait_for_trace()
            if crash.is_due or now >= stop_at:
                return self._kill(run, stalled=False)
            if clock.stalled(self._tree.cpu_seconds):
                log.write(Stacks(self.read, run.stop.is_set).report(self._tree.tools()))
                return self._kill(run, stalled=True)

    def _kill(self, run: ToolRun, stalled: bool) -> Ending:
        self.close()
        run.poll()
        return Ending(over=True, failed=True, stalled=stalled)

    def _sample(self, timing: Timing) -> None:
        before = self._cpu_seconds
        self._cpu_seconds = max(before, self._tree.cpu_seconds())
        timing.add(self._cpu_seconds - before, self._tree.peak_kb())

    def _kill_tree(self) -> None:
        self._awaits = None
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._tree.kill()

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
