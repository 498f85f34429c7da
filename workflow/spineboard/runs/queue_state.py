"""Who has which file of a pool. Every node replays the same records, and so gets the same answer.

Files are known by numbers, and the lowest number goes first. The records are:

    open STAGE PACK FILES STEALS BEFORE BLOCKED   the blocked ones await the stage BEFORE, and
                                                  there is such a pair for each stage that it reads
    take STAGE PACK JOB NODE TOKEN                the node gets the next file, if there is one
    done STAGE FILE CPU_SECONDS                   the cost is null if part of the work was older
    held STAGE FILE                               this run has given up on it
    end STAGE JOB NODE                            its files are free again; null means every node
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

_COSTS_KEPT = 500


class WorkerId(NamedTuple):
    """One node of one Slurm job."""

    job: str
    node: str


class StageQueue:
    """One stage's files. Until it is settled, each is blocked, free or taken."""

    def __init__(self) -> None:
        self.steals = False
        self.unsettled: dict[str, set[int]] = defaultdict(set)
        self.blocked: set[int] = set()
        self.free: set[int] = set()
        self.taken: dict[int, WorkerId] = {}
        self.done: set[int] = set()
        self.held: set[int] = set()
        # The latest files' costs, and how many files each job has settled.
        self.costs: deque[tuple[int, float]] = deque(maxlen=_COSTS_KEPT)
        self.settled_by: Counter[str] = Counter()
        self._pack_of: dict[int, str] = {}
        # For each pack, and under None for all. They keep numbers that are no longer free.
        self._heaps: dict[str | None, list[int]] = defaultdict(list)

    def within_reach(self, pack: str, files: set[int]) -> set[int]:
        """Return those of the files that the pack's job may take."""
        return files if self.steals else files & self.unsettled[pack]

    def knows(self, file: int) -> bool:
        """Say whether the file is in a pack that is open, or is settled."""
        return file in self._pack_of or file in self.done or file in self.held

    def add(self, pack: str, files: Sequence[int], blocked: set[int]) -> None:
        """Open a pack, or add to one."""
        for file in files:
            if not self.knows(file):
                self._pack_of[file] = pack
                self.unsettled[pack].add(file)
                self.blocked.add(file) if file in blocked else self.release(file)

    def release(self, file: int) -> None:
        """Make a file free."""
        self.blocked.discard(file)
        self.taken.pop(file, None)
        self.free.add(file)
        heapq.heappush(self._heaps[self._pack_of[file]], file)
        heapq.heappush(self._heaps[None], file)

    def take(self, pack: str, taker: WorkerId) -> int | None:
        """Hand out the first free file of the pack, or failing that of any other."""
        for heap in [self._heaps[pack], self._heaps[None]][: 1 + self.steals]:
            while heap:
                if (file := heapq.heappop(heap)) in self.free:
                    self.free.remove(file)
                    self.taken[file] = taker
                    return file
        return None

    def settle(self, file: int, done: bool) -> None:
        """Note that no job of this run need look at the file again."""
        (self.done if done else self.held).add(file)
        self.blocked.discard(file)
        self.free.discard(file)
        if taker := self.taken.pop(file, None):
            self.settled_by[taker.job] += 1
        if pack := self._pack_of.get(file):
            self.unsettled[pack].discard(file)


class QueueState:
    """Every stage's shelf. `answers` gets the file of each `take` whose token is a key of it."""

    def __init__(self) -> None:
        self.shelves: dict[str, StageQueue] = defaultdict(StageQueue)
        self.answers: dict[str, int | None] = {}
        # The stages that read each stage, and those that each blocked file still awaits.
        self._readers: dict[str, set[str]] = defaultdict(set)
        self._awaits: dict[tuple[str, int], set[str]] = defaultdict(set)

    def apply(self, kind: str, stage: str, *fields: Any) -> None:
        """Replay one record."""
        getattr(self, f"_{kind}")(stage, *fields)

    def _open(self, stage: str, pack: str, files: list[int], steals: bool, *pairs: Any) -> None:
        shelf, waiting, lost = self.shelves[stage], set(), set()
        shelf.steals = steals
        for before, blocked in zip(pairs[::2], pairs[1::2], strict=True):
            if before is None:
                continue
            self._readers[before].add(stage)
            upstream = self.shelves[before]
            waiting |= (own := set(blocked) - upstream.done)
            lost |= own & upstream.held
            for file in own:
                self._awaits[stage, file].add(before)
        shelf.add(pack, files, waiting)
        for file in lost:
            self._held(stage, file)

    def _take(self, stage: str, pack: str, job: str, node: str, token: str) -> None:
        file = self.shelves[stage].take(pack, WorkerId(job, node))
        if token in self.answers:
            self.answers[token] = file

    def _waiting_for(self, stage: str, file: int) -> list[str]:
        blocked = (each for each in self._readers[stage] if file in self.shelves[each].blocked)
        return [each for each in blocked if stage in self._awaits[each, file]]

    def _done(self, stage: str, file: int, cpu_seconds: float | None) -> None:
        shelf = self.shelves[stage]
        shelf.settle(file, done=True)
        if cpu_seconds is not None:
            shelf.costs.append((file, cpu_seconds))
        for after in self._waiting_for(stage, file):
            self._awaits[after, file].remove(stage)
            if not self._awaits[after, file]:
                del self._awaits[after, file]
                self.shelves[after].release(file)

    def _held(self, stage: str, file: int) -> None:
        self.shelves[stage].settle(file, done=False)
        for after in self._waiting_for(stage, file):
            self._held(after, file)

    def _end(self, stage: str, job: str, node: str | None) -> None:
        shelf = self.shelves[stage]
        for file, taker in list(shelf.taken.items()):
            if taker.job == job and node in (None, taker.node):
                shelf.release(file)
