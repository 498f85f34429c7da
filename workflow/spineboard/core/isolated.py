"""Map a function over files in forked processes, any of which a damaged file may crash or hang.

The standard library's pools hang, or fail every task, when one of their processes dies.
"""

import contextlib
import gc
import multiprocessing
import os
import resource
import signal
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, TypeVar

import psutil

from spineboard.core.errors import SpineboardError

# Login nodes are shared.
MOST_WORKERS = 8
# There is no limit on the clock's time, which a large file on a slow disk would pass. An item has
# hung if it neither computes nor reads for this long...
IDLE_SECONDS = 300.0
# ...or if it computes for this long, and a second more for each megabyte of the files it opens.
CPU_SECONDS, _BYTES_PER_CPU_SECOND = 30.0, 1e6
_LOOK_SECONDS = 1.0
_DEATH_SECONDS = 5
_OBJECTS_BETWEEN_COLLECTIONS = 20_000

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Died(NamedTuple):
    """An item crashed or hung a process that had seen no other. `how` is a phrase for a message."""

    how: str


class _Raised:
    """An error on its way from a worker to the parent."""

    def __init__(self, error: Exception) -> None:
        # Pickle would call the class with the message, which is not what all of ours take.
        self._ours = (type(error), error.args, vars(error))
        self._other = None if isinstance(error, SpineboardError) else error
        self._traceback = "".join(traceback.format_exception(error))

    def error(self) -> Exception:
        if (error := self._other) is None:
            kind, args, fields = self._ours
            error = kind.__new__(kind, *args)
            vars(error).update(fields)
        error.add_note(f"In a worker:\n{self._traceback}")
        return error


class _Watchdog:
    """Tells whether a process, with those that it starts, has hung on its present item."""

    def __init__(self, pid: int) -> None:
        self._pid, self._idle_looks = pid, 0
        self._first_cpu: float | None = None
        self._last_use: tuple[float, int] | None = None
        self._sizes: dict[str, int] = {}

    def _use(self) -> tuple[float, int]:
        """Return the CPU seconds and the bytes of I/O so far, and note the files that are open."""
        cpu, moved = 0.0, 0
        for process in _family(self._pid):
            with contextlib.suppress(psutil.Error, OSError):
                cpu += sum(process.cpu_times()[:4])
                for file in process.open_files():
                    self._sizes[file.path] = os.path.getsize(file.path)
                # Not every kernel counts these.
                if hasattr(process, "io_counters"):
                    counters = process.io_counters()
                    moved += counters.read_chars + counters.write_chars
        return cpu, moved

    def look(self) -> Died | None:
        """Call it every `_LOOK_SECONDS`. Looks are counted, so time under Ctrl-Z is not."""
        cpu, _ = use = self._use()
        self._idle_looks = self._idle_looks + 1 if use == self._last_use else 0
        self._last_use = use
        if self._first_cpu is None:
            self._first_cpu = cpu
        if self._idle_looks * _LOOK_SECONDS > IDLE_SECONDS:
            return Died(f"it hung, and did nothing for {IDLE_SECONDS:.0f} s")
        allowed = CPU_SECONDS + sum(self._sizes.values()) / _BYTES_PER_CPU_SECOND
        if cpu - self._first_cpu > allowed:
            return Died(f"it hung, and was still computing after {allowed:.0f} s")
        return None


def _family(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _serve(call: Callable[[int], object], pipe: Connection, parents: list[Connection]) -> None:
    # With these closed, the parent's death ends the loop.
    for inherited in parents:
        inherited.close()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # uproot makes thousands of objects for each file, which the collector would walk too often.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            at = pipe.recv()
            try:
                result = call(at)
            except Exception as error:
                result = _Raised(error)
            pipe.send(result)


class _Worker:
    def __init__(self, call: Callable[[int], object], others: Iterable[Connection]) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(call, theirs, [self.pipe, *others]), daemon=True
        )
        with theirs:
            self._process.start()
        self.given = self.at = 0
        self._pid: int = self._process.pid or 0

    def give(self, at: int) -> None:
        self.given, self.at = self.given + 1, at
        self.watchdog = _Watchdog(self._pid)
        # If it is dead, reading says so.
        with contextlib.suppress(ConnectionError):
            self.pipe.send(at)

    def kill(self) -> None:
        if self._process.is_alive():
            for process in _family(self._pid):
                with contextlib.suppress(psutil.Error):
                    process.kill()

    def close(self) -> Died:
        self.pipe.close()
        # Not even SIGKILL ends a process that waits for a dead mount.
        self._process.join(_DEATH_SECONDS)
        self.kill()
        status = self._process.exitcode or 0
        return Died((status < 0 and signal.strsignal(-status)) or f"exit status {status}")


class _Pool:
    """Every worker in it has an item."""

    def __init__(self, call: Callable[[int], object], items: int, size: int) -> None:
        self._call, self._size, self._waiting = call, size, iter(range(items))
        self._workers: dict[Any, _Worker] = {}
        self._results: dict[int, object] = {}
        self._looked = time.monotonic()

    def _start(self, at: int) -> None:
        # The worker inherits the mask, so that Ctrl-C is the parent's alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            worker = _Worker(self._call, self._workers)
            self._workers[worker.pipe] = worker
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        worker.give(at)

    def _dismiss(self, worker: _Worker) -> Died:
        died = worker.close()
        del self._workers[worker.pipe]
        return died

    def _lose(self, worker: _Worker, died: Died) -> None:
        if worker.given == 1:
            self._results[worker.at] = died
        else:
            # An earlier item may have done the harm.
            self._start(worker.at)

    def _end_the_hung(self) -> None:
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        for worker in list(self._workers.values()):
            if hung := worker.watchdog.look():
                worker.kill()
                self._dismiss(worker)
                self._lose(worker, hung)

    def _hear(self, worker: _Worker) -> None:
        try:
            self._results[worker.at] = worker.pipe.recv()
        except (EOFError, OSError):
            self._lose(worker, self._dismiss(worker))
            return
        if (at := next(self._waiting, None)) is None:
            self._dismiss(worker)
        else:
            worker.give(at)

    def result(self, at: int) -> Any:
        while at not in self._results:
            while (
                len(self._workers) < self._size and (new := next(self._waiting, None)) is not None
            ):
                self._start(new)
            for pipe in wait(list(self._workers), _LOOK_SECONDS):
                self._hear(self._workers[pipe])
            self._end_the_hung()
        result = self._results.pop(at)
        if isinstance(result, _Raised):
            raise result.error()
        return result

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
        for worker in self._workers.values():
            worker.close()


def results(
    function: Callable[[_Item], _Result], items: Sequence[_Item]
) -> Generator[_Result | Died, None, None]:
    """Yield each item's result in order, or raise its error. This process calls nothing itself.

    The function may be called twice for an item, so it should only read.
    """
    size = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    with contextlib.closing(_Pool(lambda at: function(items[at]), len(items), size)) as pool:
        yield from map(pool.result, range(len(items)))
