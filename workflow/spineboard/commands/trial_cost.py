"""What a trial's events cost: their time, their memory, and how many processes a GPU would get."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Self

import psutil

from spineboard.core import formatting
from spineboard.node import per_gpu_search
from spineboard.node.memory_lock import Slot
from spineboard.node.per_gpu import Usage, memories
from spineboard.process.watchdog import YOUNG_BATCHES

# With fewer warm batches than this, a time is called rough.
ENOUGH_BATCHES = 8
# Two launches of the same work may differ by this share.
_LAUNCH_NOISE = 0.2
_LOOK_SECONDS = 0.05


@dataclass(frozen=True)
class TrialCost:
    """Of one process alone. Memory is in bytes."""

    seconds_per_event: float
    host: int
    # What a file takes besides its events, where each has a launch of its own.
    seconds_per_file: float = 0
    # What would make the time more than rough.
    wants: str | None = None
    device: int = 0
    model_share: float = 1
    # What `per_gpu: auto` would come to, and the memory that allows no more.
    per_gpu: int = 1
    short_of: str | None = None

    @classmethod
    def of_launches(cls, one: float, many: float, events: int, host: int) -> Self:
        """Part the start-up from the events, given the seconds of a launch for one and for many."""
        each = max(many - one, _LAUNCH_NOISE * one) / max(1, events - 1)
        wants = "more events, to outweigh the start" if many - one < _LAUNCH_NOISE * one else None
        return cls(each, host, max(0, one - each), wants)

    def describe(self) -> Iterator[str]:
        """Yield its lines."""
        line = f"{self.seconds_per_event:.3g} s an event"
        if self.seconds_per_file:
            line += f", and {self.seconds_per_file:.3g} s to start a file"
        yield f"{line} (rough, and likely too high: try {self.wants})" if self.wants else line
        on_gpu = f", and {self.device / 1e9:.2f} GB of the GPU's" if self.device else ""
        yield f"{self.host / 1e9:.2f} GB of the host's memory{on_gpu}"
        if self.device:
            why = f"the model takes {self.model_share:.0%} of a batch's time"
            if self.short_of:
                why = f"more would leave too little {self.short_of} memory"
            files = formatting.count(self.per_gpu, "file")
            yield f"`per_gpu: auto` would run about {files} at once on each GPU: {why}"


class TimedSlot(Slot):
    """A lone seat that keeps what each ordinary batch of a warm process took."""

    is_measured = True

    def __init__(self) -> None:
        super().__init__()
        self._seen: list[tuple[float, Usage]] = []
        self._young: list[tuple[float, Usage]] = []
        # Once the same events have been through the process, nothing is left to compile.
        self.rehearsed = False

    def end_batch(self, kind: Hashable | None, seconds_per_event: float, usage: Usage) -> None:
        warm = self.rehearsed or self._batches >= YOUNG_BATCHES
        super().end_batch(kind, seconds_per_event, usage)
        if kind:
            (self._seen if warm else self._young).append((seconds_per_event, usage))

    @property
    def has_enough(self) -> bool:
        """Whether the times are more than rough."""
        return len(self._seen) >= ENOUGH_BATCHES

    def cost(self, gpus: int) -> TrialCost | None:
        """Return the cost on a node with this many GPUs, if any batch passed."""
        if not (seen := self._seen or self._young):
            return None
        times, usages = zip(*seen, strict=True)
        seconds = statistics.fmean(times)
        share = statistics.fmean([usage["model_share"] for usage in usages], times)
        fullest = max(usages, key=lambda usage: (usage["device"], usage["host"]))
        room = memories(fullest, crowd=1, gpus=gpus)
        device = int(room["GPU"].each) if "GPU" in room else 0
        chosen = per_gpu_search.expected(share, room) if device else (1, None)
        host = max(usage["host"] for usage in usages)
        batches = YOUNG_BATCHES + ENOUGH_BATCHES
        wants = None if self.has_enough else f"{batches} batches of events, if the file has them"
        return TrialCost(seconds, host, 0, wants, device, share, *chosen)


def time_and_memory(work: Callable[[], object]) -> tuple[float, int]:
    """Return the seconds of the work, and the most that this process's children held meanwhile."""
    done, peak = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(_LOOK_SECONDS):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                peak[0] = max(peak[0], sum(child.memory_info().rss for child in children))

    (watcher := threading.Thread(target=watch)).start()
    began = time.monotonic()
    try:
        work()
        return time.monotonic() - began, peak[0]
    finally:
        done.set()
        watcher.join()
