"""How many files a pack works on at once, and on which GPUs and CPUs."""

import os
import re
import resource
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

from spineboard.node.memory_lock import MemoryLock, Slot
from spineboard.process import threads

CPUS_PER_SLOT = 2
# A slot has about eight files open. The rest is for the job as a whole.
_DESCRIPTORS_PER_SLOT, _DESCRIPTORS_BESIDES = 16, 256
# Python's own switch interval, which suits this many slots.
_SWITCH_SECONDS, _SWITCH_SLOTS = 0.005, 4
# How often a job with ended slots looks for new files, which is on the shared disk.
_REFILL_SECONDS = 10.0

T = TypeVar("T")


def choose(gpus: list[str], cpus: int, parallel: int | None, files: int) -> list[str | None]:
    """Return each slot's GPU, or None for a slot without one."""
    count = min(files, parallel or len(gpus) or max(1, cpus // CPUS_PER_SLOT))
    return [gpus[slot % len(gpus)] if gpus else None for slot in range(count)]


def _core(cpu: int) -> int:
    try:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return int(re.split("[,-]", siblings.read_text())[0])
    except (OSError, ValueError):
        return cpu


def divide(cpus: Sequence[int], slots: int) -> list[Sequence[int]]:
    """Cut the CPUs into a run for each slot. With too few, every slot may use them all."""
    if slots > len(cpus):
        return [cpus] * slots
    cuts = [slot * len(cpus) // slots for slot in range(slots + 1)]
    return [cpus[cuts[slot] : cuts[slot + 1]] for slot in range(slots)]


def _allow_descriptors(needed: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), hard))


def fill(
    gpus: Sequence[str | None],
    cpus: int,
    work: Callable[[Slot], T],
    memory: MemoryLock,
    has_new_work: Callable[[str | None], bool] = lambda gpu: False,
) -> list[T]:
    """Run `work` in a thread for each slot. The tools that it starts get the slot's CPUs.

    While any slot works, one that has ended starts again if its GPU `has_new_work`. Otherwise the
    last slot would take all the files that come later, with the rest of the node idle.
    """
    _allow_descriptors(_DESCRIPTORS_BESIDES + _DESCRIPTORS_PER_SLOT * len(gpus))
    # Every thread that waits for the interpreter wakes this often, which can leave no time to work.
    sys.setswitchinterval(_SWITCH_SECONDS * max(1, len(gpus) / _SWITCH_SLOTS))
    memory.layout, memory.ended = gpus, []
    # Under `per_gpu` the slots of a GPU come and go, so its CPUs are theirs in common.
    groups = len(set(gpus)) if memory.sharing else len(gpus)
    # The two threads of a core go to one slot.
    shares = divide(sorted(os.sched_getaffinity(0), key=_core), groups)

    def fill_one(number: int) -> T:
        slot = Slot(memory, number, gpus[number])
        slot.begin()
        try:
            with threads.share(shares[number % groups], lambda: cpus // groups // slot.sharers):
                return work(slot)
        finally:
            slot.end()

    with ThreadPoolExecutor(len(gpus)) as pool:
        futures = [pool.submit(fill_one, number) for number in range(len(gpus))]
        while wait(futures, _REFILL_SECONDS).not_done:
            for number, future in enumerate(futures):
                if future.done() and not future.exception() and has_new_work(gpus[number]):
                    futures[number] = pool.submit(fill_one, number)
        return [future.result() for future in futures]
