"""One process's side of `kit.faults.SimulatedGpu`. It answers for the device in torch's place."""

import contextlib
import fcntl
import os
import random
import time

import psutil
import torch

GB = 1 << 30


def scattered(mean, scatter, seed):
    return mean * random.Random(seed).lognormvariate(-(scatter**2) / 2, scatter)


class Device:
    """Like torch, it keeps the memory that it has once taken until `empty_cache`."""

    def __init__(self, folder, gpu):
        self.gpu, self.reserved, self.peak = gpu, 0, 0
        self.folder = folder / f"gpu-{os.environ['CUDA_VISIBLE_DEVICES']}"
        self.folder.mkdir(exist_ok=True)
        torch.cuda.memory_reserved = lambda: int(self.reserved * GB)
        torch.cuda.max_memory_reserved = lambda: int(self.peak * GB)
        torch.cuda.mem_get_info = lambda: (int((gpu.size - self.used()) * GB), int(gpu.size * GB))
        torch.cuda.empty_cache = lambda: self.reserve(0)
        time.sleep(gpu.first_batch_seconds)
        self.batch_began = time.monotonic()

    @contextlib.contextmanager
    def locked(self, name):
        with open(self.folder / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def used(self, without=None):
        total = 0
        for path in self.folder.glob("*.held"):
            with contextlib.suppress(psutil.NoSuchProcess):
                pid = int(path.stem)
                if pid != without and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    total += float(path.read_text())
        return total

    def reserve(self, size):
        with self.locked("memory"):
            if self.used(without=os.getpid()) + self.gpu.context + size > self.gpu.size:
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} GiB")
            (self.folder / "new").write_text(str(self.gpu.context + size))
            (self.folder / "new").replace(self.folder / f"{os.getpid()}.held")
        self.reserved, self.peak = size, max(self.peak, size)

    def run(self, events):
        gpu, began = self.gpu, time.monotonic()
        needed = gpu.batch if set(gpu.huge_events).isdisjoint(events) else gpu.huge
        if needed > self.reserved:
            self.reserve(needed)
        with self.locked("model"):
            time.sleep(scattered(gpu.model_seconds, gpu.model_scatter, f"model {events}"))
        self.batch_began += time.monotonic() - began

    def end_batch(self, events, seconds):
        """Wait until the batch has taken this long outside the device, real work included."""
        seconds = scattered(seconds, self.gpu.rest_scatter, f"rest {events}")
        time.sleep(max(0, self.batch_began + seconds - time.monotonic()))
        self.batch_began = time.monotonic()
