"""Time and peak memory of the merge and its check, for outputs of growing size.

    python benchmarks/merge.py

SPINE's own writer makes a few events, which are repeated to fill four parts. Each merge then runs
in a fresh process, so its peak memory includes Python, numpy and h5py. Needs 5 GB in TMPDIR.
"""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from figures import REPEATS, combined

from spineboard.formats.spine_hdf5 import Slice, merge, verify

PARTS = 4
SEED_EVENTS = 25
SMALL, LARGE = 100, 100_000  # Voxels in an event.
# Events, voxels, and events in a slice (0 for whole parts).
CASES = [
    (2_000, SMALL, 0),
    (2_000, SMALL, 5),
    (20_000, SMALL, 0),
    (200, LARGE, 0),
    (900, LARGE, 0),
]


def write_seed(path: Path, voxels: int, version: int) -> None:
    """Write events with the keys of a near-detector output: four particles, one interaction."""
    from spine.data import RecoInteraction, RecoParticle, RunInfo, Trigger
    from spine.io.write.hdf5 import HDF5Writer

    random = np.random.default_rng(0)
    everything = np.arange(voxels, dtype=np.int32)
    particles = [RecoParticle(id=i, index=x) for i, x in enumerate(np.array_split(everything, 4))]
    with HDF5Writer(str(path), overwrite=True, format_version=version) as writer:
        for entry in range(SEED_EVENTS):
            event = {
                "index": entry,
                "file_index": 0,
                "file_entry_index": entry,
                "trigger": Trigger(id=entry),
                "run_info": RunInfo(event=entry),
                "points": random.random((voxels, 3), np.float32),
                "depositions": random.random(voxels, np.float32),
                "reco_particles": particles,
                "reco_interactions": [RecoInteraction(id=0, index=everything)],
            }
            writer({key: [value] for key, value in event.items()}, {})


def measure(slices: list[Slice], target: Path) -> dict:
    started, cpu = time.perf_counter(), time.process_time()
    merge(slices, target)
    merged, merged_cpu = time.perf_counter(), time.process_time()
    verify(target, sum(piece.stop - piece.start for piece in slices))
    # getrusage would report the parent's peak, which a new process inherits.
    peak_kb = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return {
        "output_mb": round(target.stat().st_size / 1e6),
        "merge_s": round(merged - started, 2),
        "merge_cpu_s": round(merged_cpu - cpu, 2),
        "verify_s": round(time.perf_counter() - merged, 2),
        "verify_cpu_s": round(time.process_time() - merged_cpu, 2),
        "peak_mb": round(peak_kb * 1024 / 1e6),
    }


def run_case(version: int, events: int, voxels: int, slice_events: int) -> dict:
    with tempfile.TemporaryDirectory() as name:
        folder, each = Path(name), events // PARTS
        write_seed(folder / "seed.h5", voxels, version)
        parts = [folder / f"part{i}.h5" for i in range(PARTS)]
        for part in parts:
            merge([Slice(folder / "seed.h5", 0, SEED_EVENTS)] * (each // SEED_EVENTS), part)
        step = slice_events or each
        slices = [Slice(part, i, i + step) for i in range(0, each, step) for part in parts]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(measure, slices, folder / "merged.h5").result()
    return {"format": version, "events": events, "slices": len(slices), **figures}


def run() -> list[dict]:
    """Return one row of figures for each format and case."""
    cases = [(version, *case) for version in (1, 2) for case in CASES]
    rounds = [[run_case(*case) for case in cases] for _ in range(REPEATS)]
    return list(map(combined, zip(*rounds, strict=True)))


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(), headers="keys"))
