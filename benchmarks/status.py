"""Time of `spineboard status` on finished campaigns of growing size.

    python benchmarks/status.py

The campaign is large_campaign.py's. The command runs as a process of its own, with a warm cache.
Needs 1 GB and 450,000 inodes in TMPDIR. On a disk, making and deleting those takes minutes, which
TMPDIR=/dev/shm spares.
"""

import json
import sys
import tempfile
from pathlib import Path

import large_campaign
from figures import REPEATS, combined, cost_of

SIZES = (5_000, 50_000)


def measure(folder: Path) -> dict:
    argv = [sys.executable, "-m", "spineboard", "status", "--format", "json"]
    said, figures = cost_of(argv, folder)
    found = json.loads(said)
    assert found["files"]["complete"] == found["total"], found
    return {"files": found["total"], **figures}


def run() -> list[dict]:
    """Return one row of figures for each size."""
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        large_campaign.finish_one(folder)
        for before, size in zip((1, *SIZES), SIZES, strict=False):
            large_campaign.add_inputs(folder, range(before, size))
            large_campaign.finish_every(folder, 1)
            rows.append(combined([measure(folder) for _ in range(REPEATS)]))
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
