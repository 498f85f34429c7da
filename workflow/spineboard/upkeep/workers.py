"""Map a function over files in forked processes, any of which a damaged file may crash.

The standard library's pools hang, or fail every task, when one of their processes dies.
"""

import contextlib
import gc
import multiprocessing
import os
import resource
import signal
from collections.abc import Callable, Generator, Iterable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, TypeVar

# Login nodes are shared.
MOST_WORKERS = 8
FEWEST_FILES = 8
_DEATH_SECONDS = 5
_OBJECTS_BETWEEN_COLLECTIONS = 20_000

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Died(NamedTuple):
    """An item ended a process that had seen no other. `how` is a signal or an exit status."""

    how: str


class _Raised:
    """Errors do not all survive pickling, so the parent makes the call again."""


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
            except Exception:
                result = _Raised()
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

    def give(self, at: int) -> None:
        self.given, self.at = self.given + 1, at
        # If it is dead, reading says so.
        with contextlib.suppress(ConnectionError):
            self.pipe.send(at)

    def kill(self) -> None:
        self._process.kill()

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

    def _hear(self, worker: _Worker) -> None:
        try:
            self._results[worker.at] = worker.pipe.recv()
        except (EOFError, OSError):
            died = self._dismiss(worker)
            if worker.given == 1:
                self._results[worker.at] = died
            else:
                # An earlier item may have done the harm.
                self._start(worker.at)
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
            for pipe in wait(list(self._workers)):
                self._hear(self._workers[pipe])
        result = self._results.pop(at)
        return self._call(at) if isinstance(result, _Raised) else result

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
        for worker in self._workers.values():
            worker.close()


def results(
    function: Callable[[_Item], _Result], items: Sequence[_Item]
) -> Generator[_Result | Died, None, None]:
    """Yield each item's result, in order. The function only reads, so it may be called twice."""
    if len(items) < FEWEST_FILES:
        yield from map(function, items)
        return
    size = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    with contextlib.closing(_Pool(lambda at: function(items[at]), len(items), size)) as pool:
        yield from map(pool.result, range(len(items)))
