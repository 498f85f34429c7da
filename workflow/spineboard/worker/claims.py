"""A node's side of the work queue: which file it takes next, and what it says of each."""

import contextlib
import math
import os
import random
import threading
import time
from collections import deque
from typing import NamedTuple

from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import SetupError
from spineboard.core.host import node_name
from spineboard.runs.folder import PackedFile, Run
from spineboard.runs.heartbeat import nodes_of_job
from spineboard.runs.queue import (
    FREE,
    SETTLED,
    Notice,
    PackQueue,
    QueueEntry,
    QueueState,
    WorkQueue,
)

# How long a node with nothing to do waits for the stage before to finish another file.
PATIENCE_SECONDS = 30.0
# An idle node lists the queue again after this long, and later for each pack that it lists.
_LOOK_SECONDS, _SECONDS_PER_PACK = 1.0, 0.05
# A node with files of its own waits this much longer. A large one may be given back to its pack.
_BUSY_LOOK_SECONDS = 10.0
# Listing this many files costs about as much as one rename that fails.
_FILES_PER_MISS = 2000
# Large files must go first, or the last jobs wait for one with their other slots idle. But to find
# the very largest, a node would list every busy pack for each file. This share of it will do.
_LARGE_ENOUGH = 0.8


class Claim(NamedTuple):
    """A file that this node has taken."""

    queue: PackQueue
    number: int
    # Whether it has met trouble in an earlier job of this run.
    is_second_try: bool
    since: float

    @property
    def packed(self) -> PackedFile:
        """The file."""
        return self.queue.pack.files[self.number]


class Claims:
    """Takes files for one node of a pack's job. Any thread may call it.

    It takes the pack's own files first. If the pack is shared, it goes on with the largest files
    of the stage's other packs, and waits a little for those that the stage before still has.
    """

    def __init__(self, run: Run, pack: str) -> None:
        self._queue, self._lock = WorkQueue(run), threading.RLock()
        self.own = self._queue[pack]
        self._taken = QueueEntry(QueueState.TAKEN, pack, node=node_name())
        self._nodes, self._rank = nodes_of_job(), int(os.environ.get("SLURM_NODEID") or 0)
        # The files that could start, as each pack was last listed.
        self._ready: dict[PackQueue, deque[int]] = {}
        self._next_look = -math.inf
        self._notices: set[Notice] = set()
        # The files that it has taken and not settled, by name.
        self.open: dict[str, Claim] = {}
        self._troubled: set[str] = set()
        # The slots that are at work on a file, and when there last was one.
        self._working: set[int] = set()
        self._active_at = time.monotonic()

    def _list(self, names: list[str]) -> None:
        try:
            packs = self._queue.refresh(names)
        except SetupError:
            # The queue is deleted. That is no file's fault: they finish, and then the job says so.
            self._ready.clear()
            return
        for queue in packs:
            # Each node of a job has its own share. It then helps in an order of its own.
            share = [number for number in queue.ready if number % self._nodes == self._rank]
            rest = [number for number in queue.ready if number % self._nodes != self._rank]
            random.Random(self._rank).shuffle(rest)
            self._ready[queue] = deque(share + rest)

    def _look_if_due(self) -> None:
        """Look for more files, but seldom, since that is on the shared disk."""
        wait = _BUSY_LOOK_SECONDS if self._ready.get(self.own) else 0
        if time.monotonic() < self._next_look + wait:
            return
        names = self._worth_a_look() if self.own.pack.shared else [self.own.pack.name]
        self._list(names)
        self._next_look = time.monotonic() + _LOOK_SECONDS + _SECONDS_PER_PACK * len(names)

    def _worth_a_look(self) -> list[str]:
        """Return the packs of the stage that may have files which it does not know of."""
        unread = self._queue.notices(self.own.pack.stage) - self._notices
        # Other packs can wait until its own is used up.
        if self._ready.get(self.own):
            unread = {notice for notice in unread if notice.pack == self.own.pack.name}
        self._notices |= unread
        names = {notice.pack for notice in unread}
        if not any(self._ready.values()):
            names.update(queue.pack.name for queue in self._ready if queue.waiting)
        return sorted(names)

    def available(self) -> int:
        """Return how many files it could take now, or thinks worth waiting for."""
        with self._lock:
            self._look_if_due()
            count = sum(map(len, self._ready.values()))
            is_patient = self._working or time.monotonic() - self._active_at < PATIENCE_SECONDS
            # Any other pack's job starts only when the stage before has ended.
            if self.own.pack.shared and is_patient:
                count += sum(len(queue.waiting) for queue in self._ready)
            return count

    def take(self) -> InputFile | None:
        """Claim the next file, if one can start now."""
        with self._lock:
            self._look_if_due()
            while queue := self._next_pack():
                if file := self._take_from(queue):
                    return file
                self._look_if_due()
            return None

    def _next_pack(self) -> PackQueue | None:
        if self._ready.get(self.own):
            return self.own
        others = [queue for queue, ready in self._ready.items() if ready]
        return max(others, key=self._next_size, default=None)

    def _next_size(self, queue: PackQueue) -> int:
        ready = self._ready.get(queue)
        return queue.pack.files[ready[0]].size if ready else 0

    def _take_from(self, queue: PackQueue) -> InputFile | None:
        misses = 0
        while self._ready.get(queue):
            number = self._ready[queue].popleft()
            state = queue.state(number)
            is_free = state in (QueueState.FREE, QueueState.AGAIN)
            if is_free and queue.move(number, self._taken):
                claim = Claim(queue, number, state is QueueState.AGAIN, time.monotonic())
                self.open[claim.packed.file.name] = claim
                return claim.packed.file
            # Another node was quicker, and may have taken many more.
            misses += 1
            if misses == 1 + len(queue.pack.files) // _FILES_PER_MISS:
                self._list([queue.pack.name])
                best = self._next_pack() or queue
                if self._next_size(queue) < _LARGE_ENOUGH * self._next_size(best):
                    break
        return None

    def put_largest_first(self) -> None:
        """Let the pack's largest file go next, since it is the least likely to be sparse."""
        with self._lock:
            if ready := self._ready.get(self.own):
                largest = max(ready, key=lambda number: self.own.pack.files[number].size)
                ready.remove(largest)
                ready.appendleft(largest)

    def begin_work(self) -> None:
        """Note that the calling slot has a file."""
        with self._lock:
            self._working.add(threading.get_ident())

    def end_work(self) -> None:
        """Note that the calling slot has none."""
        with self._lock:
            if threading.get_ident() in self._working:
                self._working.remove(threading.get_ident())
                self._active_at = time.monotonic()

    def finish(self, name: str, cpus: float | None = None) -> None:
        """Note that a file is done. `cpus` is its slot's share, if it was all done here."""
        if claim := self.open.get(name):
            cost = round(cpus * (time.monotonic() - claim.since), 3) if cpus else None
            self._settle(name, QueueEntry(QueueState.DONE, self._taken.job, cost))

    def hold(self, name: str) -> None:
        """Note that the run has given up on a file."""
        if name in self.open:
            self._settle(name, QueueEntry(QueueState.HELD, self._taken.job))

    def _settle(self, name: str, entry: QueueEntry) -> None:
        # If the storage fails, the file counts as left, and the next submission looks at it again.
        with self._lock, contextlib.suppress(OSError, SetupError):
            queue, number = self.open[name].queue, self.open[name].number
            if queue.state(number) not in SETTLED and not queue.move(number, entry):
                # The controller has taken this node for lost, and freed the file.
                queue.read()
                if queue.state(number) not in SETTLED:
                    queue.move(number, entry)
            del self.open[name]

    def note_trouble(self, name: str) -> None:
        """Let a file have its second try in another job."""
        self._troubled.add(name)

    def release(self) -> set[str]:
        """Free the files that are not settled, and return the names of all that this job leaves."""
        with self._lock:
            left = set(self.open)
            with contextlib.suppress(OSError, SetupError):
                for name, claim in self.open.items():
                    again = claim.is_second_try or name in self._troubled
                    if claim.queue.entries[claim.number] == self._taken:
                        claim.queue.move(
                            claim.number, QueueEntry(QueueState.AGAIN) if again else FREE
                        )
                for queue in {claim.queue for claim in self.open.values()}:
                    queue.announce()
                if not self.own.pack.shared:
                    self._queue.refresh([self.own.pack.name])
                    left |= {self.own.pack.files[number].file.name for number in self.own.ready}
            return left
