"""How busy the slots of real Slurm jobs are, with the controller and one node killed on the way.

    . DIR/env && python benchmarks/slots.py

It needs the cluster of `.ci/local_slurm.sh start DIR`. The tool is the tests' quick stand-in for
SPINE, which waits for each event. A slot is busy while it does, in an event that is not repeated.
"""

import random
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from figures import REPEATS, combined

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit.cluster import slurm
from kit.paced import Paced

FILES, SLOTS, SECONDS_PER_EVENT = 150, 4, 2
FEWEST_EVENTS, MOST_EVENTS = 3, 30


def slot_seconds(jobs: list[str]) -> float:
    """A job that has lost a node has a line for each of its sizes."""
    fields = "--format=NNodes,Start,End"
    lines = slurm("sacct", "-nXPD", fields, "-j", ",".join(jobs)).splitlines()
    rows = [line.split("|") for line in lines if "None" not in line]
    return SLOTS * sum(
        int(nodes) * (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
        for nodes, start, end in rows
    )


def measure(seed: int) -> dict:
    chance, ratio = random.Random(seed), MOST_EVENTS / FEWEST_EVENTS
    lengths = {f"f{n:03}": round(FEWEST_EVENTS * ratio ** chance.random()) for n in range(FILES)}
    events = sum(lengths.values())
    with tempfile.TemporaryDirectory() as name:
        campaign = Paced(Path(name), lengths, SECONDS_PER_EVENT)
        campaign.set(gpu_constraint="wide", gpu_nodes=2)
        campaign.ask_for_cpus(24)
        try:
            campaign.start()
            campaign.wait_for(lambda: len(campaign.records("event")) > events / 4, "a quarter")
            campaign.controllers[0].kill()
            campaign.start()
            campaign.wait_for(lambda: len(campaign.records("event")) > events / 2, "half")
            campaign.lose(next(r for r in campaign.records("event")[::-1] if r["node"] == "wide2"))
            campaign.finishes()
            while slurm("squeue", "--noheader", f"--jobs={','.join(campaign.jobs())}"):
                time.sleep(1)
        finally:
            campaign.stop()
        published = [len(campaign.hooked.summary(name)["publications"]) for name in lengths]
        assert published == [1] * FILES, "a file was published twice"
        return {
            "jobs that worked": len({record["job"] for record in campaign.records("event")}),
            "busy, %": 100 * events * SECONDS_PER_EVENT / slot_seconds(campaign.jobs()),
            "files with repeated events": len(campaign.repeats()),
            "events repeated": campaign.repeats().total(),
            "events": events,
        }


def run() -> list[dict]:
    """Return one row. The repeats differ in their files' lengths."""
    return [combined([measure(seed) for seed in range(REPEATS)])]


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
