"""Large events with guilty hits in known places.

Under `NETWORK`, an event segfaults if it holds both charges of `PAIR`, or `FLAKY` by a seeded
chance. The stand-in's own bugs, such as a charge that is NaN, live on beside these.
"""

from pathlib import Path

import numpy as np
from spine.io.write import HDF5Writer

from spineboard_demo import detector
from spineboard_demo.products import header

NETWORK = {"SPINEBOARD_DEMO_NETWORK": "kit.guilty_network:GuiltyNetwork"}
PAIR, FLAKY = (7001.0, 7002.0), 7003.0
# A file that counts the flaky hit's visits.
COUNT_VARIABLE = "SPINEBOARD_TEST_VISITS"


def tracks(size, seed):
    """Return `size` distinct voxels on straight tracks, in no order."""
    rng = np.random.default_rng(seed)
    places = np.empty((0, 3))
    while len(places) < size:
        step = rng.normal(size=3)
        along = np.arange(rng.integers(1, 150))[:, None] * step / np.abs(step).max()
        places = np.vstack([places, np.round(rng.uniform(150, 360, 3) + along)])
        places = places[np.sort(np.unique(places, axis=0, return_index=True)[1])]
    rows = np.column_stack([places[:size], rng.uniform(0.5, 1.5, size)])
    return rng.permutation(rows).astype(np.float32)


def write_input(path, events, **options):
    """Write SPINE-HDF5 input. An event is its voxels, or a mapping of all its arrays."""
    rows = [
        {
            "index": number,
            **(event if isinstance(event, dict) else {"voxels": event}),
            **header(number, number, detector.FIRST_TRIGGER_TIME + number),
        }
        for number, event in enumerate(events)
    ]
    Path(path).unlink(missing_ok=True)
    with HDF5Writer(str(path), **options) as writer:
        writer({key: [row[key] for row in rows] for key in rows[0]}, cfg={})
    return Path(path)
