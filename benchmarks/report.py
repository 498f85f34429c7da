"""Time to build and to open the report of a large campaign, and the page's size.

    python benchmarks/report.py

The campaign's state is made up, and its pictures are read one by one from copies of one stand-in
LArCV file. Needs Chromium on PATH, and 1 GB in TMPDIR.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from figures import REPEATS, combined, cost_of

from spineboard_demo import detector

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "report"))
from chromium import chromium, open_report
from made_up import MadeUp, failure

FILES, LOST = 50_000, 5_000
TRACKS, NODES, SIGNATURES = 6, 400, 30
# So many pictures differ that none repeats within the 32 kB that gzip remembers.
ENTRIES = 40


def write_campaign(folder: Path, files: int, lost: int) -> None:
    """One event is lost in each of `lost` files, and as many others recover from a crash."""
    events = [
        np.concatenate([detector.voxels("T", 100 * entry + n) for n in range(TRACKS)])
        for entry in range(ENTRIES)
    ]
    made, step = MadeUp(folder, events), files // lost
    for n in range(files):
        crash = failure(f"site{n // step % SIGNATURES}")
        made.add(
            f"MiniProd.spine.{n:07}",
            lost={1 + n // step % (ENTRIES - 1): crash} if n % step == 0 else None,
            recovered=[crash] * (n % step == 1),
            node=f"nid{n // step % NODES:06}",
        )


def build(folder: Path, picture_seconds: int) -> tuple[float, float]:
    command = [sys.executable, "-m", "spineboard", "report", f"--picture-seconds={picture_seconds}"]
    figures = cost_of(command, folder)[1]
    return figures["seconds"], figures["cpu_seconds"]


def browse(path: Path) -> dict:
    with chromium() as browser:
        page = browser.new_page()
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")
        started = time.perf_counter()
        open_report(page, path)
        opened = time.perf_counter()
        metrics = {m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]}
        page.get_by_role("searchbox").fill("MiniProd.spine.0049998.MLRECO_SPINE.hdf5")
        page.locator("#found").get_by_text("complete").wait_for()
        return {
            "open_s": round(opened - started, 2),
            "open_cpu_s": round(metrics["ProcessTime"], 2),
            "search_s": round(time.perf_counter() - opened, 2),
            "pictures": page.evaluate("data.events.filter(event => event.picture.points).length"),
        }


def measure(folder: Path) -> dict:
    row = {"files": FILES, "quarantined": LOST}
    row["no_pictures_s"], row["no_pictures_cpu_s"] = build(folder, 0)
    row["build_s"], row["build_cpu_s"] = build(folder, 3600)
    page = folder / "report.html"
    return row | {"page_mb": round(page.stat().st_size / 1e6, 1)} | browse(page)


def run() -> list[dict]:
    """Return one row of figures."""
    with tempfile.TemporaryDirectory() as name:
        write_campaign(Path(name), FILES, LOST)
        return [combined([measure(Path(name)) for _ in range(REPEATS)])]


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
