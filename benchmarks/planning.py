"""CPU time and peak memory of planning a campaign: `snakemake --profile nersc --dry-run`.

    python benchmarks/planning.py

The inputs are empty files, since planning opens none. In the resumed case every second file has
its products and a summary of ordinary size. A real run also writes one small manifest per job.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from spineboard.campaign.layout import Campaign
from spineboard.core.records import Summary
from spineboard.store import summary
from spineboard.upkeep import folder as campaign_folder

SIZES = (5_000, 25_000, 50_000)
ATTEMPT = dict.fromkeys(summary.AttemptSummary.__annotations__, "x" * 40)
FINISHED = dict.fromkeys(Summary.__annotations__, "x" * 40) | {
    "format": summary.FORMAT,
    "status": "complete",
    "adopted": False,
    "attempts": [ATTEMPT],
    "publications": [],
}


def touch(path: str, text: str = "") -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    Path(path).write_text(text)


def finish_half(folder: Path) -> None:
    campaign, text = Campaign.load(folder / "config.yaml"), json.dumps(FINISHED)
    for file in campaign.files()[::2]:
        for stage in campaign.stages:
            touch(campaign.output(file, stage))
            touch(f"{campaign.output(file, stage)}.json")
            touch(f"{campaign.state(file, stage)}/{summary.NAME}", text)


def plan(folder: Path) -> dict:
    command = [sys.executable, "-m", "snakemake", "--profile", "nersc", "--dry-run"]
    with (folder / "plan.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    text = (folder / "plan.log").read_text()
    if process.returncode:
        raise RuntimeError(text)
    return {
        "slurm_jobs": len(re.findall(r"(?m)^rule (?:convert|infer):$", text)),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(usage.ru_maxrss / 1024),
    }


def run() -> list[dict]:
    """Return one row of figures for each size, new and resumed."""
    rows = []
    for files in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            campaign_folder.make(folder, campaign_folder.BLANK)
            for index in range(files):
                touch(f"{folder}/flow/{index // 1000:04}000/MiniProd.flow.{index:07}.FLOW.hdf5")
            rows.append({"files": files, "campaign": "new", **plan(folder)})
            finish_half(folder)
            rows.append({"files": files, "campaign": "resumed", **plan(folder)})
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
