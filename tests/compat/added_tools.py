"""Stand-ins for the tools of two added stages. The campaign of 1.1.0 holds a copy of this file.

Each has a bug that `SPINEBOARD_DEMO_FIXED` mends: `E` for `tracks`, and `C` for `caf`.
"""

import sys
from pathlib import Path

import h5py

from spineboard_demo import bugs


def hit_counts(flow):
    with h5py.File(flow, locking=False) as file:
        return file["charge/events/data"]["nhit"].tolist()


def count(flow):
    print(len(hit_counts(flow)))


def tracks(flow, first, number, output, sizes):
    """List a range of rows, and their sizes. It fails on a row with no hits."""
    rows, hits = range(int(first), int(first) + int(number)), hit_counts(flow)
    for row in rows:
        print(f"EVENT {row}", flush=True)
        if not hits[row] and bugs.lives("E"):
            raise ValueError("cannot fit a track to no hits")
    Path(output).write_text("".join(f"{row}\n" for row in rows))
    Path(sizes).write_text("".join(f"{row} {hits[row]}\n" for row in rows))


def caf(reco, tracked, output, flat):
    """List the rows that SPINE has, and those of them with tracks. It fails on a lone event."""
    with h5py.File(reco, locking=False) as file:
        rows = file["run_info"]["event"].tolist()
    if len(rows) == 1 and bugs.lives("C"):
        raise IndexError("there is no second trigger")
    with_tracks = set(map(int, Path(tracked).read_text().split()))
    Path(output).write_text("".join(f"{row}\n" for row in rows))
    Path(flat).write_text("".join(f"{row}\n" for row in rows if row in with_tracks))


if __name__ == "__main__":
    {"count": count, "tracks": tracks, "caf": caf}[sys.argv[1]](*sys.argv[2:])
