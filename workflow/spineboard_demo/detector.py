"""A made-up detector and its events, one letter for each kind.

T: straight tracks. L: low-energy points only. E: no hits.
P: tracks, and a hit whose charge is NaN. Q: tracks, and a hit far outside the detector.
"""

import numpy as np
from numpy.typing import NDArray

LETTERS = "TLEPQ"
VOXELS_PER_SIDE = 512
VOXEL_CM = 0.5
TRACK_CHARGE = 0.4
FIRST_TRIGGER_TIME = 1_700_000_000

# Each track keeps to its own band in x, so that a gap in x separates two tracks.
_BAND = 128
_FAR_AWAY = 100_000


def voxels(letter: str, seed: int) -> NDArray[np.float32]:
    """One event as (N, 4) rows of voxel x, y, z and charge. The same seed gives the same event."""
    if letter not in LETTERS:
        raise ValueError(f"unknown kind of event {letter!r}: use one of {LETTERS}")
    rng = np.random.default_rng(seed)
    rows: list[NDArray[np.float64]] = [np.empty((0, 4))]
    if letter == "L":
        count = rng.integers(1, 40)
        places = rng.integers(0, VOXELS_PER_SIDE, (count, 3))
        rows.append(np.column_stack([places, rng.uniform(0.05, 0.2, count)]))
    elif letter != "E":
        rows += [_track(rng, band) for band in range(rng.integers(1, 5))]
    if letter == "P":
        rows.append(np.array([[5, 5, 5, np.nan]]))
    if letter == "Q":
        rows.append(np.array([[5, 5, _FAR_AWAY, 1]]))
    return np.concatenate(rows).astype(np.float32)


def _track(rng: np.random.Generator, band: int) -> NDArray[np.float64]:
    step = rng.normal(size=3)
    step /= np.abs(step).max()
    length = rng.integers(10, 55)
    start = [(band + 0.5) * _BAND, *rng.uniform(100, 400, 2)]
    places = np.round(start + np.arange(length)[:, None] * step)
    return np.column_stack([places, rng.uniform(0.5, 1.5, length)])
