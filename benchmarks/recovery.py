"""spineboard beside its peers: real SPINE 1.4.3, the stand-in network, real segfaults.

    python benchmarks/recovery.py [CASE ...]

Every contender gets the same inputs and config, and runs one SPINE process at a time. The peers
that leave parts are not charged for merging them.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import yaml
from figures import REPEATS, combined

from spineboard.formats import spine_hdf5

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from kit.spine import Faults, make_input, write_config  # noqa: E402


@dataclass(frozen=True)
class Case:
    """One letter per event: T has tracks, L and E are sparse, and P always crashes."""

    patterns: list[str]
    # Whether the network waits, so that a full batch takes as long as in the production log.
    paced: bool = True
    # Bytes that SPINE never reads, and spineboard must, to know its input.
    padding: int = 0

    @property
    def good_events(self) -> int:
        return sum(len(pattern) - pattern.count("P") for pattern in self.patterns)


SECONDS_PER_BATCH = 0.4
SCATTERED = "".join("P" if entry in (103, 408, 745) else "T" for entry in range(1000))
CASES = {
    "healthy": Case(["T" * 1989]),
    "healthy, 2 GB": Case(["T" * 1989], padding=2 * 10**9),
    "sparse ending": Case(["T" * 1984 + "LELEL"]),
    "scattered": Case([SCATTERED]),
    "small files": Case(["T" * 32] * 12, paced=False),
}


def commands(contender: str, sources: list[str]) -> list[list[str]]:
    peers = HERE / "peers"
    if contender == "bare SPINE":
        return [
            ["spine", "-c", "spine.yaml", "-s", s, "-o", f"{Path(s).stem}.out.h5"] for s in sources
        ]
    if contender == "Snakemake retries":
        return [["snakemake", "-s", str(peers / "Snakefile"), "-c1", "--retries=1", "--keep-going"]]
    if contender == "halving":
        return [[sys.executable, str(peers / "halving.py"), *sources]]
    if contender == "Beam":
        return [[sys.executable, str(peers / "beam.py"), *sources]]
    if len(sources) == 1:
        return [["spineboard", "infer", "-c", "spine.yaml", "-s", sources[0], "-o", "0.out.h5"]]
    return [["snakemake", "-s", str(HERE.parent / "Snakefile"), "-c1"]]


CONTENDERS = ["bare SPINE", "Snakemake retries", "halving", "Beam", "spineboard"]
# The others, and a contender that delivers nothing, run once and are not timed.
TIMED = ["bare SPINE", "Beam", "spineboard"]


def delivered(folder: Path) -> int:
    """Count the distinct events that read back from the outputs and parts."""
    events = set()
    for path in [*folder.glob("*.out.h5"), *folder.glob("results/*.hdf5")]:
        if readable := spine_hdf5.readable_events(path, 10**6):
            with h5py.File(path) as file:
                events.update(file["run_info"]["event"][:readable].tolist())
    return len(events)


@functools.cache
def pause() -> float:
    """Return the wait that brings bare SPINE's full batch up to SECONDS_PER_BATCH."""
    seconds = []
    for batches in (2, 42):
        with tempfile.TemporaryDirectory() as inputs:
            case = Case(["T" * 16 * batches], paced=False)
            make_input(Path(inputs) / "0.h5", case.patterns[0])
            seconds.append(measure(case, Path(inputs), "bare SPINE")["seconds"])
    wait = max(0.0, SECONDS_PER_BATCH - (seconds[1] - seconds[0]) / 40)
    print(f"the network waits {wait:.2f} s in each batch", file=sys.stderr)
    return wait


def measure(case: Case, inputs: Path, contender: str) -> dict:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "in").symlink_to(inputs)
        sources = [f"in/{number}.h5" for number in range(len(case.patterns))]
        write_config(folder / "spine.yaml", seconds_per_batch=pause() if case.paced else 0)
        tool = {"config": "spine.yaml", "files_per_job": len(sources), "parallel": 1}
        (folder / "config.yaml").write_text(yaml.safe_dump({"inputs": ["in/*.h5"], "spine": tool}))
        faults = Faults(folder / "faults")
        started = time.perf_counter()
        for command in commands(contender, sources):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            subprocess.run(command, cwd=folder, env=faults.env, **quiet)
        seconds = time.perf_counter() - started
        events = delivered(folder)
        return {
            "delivered": events,
            "good lost": case.good_events - events,
            "launches": faults.launches,
            "seconds": seconds,
        }


def make_inputs(case: Case, folder: Path) -> None:
    folder.mkdir()
    first = 0
    for number, pattern in enumerate(case.patterns):
        make_input(folder / f"{number}.h5", pattern, first)
        first += len(pattern)
        if case.padding:
            with h5py.File(folder / f"{number}.h5", "r+") as file:
                block = np.random.default_rng(0).integers(256, size=10**8, dtype="u1")
                for at in range(case.padding // len(block)):
                    file[f"padding/{at}"] = block
            os.sync()


def run(names: list[str] | None = None, contenders: list[str] = CONTENDERS) -> list[dict]:
    """Return one row for each case and contender.

    Cases are compared with each other too, so a round of timed runs goes through all of them.
    """
    runs = {(name, contender): [] for name in names or CASES for contender in contenders}
    with tempfile.TemporaryDirectory() as inputs:
        for name in names or CASES:
            make_inputs(CASES[name], Path(inputs, name))
        for name, contender in list(runs) * REPEATS:
            if not (done := runs[name, contender]) or "seconds" in done[0]:
                done.append(measure(CASES[name], Path(inputs, name), contender))
                print(name, contender, done[-1], file=sys.stderr, flush=True)
            if not (contender in TIMED and done[0]["delivered"]):
                done[0].pop("seconds", None)
    return [
        {"case": name, "contender": contender, **combined(done)}
        for (name, contender), done in runs.items()
    ]


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(sys.argv[1:]), headers="keys"))
