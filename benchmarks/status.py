"""Time of `spineboard status` on finished campaigns of growing size.

    python benchmarks/status.py

One healthy file really goes through both stages, with the demo's stand-ins. Its summaries are then
copied, beside empty inputs and outputs, which status never opens. The command runs as a process
of its own, with a warm cache. Needs 1 GB and 300,000 inodes in TMPDIR. On a disk, making and
deleting those takes minutes, which TMPDIR=/dev/shm spares.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from spineboard.campaign.layout import Campaign, File
from spineboard.store import summary
from spineboard.supervisor.files import Supervisor
from spineboard_demo import campaign as demo
from spineboard_demo.flow_file import write_flow

SIZES = (5_000, 50_000)


def finish_one(folder: Path) -> dict[str, str]:
    """Return the text of each stage's summary."""
    (folder / "config.yaml").write_text(yaml.safe_dump(demo.write(folder, files=0)))
    write_flow(folder / "flow/first.FLOW.hdf5", demo.HEALTHY)
    campaign = Campaign.load(folder / "config.yaml")
    texts = {}
    for stage in campaign.stages:
        with Supervisor(campaign.stage(stage), campaign.options()) as supervisor:
            texts[stage] = json.dumps(supervisor.run(campaign.task(campaign.files()[0], stage)))
    return texts


def grow(folder: Path, texts: dict[str, str], numbers: range) -> None:
    campaign = Campaign.load(folder / "config.yaml")
    for number in numbers:
        name = f"{number // 1000:04}/run.{number:07}"
        file = File(name, f"{folder}/flow/{name}.FLOW.hdf5")
        contents = {file.path: "", campaign.output(file, "infer"): ""}
        contents |= {f"{campaign.state(file, s)}/{summary.NAME}": texts[s] for s in texts}
        for path, text in contents.items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            Path(path).write_text(text)


def measure(folder: Path) -> dict:
    argv = [sys.executable, "-m", "spineboard", "status", "--format", "json"]
    started = time.monotonic()
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE) as process:
        found = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    assert found["files"]["complete"] == found["total"], found
    return {
        "files": found["total"],
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
    }


def run() -> list[dict]:
    """Return one row of figures for each size."""
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        texts = finish_one(folder)
        for before, size in zip((1, *SIZES), SIZES, strict=False):
            grow(folder, texts, range(before, size))
            rows.append(measure(folder))
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
