"""The objects that SPINE wants beside an event's voxels."""

from typing import Any

import numpy as np
from spine.data import Meta, RunInfo, Trigger

from spineboard_demo.detector import VOXEL_CM, VOXELS_PER_SIDE


def header(event: int, trigger_id: int, time_s: int, time_ns: int = 0) -> dict[str, Any]:
    """The `meta`, `run_info` and `trigger` products of one event."""
    return {
        "meta": Meta(
            lower=np.zeros(3, np.float32),
            upper=np.full(3, VOXELS_PER_SIDE * VOXEL_CM, np.float32),
            size=np.full(3, VOXEL_CM, np.float32),
            count=np.full(3, VOXELS_PER_SIDE, np.int64),
        ),
        "run_info": RunInfo(run=0, subrun=0, event=event),
        "trigger": Trigger(id=trigger_id, type=1, time_s=time_s, time_ns=time_ns),
    }
