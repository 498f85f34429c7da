"""Reads flow files with h5py. An event is a row of the event table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spineboard.core import durable
from spineboard.core.errors import FileError
from spineboard.formats.open_files import Unreadable, kept_open, reading

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

EVENTS = "charge/events/data"
_HIT_KINDS = ("prompt", "final", "filtered", "merged")
_TRUTH_TABLES = tuple(f"mc_truth/{n}/data" for n in ("segments", "trajectories", "interactions"))
# Tables that are small beside the hits, and that flow2supera indexes by row or id.
_KEPT_WHOLE = re.compile(
    r"(charge/(events|ext_trigs)|light/(events|flash\w*))/data"
    r"|(charge|light)/events/ref/(charge/ext_trigs|light/(events|flash\w*))/ref(_region)?"
    r"|\w+_info/.*"
)
_TICK_NS = 100


def count_entries(path: Path) -> int:
    """The number of rows."""
    with _open(path) as file:
        return len(file[EVENTS])


def is_simulation(path: Path) -> bool:
    """Whether the file holds truth. flow2supera goes by its config, which may ignore the truth."""
    with _open(path) as file:
        return "mc_truth" in file


def trigger_ids(path: Path) -> list[int]:
    """Each row's id, which flow2supera stores as the trigger id."""
    with _open(path) as file:
        return [int(value) for value in file[EVENTS]["id"]]


def trigger_seconds(path: Path) -> list[frozenset[int]] | None:
    """The seconds that each row's trigger may be given, by any version of flow2supera."""
    with _open(path) as file:
        rows = file[EVENTS][:]
    fields = rows.dtype.names
    if "unix_ts" not in fields:
        return None
    # Each way of counting gives the whole seconds that it adds to every row's `unix_ts`.
    ways = [[0] * len(rows)]
    for field, in_a_second in ("ts_start", 10**9 // _TICK_NS), ("unix_ts_usec", 10**6):
        if field in fields:
            ways.append((rows[field] // in_a_second).tolist())
    starts = rows["unix_ts"].tolist()
    return [frozenset(int(start + way[row]) for way in ways) for row, start in enumerate(starts)]


def untriggered(path: Path) -> list[int]:
    """The rows with no external trigger, which flow2supera drops from data."""
    with _open(path) as file:
        if "n_ext_trigs" not in file[EVENTS].dtype.names:
            return []
        return [row for row, triggers in enumerate(file[EVENTS]["n_ext_trigs"]) if not triggers]


def sizes(path: Path) -> list[int] | None:
    """Each row's number of calibrated hits, or None when the file has none."""
    with _open(path) as file:
        kinds = _hit_kinds(file)
        if not kinds:
            return None
        regions = file[_regions(kinds[0])][:]
        return [int(size) for size in regions["stop"] - regions["start"]]


def identify(path: Path, entry: int) -> dict[str, int]:
    """One row's identity, as flow2supera would store it."""
    with _open(path) as file:
        event = _row(file[EVENTS], entry)
        identity = {"run": 0, "subrun": 0, "trigger_id": int(event["id"])}
        # In simulation, the event number depends on flow2supera's version.
        if "mc_truth" not in file:
            identity["event"] = int(event["id"])
        fields = event.dtype.names
        if "unix_ts" in fields:
            if "unix_ts_usec" in fields:
                after = int(event["unix_ts_usec"]) * 1000
            else:
                after = int(event["ts_start"]) * _TICK_NS
            seconds, identity["trigger_time_ns"] = divmod(after, 10**9)
            identity["trigger_time_s"] = int(event["unix_ts"]) + seconds
        if (trigger_type := _trigger_type(file, entry)) is not None:
            identity["trigger_type"] = trigger_type
        if kinds := _hit_kinds(file):
            window = _window(file, _regions(kinds[0]), entry)
            identity["size"] = window.stop - window.start
        return identity


def hits(path: Path, entry: int) -> "NDArray[np.float64] | None":
    """One row's hits as (N, 4) rows of x, y, z and charge."""
    import numpy as np

    with _open(path) as file:
        kinds = _hit_kinds(file)
        if not kinds:
            return None
        rows = file[_hits(kinds[0])][_window(file, _regions(kinds[0]), entry)]
        return np.column_stack([rows[field] for field in ("x", "y", "z", "Q")]).astype(float)


def extract_row(source: Path, row: int, target: Path) -> None:
    """Write a small flow file in which only `row` has hits and truth, for `-s ROW -n 1`.

    Nothing is renumbered, because flow2supera uses ids as row numbers: large tables keep their
    shape, and the chunks that are never written take no space.
    """
    import h5py

    with _open(source) as file:
        count = len(file[EVENTS])
        if not 0 <= row < count:
            raise FileError(f"{source} has {count} rows, so no row {row}. Check the row number.")
        windows = _windows_of(file, row)
        truth = _truth_of(file, windows)
    # Not through _open, which would blame the source for a failure to write.
    with (
        durable.replacing(target) as temporary,
        h5py.File(source, locking=False) as file,
        h5py.File(temporary, "w", locking=False) as out,
    ):
        _copy_attributes(file, out)
        file.visititems(lambda name, item: _copy(name, item, out, windows, truth))


def _windows_of(file: Any, row: int) -> dict[str, slice]:
    """The rows that belong to one event, in each table that is indexed by hit or by event."""
    windows = {}
    for kind in _hit_kinds(file):
        window = _window(file, _regions(kind), row)
        windows[_regions(kind)] = slice(row, row + 1)
        windows[_regions(kind).removesuffix("_region")] = window
        windows[_hits(kind)] = window
        windows[f"mc_truth/calib_{kind}_hit_backtrack/data"] = window
    return {name: window for name, window in windows.items() if name in file}


def _truth_of(file: Any, windows: dict[str, slice]) -> dict[str, Any]:
    """The rows of each truth table that belong to the true events behind the hits."""
    import numpy as np

    if _TRUTH_TABLES[0] not in file:
        return {}
    segments = file[_TRUTH_TABLES[0]].fields(["segment_id", "event_id"])[:]
    linked = np.zeros(len(segments), bool)
    for name, window in windows.items():
        if name.startswith("mc_truth/"):
            links = file[name][window]
            linked |= np.isin(segments["segment_id"], links["segment_ids"][links["fraction"] != 0])
    true_events = np.unique(segments["event_id"][linked])
    truth = {}
    for name in _TRUTH_TABLES:
        if name in file:
            truth[name] = file[name][np.flatnonzero(np.isin(file[name]["event_id"], true_events))]
    return truth


def _copy(name: str, item: Any, out: Any, windows: dict[str, slice], truth: dict[str, Any]) -> None:
    import h5py

    if isinstance(item, h5py.Group):
        copy = out.require_group(name)
    elif not isinstance(item, h5py.Dataset):
        return
    elif name in truth:
        copy = out.create_dataset(name, data=truth[name])
    elif not item.shape or not item.size:
        copy = out.create_dataset(name, data=item[()], dtype=item.dtype)
    else:
        copy = out.create_dataset(name, item.shape, item.dtype, chunks=True, compression="gzip")
        window = slice(None) if _KEPT_WHOLE.fullmatch(name) else windows.get(name)
        if window is not None and len(rows := item[window]):
            copy[window] = rows
    _copy_attributes(item, copy)


def _copy_attributes(item: Any, copy: Any) -> None:
    import h5py

    # A reference would point at nothing in the new file.
    copy.attrs.update({k: v for k, v in item.attrs.items() if not isinstance(v, h5py.Reference)})


@kept_open
def _opened(path: Path) -> Any:
    import h5py

    return h5py.File(path, locking=False)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    with reading(path), _opened(path) as file:
        if EVENTS not in file:
            raise Unreadable(path, f"is not a flow file (it has no {EVENTS})", "Check the path.")
        yield file


def _hits(kind: str) -> str:
    return f"charge/calib_{kind}_hits/data"


def _regions(kind: str) -> str:
    return f"charge/events/ref/charge/calib_{kind}_hits/ref_region"


def _hit_kinds(file: Any) -> list[str]:
    return [kind for kind in _HIT_KINDS if _hits(kind) in file and _regions(kind) in file]


def _row(table: Any, row: int) -> Any:
    if not 0 <= row < len(table):
        raise IndexError(f"no row {row}")
    return table[row]


def _window(file: Any, regions: str, row: int) -> slice:
    region = _row(file[regions], row)
    return slice(int(region["start"]), int(region["stop"]))


def _trigger_type(file: Any, row: int) -> int | None:
    """The io group of the row's first external trigger."""
    regions = "charge/events/ref/charge/ext_trigs/ref_region"
    if regions not in file:
        return None
    triggers = file["charge/ext_trigs/data"][_window(file, regions, row)]
    return int(triggers["iogroup"][0]) if len(triggers) else None
