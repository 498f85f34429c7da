"""A stand-in network for real SPINE's full chain: `provider: spineboard_demo.network:SPEC`.

It makes one particle per track. Like MinkowskiEngine under SPINE 0.5.1 it segfaults on a batch
with no track in it, and it has two more bugs that a single hit sets off. Each writes to address
zero in a function of its own, so each has its own stack.
"""

import ctypes
import os
import pkgutil
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spine.data import IndexBatch, TensorBatch
from spine.model.full_chain.registry import ProviderSpec
from spine.model.full_chain.stage import ChainStage
from spine.model.full_chain.state import StageResult

from spineboard_demo import bugs
from spineboard_demo.detector import TRACK_CHARGE, VOXELS_PER_SIDE

# Names a subclass of Network (`module:Class`) to build instead, with SPINE's config unchanged.
NETWORK_VARIABLE = "SPINEBOARD_DEMO_NETWORK"

Voxels = NDArray[np.float32]
Track = NDArray[np.intp]


def calibrate_charge(event: Voxels) -> NDArray[np.bool_]:
    """Which voxels hold enough charge to lie on a track."""
    if np.isnan(event[:, 3]).any() and bugs.lives(bugs.NAN_CHARGE):
        ctypes.memset(0, 0, 1)
    return event[:, 3] >= TRACK_CHARGE


def look_up_voxels(event: Voxels) -> NDArray[np.bool_]:
    """Which voxels lie inside the detector."""
    inside = np.asarray((event[:, :3] < VOXELS_PER_SIDE).all(axis=1))
    if not inside.all() and bugs.lives(bugs.FAR_HIT):
        ctypes.memset(0, 0, 1)
    return inside


def find_tracks(event: Voxels) -> list[Track]:
    """The voxels of each track, in order of x."""
    usable = np.flatnonzero(calibrate_charge(event) & look_up_voxels(event))
    usable = usable[np.argsort(event[usable, 0], kind="stable")]
    gaps = np.flatnonzero(np.diff(event[usable, 0]) > 1)
    return [track for track in np.split(usable, gaps + 1) if len(track)]


def pool_tracks(tracks: list[list[Track]], offsets: NDArray[np.int64]) -> list[Track]:
    """The tracks of a whole batch, as indexes into the batch's voxels."""
    pooled = [track + offsets[position] for position, event in enumerate(tracks) for track in event]
    if not pooled and bugs.lives(bugs.SPARSE_BATCH):
        ctypes.memset(0, 0, 1)
    return pooled


class Network(ChainStage):  # type: ignore[misc]
    """Calls every track a primary muon, and gives each event one interaction."""

    requires = frozenset({"data", "run_info"})

    def __init__(self, name: str, config: dict[str, Any]) -> None:
        super().__init__(name)
        self.seconds_per_batch = float(config.get("seconds_per_batch", 0))
        print("This network is spineboard's stand-in: its output is not physics.", flush=True)

    def forward(self, state: Any) -> Any:
        time.sleep(self.seconds_per_batch)
        data = state.get("data").to_numpy()
        events = [data[position][:, 1:5] for position in range(data.batch_size)]
        by_event = [find_tracks(event) for event in events]
        tracks = pool_tracks(by_event, np.cumsum([0, *map(len, events)]))

        places, total = np.concatenate(events)[:, :3], len(tracks)
        arrays = {
            "shapes": np.ones(total, np.int64),
            "group_pred": np.zeros(total, np.int64),
            "start_points": places[[track[0] for track in tracks]],
            "end_points": places[[track[-1] for track in tracks]],
            "node_type_pred": np.tile(np.array([0, 0, 5, 0, 0, 0], np.float32), (total, 1)),
            "node_primary_pred": np.tile(np.array([0, 5], np.float32), (total, 1)),
        }
        counts = [len(event) for event in by_event]
        outputs = {f"particle_{key}": TensorBatch(rows, counts) for key, rows in arrays.items()}
        outputs["particle_clusts"] = IndexBatch(
            tracks, data.counts, counts, [len(t) for t in tracks], default=np.empty(0, np.int64)
        )
        return StageResult(outputs=outputs)


def _build(name: str, config: dict[str, Any], _chain: Any) -> Any:
    subclass = os.environ.get(NETWORK_VARIABLE)
    return (pkgutil.resolve_name(subclass) if subclass else Network)(name, config)


SPEC = ProviderSpec("stand_in", _build)
