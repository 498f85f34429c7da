"""CPU time of planning the manual's own rule over every product of a campaign.

    python benchmarks/own_rule.py

It times a dry run, with and without the `nersc` profile, of large_campaign.py's campaign with the
rules of docs/stages.md added to its Snakefile.
"""

import re
import sys
import tempfile
from pathlib import Path

import large_campaign
from figures import REPEATS, combined, cost_of

FILES = 6_400
PAGE = Path(__file__).resolve().parents[1] / "docs/stages.md"


def plan(folder: Path, profile: str) -> dict:
    command = [sys.executable, "-m", "snakemake", "--profile", profile, "--dry-run"]
    said, figures = cost_of(command, folder)
    assert re.search(r"(?m)^rule sizes:$", said), said
    return figures


def run(files: int = FILES) -> list[dict]:
    """Return a row of figures for a new campaign, a half finished one and a finished one."""
    rules = re.search(r"(?ms)^```python\n(rule sizes:.*?)^```", PAGE.read_text())[1]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        large_campaign.finish_one(folder := Path(scratch))
        large_campaign.add_inputs(folder, range(1, files))
        with (folder / "Snakefile").open("a") as stream:
            stream.write(f"\n\n{rules}")
        for name, step in {"new": files, "half finished": 2, "finished": 1}.items():
            large_campaign.finish_every(folder, step)
            for profile in ("nersc", "none"):
                figures = combined([plan(folder, profile) for _ in range(REPEATS)])
                rows.append({"files": files, "campaign": name, "profile": profile, **figures})
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
