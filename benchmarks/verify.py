"""Time of `spineboard verify` on a finished campaign of small files.

    python benchmarks/verify.py [FOLDER]

The campaign is large_campaign.py's, with copies of one file of 24 events, and a warm cache.
FOLDER is another checkout's `workflow`, whose runs then alternate with this one's.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import large_campaign

from spineboard_demo.campaign import HEALTHY

FILES = 1_000
THIS = Path(__file__).resolve().parents[1] / "workflow"


def make(folder: Path, files: int) -> None:
    large_campaign.finish_one(folder, HEALTHY)
    large_campaign.add_inputs(folder, range(1, files))
    large_campaign.finish_every(folder, 1, copies=True)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(folder: Path, files: int, code: Path) -> dict:
    argv, env = [sys.executable, "-m", "spineboard", "verify"], {"PYTHONPATH": str(code)}
    started, used = time.monotonic(), cpu_seconds()
    said = subprocess.run(argv, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert said.stdout.startswith(f"Verified {files:,} of {files:,} files"), said
    return {"seconds": time.monotonic() - started, "cpu_seconds": cpu_seconds() - used}


def run(files: int = FILES, repeats: int = 3, others: tuple[Path, ...] = ()) -> list[dict]:
    """Return one row for each checkout, with the medians of interleaved runs."""
    with tempfile.TemporaryDirectory() as name:
        make(folder := Path(name), files)
        rounds = [{c: measure(folder, files, c) for c in (THIS, *others)} for _ in range(repeats)]
    return [
        {"code": "this" if code == THIS else str(code), "files": files}
        | {key: round(statistics.median(r[code][key] for r in rounds), 1) for key in figures}
        for code, figures in rounds[0].items()
    ]


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(others=tuple(Path(p).resolve() for p in sys.argv[1:])), headers="keys"))
