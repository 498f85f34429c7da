"""`per_gpu` in a job: give the search its measurements, and keep its answer for the next job."""

import logging
import os
import time
from collections.abc import Hashable
from pathlib import Path

import psutil
from typing_extensions import TypedDict

from spineboard.core import formatting, stored
from spineboard.core.journal_records import Usage as Usage
from spineboard.node.per_gpu_search import MOST, BatchTiming, Memory, PerGpuSearch

logger = logging.getLogger(__name__)


class _Learnt(TypedDict):
    per_gpu: int


def _slurm_bytes() -> int:
    """Return the host memory that Slurm grants on this node, or 0 for all of it."""
    names = ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    whole, per_process, cpus = (int(os.environ.get(f"SLURM_{name}") or 0) for name in names)
    return (whole or per_process * cpus) << 20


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
    """`per_gpu: auto`. It starts from the campaign's last answer under the same settings."""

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
