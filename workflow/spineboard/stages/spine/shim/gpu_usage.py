"""What a process does for the others on its GPU: it tells its memory, and keeps to its share."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import sys
import time
from typing import Any

# Counting the pages of a large process takes tens of milliseconds.
_HOST_SECONDS, _GROWING_BATCHES = 60.0, 4


class UsageSampler:
    """Measures this process after each batch."""

    def __init__(self) -> None:
        self._host = self._peak = self._batches = 0
        self._host_at = self._model_seconds = 0.0
        self._times_model = False

    def time_model(self, model: Any) -> None:
        """Time SPINE's model from now on. SPINE's own clocks differ from release to release."""
        if model is None or self._times_model:
            return
        call, self._times_model = type(model).__call__, True

        def timed(*args: Any, **kwargs: Any) -> Any:
            began = time.monotonic()
            try:
                return call(*args, **kwargs)
            finally:
                self._model_seconds += time.monotonic() - began

        type(model).__call__ = timed

    def _host_bytes(self) -> int:
        import psutil

        self._batches += 1
        if self._batches <= _GROWING_BATCHES or time.monotonic() > self._host_at + _HOST_SECONDS:
            self._host, self._host_at = 0, time.monotonic()
            # Loader workers share most of their pages, which PSS counts once between them.
            for pid in [os.getpid(), *(child.pid for child in multiprocessing.active_children())]:
                with contextlib.suppress(psutil.Error):
                    self._host += psutil.Process(pid).memory_full_info().pss
        return self._host

    def sample(self, seconds: float) -> dict[str, float]:
        """Return the fields of `core.journal_records.Usage`, for a batch that took this long."""
        share, self._model_seconds = min(1, self._model_seconds / max(seconds, 0.001)), 0.0
        own = free = total = 0
        # This is 0, and opens no device, in a process that has put nothing on one.
        if "torch" in sys.modules and (peak := sys.modules["torch"].cuda.max_memory_reserved()):
            cuda = sys.modules["torch"].cuda
            # SPINE logs the peak, so it cannot be reset.
            own, self._peak = peak if peak > self._peak else cuda.memory_reserved(), peak
            free, total = cuda.mem_get_info()
        return {
            "model_share": share,
            "host": self._host_bytes(),
            "device": own,
            "device_used": total - free,
            "device_total": total,
        }


def give_back_memory() -> None:
    """Free what torch has cached on the device."""
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def resize_pools(launched: dict[str, str], wanted: dict[str, str]) -> None:
    """Follow a share of the CPUs that has changed. A pool that the user has sized is left alone."""
    for library, variable in (("torch", "OMP_NUM_THREADS"), ("numba", "NUMBA_NUM_THREADS")):
        module = sys.modules.get(library)
        if module is None or os.environ.get(variable, "") != launched.get(variable):
            continue
        # Numba raises this until its pool runs. Starting one would make a loader's fork unsafe.
        with contextlib.suppress(ValueError):
            if library == "numba":
                module.threading_layer()
            count = min(int(launched[variable]), int(wanted[variable]))
            if module.get_num_threads() != count:
                module.set_num_threads(count)
