"""How many processes share a GPU: one more while that pays and fits, and one fewer when not.

The `MemoryLock` asks a `Sharing`. For `per_gpu: auto` that is an `AutoSharing`, which gives the
job's measurements to a `PerGpuSearch`. The search itself knows no clock and no machine.
"""

import logging
import math
import os
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import psutil
from typing_extensions import TypedDict

from spineboard.core import formatting, stored
from spineboard.core.journal_records import Usage

logger = logging.getLogger(__name__)

MOST = 8
# A further process must add this much throughput, since it also adds a start and its memory.
GAIN = 1.05
# Processes are added up to the first share of a memory, and taken away past the second.
SAFE, TIGHT = 0.8, 0.9
# A time is known once its relative error is this small, which the second count always counts as.
_ERROR, _FEWEST, _PLENTY = 0.04, 8, 200
# A trial that promises this gain can be judged against a time with this error.
_CLEAR_GAIN, _ROUGH_ERROR = 1.5, 0.12
# How long a number stands before the next is tried, since the files and the node change.
REST_SECONDS = 600.0
_PEAKS_KEPT = 1000

_Groups = dict[Hashable, list[float]]


class Memory(NamedTuple):
    """What the processes of one GPU may use between them, and what one of them takes, in bytes."""

    room: float
    per_process: float


class BatchTiming(NamedTuple):
    """An ordinary batch, which ran beside the same warm processes from its start to its end."""

    # The processes on its GPU, its own included.
    crowd: int
    # Batches of one kind would take about as long as each other.
    kind: Hashable
    seconds_per_event: float
    memories: dict[str, Memory]
    # Of its time. It bounds the GPU's share from above, but in a crowd it includes the waiting.
    model_share: float = 1


def throughput(crowd: int, model_share: float) -> float:
    """Return how many times one process's work these do, if their models must take turns."""
    return crowd / max(1, crowd * model_share)


def _short_of(crowd: int, memories: dict[str, Memory]) -> str | None:
    """Return a memory that would leave this many processes no safe margin."""
    short = (name for name, (room, used) in memories.items() if crowd * used > SAFE * room)
    return next(short, None)


def expected(model_share: float, memories: dict[str, Memory]) -> tuple[int, str | None]:
    """Return where a search should end, going by one process, and the memory that stops it."""
    for crowd in range(1, MOST):
        if throughput(crowd + 1, model_share) < GAIN * throughput(crowd, model_share):
            return crowd, None
        if name := _short_of(crowd + 1, memories):
            return crowd, name
    return MOST, None


def _grouped(batches: Iterable[BatchTiming]) -> _Groups:
    groups: _Groups = defaultdict(list)
    for batch in batches:
        groups[batch.kind].append(batch.seconds_per_event)
    return groups


def _is_known(groups: Iterable[list[float]], error: float = _ERROR) -> bool:
    logs = [[math.log(seconds) for seconds in group] for group in groups]
    count = sum(map(len, logs))
    freedom = count - len(logs)
    if count >= _PLENTY or freedom < _FEWEST - 1:
        return count >= _PLENTY
    scatter = sum(len(group) * statistics.pvariance(group) for group in logs) / freedom
    return scatter / count <= error**2


def _slowdown(before: _Groups, now: _Groups) -> float | None:
    """Return how many times longer a batch takes now, once that is known."""
    # Files differ far more than a neighbour matters, so a file is compared with itself.
    if (both := before.keys() & now.keys()) and _is_known(now[kind] for kind in both):
        weights = [min(len(before[kind]), len(now[kind])) for kind in both]
        ratios = [statistics.fmean(now[kind]) / statistics.fmean(before[kind]) for kind in both]
        if sum(weights) >= _FEWEST:
            return math.exp(statistics.fmean(list(map(math.log, ratios)), weights))
    if sum(map(len, now.values())) < _PLENTY:
        return None
    return statistics.fmean(chain(*now.values())) / statistics.fmean(chain(*before.values()))


class PerGpuSearch:
    """The search for the best number of processes on each GPU.

    It times the best number so far, tries a neighbouring one, keeps the faster, and rests.
    `level` processes should run now. Those past `limit` must leave at once.
    """

    def __init__(self, start: int = 1) -> None:
        # The number that has proved best so far. Any other `level` is on trial.
        self.best = self.level = min(start, MOST)
        self.limit = MOST
        self._step, self._resting_until = 1, -math.inf
        self._batches: dict[int, deque[BatchTiming]] = defaultdict(lambda: deque(maxlen=_PLENTY))
        self._recent: deque[BatchTiming] = deque(maxlen=_PEAKS_KEPT)

    def saw(self, batch: BatchTiming, now: float) -> str | None:
        """Learn from a batch. If that settles anything, say what."""
        self._recent.append(batch)
        for name, (room, used) in batch.memories.items():
            if 1 < batch.crowd <= self.limit and batch.crowd * used > TIGHT * room:
                self._retreat(min(batch.crowd - 1, int(SAFE * room / used)), now)
                return f"more would leave too little {name} memory"
        if now < self._resting_until:
            return None
        self._batches[batch.crowd].append(batch)
        if batch.crowd != self.level:
            return None
        return self._try_next(batch, now) if self.level == self.best else self._judge(now)

    def ran_out(self, crowd: int, now: float) -> str | None:
        """Learn that a process of this crowd ran out of memory. A crowd counts once."""
        if not 1 < crowd <= self.limit:
            return None
        self._retreat(crowd - 1, now)
        return f"{crowd} ran out of memory"

    def _peaks(self, latest: BatchTiming) -> dict[str, Memory]:
        return {
            name: Memory(
                room, max(b.memories[name].per_process for b in self._recent if name in b.memories)
            )
            for name, (room, _) in latest.memories.items()
        }

    def _try_next(self, latest: BatchTiming, now: float) -> str | None:
        batches, trial, error = self._batches[self.best], self.best + self._step, _ERROR
        if self.best == 1 and self._step > 0:
            # Each step costs a start, so it goes at once to as many as surely leave the GPU room.
            share = statistics.fmean(batch.model_share for batch in batches)
            leap = expected(share, self._peaks(latest))[0]
            if throughput(leap, share) >= _CLEAR_GAIN:
                trial, error = leap, _ROUGH_ERROR
        if not _is_known(_grouped(batches).values(), error):
            return None
        if self._step > 0 and (memory := _short_of(trial, self._peaks(latest))):
            self._rest(now)
            return f"more would leave too little {memory} memory"
        if 1 <= trial <= MOST:
            self.level, self.limit = trial, MOST
            self._batches.pop(trial, None)
        else:
            self._rest(now)
        return None

    def _judge(self, now: float) -> str | None:
        best, trial = self.best, self.level
        slowdown = _slowdown(_grouped(self._batches[best]), _grouped(self._batches[trial]))
        if slowdown is None:
            return None
        speed = trial / best / slowdown
        pays = speed >= GAIN if trial > best else speed > 1 / GAIN
        if pays:
            self.best = trial
        else:
            self._rest(now)
        return f"{trial} gave {speed:.2f} times the throughput of {best}"

    def _rest(self, now: float) -> None:
        self.level, self._step = self.best, -self._step
        self._resting_until = now + REST_SECONDS
        self._batches.clear()

    def _retreat(self, crowd: int, now: float) -> None:
        self.best = self.limit = max(1, min(crowd, self.best))
        self._rest(now)
        self._step = 1


class _Learnt(TypedDict):
    per_gpu: int


def _slurm_bytes() -> int:
    """Return the host memory that Slurm grants on this node, or 0 for all of it."""
    names = ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    whole, per_cpu, cpus = (int(os.environ.get(f"SLURM_{name}") or 0) for name in names)
    return (whole or per_cpu * cpus) << 20


def memories(usage: Usage, crowd: int, gpus: int) -> dict[str, Memory]:
    """Return what limits the processes of one GPU, when each of `gpus` has `crowd` of them."""
    host = psutil.virtual_memory().available + usage["host"] * crowd * gpus
    limits = {"host": Memory(min(host, _slurm_bytes() or host) / gpus, usage["host"])}
    if usage["device_total"]:
        # A process's own figure leaves out its CUDA context.
        per_process = max(usage["device"], usage["device_used"] / crowd)
        limits["GPU"] = Memory(usage["device_total"], per_process)
    return limits


class Sharing:
    """A fixed number of processes on each GPU. The `MemoryLock` guards all of it."""

    measures = False

    def __init__(self, most: int) -> None:
        # `level` processes should run on each GPU. Those up to `limit` may finish their files.
        self.most = self.level = self.limit = most

    def saw(self, crowd: int, gpus: int, kind: Hashable, seconds: float, usage: Usage) -> None:
        """Learn from a batch. See `BatchTiming`."""

    def ran_out(self, crowd: int) -> None:
        """Learn that a process ran out of memory among this many on its GPU."""


class AutoSharing(Sharing):
    """The number that `per_gpu: auto` finds, starting from the last job's under these settings."""

    measures = True

    def __init__(self, root: Path, stage: str, request: str) -> None:
        super().__init__(MOST)
        self._cache = stored.Cache(root / f"sharing-{stage}.json", _Learnt, request=request)
        learnt = self._cache.load()
        self._stage, self._kept = stage, learnt["per_gpu"] if learnt else 1
        self._search = PerGpuSearch(max(1, self._kept))
        self.level = self._search.level
        if self._kept > 1:
            self._log("as an earlier job found")

    def saw(self, crowd: int, gpus: int, kind: Hashable, seconds: float, usage: Usage) -> None:
        batch = BatchTiming(
            crowd, kind, seconds, memories(usage, crowd, gpus), usage["model_share"]
        )
        self._update(self._search.saw(batch, time.monotonic()))

    def ran_out(self, crowd: int) -> None:
        self._update(self._search.ran_out(crowd, time.monotonic()))

    def _log(self, why: str) -> None:
        files = formatting.count(self._search.best, "file")
        logger.info(f"{self._stage} runs {files} at once on each GPU: {why}")

    def _update(self, why: str | None) -> None:
        self.level, self.limit = self._search.level, self._search.limit
        if why:
            self._log(why)
        if self._search.best != self._kept:
            self._kept = self._search.best
            self._cache.save({"per_gpu": self._kept})
