"""Stand-in LArCV files: real ROOT files with LArCV's names for trees and leaves, but no classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward
import numpy as np
import uproot
from numpy.typing import NDArray

from spineboard_demo.detector import VOXEL_CM, VOXELS_PER_SIDE

DATA_IMAGE = "sparse3d_hits_tree"
SIMULATION_IMAGE = "sparse3d_pcluster_tree"
_TRIGGER = "trigger_base_tree"
_IDS, _VALUES = "_voxel_v._id", "_voxel_v._value"
_STRIDES = VOXELS_PER_SIDE ** np.arange(3)


@dataclass
class Entry:
    """One event of a stand-in LArCV file."""

    event: int
    trigger_id: int
    time_s: int
    voxels: NDArray[Any]


def write(path: Path, image: str, entries: list[Entry]) -> list[str]:
    """Replace the file, and return its trees' names. As with LArCV, no entries means no trees."""
    trees = _trees(image, entries) if entries else {}
    with open(path, "w+b") as stream, uproot.recreate(stream) as file:
        for name, leaves in trees.items():
            types = {leaf: awkward.type(values).content for leaf, values in leaves.items()}
            file.mktree(name, types, counter_name=lambda _: "_voxel_v").extend(leaves)
    return list(trees)


def read(path: Path) -> tuple[str, list[Entry]]:
    """The name of the image's tree, and every entry."""
    with open(path, "rb") as stream, uproot.open(stream, use_threads=False) as file:
        if _TRIGGER not in file:
            return DATA_IMAGE, []
        image = DATA_IMAGE if DATA_IMAGE in file else SIMULATION_IMAGE
        columns = [
            file[_TRIGGER][leaf].array(library="np") for leaf in ("_event", "_id", "_time_s")
        ]
        columns += [file[image][leaf].array(library="np") for leaf in (_IDS, _VALUES)]
    return image, [
        Entry(int(event), int(trigger_id), int(time_s), _voxels(ids, values))
        for event, trigger_id, time_s, ids, values in zip(*columns, strict=True)
    ]


def _voxels(ids: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float32]:
    places = ids.astype(np.int64)[:, None] // _STRIDES
    # z is not wrapped, so that a hit far outside the detector reaches the network as it is.
    places[:, :2] %= VOXELS_PER_SIDE
    return np.column_stack([places, values]).astype(np.float32)


def _trees(image: str, entries: list[Entry]) -> dict[str, dict[str, Any]]:
    def same(value: float, dtype: str) -> NDArray[Any]:
        return np.full(len(entries), value, dtype)

    base = {
        "_run": same(0, "u8"),
        "_subrun": same(0, "u8"),
        "_event": np.array([entry.event for entry in entries], "u8"),
    }
    voxels = np.concatenate([entry.voxels for entry in entries])
    sizes = [len(entry.voxels) for entry in entries]
    picture = {
        _IDS: awkward.unflatten((voxels[:, :3].astype(np.int64) @ _STRIDES).astype("u8"), sizes),
        _VALUES: awkward.unflatten(voxels[:, 3].astype("f4"), sizes),
    }
    for axis in "xyz":
        picture[f"_meta._p1.{axis}"] = same(0, "f8")
        picture[f"_meta._{axis}len"] = same(VOXEL_CM, "f8")
        picture[f"_meta._{axis}num"] = same(VOXELS_PER_SIDE, "u8")
    trigger = {
        "_id": np.array([entry.trigger_id for entry in entries], "u8"),
        "_time_s": np.array([entry.time_s for entry in entries], "u8"),
        "_time_ns": same(0, "u4"),
        "_type": same(1, "i4"),
    }
    return {image: base | picture, "opflash_light_tree": base, _TRIGGER: base | trigger}
