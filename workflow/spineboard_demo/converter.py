"""A stand-in for flow2supera, with its command line, exit statuses, log markers and habits.

It reads the files of flow_file.py, whose help says which rows crash it and which it drops.
"""

import argparse
import ctypes
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import yaml
from numpy.typing import NDArray

from spineboard_demo import bugs, flow_file, larcv_file
from spineboard_demo.detector import VOXEL_CM

SIMULATION_CONFIGS = ("2x2", "2x2_mpvmpr", "fsd_sim", "ndlar_beam", "ndlar_mpvmpr")
CONFIGS = (*SIMULATION_CONFIGS, "2x2_data", "fsd_data", "mod1_data")


@ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
def _die_as_under_root(_signal: int) -> None:
    """ROOT catches a segfault, prints a banner and a stack, and exits with 129."""
    print("\n *** Break *** segmentation violation", file=sys.stderr)
    print(
        f"Current thread {threading.get_ident():#018x} (most recent call first):", file=sys.stderr
    )
    for frame in reversed(traceback.extract_stack()[:-1]):
        print(f'  File "{frame.filename}", line {frame.lineno} in {frame.name}', file=sys.stderr)
    os._exit(129)


def read_config(config: str) -> tuple[bool, bool]:
    """Whether the config is for simulation, and whether it requires an external trigger."""
    if config in CONFIGS:
        return config in SIMULATION_CONFIGS, config == "fsd_data"
    block = yaml.safe_load(Path(config).read_bytes()).get("Flow2Supera", {})
    if not isinstance(block, dict):
        raise TypeError("the Flow2Supera block must be a mapping")
    # flow2supera reads two items, so a bare `DataType: sim` means data to it.
    kind, _generator, *_ = block.get("DataType", ["data", ""])
    return kind == "sim", bool(block.get("RequireExtTrig"))


def scan_truth(file: h5py.File, regions: NDArray[Any]) -> dict[int, int]:
    """The true event of each usable row. Rows past the end of `regions` taint nothing."""
    print(f"[InputReader] Checking the event IDs in this file... (reading {len(regions)})")
    segments, links = file[flow_file.SEGMENTS][:], file[flow_file.BACKTRACK]["segment_ids"]
    true_ids = [
        np.unique(segments["event_id"][np.isin(segments["segment_id"], links[start:stop])]).tolist()
        for start, stop in regions
    ]
    empty = [row for row, ids in enumerate(true_ids) if not ids]
    mixed = {row: ids for row, ids in enumerate(true_ids) if len(ids) > 1}
    single = {row: ids[0] for row, ids in enumerate(true_ids) if len(ids) == 1}
    tainted = [row for row in single if any(single[row] in ids for ids in mixed.values())]
    warning = "[Inputreader] WARNING:"
    if empty:
        print(warning, "These entries have no hits:", empty)
    if mixed:
        # flow2supera lists numpy's integers, whose text depends on numpy's version.
        rows = [np.int64(row) for row in mixed]
        print(warning, "entries where more than one event ID is found:", rows)
        print(" " * len(warning), "corresponding event IDs stored:", list(mixed.values()))
    if tainted:
        print(warning, "other entries impacted by bad event IDs:", np.array(tainted))
    return {row: event for row, event in single.items() if row not in tainted}


def voxelize(hits: NDArray[Any]) -> NDArray[np.float64]:
    if (hits["t_drift"] < 0).any() and bugs.lives(bugs.BAD_ROW):
        ctypes.memset(0, 0, 1)
    return np.column_stack([*(hits[axis] // VOXEL_CM for axis in "xyz"), hits["E"]])


def convert(source: str, output: Path, config: str, skip: int, count: int | None) -> None:
    started = time.time()
    simulation, needs_trigger = read_config(config)
    image = larcv_file.SIMULATION_IMAGE if simulation else larcv_file.DATA_IMAGE
    # A crash from here on leaves a valid file with no trees, which blocks a retry.
    larcv_file.write(output, image, [])
    print(f"[InputReader] is sim? {simulation} is mpvmpr? {'mpvmpr' in config}")
    print("Reading input file...")
    # With `-n -1` this loses rows, as flow2supera does.
    end = None if count is None else skip + count
    entries = []
    with h5py.File(source) as file:
        events = file[flow_file.EVENTS][:][:end]
        regions = file[f"{flow_file.HIT_LINKS}/ref_region"][:][:end]
        true_events = scan_truth(file, regions) if simulation else {}
        print(f"[run_supera] startup {time.time() - started:.3e} seconds")
        print(f"[run_supera] Processing {len(events)} entries ")
        for row in range(skip, len(events)):
            print(f"\n----- [run_supera] Processing Entry {row} -----\n")
            row_started, event = time.time(), events[row]
            if needs_trigger and not event["n_ext_trigs"]:
                print(f"Skipping event {row} as there is no external triggers but one is needed")
                continue
            voxels = voxelize(file[flow_file.HITS][slice(*regions[row])])
            if simulation and row not in true_events:
                print(f'[run_supera] WARNING skipping this entry {row} as it appears to be "empty"')
                continue
            number = true_events.get(row, event["id"])
            entries.append(larcv_file.Entry(number, event["id"], event["unix_ts"], voxels))
            for step in ("storing output", "driver total"):
                print(f"[run_supera] {step:<15} {time.time() - row_started:.3e} seconds")
    for tree in larcv_file.write(output, image, entries):
        print(f"    [NORMAL]  <IOManager::finalize> Writing {tree} with {len(entries)} entries")
    print("\n----- [run_supera] finished -----\n")
    print("[run_supera] Total processing time in s: ", time.time() - started, "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("-c", "--config", default="", help="a keyword or a YAML file")
    parser.add_argument("-s", "--skip", type=int, default=0, help="first row")
    parser.add_argument("-n", "--num_events", type=int, help="number of rows to visit")
    parser.add_argument("input_file")
    args = parser.parse_args()
    print("This converter is spineboard's stand-in for flow2supera.")
    if args.output.is_file():
        print("Ouput file already exists:", args.output)  # flow2supera's spelling
        return 1
    if args.config not in CONFIGS and not os.path.isfile(args.config):
        print("Invalid configuration given:", args.config)
        print("predefined config keys:", list(CONFIGS))
        return 2
    if not args.input_file:
        print("No input files given! Exiting")
        return 3
    if not set(str(args.output)).isdisjoint("{}$:#?"):
        print("LArCV and ROOT would take a part of this name for syntax:", args.output)
        return 1
    ctypes.CDLL(None).signal(int(signal.SIGSEGV), _die_as_under_root)
    convert(args.input_file, args.output, args.config, args.skip, args.num_events)
    return 0


if __name__ == "__main__":
    sys.exit(main())
