"""Reads any file of events: flow, LArCV or SPINE's HDF5, told apart by content.

`identify` and `hits` gather evidence, so they never raise. The others raise `FileError` for a
file that is at fault, and let an `OSError` of the storage through.

`hits` reads in another process, since its event has crashed a program already. Call the others
through `guarded` for a file that may be damaged.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeVar

from spineboard.formats import flow, larcv
from spineboard.formats.open_files import Unreadable, read_isolated, reading, remembered

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Kind = Literal["larcv", "flow", "spine"]
_Value = TypeVar("_Value")

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
IDENTITY = (
    *("run", "subrun", "event"),
    *("trigger_id", "trigger_time_s", "trigger_time_ns", "trigger_type", "size"),
)


class _Format(Protocol):
    """The functions that each format's module has."""

    def count_entries(self, path: Path, /) -> int: ...
    def sizes(self, path: Path, /) -> list[int] | None: ...
    def trigger_ids(self, path: Path, /) -> list[int] | None: ...
    def trigger_seconds(self, path: Path, /) -> list[frozenset[int]] | None: ...
    def identify(self, path: Path, entry: int, /) -> dict[str, int]: ...
    def hits(self, path: Path, entry: int, /) -> "NDArray[np.float64] | None": ...


class Trigger(NamedTuple):
    """An event's trigger. An id alone is a row's number, which every file has."""

    id: int
    # Versions of flow2supera work a flow row's time out in two ways.
    seconds: frozenset[int]


@remembered
def kind(path: Path) -> Kind:
    """Which of the three formats the file is in."""
    with reading(path):
        # Opening a pipe would wait for ever.
        if Path(path).is_fifo():
            raise Unreadable(path, "is a pipe, not a file", "Save its content to a file.")
        with open(path, "rb") as stream:
            start = stream.read(len(HDF5_MAGIC))
        if not start:
            raise Unreadable(path, "is empty")
        if start.startswith(larcv.MAGIC):
            return "larcv"
        if start == HDF5_MAGIC:
            import h5py

            with h5py.File(path, locking=False) as file:
                if flow.EVENTS in file:
                    return "flow"
                if "events" in file and "info" in file:
                    return "spine"
    cause = "is of the wrong type: not a flow, LArCV or SPINE HDF5 file"
    raise Unreadable(path, cause, "Check the path.")


def is_hdf5(path: Path) -> bool:
    """Say whether libhdf5 would read it, which damage can crash or hang. uproot only raises."""
    if not os.path.isfile(path):
        return False
    with reading(path), open(path, "rb") as stream:
        return stream.read(len(HDF5_MAGIC)) == HDF5_MAGIC


def guarded(read: Callable[..., _Value], path: Path, *args: object) -> _Value:
    """Return `read(path, *args)`, from another process if the file is HDF5."""
    return read_isolated(read, path, *args) if is_hdf5(path) else read(path, *args)


def _format(path: Path) -> _Format:
    match kind(path):
        case "flow":
            return flow
        case "larcv":
            return larcv
        case "spine":
            # It loads h5py and NumPy, which most commands never need.
            from spineboard.formats.spine_hdf5 import content

            return content


def count(path: Path) -> int:
    """The number of entries."""
    with reading(path):
        return _format(path).count_entries(path)


def damage(path: Path) -> str | None:
    """Say why a product does not read back whole, or is marked as unfinished by its tool."""
    if kind(path) != "spine":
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
    with reading(path):
        return _format(path).sizes(path)


def is_data(path: Path) -> bool:
    """Say whether the file is known to hold no truth, as a simulation's would."""
    file_kind = kind(path)
    if file_kind == "larcv":
        return not any(name.startswith(larcv.TRUTH_PRODUCTS) for name in larcv.products(path))
    return file_kind == "flow" and not flow.is_simulation(path)


def trigger_ids(path: Path) -> list[int] | None:
    """Each entry's trigger id, or None when the file stores no triggers."""
    with reading(path):
        return _format(path).trigger_ids(path)


def triggers(path: Path) -> list[Trigger] | None:
    """Each entry's trigger, or None when the file does not hold their ids and times."""
    if not count(path):
        return []
    with reading(path):
        seconds = _format(path).trigger_seconds(path)
    if seconds is None:
        return None
    return list(map(Trigger, trigger_ids(path) or [], seconds))


def same_trigger(one: Trigger, other: Trigger) -> bool:
    """Say whether two files give the same trigger."""
    return one.id == other.id and not one.seconds.isdisjoint(other.seconds)


def identify(path: Path, entry: int) -> dict[str, int | None]:
    """One entry's run, subrun, event, trigger and size, with None for whatever is unknown."""
    identity: dict[str, int | None] = dict.fromkeys(IDENTITY)
    with suppress(Exception):
        identity |= _format(path).identify(path, entry)
    return identity


def hits(path: Path, entry: int) -> "NDArray[np.float64] | None":
    """One entry's hits as (N, 4) rows of x, y, z and charge, or None. Values may be NaN."""
    with suppress(Exception):
        return read_isolated(_hits, path, entry)
    return None


def _hits(path: Path, entry: int) -> "NDArray[np.float64] | None":
    return _format(path).hits(path, entry)
