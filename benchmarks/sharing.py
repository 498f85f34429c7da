"""`per_gpu: auto` beside one process on a GPU: real SPINE 1.4.3, on a SIMULATED GPU.

    python benchmarks/sharing.py [LOAD ...]

The GPU is a lock that a batch holds for the model's share of its time, and a memory budget. Since
the runs mostly wait, all those of one load go on side by side, each with a GPU of its own.
A batch is one event, so that little real work competes for the machine.
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import recovery
import yaml
from figures import REPEATS, combined

from kit.faults import Faults, SimulatedGpu
from kit.spine import make_input, write_config

# The production log: 124 batches, of which the first takes 8.4 s. The others have a mean of
# 0.436 s, 0.179 s of it in the model, and scatter as here.
BATCHES, BATCH_SECONDS = 124, 0.436
LOGGED = SimulatedGpu(
    model_seconds=0.179, model_scatter=0.31, rest_scatter=0.22, first_batch_seconds=8
)
AUTO, ONE = "per_gpu: auto", "per_gpu: 1"
# Between the starts of two runs, each of which begins with seconds of imports.
STAGGER_SECONDS = 12


@dataclass(frozen=True)
class Load:
    gpu: SimulatedGpu
    files: int
    contenders: tuple[str, ...] = (ONE, AUTO)


LOADS = {
    "production log": Load(LOGGED, 24, ("bare SPINE", "Beam", ONE, AUTO)),
    "fills the GPU": Load(replace(LOGGED, model_seconds=BATCH_SECONDS), 4),
    "fills its memory": Load(replace(LOGGED, batch=30), 4),
}


def measure(load: Load, inputs: Path, contender: str) -> dict:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("in").symlink_to(inputs)
        sources = [f"in/{number}.h5" for number in range(load.files)]
        write_config(folder / "spine.yaml", batch_size=1, workers=0)
        tool = {"config": "spine.yaml", "files_per_job": load.files}
        tool |= yaml.safe_load(contender) if contender in (ONE, AUTO) else {}
        (folder / "config.yaml").write_text(yaml.safe_dump({"inputs": ["in/*.h5"], "spine": tool}))
        rest = BATCH_SECONDS - load.gpu.model_seconds
        faults = Faults(folder / "faults", gpu=load.gpu, seconds_per_batch=rest)
        env, started = faults.env | {"CUDA_VISIBLE_DEVICES": "0"}, time.perf_counter()
        for command in recovery.commands(contender, sources):
            ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        said = [line for line in ran.stderr.splitlines() if "on each GPU" in line]
        print(contender, round(seconds), *said, sep="\n    ", file=sys.stderr, flush=True)
        lost = load.files * BATCHES - recovery.delivered(folder)
        return {"lost": lost, "launches": faults.launches, "seconds": seconds}


def run(names: list[str] | None = None) -> list[dict]:
    """Return one row for each load and contender."""
    rows = []
    for name in names or LOADS:
        load, runs = LOADS[name], {}
        with tempfile.TemporaryDirectory() as inputs, ThreadPoolExecutor(64) as threads:
            for number in range(load.files):
                make_input(Path(inputs) / f"{number}.h5", "T" * BATCHES, number * BATCHES)
            for contender in load.contenders * REPEATS:
                started = threads.submit(measure, load, Path(inputs), contender)
                runs.setdefault(contender, []).append(started)
                time.sleep(STAGGER_SECONDS)
        for contender, each in runs.items():
            figures = combined([run.result() for run in each], digits=0)
            rows.append({"load": name, "contender": contender, **figures})
            print(rows[-1], file=sys.stderr, flush=True)
    return rows


if __name__ == "__main__":
    from tabulate import tabulate

    print(tabulate(run(sys.argv[1:]), headers="keys"))
