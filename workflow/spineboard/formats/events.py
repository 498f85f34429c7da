"""Reads any file of events: flow, LArCV or SPINE's HDF5, told apart by content.

`identify` and `hits` gather evidence, so they never raise. The others raise `FileError` for a
file that is at fault, and let an `OSError` of the storage through.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from spineboard.formats import flow, larcv
from spineboard.formats.open_files import remembered
from spineboard.formats.unreadable import Unreadable, reading

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Kind = Literal["larcv", "flow", "spine"]

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
SPINE_TRIGGERS = ("trigger", "products/trigger/fixed")
_ROW_READERS = {"larcv": larcv, "flow": flow}
# Each key of an identity, with the product and the field that hold it in SPINE's HDF5.
_SPINE_IDENTITY = {
    "run": ("run_info", "run"),
    "subrun": ("run_info", "subrun"),
    "event": ("run_info", "event"),
    "trigger_id": ("trigger", "id"),
    "trigger_time_s": ("trigger", "time_s"),
    "trigger_time_ns": ("trigger", "time_ns"),
    "trigger_type": ("trigger", "type"),
}


@remembered
def kind(path: Path) -> Kind:
    """Which of the three formats the file is in."""
    with reading(path):
        # Opening a pipe would wait for ever.
        if Path(path).is_fifo():
            raise Unreadable(path, "is a pipe, not a file", "Save its content to a file.")
        with open(path, "rb") as stream:
            start = stream.read(len(_HDF5_MAGIC))
        if not start:
            raise Unreadable(path, "is empty")
        if start.startswith(larcv.MAGIC):
            return "larcv"
        if start == _HDF5_MAGIC:
            import h5py

            with h5py.File(path, locking=False) as file:
                if flow.EVENTS in file:
                    return "flow"
                if "events" in file and "info" in file:
                    return "spine"
    cause = "is of the wrong type: not a flow, LArCV or SPINE HDF5 file"
    raise Unreadable(path, cause, "Check the path.")


def count(path: Path) -> int:
    """The number of entries."""
    if reader := _ROW_READERS.get(kind(path)):
        return int(reader.count_entries(path))
    from spineboard.formats import spine_hdf5

    with reading(path):
        return spine_hdf5.count_events(path)


def damage(path: Path) -> str | None:
    """Say why a product does not read back whole, or is marked as unfinished by its tool."""
    if kind(path) != "spine":
        with reading(path):
            larcv.unpack(path)
        return None
    from spineboard.formats import spine_hdf5

    try:
        spine_hdf5.verify(path, count(path))
    except spine_hdf5.DamagedOutput as error:
        return str(error)
    return None


def sizes(path: Path) -> list[int] | None:
    """Each entry's number of hits or voxels, or None when the file does not say."""
    if reader := _ROW_READERS.get(kind(path)):
        found: list[int] | None = reader.sizes(path)
        return found
    from spineboard.formats import spine_hdf5

    with reading(path):
        return spine_hdf5.event_sizes(path)


def trigger_ids(path: Path) -> list[int] | None:
    """Each entry's trigger id, or None when the file stores no triggers."""
    if reader := _ROW_READERS.get(kind(path)):
        found: list[int] | None = reader.trigger_ids(path)
        return found
    ids = _spine_trigger_ids(path)
    return None if ids is None else list(ids)


@remembered
def _spine_trigger_ids(path: Path) -> tuple[int, ...] | None:
    from spineboard.formats.spine_hdf5.files import opened

    # Both formats keep one trigger row per event, in event order.
    with reading(path), opened(path) as file:
        for name in SPINE_TRIGGERS:
            if name in file and len(file[name]) == len(file["events"]):
                return tuple(int(value) for value in file[name]["id"])
    return None


def identify(path: Path, entry: int) -> dict[str, int | None]:
    """One entry's run, subrun, event, trigger and size, with None for whatever is unknown."""
    identity: dict[str, int | None] = dict.fromkeys([*_SPINE_IDENTITY, "size"])
    with suppress(Exception):
        reader = _ROW_READERS.get(kind(path))
        identity |= reader.identify(path, entry) if reader else _identify_spine(path, entry)
    return identity


def hits(path: Path, entry: int) -> "NDArray[np.float64] | None":
    """One entry's hits as (N, 4) rows of x, y, z and charge, or None. Values may be NaN."""
    with suppress(Exception):
        reader = _ROW_READERS.get(kind(path))
        return reader.hits(path, entry) if reader else _spine_hits(path, entry)
    return None


def _identify_spine(path: Path, entry: int) -> dict[str, int]:
    from spineboard.formats import spine_hdf5

    event = spine_hdf5.read_event(path, entry)
    identity = {"size": max((len(rows) for rows in event.values() if rows.ndim == 2), default=0)}
    for key, (product, field) in _SPINE_IDENTITY.items():
        with suppress(LookupError, ValueError):
            identity[key] = int(event[product][field][0])
    return identity


def _spine_hits(path: Path, entry: int) -> "NDArray[np.float64] | None":
    import numpy as np

    from spineboard.formats import spine_hdf5

    event = spine_hdf5.read_event(path, entry)
    if "points" in event and "depositions" in event:
        return np.column_stack([event["points"], event["depositions"]]).astype(float)
    tables = [rows for rows in event.values() if rows.ndim == 2 and rows.shape[1] >= 4]
    if not tables:
        return None
    table = max(tables, key=len)
    # SPINE's own tensors start with the event's place in its batch, the same in every row.
    start = int(table.shape[1] > 4 and len(np.unique(table[:, 0])) == 1)
    return np.asarray(table[:, start : start + 4], float)
