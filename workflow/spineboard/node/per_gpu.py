"""`per_gpu` in a job: give the search its measurements, and keep its answer for the next job."""

import contextlib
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
    format: int
    request: str
    per_gpu: int


def _slurm_bytes() -> int:
    """Return the host memory that Slurm grants on this node, or 0 for all of it."""
    names = ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    whole, each, cpus = (int(os.environ.get(f"SLURM_{name}") or 0) for name in names)
    return (whole or each * cpus) << 20


def memories(usage: Usage, crowd: int, gpus: int) -> dict[str, Memory]:
    """Return what limits the processes of one GPU, when each of `gpus` has `crowd` of them."""
    host = psutil.virtual_memory().available + usage["host"] * crowd * gpus
    found = {"host": Memory(min(host, _slurm_bytes() or host) / gpus, usage["host"])}
    if usage["device_total"]:
        # A process's own figure leaves out its CUDA context.
        each = max(usage["device"], usage["device_used"] / crowd)
        found["GPU"] = Memory(usage["device_total"], each)
    return found


class Sharing:
    """A fixed number of processes on each GPU. The gate's lock guards all of it."""

    measures = False

    def __init__(self, most: int) -> None:
        self.most = most

    @property
    def level(self) -> int:
        """How many processes should run on each GPU."""
        return self.most

    @property
    def limit(self) -> int:
        """How many may. Those between the two finish their files first."""
        return self.most

    def saw(self, crowd: int, gpus: int, kind: Hashable, seconds: float, usage: Usage) -> None:
        """Learn from a batch. See `policy.sharing.Batch`."""

    def ran_out(self, crowd: int) -> None:
        """Learn that a process ran out of memory among this many on its GPU."""


class AutoSharing(Sharing):
    """It starts from the campaign's last answer, unless the config or the command has changed."""

    measures = True

    def __init__(self, root: Path, stage: str, request: str) -> None:
        super().__init__(MOST)
        self._path, self._stage, self._request = root / f"sharing-{stage}.json", stage, request
        learnt = stored.load_cache(self._path, _Learnt)
        self._kept = learnt["per_gpu"] if learnt and learnt["request"] == request else 1
        self._search = PerGpuSearch(max(1, self._kept))
        if self._kept > 1:
            self._tell("as an earlier job found")

    @property
    def level(self) -> int:
        return self._search.level

    @property
    def limit(self) -> int:
        return self._search.limit

    def saw(self, crowd: int, gpus: int, kind: Hashable, seconds: float, usage: Usage) -> None:
        batch = BatchTiming(
            crowd, kind, seconds, memories(usage, crowd, gpus), usage["model_share"]
        )
        self._keep(self._search.saw(batch, time.monotonic()))

    def ran_out(self, crowd: int) -> None:
        self._keep(self._search.ran_out(crowd, time.monotonic()))

    def _tell(self, why: str) -> None:
        files = formatting.count(self._search.best, "file")
        logger.info(f"{self._stage} runs {files} at once on each GPU: {why}")

    def _keep(self, why: str | None) -> None:
        if why:
            self._tell(why)
        if self._search.best != self._kept:
            self._kept = self._search.best
            # What is lost is measured again.
            with contextlib.suppress(OSError):
                stored.save(self._path, {"request": self._request, "per_gpu": self._kept})
