"""50,000 files on 128 nodes under `preempt`, by SIMULATION: tests/kit/simulated_site.py.

    python benchmarks/scale.py

It counts the file-system calls that sharing out the work makes, and the idle part of each job's
charge. The repeats differ in their seed.
"""

import sys
import tempfile
from pathlib import Path

from figures import REPEATS, combined

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit.simulated_site import Site

FILES, CHARGED_MINUTES = 50_000, 120
# A file of the production log among three on a GPU, and one of ten minutes.
MEAN_SECONDS = (66, 600)
MOST_NODES = (128, 4, 1)


def measure(mean_seconds: int, most_nodes: int, seed: int) -> dict:
    site = Site(FILES, mean_seconds, most_nodes, CHARGED_MINUTES, seed)
    with tempfile.TemporaryDirectory() as folder:
        jobs = site.run_to_the_end(folder)
    return {
        "seconds a file": mean_seconds,
        "most nodes": most_nodes,
        "jobs": len(jobs),
        "calls a file": site.calls.total() / FILES,
        "most idle, %": 100 * max(job.idle_share(60 * CHARGED_MINUTES) for job in jobs),
    }


def run() -> list[dict]:
    """Return one row for each length of file and size of job."""
    return [
        combined([measure(seconds, nodes, seed) for seed in range(REPEATS)])
        for seconds in MEAN_SECONDS
        for nodes in MOST_NODES
    ]


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
