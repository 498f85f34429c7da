"""Read and edit small things in an output: counts, triggers, one event, scalars and our record."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import yaml
from numpy.typing import NDArray

from spineboard.formats.spine_hdf5.files import editing, opened, reading
from spineboard.formats.spine_hdf5.tables import (
    POOL_OFFSETS,
    Objects,
    Offsets,
    References,
    Rows,
    Table,
    event_spans,
    is_array,
    keys,
    roots,
)

# An attribute of `info`: SPINE's readers take only the ones they know, and ND_CAFMaker takes none.
RECORD = "spineboard"
# Both formats keep one trigger row per event, in event order.
_TRIGGERS = ("trigger", "products/trigger/fixed")
# Each key of an identity, with the product and the field that hold it.
IDENTITY = {
    "run": ("run_info", "run"),
    "subrun": ("run_info", "subrun"),
    "event": ("run_info", "event"),
    "trigger_id": ("trigger", "id"),
    "trigger_time_s": ("trigger", "time_s"),
    "trigger_time_ns": ("trigger", "time_ns"),
    "trigger_type": ("trigger", "type"),
}


class Field(NamedTuple):
    """What one event stores of one field. `form` is its type, and the shape of each piece."""

    form: str
    values: Rows


def count_entries(path: Path) -> int:
    with reading(path) as file:
        return len(file["events"])


def _triggers(path: Path) -> Rows | None:
    with opened(path) as file:
        for name in _TRIGGERS:
            if name in file and len(file[name]) == len(file["events"]):
                return np.asarray(file[name][:])
    return None


def trigger_ids(path: Path) -> list[int] | None:
    triggers = _triggers(path)
    return None if triggers is None else [int(id) for id in triggers["id"]]


def trigger_seconds(path: Path) -> list[frozenset[int]] | None:
    triggers = _triggers(path)
    if triggers is None or "time_s" not in (triggers.dtype.names or ()):
        return None
    return [frozenset([second]) for second in triggers["time_s"].tolist()]


def read_scalars(path: Path, key: str) -> list[int] | None:
    """Return a per-event integer such as `index`, or None if the file does not store it."""
    with reading(path) as file:
        scalars = _scalar_rows(file, key)
        if scalars is None:
            return None
        table, rows = scalars
        return [int(value) for value in table.read(0, table.length)[rows]]


def write_scalars(path: Path, key: str, values: Sequence[int]) -> None:
    """Replace a per-event integer that the file already stores."""
    with reading(path) as file:
        scalars = _scalar_rows(file, key)
    if scalars is None:
        raise KeyError(f"{path} does not store {key}")
    table, rows = scalars
    if len(values) != len(rows):
        raise ValueError(f"{path} holds {len(rows)} events, not {len(values)}")
    with editing(path) as file:
        stored = file[table.name][:]
        stored[rows] = list(values)
        file[table.name][:] = stored


def read_record(path: Path) -> dict[str, Any] | None:
    with reading(path) as file:
        text = file["info"].attrs.get(RECORD)
        return None if text is None else dict(json.loads(text))


def had_ana(path: Path) -> bool:
    """Say whether the config that made the file had an `ana` block."""
    with reading(path) as file:
        # This loader passes over the tags of Python's types, and gives `null` as text.
        block = yaml.load(file["info"].attrs["cfg"], yaml.BaseLoader).get("ana")
    return isinstance(block, dict) and bool(block)


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Store spineboard's own record in the file, in place of any earlier one."""
    with editing(path) as file:
        # As a variable-length string it is free of the 64 kB limit on attributes.
        file["info"].attrs[RECORD] = json.dumps(record)


def read_event(path: Path, entry: int) -> dict[str, Rows]:
    """Return one event's plain arrays and the fixed fields of its objects, by key.

    `entry` counts this file's events. A scalar is an array of one row. Lists and text are left out.
    """
    with reading(path) as file:
        tables = roots(file)
        count = tables[0].length
        if 0 <= entry < count:
            event = {}
            for key, (root, child) in keys(tables).items():
                table = root.children[child]
                if is_array(table) or _is_objects(table):
                    [span] = event_spans(root, child, entry, entry + 1).tolist()
                    event[key] = _fixed_fields(table.read(*span))
            return event
    raise IndexError(f"{path} holds {count} events, so it has no entry {entry}")


def identify(path: Path, entry: int) -> dict[str, int]:
    event = read_event(path, entry)
    identity = {"size": max((len(rows) for rows in event.values() if rows.ndim == 2), default=0)}
    for key, (product, field) in IDENTITY.items():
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


def read_fields(path: Path) -> list[dict[str, Field]]:
    """Return all that a small file stores of each event, under names such as `meta.lower`."""
    events = []
    with reading(path) as file:
        tables = roots(file)
        for entry in range(tables[0].length):
            pieces = defaultdict(list)
            for key, (root, child) in keys(tables).items():
                [span] = event_spans(root, child, entry, entry + 1).tolist()
                for name, kind, values in _pieces(key, root.children[child], *span):
                    pieces[name].append((kind, values))
            events.append({name: _joined(own) for name, own in pieces.items()})
    return events


def _pieces(key: str, table: Table, start: int, stop: int) -> Iterator[tuple[str, str, Rows]]:
    """Yield the name, the type and the values of each array in these rows, and below them."""
    rows = table.read(start, stop)
    if isinstance(table, References | Offsets):
        for number, child in enumerate(table.children):
            yield key, "list", np.empty(0)
            for span in table.spans(rows, number).tolist():
                yield from _pieces(key, child, *span)
        return
    for field in rows.dtype.names or ("",):
        if field.startswith(POOL_OFFSETS):
            continue
        name, values = (f"{key}.{field}", rows[field]) if field else (key, rows)
        dtype = table.dtype[field] if field else table.dtype
        if isinstance(cell := h5py.check_vlen_dtype(dtype), np.dtype):
            yield from _cells(name, cell, values)
        else:
            yield name, f"{dtype} {h5py.check_enum_dtype(dtype.base) or ''}", values
    if isinstance(table, Objects):
        for field, (number, place) in table.places.items():
            pool, spans = table.children[number], rows[f"{POOL_OFFSETS}{number}"][:, place:]
            cells = [pool.read(*span[:2]) for span in spans.tolist()]
            yield from _cells(f"{key}.{field}", pool.dtype, cells)


def _cells(
    name: str, dtype: np.dtype[Any], cells: Iterable[Rows]
) -> Iterator[tuple[str, str, Rows]]:
    # The empty piece gives the type even where the event has no object.
    for cell in (np.empty(0, dtype), *cells):
        yield name, f"variable {dtype}", cell


def _joined(pieces: list[tuple[str, Rows]]) -> Field:
    form = str([(kind, values.shape) for kind, values in pieces])
    filled = [values for _, values in pieces if values.size]
    return Field(form, np.concatenate(filled or [np.empty(0)], axis=None))


def sizes(path: Path) -> list[int]:
    """Return, for each event, the rows of its largest 2-D array: its number of voxels."""
    with reading(path) as file:
        tables = roots(file)
        largest = np.zeros(tables[0].length, np.int64)
        for root, child in keys(tables).values():
            table = root.children[child]
            if table.width and is_array(table):
                rows = np.diff(event_spans(root, child, 0, len(largest)))[:, 0]
                largest = np.maximum(largest, rows)
        return [int(size) for size in largest]


def _scalar_rows(file: h5py.File, key: str) -> tuple[Table, Rows] | None:
    """Return the table that holds a key, and each event's row in it."""
    tables = roots(file)
    if key not in (stored := keys(tables)):
        return None
    root, child = stored[key]
    spans = event_spans(root, child, 0, tables[0].length)
    if (np.diff(spans) != 1).any():
        raise ValueError(f"{key} does not have one value per event")
    return root.children[child], spans[:, 0]


def _is_objects(table: Table) -> bool:
    return isinstance(table, Objects) or (type(table) is Table and bool(table.dtype.names))


def _fixed_fields(rows: Rows) -> Rows:
    if not rows.dtype.names:
        return rows
    names = [
        name
        for name in rows.dtype.names
        if not rows.dtype[name].hasobject and not name.startswith(POOL_OFFSETS)
    ]
    return rows[names].astype([(name, rows.dtype[name]) for name in names])
