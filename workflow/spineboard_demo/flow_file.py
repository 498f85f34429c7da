"""Writes stand-in flow files: made-up events in the real layout, one letter for each row.

T tracks, L low-energy points only, E no hits, P and Q a hit that crashes the stand-in network.
X  crashes the stand-in converter: a hit has a negative drift time.
D  is dropped on purpose. In data it has no external trigger, which `fsd_data` requires.
   In simulation its hits come from several true events.
V  (simulation) is sound, but dropped because the next D shares its true event. A conversion
   that stops before that D keeps it.

In simulation E is dropped too. Example: python flow_file.py run.FLOW.hdf5 TTLXDT
"""

import argparse
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from spineboard_demo import detector

EVENTS = "charge/events/data"
HITS = "charge/calib_prompt_hits/data"
HIT_LINKS = "charge/events/ref/charge/calib_prompt_hits"
TRIGGERS = "charge/ext_trigs/data"
TRIGGER_LINKS = "charge/events/ref/charge/ext_trigs"
BACKTRACK = "mc_truth/calib_prompt_hit_backtrack/data"
SEGMENTS = "mc_truth/segments/data"

_FIRST_TRUE_EVENT = 1000


def write_flow(path: Path, pattern: str, simulation: bool = False, seed: int = 0) -> Path:
    """Write one row for each letter. Row i has id i; another seed gives other hits and times."""
    if "V" in (pattern.rpartition("D")[2] if simulation else pattern):
        raise ValueError("V needs a simulation file, and a D after it")
    first = seed * 10_000
    events = [
        detector.voxels("T" if letter in "XDV" else letter, first + row)
        for row, letter in enumerate(pattern)
    ]
    sizes = np.array([len(event) for event in events], int)
    starts = np.cumsum(sizes) - sizes
    triggered = np.array([simulation or letter != "D" for letter in pattern], int)
    rows = np.arange(len(pattern))

    voxels = np.concatenate([np.empty((0, 4)), *events])
    x, y, z = (voxels[:, :3].T + 0.5) * detector.VOXEL_CM
    drift = x / 0.016
    drift[starts[[row for row, letter in enumerate(pattern) if letter == "X"]]] = -1

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", locking=False) as file:
        file.attrs["origin"] = "spineboard's stand-in: these events are made up"
        file[EVENTS] = _table(
            id=rows.astype("u8"),
            nhit=sizes.astype("u4"),
            ADC=sizes * 20.0,
            ts_start=np.zeros(len(rows)),
            ts_end=np.full(len(rows), 2000.0),
            n_ext_trigs=triggered.astype("u4"),
            unix_ts=(detector.FIRST_TRIGGER_TIME + first + rows).astype("u8"),
            unix_ts_usec=np.zeros(len(rows), "u4"),
        )
        file[HITS] = _table(x=x, y=y, z=z, t_drift=drift, Q=voxels[:, 3], E=voxels[:, 3])
        file[TRIGGERS] = _table(iogroup=np.ones(triggered.sum(), "u1"))
        _link(file, HIT_LINKS, sizes)
        _link(file, TRIGGER_LINKS, triggered)
        if simulation:
            _write_truth(file, pattern, sizes, starts)
    return Path(path)


def _table(**columns: NDArray[Any]) -> NDArray[Any]:
    fields = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    table = np.empty(len(next(iter(columns.values()))), fields)
    for name, column in columns.items():
        table[name] = column
    return table


def _link(file: h5py.File, group: str, counts: NDArray[Any]) -> None:
    """h5flow's references from each event to its `counts` consecutive children."""
    parents, stops = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)
    file[f"{group}/ref"] = np.column_stack([parents, np.arange(len(parents))]).astype("u4")
    file[f"{group}/ref_region"] = _table(start=stops - counts, stop=stops)


def _write_truth(file: h5py.File, pattern: str, sizes: NDArray[Any], starts: NDArray[Any]) -> None:
    """One segment for each hit, and one true event for each row but D."""
    true_events = _FIRST_TRUE_EVENT + np.repeat(np.arange(len(pattern)), sizes)
    for row, letter in enumerate(pattern):
        if letter == "D":
            true_events[starts[row]] += len(pattern)
        if letter == "V":
            later = pattern.index("D", row)
            place = starts[later] + pattern.count("V", row, later)
            true_events[place] = _FIRST_TRUE_EVENT + row
    segments = np.arange(len(true_events))
    file[BACKTRACK] = _table(segment_ids=segments[:, None], fraction=np.ones((len(segments), 1)))
    file[SEGMENTS] = _table(segment_id=segments, event_id=true_events)
    for name in ("trajectories", "interactions"):
        file[f"mc_truth/{name}/data"] = _table(event_id=np.unique(true_events))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("pattern")
    parser.add_argument("--simulation", action="store_true")
    args = parser.parse_args()
    try:
        write_flow(args.path, args.pattern, args.simulation)
    except ValueError as error:
        parser.error(str(error))
    print(f"Wrote {len(args.pattern)} made-up events to the stand-in flow file {args.path}")


if __name__ == "__main__":
    main()
