"""Read files in other processes, any of which a damaged file may crash or hang.

`results` maps a function over many files in forked workers. `call` runs one function in another
interpreter, which is safe whatever other threads are doing. The standard library's pools would
hang, or fail every task, when one of their processes dies.
"""

import contextlib
import gc
import os
import pickle
import resource
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple, TypeVar

import psutil

# Login nodes are shared.
MOST_WORKERS = 8
# By default there is no limit on the clock's time, which a large file on a slow disk would pass.
# An item has hung if it neither computes nor reads for this long...
IDLE_SECONDS = 300.0
# ...or if it computes for this long, and a second more for each megabyte of the files it opens.
CPU_SECONDS, _BYTES_PER_CPU_SECOND = 30.0, 1e6
_LOOK_SECONDS = 1.0
_DEATH_SECONDS = 5
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)

# Whether this process is a worker, in which a crash or a hang does no harm.
is_worker = False

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Died(NamedTuple):
    """The result of an item that crashed or hung its worker."""

    # A phrase for a message.
    how: str
    # The worker's exit status, which is negative for a signal. None if it hung.
    status: int | None = None
    # Whether it hung with nothing to do, as it does when the storage is away.
    is_idle: bool = False

    @property
    def crashed(self) -> bool:
        """Whether it ended by a fault of its own, and was not killed."""
        return self.status is not None and -self.status in _CRASHES


class _Raised(NamedTuple):
    """An error on its way from a worker to the parent."""

    error: Exception


class _Watchdog:
    """Tells whether a process, with those that it starts, has hung on its present item."""

    def __init__(self, process: psutil.Process, seconds: float | None) -> None:
        self._process, self._seconds = process, seconds
        self._looks = self._idle_looks = 0
        self._first_cpu: float | None = None
        self._last_use: tuple[float, int] | None = None
        self._sizes: dict[str, int] = {}

    def _use(self) -> tuple[float, int]:
        """Return the CPU seconds and the bytes of I/O so far, and note the files that are open."""
        cpu, moved = 0.0, 0
        for process in _family(self._process):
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
        # The first look may come just after the item was given.
        if self._seconds and self._looks * _LOOK_SECONDS >= self._seconds:
            return Died(f"it hung, and had not ended after {self._seconds:g} s")
        self._looks += 1
        use = self._use()
        cpu = use[0]
        self._idle_looks = self._idle_looks + 1 if use == self._last_use else 0
        self._last_use = use
        if self._first_cpu is None:
            self._first_cpu = cpu
        if self._idle_looks * _LOOK_SECONDS > IDLE_SECONDS:
            return Died(f"it hung, and did nothing for {IDLE_SECONDS:.0f} s", is_idle=True)
        allowed = CPU_SECONDS + sum(self._sizes.values()) / _BYTES_PER_CPU_SECOND
        if cpu - self._first_cpu > allowed:
            return Died(f"it hung, and was still computing after {allowed:.0f} s")
        return None


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _serve(work: Callable[[Any], object], pipe: Connection, seconds: float | None) -> None:
    """Answer each request with its result, until the parent closes the pipe or dies."""
    global is_worker
    is_worker = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # uproot makes thousands of objects for each file, which the collector would walk too often.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = pipe.recv()
            if seconds:
                # This ends a hung worker even if its parent has been killed.
                signal.alarm(2 * int(seconds) + 10)
            try:
                result = work(request)
            except Exception as error:
                error.add_note(f"In a worker:\n{traceback.format_exc()}")
                result = _Raised(error)
            signal.alarm(0)
            pipe.send(result)


def serve_call() -> None:
    """Be the worker of `call`, whose pipe is the standard input."""

    def work(request: bytes) -> object:
        function, args = pickle.loads(request)
        return function(*args)

    _serve(work, Connection(0), None)


class _Worker:
    """A child process, the pipe to it, and the item that it is working on."""

    def __init__(self, pid: int, pipe: Connection, seconds: float | None) -> None:
        self._process, self.pipe, self._seconds = psutil.Process(pid), pipe, seconds
        self.items_given = 0

    def give(self, index: int, request: object) -> None:
        self.items_given += 1
        self.index, self.watchdog = index, _Watchdog(self._process, self._seconds)
        # If it is dead, reading says so.
        with contextlib.suppress(ConnectionError):
            self.pipe.send(request)

    def kill(self) -> None:
        for process in _family(self._process):
            with contextlib.suppress(psutil.Error):
                process.kill()

    def close(self) -> Died:
        """Wait for it to end, and say how it did."""
        self.pipe.close()
        try:
            status = int(self._process.wait(_DEATH_SECONDS) or 0)
        except psutil.TimeoutExpired:
            # Not even SIGKILL ends a process that waits for a dead mount, so do not wait again.
            self.kill()
            return Died("it hung, and would not end", is_idle=True)
        name = signal.strsignal(-status) if status < 0 else None
        return Died(name or f"exit status {status}", status)


def _most_workers() -> int:
    return min(len(os.sched_getaffinity(0)), MOST_WORKERS)


class _Pool:
    """Workers that share some items. Each has an item at all times.

    1. `start` makes a worker, which is given the next item whenever it answers.
    2. A worker that dies, or that its watchdog finds hung, is replaced.
    3. Its item is blamed if it was the worker's first. Otherwise an earlier item may have done the
       harm, so it is given to another worker.
    4. A worker for which no item is left goes to `release`.
    """

    def __init__(
        self,
        start: Callable[[list[Connection]], _Worker],
        requests: Sequence[object],
        release: Callable[[_Worker], object] = _Worker.close,
    ) -> None:
        self._start_worker, self._requests, self._release = start, requests, release
        self._waiting, self._size = deque(range(len(requests))), _most_workers()
        self._workers: dict[Any, _Worker] = {}
        self._results: dict[int, object] = {}
        self._looked = time.monotonic()

    def result(self, index: int) -> Any:
        while index not in self._results:
            while self._waiting and len(self._workers) < self._size:
                self._start(self._waiting.popleft())
            for pipe in wait(list(self._workers), _LOOK_SECONDS):
                self._receive(self._workers[pipe])
            self._kill_hung_workers()
        result = self._results.pop(index)
        if isinstance(result, _Raised):
            raise result.error
        return result

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
        for worker in self._workers.values():
            worker.close()

    def _start(self, index: int) -> None:
        # The worker inherits the mask, so that Ctrl-C is the parent's alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            worker = self._start_worker(list(self._workers))
            self._workers[worker.pipe] = worker
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        worker.give(index, self._requests[index])

    def _receive(self, worker: _Worker) -> None:
        try:
            self._results[worker.index] = worker.pipe.recv()
        except (EOFError, OSError):
            self._blame_or_repeat(worker, self._dismiss(worker))
            return
        if self._waiting:
            index = self._waiting.popleft()
            worker.give(index, self._requests[index])
        else:
            self._release(self._workers.pop(worker.pipe))

    def _kill_hung_workers(self) -> None:
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        for worker in list(self._workers.values()):
            if hung := worker.watchdog.look():
                worker.kill()
                self._dismiss(worker)
                self._blame_or_repeat(worker, hung)

    def _dismiss(self, worker: _Worker) -> Died:
        died = worker.close()
        del self._workers[worker.pipe]
        return died

    def _blame_or_repeat(self, worker: _Worker, died: Died) -> None:
        if worker.items_given == 1:
            self._results[worker.index] = died
        else:
            self._start(worker.index)


def results(
    function: Callable[[_Item], _Result], items: Sequence[_Item], seconds: float | None = None
) -> Generator[_Result | Died, None, None]:
    """Yield each item's result in order, or raise its error. This process calls nothing itself.

    The function may be called twice for an item, so it should only read. An item that takes longer
    than `seconds` has hung, even if it makes progress.
    """

    def fork(others: list[Connection]) -> _Worker:
        ours, theirs = Pipe()
        with theirs:
            if pid := os.fork():
                return _Worker(pid, ours, seconds)
            try:
                # With these closed, the parent's death ends the worker.
                for inherited in [ours, *others]:
                    inherited.close()
                _serve(lambda index: function(items[index]), theirs, seconds)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    with contextlib.closing(_Pool(fork, range(len(items)))) as pool:
        yield from map(pool.result, range(len(items)))


class _Interpreters:
    """The workers of `call`. One stays for later calls, since its start costs more than most."""

    def __init__(self) -> None:
        self.forget()
        # A forked child must not talk to its parent's workers.
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.idle: list[_Worker] = []
        self.seats = threading.Semaphore(_most_workers())

    def take(self, _: list[Connection]) -> _Worker:
        with contextlib.suppress(IndexError):
            return self.idle.pop()
        argv = [sys.executable, "-P", "-c", f"import {__name__} as m; m.serve_call()"]
        ours, theirs = Pipe()
        with theirs:
            as_input = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
            # In a group of its own, it is spared the signals that ask a job to commit and end.
            pid = os.posix_spawn(argv[0], argv, os.environ, file_actions=as_input, setpgroup=0)
        return _Worker(pid, ours, None)


_interpreters = _Interpreters()


def call(function: Callable[..., _Result], *args: object) -> _Result | Died:
    """Return the result of a module's function, or raise its error. Give it absolute paths.

    A forked worker would inherit the locks that other threads hold, and their pipes to the tools.
    As in `results`, the function may be called twice.
    """
    pool = _Pool(_interpreters.take, [pickle.dumps((function, args))], _interpreters.idle.append)
    with _interpreters.seats, contextlib.closing(pool):
        result: _Result | Died = pool.result(0)
        return result
