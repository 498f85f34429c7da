"""CPU time and peak memory of planning a campaign: `snakemake --profile nersc --dry-run`.

    python benchmarks/planning.py

The campaign is large_campaign.py's. In the resumed case every second file is finished.
A real run also writes one small manifest per job.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import large_campaign

SIZES = (5_000, 25_000, 50_000)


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


def run(sizes: tuple[int, ...] = SIZES) -> list[dict]:
    """Return one row of figures for each size, new and resumed."""
    rows = []
    for files in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            large_campaign.finish_one(folder)
            large_campaign.add_inputs(folder, range(1, files))
            rows.append({"files": files, "campaign": "new", **plan(folder)})
            large_campaign.finish_every(folder, 2)
            rows.append({"files": files, "campaign": "resumed", **plan(folder)})
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
