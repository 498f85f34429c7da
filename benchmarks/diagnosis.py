"""CPU time and peak memory of `spineboard diagnose` on a 1 GB log that ends in a crash.

python benchmarks/diagnosis.py
"""

import random
import sys
import tempfile
from pathlib import Path

from figures import REPEATS, combined, cost_of

MEGABYTE, MEGABYTES = 10**6, 1000
CONTENTS = {
    "iteration lines": b"Iter. 123 (epoch 0.992) @ 2026-01-01 00:00:00\n  | 0.40 s (37.50 %) |\n",
    "one warning, repeated": b"UserWarning: this is deprecated\n",
    "one endless line": b"x",
    "random bytes": random.Random(0).randbytes(MEGABYTE),
}


def run() -> list[dict]:
    """Return one row for each kind of log."""
    rows = []
    for name, piece in CONTENTS.items():
        with tempfile.TemporaryDirectory() as folder:
            with Path(folder, "crash.log").open("wb") as log:
                log.writelines([piece * (MEGABYTE // len(piece))] * MEGABYTES)
                log.write(b"\nFatal Python error: Segmentation fault\n")
            argv = [sys.executable, "-m", "spineboard", "diagnose", log.name, "--exit-status=139"]
            runs = [cost_of(argv, Path(folder))[1] for _ in range(REPEATS)]
        rows.append({"log": name, **combined(runs)})
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
