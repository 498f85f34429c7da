"""A job's queue when its files come from the run's pool, one at a time."""

import contextlib
import os
import threading
import time
from collections.abc import Callable

from spineboard.campaign.layout import InputFile
from spineboard.core.host import node_name
from spineboard.node.health import GpuHealth
from spineboard.runs.queue_state import WorkerId
from spineboard.runs.work_queue import WorkQueue
from spineboard.worker.gpu_assignment import Dispatch

# How long a node with nothing to do waits for the stage before to finish another file.
PATIENCE_SECONDS = 30.0
# A node's idle slots read the log this often between them.
_LOOK_SECONDS = 1.0


class PooledDispatch(Dispatch):
    """`on_take` gets each file that it takes, and whether an earlier run failed on it."""

    def __init__(
        self,
        pool: WorkQueue,
        stage: str,
        pack: str,
        gpus: GpuHealth,
        on_take: Callable[[InputFile, bool], None],
        ending: Callable[[], bool],
    ) -> None:
        super().__init__([], gpus)
        self._pool, self._stage, self._pack = pool, stage, pack
        self._on_take, self._ending = on_take, ending
        self._shelf = pool.board.shelves[stage]
        self._me = WorkerId(os.environ.get("SLURM_JOB_ID", ""), node_name())
        # Each file's number, and when it was taken.
        self._mine: dict[str, tuple[int, float]] = {}
        # The threads that are at work on a file, and when there last was one.
        self._working: set[int] = set()
        self._active_at = time.monotonic()

    def _counts(self) -> tuple[int, int]:
        """Return how many files it could take now, and how many more it is worth waiting for."""
        with self._pool.lock:
            self._pool.refresh(_LOOK_SECONDS)
            shelf, pack = self._shelf, self._pack
            patient = self._working or time.monotonic() - self._active_at < PATIENCE_SECONDS
            coming = len(shelf.within_reach(pack, shelf.blocked)) if patient else 0
            return len(shelf.within_reach(pack, shelf.free)), coming

    def __len__(self) -> int:
        return super().__len__() + sum(self._counts())

    def rest(self) -> None:
        with self._pool.lock:
            if threading.get_ident() in self._working:
                self._working.remove(threading.get_ident())
                self._active_at = time.monotonic()

    def take(self, gpu: str | None) -> InputFile | None:
        self.rest()
        while not (self._ending() or self._is_over(gpu)):
            if file := super().take(gpu) or self._claim():
                self._working.add(threading.get_ident())
                return file
            free, coming = self._counts()
            if not (free or coming):
                break
            time.sleep(_LOOK_SECONDS / 4)
        return None

    def _claim(self) -> InputFile | None:
        with self._pool.lock:
            if not self._counts()[0]:
                return None
            if (number := self._pool.take(self._stage, self._pack, self._me)) is None:
                return None
            file, failed_before = self._pool.file(number)
            self._mine[file.name] = number, time.monotonic()
            self._on_take(file, failed_before)
            return file

    def _tell(self, kind: str, *fields: object) -> None:
        # If this is lost, the file is freed when the job ends, and looked at again.
        with contextlib.suppress(OSError):
            self._pool.tell([kind, self._stage, *fields])

    def finished(self, name: str, cpus: float | None = None) -> None:
        super().finished(name)
        if mine := self._mine.pop(name, None):
            number, since = mine
            self._tell("done", number, cpus and round(cpus * (time.monotonic() - since), 3))

    def held(self, name: str) -> None:
        if mine := self._mine.pop(name, None):
            self._tell("held", mine[0])

    def close(self) -> None:
        if self._mine:
            self._tell("end", *self._me)
