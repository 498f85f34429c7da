"""An attempt's line in a timing file, laid out as GNU time's `%P %M %E` after the program."""

import time
from pathlib import Path

# The time between two looks at the processes grows with the attempt's age, up to this.
_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.1, 0.1, 10.0


def _elapsed(seconds: float) -> str:
    if seconds >= 3600:
        whole = int(seconds)
        return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
    hundredths = int(100 * seconds)
    return f"{hundredths // 6000}:{hundredths // 100 % 60:02}.{hundredths % 100:02}"


class Timing:
    """Adds up an attempt's CPU time and peak memory, and writes its line.

    One process may serve many attempts, so its use is sampled, and not read at its exit.
    """

    def __init__(self, path: Path, program: str) -> None:
        self._path, self._program = path, "_".join(program.split())
        self._began = self._looked = time.monotonic()
        self._cpu_seconds, self._peak_kb = 0.0, 0

    @property
    def due(self) -> bool:
        """Whether it is time for another look."""
        now = time.monotonic()
        wait = min(max(_SHARE * (now - self._began), _LEAST_SECONDS), _MOST_SECONDS)
        return now - self._looked > wait

    def add(self, cpu_seconds: float, peak_kb: int) -> None:
        """Take in the CPU time since the last look, and the largest process's peak memory."""
        self._looked = time.monotonic()
        self._cpu_seconds += cpu_seconds
        self._peak_kb = max(self._peak_kb, peak_kb)

    def write(self) -> None:
        """Append the line."""
        percent = 100 * self._cpu_seconds / max(self._looked - self._began, _LEAST_SECONDS)
        elapsed = _elapsed(time.monotonic() - self._began)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a", errors="surrogateescape") as stream:
            stream.write(f"{self._program} {percent:.0f}% {self._peak_kb} {elapsed}\n")
