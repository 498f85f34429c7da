"""Time of `spineboard verify` on a finished campaign of small files.

    python benchmarks/verify.py [FOLDER]

The campaign is large_campaign.py's, with copies of one file of 24 events, and a warm cache.
FOLDER is another checkout's `workflow`, whose runs then alternate with this one's.
"""

import os
import sys
import tempfile
from pathlib import Path

import large_campaign
import yaml
from figures import REPEATS, combined, cost_of

from spineboard_demo.campaign import HEALTHY

FILES = 1_000
THIS = Path(__file__).resolve().parents[1] / "workflow"


def make(folder: Path, files: int) -> None:
    large_campaign.finish_one(folder, HEALTHY)
    large_campaign.add_inputs(folder, range(1, files))
    large_campaign.finish_every(folder, 1, copies=True)
    # Release 1.0.0 refuses this key.
    config = yaml.safe_load((folder / "config.yaml").read_text())
    del config["spine"]["per_gpu"]
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def measure(folder: Path, files: int, code: Path) -> dict:
    argv, env = [sys.executable, "-m", "spineboard", "verify"], {"PYTHONPATH": str(code)}
    said, figures = cost_of(argv, folder, os.environ | env)
    assert f"Verified {files:,} of {files:,} files" in said, said
    return figures


def run(files: int = FILES, others: tuple[Path, ...] = ()) -> list[dict]:
    """Return one row for each checkout, with the medians of interleaved runs."""
    with tempfile.TemporaryDirectory() as name:
        make(folder := Path(name), files)
        rounds = [{c: measure(folder, files, c) for c in (THIS, *others)} for _ in range(REPEATS)]
    return [
        {"code": "this" if code == THIS else str(code), "files": files}
        | combined([each[code] for each in rounds])
        for code in rounds[0]
    ]


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(others=tuple(Path(p).resolve() for p in sys.argv[1:])), headers="keys"))
