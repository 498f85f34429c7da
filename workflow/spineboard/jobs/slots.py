"""How many files a pack works on at once, and on which GPUs."""

import os
from pathlib import Path

CPUS_PER_SLOT = 2


def visible_gpus() -> list[str]:
    """Return the devices that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        devices = [device.strip() for device in listed.split(",")]
        return [device for device in devices if device not in ("", "-1", "NoDevFiles")]
    return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def choose(gpus: list[str], cpus: int, parallel: int | None, files: int) -> list[str | None]:
    """Return each slot's GPU, or None for a slot without one."""
    count = min(files, parallel or len(gpus) or max(1, cpus // CPUS_PER_SLOT))
    return [gpus[slot % len(gpus)] if gpus else None for slot in range(count)]


def share_threads(slots: int) -> None:
    """Divide among the slots the threads that Snakemake gave to the job as a whole."""
    for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR"):
        name = f"{library}_NUM_THREADS"
        if (threads := os.environ.get(name, "")).isdecimal():
            os.environ[name] = str(max(1, int(threads) // slots))
