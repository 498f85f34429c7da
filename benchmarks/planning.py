"""CPU time and peak memory of planning a campaign: `snakemake --profile nersc --dry-run`.

    python benchmarks/planning.py

The campaign is large_campaign.py's. In the resumed case every second file is finished. The reusing
one is made from that by `init --from`.
A real run also writes one small manifest per job. Needs 4 GB and 3 million inodes in TMPDIR.
"""

import re
import sys
import tempfile
from pathlib import Path

import large_campaign
from figures import REPEATS, combined, cost_of

from spineboard.commands import init_from

SIZES = (50_000, 500_000)


def plan(folder: Path) -> dict:
    command = [sys.executable, "-m", "snakemake", "--profile", "nersc", "--dry-run"]
    said, figures = cost_of(command, folder)
    return {"packs": len(re.findall(r"(?m)^rule (?:convert|infer):$", said)), **figures}


def run(sizes: tuple[int, ...] = SIZES) -> list[dict]:
    """Return one row of figures for each size, new, resumed and reusing."""
    rows = []
    for files in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            folders = [Path(scratch, name) for name in ("new", "resumed")]
            for folder in folders:
                folder.mkdir()
                large_campaign.finish_one(folder)
                large_campaign.add_inputs(folder, range(1, files))
            large_campaign.finish_every(folders[1], 2)
            folders.append(Path(scratch, "reusing"))
            init_from.make(folders[-1], folders[1])
            rounds = [list(map(plan, folders)) for _ in range(REPEATS)]
        for folder, runs in zip(folders, zip(*rounds, strict=True), strict=True):
            rows.append({"files": files, "campaign": folder.name, **combined(runs)})
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
