"""Time of `spineboard status` on finished campaigns of growing size.

    python benchmarks/status.py

The campaign is large_campaign.py's. The command runs as a process of its own, with a warm cache.
Needs 1 GB and 450,000 inodes in TMPDIR. On a disk, making and deleting those takes minutes, which
TMPDIR=/dev/shm spares.
"""

import io
import json
import sys
import tempfile
import time
from pathlib import Path

import large_campaign
from figures import REPEATS, combined, cost_of
from rich.console import Console

from spineboard.campaign.file_status import assessments
from spineboard.campaign.layout import CampaignLayout
from spineboard.cli._watch import view
from spineboard.core import stored
from spineboard.node.time_accounting import TimeAccount
from spineboard.runs import heartbeat
from spineboard.status.gather import Observer

SIZES = (5_000, 50_000)
LIVE_NODES, ENDED_NODES, SLOTS = 128, 2_000, 12


def measure(folder: Path) -> dict:
    argv = [sys.executable, "-m", "spineboard", "status", "--format", "json"]
    said, figures = cost_of(argv, folder)
    found = json.loads(said)
    assert found["files"]["complete"] == found["total"], found
    return {"files": found["total"], **figures, "redraw_ms": redraw(folder)}


def redraw(folder: Path) -> float:
    """Return the CPU time of one look of `--watch`, with made-up records of nodes."""
    campaign = CampaignLayout.load(folder / "config.yaml")
    (jobs := Path(heartbeat.folder(campaign))).mkdir(parents=True, exist_ok=True)
    for number in range(ENDED_NODES + LIVE_NODES):
        meter, live, now = TimeAccount(), number < LIVE_NODES, time.time()
        for slot in range(SLOTS if live else 0):
            meter.begin(f"{number}-{slot}", 1)
        record = dict.fromkeys(heartbeat.NodeRecord.__annotations__, 1) | meter.read()
        record |= dict.fromkeys(("run", "job", "node", "host", "qos"), str(number))
        record |= {"stage": "infer", "began": now - 1, "seen": now, "ended": not live}
        stored.save(jobs / f"{number}.json", record, synced=False)
    observer = Observer(campaign)
    observer.count(assessments(campaign))
    observer.observe()
    began = time.process_time()
    observer.refresh()
    found = observer.observe().status
    Console(file=io.StringIO()).print(view(found, 50))
    assert len(found["running"]) == LIVE_NODES * SLOTS
    return 1000 * (time.process_time() - began)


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
