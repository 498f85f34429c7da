"""How near the forecast of `status` comes: once 5% is done, and after a pilot.

    python benchmarks/forecast.py

The cluster is SIMULATED, by tests/kit/simulated_costs.py, and the repeats differ in their seed.
The last row is real: a pilot of the demo's stand-in tools on this machine, and then the rest.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

from figures import REPEATS, cost_of

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit import campaign as kit
from kit.simulated_costs import MeteredSite
from spineboard import status

# Files, their mean seconds, the most nodes of a job, and the QOS.
CASES = [
    (2_000, 600, 1, "regular"),
    (50_000, 600, 1, "regular"),
    (50_000, 600, 4, "preempt"),
    (50_000, 60, 4, "regular"),
]
# Files, their mean seconds, the QOS, the pilot's files, and the share of files that lost events.
PILOTS = [
    (2_000, 600, "regular", 20, 0),
    (2_000, 600, "regular", 20, 0.05),
    (2_000, 600, "regular", 100, 0.05),
    (2_000, 600, "preempt", 20, 0.05),
    (600, 600, "preempt", 20, 0.05),
    (10_000, 60, "regular", 20, 0.05),
]
PILOT_SEEDS = 5
LOCAL_FILES, LOCAL_PILOT = 40, 8


def _span(errors: list[float]) -> str:
    return f"{min(errors):+.0%} to {max(errors):+.0%}"


def measure(files: int, seconds: int, nodes: int, qos: str) -> dict:
    results = []
    for seed in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            site = MeteredSite(files, seconds, nodes, qos, seed)
            results.append(site.forecast_and_outcome(folder))
    row = {"files": files, "mean seconds": seconds, "nodes a job": nodes, "QOS": qos}
    for name in ("cost_error", "time_error"):
        row[name] = _span([getattr(result, name) for result in results])
    return row


def measure_pilot(files: int, seconds: int, qos: str, size: int, lossy_share: float) -> dict:
    errors = []
    for seed in range(PILOT_SEEDS):
        with tempfile.TemporaryDirectory() as folder:
            site = MeteredSite(files, seconds, 1, qos, seed)
            errors.append(site.errors_after_pilot(folder, size, lossy_share))
    foreseen, in_proportion = map(list, zip(*errors, strict=True))
    row = {"files": files, "mean seconds": seconds, "QOS": qos, "pilot": size, "lossy": lossy_share}
    return row | {"cost_error": _span(foreseen), "in proportion": _span(in_proportion)}


def _local_errors(folder: Path, seed: int) -> tuple[float, float]:
    """Return how far out the rest's node-hours and bytes are."""
    chance = random.Random(seed)
    patterns = {f"{n:03}": "T" * round(10 * 10 ** chance.random()) for n in range(LOCAL_FILES)}
    kit.make(folder, patterns, spine={"files_per_job": 100})

    def run(*words: str) -> tuple[status.Status, int]:
        cost_of([sys.executable, "-m", "snakemake", *words], folder, os.environ | kit.ONE_THREAD)
        written = (path for path in (folder / "results").rglob("*") if path.is_file())
        return status.collect(kit.load(folder)), sum(path.stat().st_size for path in written)

    (pilot, before), (whole, after) = run("--config", f"sample={LOCAL_PILOT}"), run()
    rest, charged = pilot["forecast"], whole["cost"]["node_hours"] - pilot["cost"]["node_hours"]
    return rest["node_hours"] / charged - 1, rest["disk_bytes"] / (after - before) - 1


def measure_local_pilot() -> dict:
    errors = []
    for seed in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            errors.append(_local_errors(Path(folder), seed))
    hours, disk = map(list, zip(*errors, strict=True))
    row = {"files": LOCAL_FILES, "QOS": "none: real, here", "pilot": LOCAL_PILOT}
    return row | {"cost_error": _span(hours), "disk_error": _span(disk)}


def run() -> list[dict]:
    """Return one row of figures for each case."""
    pilots = [measure_pilot(*case) for case in PILOTS]
    return [*(measure(*case) for case in CASES), *pilots, measure_local_pilot()]


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
