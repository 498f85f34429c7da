"""Both formats as one shape: a tree of tables, whose rows point at spans of their children's rows.

Format 1   events -> KEY
           events -> KEY/index -> KEY/elements, or KEY/element_N
Format 2   events
           products/KEY/event_offsets -> values
           products/KEY/event_offsets -> element_offsets -> values
           products/KEY/event_offsets -> fixed -> variables/pool_N/values

The roots have one row per event. A bad file raises one of `files.HDF5_ERRORS`.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5r, h5s, h5t
from numpy.typing import NDArray

from spineboard.formats.open_files import remembered

Rows = NDArray[Any]
Spans = NDArray[np.int64]  # One (start, stop) for each row of the parent.

STEP_BYTES = 1 << 23
STEP_ROWS = 1 << 12  # For rows that hold Python objects.
POOL_OFFSETS = "_var_offsets_"

_MOST_TYPES = 1024
_TYPES: dict[bytes, tuple[np.dtype[Any], h5t.TypeID]] = {}


def _types(dataset: h5py.Dataset) -> tuple[np.dtype[Any], h5t.TypeID]:
    """Return the type in NumPy and in memory. Files share their types, which are slow to build."""
    key = dataset.id.get_type().encode()
    if (types := _TYPES.get(key)) is None:
        if len(_TYPES) >= _MOST_TYPES:
            _TYPES.clear()
        types = _TYPES[key] = dataset.dtype, h5t.py_create(dataset.dtype)
    return types


class Table:
    """A dataset, read by ranges of rows. It uses h5py's low level, which costs far less a call."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset = dataset
        self.name: str = dataset.name.lstrip("/")
        self.dtype, self._memory_type = _types(dataset)
        self.width: tuple[int, ...] = dataset.shape[1:]
        self.length: int = dataset.shape[0]
        self.children: list[Table] = []

    @cached_property
    def _step(self) -> int:
        row_bytes = self.dtype.itemsize * math.prod(self.width)
        if not self.dtype.hasobject:
            return max(STEP_BYTES // max(row_bytes, 1), 1)
        # The size of variable-length cells is unknown until they are read, but the file holds them.
        row_bytes += self.dataset.file.id.get_filesize() // max(self.length, 1)
        return min(max(STEP_BYTES // row_bytes, 1), STEP_ROWS)

    def read(self, start: int, stop: int) -> Rows:
        self._check_range(start, stop)
        return self._read(start, stop)

    def _check_range(self, start: int, stop: int) -> None:
        if not 0 <= start <= stop <= self.length:
            raise IndexError(f"{self.name} has {self.length} rows, not rows {start} to {stop}")

    def _read(self, start: int, stop: int) -> Rows:
        rows = np.zeros((stop - start, *self.width), self.dtype)
        if rows.size:
            space = select(self.dataset.id.get_space(), start, rows.shape)
            self.dataset.id.read(h5s.create_simple(rows.shape), space, rows, self._memory_type)
        return rows

    def steps(self, spans: Spans) -> Iterator[tuple[int, int]]:
        """Cover the spans, in order, with few ranges that each fit in memory."""
        runs: list[list[int]] = []
        for start, stop in spans.tolist():
            self._check_range(start, stop)
            if runs and runs[-1][1] == start:
                runs[-1][1] = stop
            elif start < stop:
                runs.append([start, stop])
        for start, stop in runs:
            for first in range(start, stop, self._step):
                yield first, min(first + self._step, stop)

    def spans(self, rows: Rows, child: int) -> Spans:
        """Return the rows of a child that each of these rows points at."""
        raise NotImplementedError(f"{self.name} has no children")


class References(Table):
    """Format 1's `events`, or the `index` of a list: region references."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset)
        group = dataset.parent
        if self.dtype.names:
            members = [group[key] for key in self.dtype.names]
        elif self.width:
            members = [group[f"element_{i}"] for i in range(self.width[0])]
        else:
            members = [group["elements"]]
        self.children = [
            References(member["index"]) if isinstance(member, h5py.Group) else Table(member)
            for member in members
        ]

    def spans(self, rows: Rows, child: int) -> Spans:
        table = self.children[child]
        location = table.dataset.id
        bounds = []
        for reference in column(rows, child).tolist():
            region = h5r.get_region(reference, location)
            if region is None:
                raise ValueError(f"a reference to {table.name} is not set")
            corners = region.get_select_bounds()
            bounds.append((corners[0][0], corners[1][0] + 1) if corners else (0, 0))
        return np.array(bounds, np.int64).reshape(-1, 2)


class Offsets(Table):
    """Format 2's `event_offsets` or `element_offsets`. Row i is offsets i and i + 1."""

    def __init__(self, dataset: h5py.Dataset, child: Table) -> None:
        super().__init__(dataset)
        self.length -= 1
        self.children = [child]

    def _read(self, start: int, stop: int) -> Rows:
        offsets = super()._read(start, stop + 1)
        return np.column_stack([offsets[:-1], offsets[1:]])

    def spans(self, rows: Rows, child: int) -> Spans:
        return rows


class Objects(Table):
    """Format 2's `fixed`. Its variable-length fields lie in pools, one pool for each type."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset)
        variables = dataset.parent["variables"]
        self.children = [Table(variables[f"pool_{i}/values"]) for i in range(len(variables))]

    @cached_property
    def pools(self) -> list[list[str]]:
        """The fields in each pool, which SPINE stores as a YAML list of identifiers."""
        texts = [child.dataset.parent.attrs["fields"] for child in self.children]
        return [[line[2:].strip("'") for line in text.splitlines()] for text in texts]

    @cached_property
    def places(self) -> dict[str, tuple[int, int]]:
        """The pool of each variable-length field, and the field's place in it."""
        return {
            field: (number, place)
            for number, fields in enumerate(self.pools)
            for place, field in enumerate(fields)
        }

    def spans(self, rows: Rows, child: int) -> Spans:
        offsets = rows[f"{POOL_OFFSETS}{child}"]
        if (np.diff(offsets) < 0).any():
            raise ValueError(f"the offsets in {self.name} are out of order")
        return offsets[:, [0, -1]]


@remembered
def roots(file: h5py.File) -> list[Table]:
    """Return the tables that have one row per event, `events` first."""
    events = file["events"]
    if _types(events)[0].names:
        return [References(events)]
    return [Table(events), *_products(file["products"])]


def _products(parent: h5py.Group) -> Iterator[Table]:
    for name, kind in _members(parent).items():
        if kind == h5py.h5o.TYPE_GROUP and name != "variables":
            group = parent[name]
            if "event_offsets" in group:
                leaf = Objects(group["fixed"]) if "fixed" in group else Table(group["values"])
                if "element_offsets" in group:
                    leaf = Offsets(group["element_offsets"], leaf)
                yield Offsets(group["event_offsets"], leaf)
            yield from _products(group)


def _members(group: h5py.Group) -> dict[str, int]:
    return {name: h5py.h5o.get_info(group.id, name.encode()).type for name in group}


def keys(tables: list[Table]) -> dict[str, tuple[Table, int]]:
    """Map each key to the root, and the number of its child, that holds the key's rows."""
    events, *products = tables
    if events.dtype.names:
        return {key: (events, i) for i, key in enumerate(events.dtype.names)}
    return {
        root.name.removeprefix("products/").removesuffix("/event_offsets"): (root, 0)
        for root in products
    }


def descend(tables: list[Table]) -> Iterator[Table]:
    for table in tables:
        yield table
        yield from descend(table.children)


def column(rows: Rows, child: int) -> Rows:
    """Return a view of the references to one child."""
    if rows.dtype.names:
        return rows[rows.dtype.names[child]]
    return rows[:, child] if rows.ndim == 2 else rows


def select(space: h5s.SpaceID, start: int, shape: tuple[int, ...]) -> h5s.SpaceID:
    space.select_hyperslab((start,) + (0,) * (len(shape) - 1), shape)
    return space


def between(start: int, stop: int) -> Spans:
    return np.array([[start, stop]], np.int64)


def positions(starts: Rows, sizes: Rows) -> Rows:
    """Return range(start, start + size) for each pair, joined."""
    joined: Rows = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    return joined


def event_spans(root: Table, child: int, start: int, stop: int) -> Spans:
    """Return the rows of a root's child that each of the events `start` to `stop` has."""
    steps = [root.spans(root.read(*step), child) for step in root.steps(between(start, stop))]
    return np.concatenate([np.empty((0, 2), np.int64), *steps])


def is_array(table: Table) -> bool:
    """Say whether a table holds plain numbers, and not objects, text or the pieces of a list."""
    kind = table.dataset.parent.attrs.get("kind", "array")
    in_list = "/element_" in table.name
    return type(table) is Table and table.dtype.kind in "biuf" and kind == "array" and not in_list
