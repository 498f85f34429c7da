"""Read all that some events store as plain columns, which are the same for both formats."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from spineboard.formats.spine_hdf5.files import blaming, reading
from spineboard.formats.spine_hdf5.tables import (
    POOL_OFFSETS,
    Objects,
    Offsets,
    References,
    Rows,
    Spans,
    Table,
    event_spans,
    keys,
    positions,
    roots,
)

TEXT = "text"


class Column(NamedTuple):
    """One field, with a value for each row. Text is an array of `bytes`.

    If the field's length varies, `values` has the rows' cells joined, and `lengths` their sizes.
    """

    values: Rows
    type: str
    lengths: Rows | None = None
    # The names of an enum's values.
    labels: dict[int, str] | None = None


class KeyData(NamedTuple):
    """What is stored under one key: how many rows each event has, and their fields.

    A row is an object, a row of an array, or a member of a list. The last two have one field, "".
    """

    counts: Rows
    columns: dict[str, Column]

    @property
    def events(self) -> Rows:
        """The event of each row."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def starts(self) -> Rows:
        """The first row of each event."""
        starts: Rows = np.cumsum(self.counts) - self.counts
        return starts


def is_other_hdf5(path: Path) -> bool:
    """Say whether a file is sound HDF5 of another program's, and not an output that is damaged."""
    with reading(path) as file:
        return len(file) > 0 and "events" not in file and "info" not in file


class ColumnReader:
    """Reads one output. Use it within `files_kept_open`. A bad file raises `DamagedOutput`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path) as file:
            tables = roots(file)
            self.count = tables[0].length
            self.version = str(file["info"].attrs.get("version", "")) or None
            self._keys = keys(tables)
        self._spans: dict[str, Spans] = {}

    def read(
        self, entries: Sequence[int] | Rows, only: Collection[str] | None = None
    ) -> dict[str, KeyData]:
        """Return these events' products by key, in the order of `entries`."""
        products: dict[str, KeyData] = {}
        with blaming(self.path):
            for key, (root, child) in self._keys.items():
                if only is not None and key not in only:
                    continue
                if key not in self._spans:
                    self._spans[key] = event_spans(root, child, 0, self.count)
                spans = self._spans[key][np.asarray(entries, np.int64)]
                products.update(_products(key, root.children[child], spans))
        return products


def _rows(table: Table, spans: Spans) -> Rows:
    pieces = [table.read(*step) for step in table.steps(spans)] or [table.read(0, 0)]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _sizes(spans: Spans) -> Rows:
    return spans[:, 1] - spans[:, 0]


def _products(key: str, table: Table, spans: Spans) -> Iterator[tuple[str, KeyData]]:
    rows, counts = _rows(table, spans), _sizes(spans)
    if isinstance(table, References) and table.width:
        # A list of arrays of unequal widths. These are the keys that format 2 gives its members.
        for number, child in enumerate(table.children):
            yield from _products(f"{key}/element_{number}", child, table.spans(rows, number))
    elif isinstance(table, References | Offsets):
        [child], members = table.children, table.spans(rows, 0)
        values = _rows(child, members)
        lengths = _sizes(members) * int(np.prod(child.width))
        column = Column(values.ravel(), f"list of {_type(child.dtype, child.width)}", lengths)
        yield key, KeyData(counts, {"": column})
    elif table.dtype.names:
        fixed = [name for name in table.dtype.names if not name.startswith(POOL_OFFSETS)]
        columns = {name: _column(rows[name], table.dtype[name].base) for name in fixed}
        if isinstance(table, Objects):
            columns.update(_pooled(table, rows))
        yield key, KeyData(counts, columns)
    elif _holds_text(table):
        yield key, KeyData(np.ones_like(counts), {"": _text(rows, counts)})
    else:
        yield key, KeyData(counts, {"": _column(rows, table.dtype)})


def _type(dtype: np.dtype[Any], width: tuple[int, ...] = ()) -> str:
    return dtype.name + "".join(f"[{size}]" for size in width)


def _column(values: Rows, dtype: np.dtype[Any]) -> Column:
    if h5py.check_string_dtype(dtype):
        return Column(values.astype(bytes), TEXT)
    if isinstance(cell := h5py.check_vlen_dtype(dtype), np.dtype):
        cells = values.tolist()
        lengths = np.fromiter(map(len, cells), np.int64, len(cells))
        filled = [cells[row] for row in np.flatnonzero(lengths).tolist()]
        return Column(np.concatenate([np.empty(0, cell), *filled]), f"list of {cell}", lengths)
    values = np.ascontiguousarray(values)
    if enum := h5py.check_enum_dtype(dtype):
        labels = {int(code): name for name, code in sorted(enum.items(), key=lambda pair: pair[1])}
        return Column(values, f"enum of {' '.join(labels.values())}", labels=labels)
    return Column(values, _type(dtype, values.shape[1:]))


def _holds_text(table: Table) -> bool:
    """Format 2 stores text as bytes."""
    return bool(table.dataset.parent.attrs.get("kind") == "string")


def _text(characters: Rows, lengths: Rows) -> Column:
    joined, ends = characters.tobytes(), np.cumsum(lengths).tolist()
    texts = [joined[end - size : end] for end, size in zip(ends, lengths.tolist(), strict=True)]
    return Column(np.array(texts, bytes), TEXT)


def _pooled(table: Objects, rows: Rows) -> Iterator[tuple[str, Column]]:
    for number, (pool, fields) in enumerate(zip(table.children, table.pools, strict=True)):
        values = _rows(pool, table.spans(rows, number))
        lengths = np.diff(rows[f"{POOL_OFFSETS}{number}"])
        starts = lengths.cumsum().reshape(lengths.shape) - lengths
        for place, field in enumerate(fields):
            own = values[positions(starts[:, place], lengths[:, place])]
            if _holds_text(pool):
                yield field, _text(own, lengths[:, place])
            else:
                yield field, Column(own, f"list of {pool.dtype}", lengths[:, place])
