"""Let a job's slots share the host's memory and their GPUs, or leave them to one slot."""

import threading
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum

from spineboard.node.health import Counts, GpuHealth
from spineboard.node.per_gpu import Sharing, Usage
from spineboard.process.watchdog import YOUNG_BATCHES

_TICK = 0.2


class Exclusivity(IntEnum):
    """The memory that a slot has to itself. Each includes the one before."""

    NONE = 0
    GPU = 1
    HOST = 2


class MemoryLock:
    """What the seats of one job share.

    Nobody waits while holding memory, and waiters go in turn. So there is no deadlock, and no
    seat waits for ever.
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
    """One slot's place at the gate. Between files its warm process may be ended by a neighbour."""

    def __init__(
        self, gate: MemoryLock | None = None, number: int = 0, gpu: str | None = None
    ) -> None:
        self._gate, self.number, self.gpu = gate or MemoryLock(), number, gpu
        # Ends the slot's processes. It is set only while the slot rests.
        self._evict: Callable[[], None] | None = None
        self._room_before: int | None = None
        # Since it last entered: the most slots on the host, and on its GPU.
        self.most_on_host = self.most_on_gpu = 1
        # Its process's batches, and the warm processes on its GPU when the latest began.
        self._batches = 0
        self._crowd: int | None = None

    def count(self, name: str, passes: int, crashes: int) -> None:
        """Tell how many of a file's batches passed here, and how many crashes did not repeat."""
        self._gate.gpus.count(self.gpu, name, (passes, crashes))

    def record(self, name: str) -> Counts:
        """Return how this GPU or host has fared on all files but this one."""
        return self._gate.gpus.record(self.gpu, without=name)

    @property
    def rivals(self) -> Counts:
        """How the job's other GPUs have fared."""
        return self._gate.gpus.rivals(self.gpu)

    @property
    def other_gpu(self) -> bool:
        """Whether the job could take a file to another GPU."""
        return bool(self._gate.gpus.others(self.gpu))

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
        return list(filter(self._same_gpu, self._gate.holders))

    @property
    def _rank(self) -> int:
        """How many slots of its GPU come before it."""
        before = enumerate(self._gate.layout[: self.number])
        return sum(gpu == self.gpu and at not in self._gate.ended for at, gpu in before)

    @property
    def _past_the_room(self) -> bool:
        gate, number = self._gate, self.number
        return number >= gate.room and number - sum(n < number for n in gate.ended) >= gate.room

    @property
    def spare(self) -> bool:
        """Whether the job has no room or no use for this slot, so that it should start no file."""
        sharing = self._gate.sharing
        return self._past_the_room or bool(sharing and self._rank >= sharing.level)

    @property
    def _must_leave(self) -> bool:
        gate = self._gate
        if self._past_the_room and len(gate.holders) > gate.room:
            return True
        sharing = gate.sharing
        return bool(sharing and min(self._rank, len(self._neighbours)) >= sharing.limit)

    @property
    def sharers(self) -> int:
        """Among how many `per_gpu` divides the loader workers and threads of its GPU."""
        gate = self._gate
        return min(gate.sharing.level, gate.layout.count(self.gpu)) if gate.sharing else 1

    @property
    def is_measured(self) -> bool:
        """Whether the tool should report its memory with each batch."""
        return bool(self._gate.sharing and self._gate.sharing.measures)

    def _warm_crowd(self) -> int | None:
        crowd = [self, *self._neighbours]
        return len(crowd) if all(seat._batches >= YOUNG_BATCHES for seat in crowd) else None

    def begin_process(self) -> None:
        """Note that a new process starts, whose first batches say nothing of its speed."""
        self._batches = 0

    def begin_batch(self) -> None:
        """Note who shares the GPU as a batch begins."""
        if self.is_measured:
            with self._gate.changed:
                self._crowd = self._warm_crowd()

    def end_batch(self, kind: Hashable | None, seconds_per_event: float, usage: Usage) -> None:
        """Pass on what a batch took. One of no `kind` was not ordinary work."""
        gate = self._gate
        with gate.changed:
            crowd, level = self._warm_crowd(), self.sharers
            self._batches += 1
            if gate.sharing and kind and crowd and crowd == self._crowd:
                gate.sharing.saw(crowd, len(set(gate.layout)), kind, seconds_per_event, usage)
            if level != self.sharers:
                gate.changed.notify_all()

    def ran_out_of_memory(self) -> None:
        """Tell `per_gpu` that the GPU or the host was too small for this crowd."""
        with self._gate.changed:
            if self._gate.sharing:
                self._gate.sharing.ran_out(self.most_on_gpu)

    def stand_by(self, seconds: float) -> None:
        """Wait as a spare slot, until something changes at the gate."""
        with self._gate.changed:
            self._give_way()
            if self.spare:
                self._gate.changed.wait(seconds)

    def in_the_way(self) -> bool:
        """Say whether the slot should finish its batch and leave."""
        gate = self._gate
        with gate.changed:
            if gate.holders.get(self):
                return False
            return self._must_leave or bool(self._clashes(Exclusivity.NONE, gate.waiters))

    def _may_enter(self, claim: Exclusivity) -> bool:
        gate = self._gate
        if Exclusivity.NONE < claim <= gate.holders.get(self, Exclusivity.NONE):
            return True
        ahead: dict[Slot, Exclusivity] = {}
        for waiter, theirs in gate.waiters.items():
            if waiter is self:
                break
            ahead[waiter] = theirs
        if self._clashes(claim, ahead):
            return False
        if not all(other._give_way() for other in self._clashes(claim, gate.holders)):
            return False
        if self in gate.holders and not self._evict:
            return not self._must_leave
        if gate.sharing:
            room = gate.sharing.limit - sum(map(self._same_gpu, ahead))
            if not self._find_room(self._neighbours, room):
                return False
        others = [other for other in gate.holders if other is not self]
        return self._find_room(others, gate.room - len(ahead))

    @staticmethod
    def _find_room(others: list["Slot"], room: int) -> bool:
        excess = len(others) + 1 - room
        for other in others:
            if excess > 0 and other._give_way():
                excess -= 1
        return excess <= 0

    def _give_way(self) -> bool:
        """End the processes of a resting slot, and say whether it was resting."""
        if not self._evict:
            return False
        self._evict()
        self.leave()
        return True

    def try_enter(self, claim: Exclusivity) -> bool:
        """Begin a piece of work. If that is refused, free the memory and `wait`."""
        gate = self._gate
        with gate.changed:
            allowed, self._evict = self._may_enter(claim), None
            if not allowed:
                return False
            if claim < gate.holders.get(self, Exclusivity.NONE):
                gate.changed.notify_all()
            gate.holders[self] = claim
            self.most_on_host = self.most_on_gpu = 1
            for holder in gate.holders:
                holder.most_on_host = max(holder.most_on_host, len(gate.holders))
            for holder in (crowd := [self, *self._neighbours]):
                holder.most_on_gpu = max(holder.most_on_gpu, len(crowd))
            return True

    def wait(self, claim: Exclusivity, stop: threading.Event) -> None:
        """Leave, with the memory freed, and return once the slot has entered or is to stop."""
        gate = self._gate
        with gate.changed:
            self.leave()
            gate.waiters[self] = claim
            try:
                while not stop.is_set() and not self.try_enter(claim):
                    gate.changed.wait(_TICK)
            finally:
                del gate.waiters[self]

    def rest(self, evict: Callable[[], None]) -> None:
        """End a file. Until the next, any thread may call `evict` to free the memory."""
        with self._gate.changed:
            self._room_before = None
            if self in self._gate.holders:
                self._gate.holders[self], self._evict = Exclusivity.NONE, evict
                self._gate.changed.notify_all()

    def leave(self) -> None:
        """Give up the place. The slot's memory is free."""
        with self._gate.changed:
            self._evict = None
            if self._gate.holders.pop(self, None) is not None:
                self._gate.changed.notify_all()

    def end(self) -> None:
        """Leave for good, so that a spare slot takes this one's place."""
        with self._gate.changed:
            self._gate.ended.append(self.number)
            self.leave()
            self._gate.changed.notify_all()

    def vacate(self) -> None:
        """End the processes that a resting slot has kept warm."""
        with self._gate.changed:
            self._give_way()

    def ran_out_of_host_memory(self) -> int:
        """Return how many slots run at once from now on."""
        gate = self._gate
        with gate.changed:
            if self.most_on_host > 1:
                # Slots that die together saw the same crowd, so they count once.
                fewer = self.most_on_host * 3 // 4
                if fewer < gate.room:
                    self._room_before, gate.room = gate.room, fewer
            elif self._room_before:
                # It does not fit even alone, so the number of slots was not the cause.
                gate.room, self._room_before = self._room_before, None
            return gate.room
