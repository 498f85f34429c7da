"""Let a job's slots share the host's memory and their GPUs, or leave them to one slot."""

import threading
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from itertools import takewhile

from spineboard.core.journal_records import Usage
from spineboard.node.health import GpuHealth
from spineboard.node.per_gpu import Sharing
from spineboard.process.watchdog import YOUNG_BATCHES

_TICK = 0.2


class Exclusivity(IntEnum):
    """The memory that a slot has to itself. Each includes the one before."""

    NONE = 0
    GPU = 1
    HOST = 2


class MemoryLock:
    """Who may use the memory of a job's host and GPUs. Its `Slot`s do all the work.

    1. A slot enters before each plan. Ordinary work claims nothing, and only needs room.
    2. A trial that may have failed for want of memory claims its GPU, or the whole host.
    3. The slots in its way finish their batch, end their processes and wait behind it.
    4. A slot that is between files only rests, and a neighbour may end its warm process.

    Nobody waits while holding memory, and waiters go in turn. So there is no deadlock, and no
    slot waits for ever.
    """

    def __init__(
        self, slots: int = 1, gpus: GpuHealth | None = None, sharing: Sharing | None = None
    ) -> None:
        self.gpus, self.sharing = gpus or GpuHealth(), sharing
        # Each slot's GPU.
        self.layout: Sequence[str | None] = ()
        # How many slots may hold memory at once.
        self.room = self._slots = slots
        self.changed = threading.Condition()
        self.holders: dict[Slot, Exclusivity] = {}
        self.waiters: dict[Slot, Exclusivity] = {}
        # The numbers of the slots that have ended, whose room passes on.
        self.ended: list[int] = []

    @property
    def short_of_memory(self) -> bool:
        """Whether the host has proved too small for all the slots."""
        return self.room < self._slots


class Slot:
    """One of the files that a job runs at once: its GPU, and its hold on the `MemoryLock`."""

    def __init__(
        self, lock: MemoryLock | None = None, number: int = 0, gpu: str | None = None
    ) -> None:
        self._lock, self.number, self.gpu = lock or MemoryLock(), number, gpu
        self.gpus = self._lock.gpus
        # Ends the slot's processes. It is set only while the slot rests.
        self._evict: Callable[[], None] | None = None
        self._room_before: int | None = None
        # Since it last entered: the most slots on the host, and on its GPU.
        self.most_on_host = self.most_on_gpu = 1
        # Its process's batches, and the warm processes on its GPU when the latest began.
        self._batches = 0
        self._crowd: int | None = None

    def _same_gpu(self, other: "Slot") -> bool:
        return other is not self and self.gpu is not None and self.gpu == other.gpu

    def _clashes(self, claim: Exclusivity, others: dict["Slot", Exclusivity]) -> list["Slot"]:
        return [
            other
            for other, theirs in others.items()
            if (other is not self and Exclusivity.HOST in (claim, theirs))
            or (self._same_gpu(other) and Exclusivity.GPU in (claim, theirs))
        ]

    @property
    def _neighbours(self) -> list["Slot"]:
        return list(filter(self._same_gpu, self._lock.holders))

    @property
    def _rank(self) -> int:
        """How many slots of its GPU come before it."""
        before = enumerate(self._lock.layout[: self.number])
        return sum(gpu == self.gpu and at not in self._lock.ended for at, gpu in before)

    @property
    def _is_beyond_room(self) -> bool:
        lock, number = self._lock, self.number
        if number < lock.room:
            return False
        ended_before_it = sum(other < number for other in lock.ended)
        return number - ended_before_it >= lock.room

    @property
    def spare(self) -> bool:
        """Whether the job has no room or no use for this slot, so that it should start no file."""
        sharing = self._lock.sharing
        return self._is_beyond_room or bool(sharing and self._rank >= sharing.level)

    @property
    def _must_leave(self) -> bool:
        lock = self._lock
        if self._is_beyond_room and len(lock.holders) > lock.room:
            return True
        sharing = lock.sharing
        return bool(sharing and min(self._rank, len(self._neighbours)) >= sharing.limit)

    @property
    def sharers(self) -> int:
        """Among how many `per_gpu` divides the loader workers and threads of its GPU."""
        lock = self._lock
        return min(lock.sharing.level, lock.layout.count(self.gpu)) if lock.sharing else 1

    @property
    def is_measured(self) -> bool:
        """Whether the tool should report its memory with each batch."""
        return bool(self._lock.sharing and self._lock.sharing.measures)

    def _warm_crowd(self) -> int | None:
        crowd = [self, *self._neighbours]
        return len(crowd) if all(slot._batches >= YOUNG_BATCHES for slot in crowd) else None

    def begin_process(self) -> None:
        """Note that a new process starts, whose first batches say nothing of its speed."""
        self._batches = 0

    def begin_batch(self) -> None:
        """Note who shares the GPU as a batch begins."""
        if self.is_measured:
            with self._lock.changed:
                self._crowd = self._warm_crowd()

    def end_batch(self, kind: Hashable | None, seconds_per_event: float, usage: Usage) -> None:
        """Pass on what a batch took. One of no `kind` was not ordinary work."""
        lock = self._lock
        with lock.changed:
            crowd, level = self._warm_crowd(), self.sharers
            self._batches += 1
            if lock.sharing and kind and crowd and crowd == self._crowd:
                lock.sharing.saw(crowd, len(set(lock.layout)), kind, seconds_per_event, usage)
            if level != self.sharers:
                lock.changed.notify_all()

    def ran_out_of_memory(self) -> None:
        """Let `per_gpu` know that the GPU or the host was too small for this crowd."""
        with self._lock.changed:
            if self._lock.sharing:
                self._lock.sharing.ran_out(self.most_on_gpu)

    def stand_by(self, seconds: float) -> None:
        """Wait as a spare slot, until something changes in the lock."""
        with self._lock.changed:
            self._evict_if_resting()
            if self.spare:
                self._lock.changed.wait(seconds)

    def in_the_way(self) -> bool:
        """Say whether the slot should finish its batch and leave."""
        lock = self._lock
        with lock.changed:
            if lock.holders.get(self):
                return False
            return self._must_leave or bool(self._clashes(Exclusivity.NONE, lock.waiters))

    def _may_enter(self, claim: Exclusivity) -> bool:
        lock = self._lock
        if Exclusivity.NONE < claim <= lock.holders.get(self, Exclusivity.NONE):
            return True
        ahead = dict(takewhile(lambda waiter: waiter[0] is not self, lock.waiters.items()))
        if self._clashes(claim, ahead):
            return False
        if not all(other._evict_if_resting() for other in self._clashes(claim, lock.holders)):
            return False
        if self in lock.holders and not self._evict:
            return not self._must_leave
        if lock.sharing:
            room = lock.sharing.limit - sum(map(self._same_gpu, ahead))
            if not self._find_room(self._neighbours, room):
                return False
        others = [other for other in lock.holders if other is not self]
        return self._find_room(others, lock.room - len(ahead))

    @staticmethod
    def _find_room(others: list["Slot"], room: int) -> bool:
        excess = len(others) + 1 - room
        for other in others:
            if excess > 0 and other._evict_if_resting():
                excess -= 1
        return excess <= 0

    def _evict_if_resting(self) -> bool:
        """End the processes of a resting slot, and say whether it was resting."""
        if not self._evict:
            return False
        self._evict()
        self.leave()
        return True

    def try_enter(self, claim: Exclusivity) -> bool:
        """Begin a piece of work. If that is refused, free the memory and `wait`."""
        lock = self._lock
        with lock.changed:
            allowed, self._evict = self._may_enter(claim), None
            if not allowed:
                return False
            if claim < lock.holders.get(self, Exclusivity.NONE):
                lock.changed.notify_all()
            lock.holders[self] = claim
            self.most_on_host = self.most_on_gpu = 1
            for holder in lock.holders:
                holder.most_on_host = max(holder.most_on_host, len(lock.holders))
            crowd = [self, *self._neighbours]
            for holder in crowd:
                holder.most_on_gpu = max(holder.most_on_gpu, len(crowd))
            return True

    def wait(self, claim: Exclusivity, stop: threading.Event) -> None:
        """Leave, with the memory freed, and return once the slot has entered or is to stop."""
        lock = self._lock
        with lock.changed:
            self.leave()
            lock.waiters[self] = claim
            try:
                while not stop.is_set() and not self.try_enter(claim):
                    lock.changed.wait(_TICK)
            finally:
                del lock.waiters[self]

    def rest(self, evict: Callable[[], None]) -> None:
        """End a file. Until the next, any thread may call `evict` to free the memory."""
        with self._lock.changed:
            self._room_before = None
            if self in self._lock.holders:
                self._lock.holders[self], self._evict = Exclusivity.NONE, evict
                self._lock.changed.notify_all()

    def leave(self) -> None:
        """Give up the lock. The slot's memory is free."""
        with self._lock.changed:
            self._evict = None
            if self._lock.holders.pop(self, None) is not None:
                self._lock.changed.notify_all()

    def begin(self) -> None:
        """Take this slot's place back, if it had ended."""
        with self._lock.changed:
            if self.number in self._lock.ended:
                self._lock.ended.remove(self.number)

    def end(self) -> None:
        """Leave, so that a spare slot takes this one's place."""
        with self._lock.changed:
            self._lock.ended.append(self.number)
            self.leave()
            self._lock.changed.notify_all()

    def vacate(self) -> None:
        """End the processes that a resting slot has kept warm."""
        with self._lock.changed:
            self._evict_if_resting()

    def ran_out_of_host_memory(self) -> int:
        """Return how many slots run at once from now on."""
        lock = self._lock
        with lock.changed:
            if self.most_on_host > 1:
                # Slots that die together saw the same crowd, so they count once.
                fewer = self.most_on_host * 3 // 4
                if fewer < lock.room:
                    self._room_before, lock.room = lock.room, fewer
            elif self._room_before:
                # It does not fit even alone, so the number of slots was not the cause.
                lock.room, self._room_before = self._room_before, None
            return lock.room
