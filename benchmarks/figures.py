"""Measure a command, and show repeated measurements."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

REPEATS = 3


def cost_of(argv: list[str], folder: Path, env: dict | None = None) -> tuple[str, dict]:
    """Run a command that must end well, and return what it printed and what it took."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        with subprocess.Popen(argv, cwd=folder, env=env, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        figures = {
            "seconds": time.monotonic() - started,
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            "peak_mb": round(usage.ru_maxrss * 1024 / 1e6),
        }
        log.seek(0)
        said = log.read()
    assert not status, said
    return said, figures


def spread(values: Iterable[float], digits: int = 1) -> str:
    """Return `median (least-most)`."""
    ordered = sorted(values)
    middle, least, most = statistics.median(ordered), ordered[0], ordered[-1]
    return f"{middle:,.{digits}f} ({least:,.{digits}f}-{most:,.{digits}f})"


def combined(runs: Sequence[dict], digits: int = 1) -> dict:
    """Make one row of the runs of one measurement. What is the same in all of them stands alone."""

    def cell(values: list) -> object:
        if not isinstance(values[0], float) and len(set(values)) == 1:
            return values[0]
        return spread(values, digits if isinstance(values[0], float) else 0)

    return {key: cell([run[key] for run in runs]) for key in runs[0]}
