"""What a stage's files cost, as the campaign has measured it."""

import contextlib
from collections.abc import Collection

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.stage.base import Stage

# The files that make a measurement, and the change in it that is worth a write.
ENOUGH_FILES, _CHANGE = 8, 0.05


class _Stored(TypedDict):
    format: int
    request: str
    cpu_seconds_per_byte: float


class Throughput:
    """`value` is a job's CPU seconds, idle ones too, for each byte of the campaign's input.

    It is None until it is measured, and again when the stage's command or config changes.
    """

    def __init__(self, stage: Stage) -> None:
        self._path, self._request = stage.root / f"pace-{stage.name}.json", stage.request()
        kept = stored.load_cache(self._path, _Stored)
        same = kept and kept["request"] == self._request
        self.value = self._kept = kept["cpu_seconds_per_byte"] if kept and same else None

    def learn(self, costs: Collection[tuple[int, float]]) -> None:
        """Take in the latest files' sizes and CPU seconds."""
        if len(costs) < ENOUGH_FILES:
            return
        sizes, seconds = zip(*costs, strict=True)
        self.value = value = sum(seconds) / sum(sizes)
        if not self._kept or abs(value / self._kept - 1) > _CHANGE:
            self._kept = value
            # What is lost is measured again.
            with contextlib.suppress(OSError):
                stored.save(self._path, {"request": self._request, "cpu_seconds_per_byte": value})
