"""How near the forecast of `status` comes once 5% is done, by SIMULATION.

    python benchmarks/forecast.py

The cluster is tests/kit/simulated_costs.py. The repeats differ in their seed.
"""

import sys
import tempfile
from pathlib import Path

from figures import REPEATS

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit.simulated_costs import MeteredSite

# Files, their mean seconds, the most nodes of a job, and the QOS.
CASES = [
    (2_000, 600, 1, "regular"),
    (50_000, 600, 1, "regular"),
    (50_000, 600, 4, "preempt"),
    (50_000, 60, 4, "regular"),
]


def measure(files: int, seconds: int, nodes: int, qos: str) -> dict:
    results = []
    for seed in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            site = MeteredSite(files, seconds, nodes, qos, seed)
            results.append(site.forecast_and_outcome(folder))
    row = {"files": files, "mean seconds": seconds, "nodes a job": nodes, "QOS": qos}
    for name in ("cost_error", "time_error"):
        errors = [getattr(result, name) for result in results]
        row[name] = f"{min(errors):+.0%} to {max(errors):+.0%}"
    return row


def run() -> list[dict]:
    """Return one row of figures for each case."""
    return [measure(*case) for case in CASES]


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
