"""What `compare` finds, how often it cries wolf, and what it costs.

    python benchmarks/compare.py faults|noise [TRIALS]
    python benchmarks/compare.py scale [FILES [FORMAT]]
    python benchmarks/compare.py pair [PROGRAM]

The events are those of tests/kit/made_up.py, stored by SPINE's own writer. PROGRAM is another
Python script that compares two files, to run beside it.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from figures import REPEATS, combined, cost_of

import spineboard
from spineboard.formats.spine_hdf5 import Slice, merge

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit import made_up

EVENTS, POOL = 200, 1000
# Each fault, and the names of which one must come first.
FAULTS = {
    made_up.more_energy: ("reco_particles.calo_ke", "reco_particles.csda_ke", "reco_particles.ke"),
    made_up.other_types: ("reco_particles.pid",),
    made_up.lengths_in_mm: ("reco_particles.length",),
    made_up.dead_module: ("points.count",),
    made_up.nothing: ("points.count",),
}
# The size of the rounding, the mean flips between two runs, and whether there is a rerun.
NOISES = [(1e-5, 4, False), (1e-5, 4, True)]
CALL = """
import json, sys, spineboard
result = spineboard.compare(*sys.argv[1:])
print(json.dumps([result.verdict, result.events.paired, result.events.changed]))
"""


class Pool:
    """Some events as they are, and with each change. A trial copies 200 of them."""

    def __init__(self, folder: Path, *changes) -> None:
        self.folder, self.files = folder, {}
        for number, change in enumerate([(), *changes]):
            products = made_up.events(range(POOL), *change)
            self.files[change] = made_up.write(folder / f"pool{number}.h5", products, 2)

    def sample(self, name: str, first: int, rng, change=(), flips=0, size=1e-5) -> Path:
        """Write one run of some events, with its own noise."""
        slices, start = [], first
        for at in sorted(first + rng.choice(EVENTS, min(flips, EVENTS), replace=False)):
            slices.append(Slice(self.files[change], start, at))
            slices.append(Slice(self.files[(made_up.flip, *change)], at, at + 1))
            start = at + 1
        slices.append(Slice(self.files[change], start, first + EVENTS))
        merge([piece for piece in slices if piece.stop > piece.start], self.folder / name)
        return made_up.jitter(self.folder / name, rng, size) if size else self.folder / name


def fault_trial(pool: Pool, fault, seed: int) -> tuple[bool, bool]:
    """Plant a fault on top of noise. Say whether it was found, and whether it was named first."""
    rng = np.random.default_rng(seed)
    first = int(rng.integers(POOL - EVENTS))
    old = pool.sample("old.h5", first, rng)
    result = spineboard.compare(old, pool.sample("new.h5", first, rng, (fault,), flips=3))
    named = result.quantities[0]
    return result.verdict == "different", named.changed and named.name in FAULTS[fault]


def faults(folder: Path, trials: int = 20) -> list[dict]:
    rows = []
    for fault in FAULTS:
        pool = Pool(folder, (fault,), (made_up.flip, fault))
        found, first = np.sum([fault_trial(pool, fault, seed) for seed in range(trials)], axis=0)
        rows.append({"fault": fault.__name__, "trials": trials, "found": found, "first": first})
    return rows


def noise_trial(pool: Pool, size: float, flips: int, has_rerun: bool, seed: int):
    """Compare two runs of the same settings. Each has a Poisson number of flips."""
    # The floors were chosen with the seeds below these in view.
    rng = np.random.default_rng(1000 + seed)
    first = int(rng.integers(POOL - EVENTS))
    old, new, *rerun = (
        pool.sample(name, first, rng, flips=rng.poisson(flips / 2), size=size)
        for name in ["old.h5", "new.h5", "rerun.h5"][: 2 + has_rerun]
    )
    return spineboard.compare(old, new, rerun=rerun[0] if rerun else None)


def noise(folder: Path, trials: int = 300) -> list[dict]:
    pool, rows = Pool(folder, (made_up.flip,)), []
    for case in NOISES:
        false = sum(noise_trial(pool, *case, seed).exit_status != 0 for seed in range(trials))
        row = dict(zip(("rounding", "flips", "rerun"), case, strict=True))
        rows.append(row | {"trials": trials, "false different": false})
    return rows


def _watched(argv: list[str]) -> tuple[list, dict]:
    """Run a program, and add up the memory of all its processes ten times a second."""
    started, peak, before = time.monotonic(), 0, psutil.Process().cpu_times()
    with psutil.Popen(argv, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.Error:
                pass
            time.sleep(0.1)
        said = json.load(process.stdout)
    cpu = sum(psutil.Process().cpu_times()[2:4]) - sum(before[2:4])
    return said, {"seconds": time.monotonic() - started, "cpu_s": cpu, "peak_mb": peak // 10**6}


def scale(folder: Path, files: int = 1000, *versions: int) -> list[dict]:
    """Compare folders in which every event differs. Five files a side are linked many times."""
    rows = []
    for version in versions or (1, 2):
        for first in range(0, POOL, EVENTS):
            for side, change in ("old", ()), ("new", (made_up.flip, made_up.more_energy)):
                products = made_up.events(range(first, first + EVENTS), *change)
                made_up.write(folder / f"{side}{first}.h5", products, version)
        for count in (files // 10, files):
            sides = [folder / f"{side}-{version}-{count}" for side in ("old", "new")]
            for side in sides:
                side.mkdir()
                for number in range(count):
                    source = folder / f"{side.name[:3]}{number * EVENTS % POOL}.h5"
                    (side / f"{number}.h5").hardlink_to(source)
            said, figures = _watched([sys.executable, "-c", CALL, *map(str, sides)])
            assert said == ["different", count * EVENTS, count * EVENTS]
            megabytes = round((folder / "old0.h5").stat().st_size / 1e6, 1)
            rows.append({"format": version, "files": count, "file_mb": megabytes, **figures})
    return rows


def pair(folder: Path, program: str | None = None) -> list[dict]:
    """Time whole processes on one pair of files, and give each one's verdict."""
    rows = []
    cases = {"the same": (), "rounding": (), **{fault.__name__: (fault,) for fault in FAULTS}}
    for version in (1, 2):
        old = made_up.write(folder / "old.h5", made_up.events(range(EVENTS)), version)
        for case, change in cases.items():
            products = made_up.events(range(EVENTS), *change)
            if case == "rounding":
                for particle in (one for own in products for one in own["reco_particles"]):
                    particle.calo_ke *= 1 + 1e-6
            new = made_up.write(folder / "new.h5", products, version)
            runs = []
            for _ in range(REPEATS if case == "the same" else 1):
                said, figures = cost_of([sys.executable, "-c", CALL, old, new], folder)
                runs.append({"ours": json.loads(said)[0], "cpu_s": figures["cpu_seconds"]})
                if program:
                    line = ["sh", "-c", '"$@" >/dev/null; echo $?', "-", sys.executable, program]
                    said, figures = cost_of([*line, old, new], folder)
                    runs[-1] |= {"its exit": said.strip(), "its cpu_s": figures["cpu_seconds"]}
            rows.append({"format": version, "case": case, **combined(runs)})
    return rows


def _in_a_folder(benchmark, *words) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        return benchmark(Path(folder), *words)


def run() -> list[dict]:
    """Return the rows of all four."""
    return [row for benchmark in (faults, noise, scale, pair) for row in _in_a_folder(benchmark)]


if __name__ == "__main__":
    from tabulate import tabulate

    chosen = {"faults": faults, "noise": noise, "scale": scale, "pair": pair}[sys.argv[1]]
    words = [int(word) if word.isdigit() else Path(word).absolute() for word in sys.argv[2:]]
    print(tabulate(_in_a_folder(chosen, *words), headers="keys", tablefmt="github"))
