"""Reads SPINE's output as a file of events, with the functions of flow.py and larcv.py."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spineboard.formats.open_files import reading, remembered
from spineboard.formats.spine_hdf5.content import count_events, event_sizes, read_event
from spineboard.formats.spine_hdf5.files import opened
from spineboard.formats.spine_hdf5.tables import Rows

# Both formats keep one trigger row per event, in event order.
_TRIGGERS = ("trigger", "products/trigger/fixed")
# Each key of an identity, with the product and the field that hold it.
_IDENTITY = {
    "run": ("run_info", "run"),
    "subrun": ("run_info", "subrun"),
    "event": ("run_info", "event"),
    "trigger_id": ("trigger", "id"),
    "trigger_time_s": ("trigger", "time_s"),
    "trigger_time_ns": ("trigger", "time_ns"),
    "trigger_type": ("trigger", "type"),
}


def count_entries(path: Path) -> int:
    with reading(path):
        return count_events(path)


def sizes(path: Path) -> list[int]:
    with reading(path):
        return event_sizes(path)


def trigger_ids(path: Path) -> list[int] | None:
    triggers = _triggers(path)
    with reading(path):
        return None if triggers is None else [int(id) for id in triggers["id"]]


def trigger_seconds(path: Path) -> list[frozenset[int]] | None:
    triggers = _triggers(path)
    if triggers is None or "time_s" not in (triggers.dtype.names or ()):
        return None
    return [frozenset([second]) for second in triggers["time_s"].tolist()]


@remembered
def _triggers(path: Path) -> Rows | None:
    with reading(path), opened(path) as file:
        for name in _TRIGGERS:
            if name in file and len(file[name]) == len(file["events"]):
                return np.asarray(file[name][:])
    return None


def identify(path: Path, entry: int) -> dict[str, int]:
    event = read_event(path, entry)
    identity = {"size": max((len(rows) for rows in event.values() if rows.ndim == 2), default=0)}
    for key, (product, field) in _IDENTITY.items():
        with suppress(LookupError, ValueError):
            identity[key] = int(event[product][field][0])
    return identity


def hits(path: Path, entry: int) -> NDArray[np.float64] | None:
    event = read_event(path, entry)
    if "points" in event and "depositions" in event:
        return np.column_stack([event["points"], event["depositions"]]).astype(float)
    tables = [rows for rows in event.values() if rows.ndim == 2 and rows.shape[1] >= 4]
    if not tables:
        return None
    table = max(tables, key=len)
    # SPINE's own tensors start with the event's place in its batch, the same in every row.
    start = int(table.shape[1] > 4 and len(np.unique(table[:, 0])) == 1)
    return np.asarray(table[:, start : start + 4], float)
