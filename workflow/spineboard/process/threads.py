"""Give the tools that one thread of ours starts their share of the CPUs."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar

# These libraries fail, or only slow down, with more threads.
MOST = 64
_CAPPED = ("NUMBA", "OPENBLAS", "GOTO", "NUMEXPR")
_UNCAPPED = ("OMP", "MKL")
_threads: ContextVar[Callable[[], int] | None] = ContextVar("threads", default=None)


@contextlib.contextmanager
def share(cpus: Collection[int], threads: Callable[[], int]) -> Iterator[None]:
    """Linux keeps an affinity for each thread, and a child takes that of its parent thread."""
    before, token = os.sched_getaffinity(0), _threads.set(threads)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
        _threads.reset(token)


def variables() -> dict[str, str]:
    """Return what sizes each library's pool. Outside `share`, the pools are left alone."""
    if (ask := _threads.get()) is None:
        return {}
    threads = max(1, ask())
    counts = dict.fromkeys(_UNCAPPED, threads) | dict.fromkeys(_CAPPED, min(threads, MOST))
    return {f"{library}_NUM_THREADS": str(count) for library, count in counts.items()}
