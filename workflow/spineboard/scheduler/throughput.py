"""How much of a job a stage's files take up, by which packs and allocations are sized.

The forecast in `status.cost` asks another question: what the whole campaign will be charged, with
its idle nodes and its restarts. Jobs that were sized by that would grow whenever one had idled.
"""

from collections import deque
from dataclasses import dataclass

from spineboard.core import stored
from spineboard.stage.base import Stage

# The fewest and the most files in a measurement, and the change in it that is worth a write.
ENOUGH_FILES, _MOST_FILES, _CHANGE = 8, 500, 0.05


@dataclass
class _Measured:
    cpu_seconds_per_byte: float


class Throughput:
    """A stage's CPU seconds, idle ones too, for each byte of the campaign's input.

    It is None until it is measured, and again when the stage's command or config changes.
    """

    def __init__(self, stage: Stage) -> None:
        path = stage.root / f"pace-{stage.name}.json"
        self._cache = stored.Cache(path, _Measured, request=stage.request())
        measured = self._cache.load()
        self.cpu_seconds_per_byte = self._saved = (
            measured.cpu_seconds_per_byte if measured else None
        )
        self._latest: deque[tuple[int, float]] = deque(maxlen=_MOST_FILES)

    def learn(self, costs: list[tuple[int, float]]) -> None:
        """Take in the bytes and the CPU seconds of files that have just finished."""
        self._latest += costs
        if len(self._latest) < ENOUGH_FILES:
            return
        sizes, seconds = zip(*self._latest, strict=True)
        self.cpu_seconds_per_byte = value = sum(seconds) / max(1, sum(sizes))
        if not self._saved or abs(value / self._saved - 1) > _CHANGE:
            self._saved = value
            self._cache.save(_Measured(value))
