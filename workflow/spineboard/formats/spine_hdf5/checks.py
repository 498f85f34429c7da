"""Find out whether a file's events read back."""

import math
from collections import Counter
from pathlib import Path

import numpy as np

from spineboard.formats.spine_hdf5.files import DamagedOutput, blaming, reading
from spineboard.formats.spine_hdf5.tables import (
    Offsets,
    References,
    Spans,
    Table,
    between,
    descend,
    roots,
)


def readable_events(path: Path, limit: int) -> int:
    """Return how many of the first `limit` events of a possibly torn part read back whole."""
    good = 0
    try:
        with reading(path) as file:
            tables = roots(file)
            reader = _Reader(tables)
            step = limit = min(limit, *(table.length for table in tables))
            while good < limit and step:
                stop = min(good + step, limit)
                try:
                    with blaming(path):
                        reader.read_events(good, stop)
                    good = stop
                except DamagedOutput:
                    step = (stop - good) // 2
    except DamagedOutput:
        return 0
    return good


def verify(path: Path, events: int, values: bool = True) -> None:
    """Raise `DamagedOutput` unless the file is complete and has just this many readable events.

    Without `values` it checks only where the events point, for a caller that reads them itself.
    """
    with reading(path) as file:
        if not file["info"].attrs.get("complete", True):
            raise DamagedOutput(f"{path} is not marked complete")
        tables = roots(file)
        if tables[0].length != events:
            raise DamagedOutput(f"{path} holds {tables[0].length} events, not {events}")
        reader = _Reader(tables, values)
        reader.read_events(0, events)
        for table in descend(tables):
            if reader.counts[table] != table.length and not _has_gaps(table):
                raise DamagedOutput(
                    f"{path} has {table.length} rows in {table.name}, "
                    f"but its events use {reader.counts[table]}"
                )
        # ND_CAFMaker takes row i of `trigger` to be event i.
        for table in reader.disordered:
            if not _has_gaps(table):
                raise DamagedOutput(f"{path} has the rows of {table.name} out of event order")


class _Reader:
    """Reads all that events point at, and notes how many rows of each table they use."""

    def __init__(self, tables: list[Table], values: bool = True) -> None:
        self._roots, self._values = tables, values
        self._stored = {table: _stored_rows(table) for table in descend(tables)}
        self._single = {table for table in descend(tables) if _one_row_per_event(table)}
        self.counts: Counter[Table] = Counter()
        self.disordered: list[Table] = []

    def read_events(self, start: int, stop: int) -> None:
        for table in self._roots:
            self._read(table, between(start, stop))

    def _read(self, table: Table, spans: Spans) -> None:
        if table in self._single and (np.diff(spans) != 1).any():
            raise ValueError(f"{table.name} does not have one row per event")
        for start, stop in table.steps(spans):
            if stop > self._stored[table]:
                raise ValueError(f"the last rows of {table.name} were never written")
            if start != self.counts[table]:
                self.disordered.append(table)
            self.counts[table] += stop - start
            if not (self._values or table.children):
                continue
            rows = table.read(start, stop)
            for number, child in enumerate(table.children):
                self._read(child, table.spans(rows, number))


def _has_gaps(table: Table) -> bool:
    """SPINE 0.5.1 leaves unset rows in the index of a list of arrays of unequal widths."""
    return isinstance(table, References) and bool(table.width)


def _stored_rows(table: Table) -> int:
    """Count the rows that have space on disk. HDF5 silently reads the others as zeros."""
    chunk = table.dataset.chunks
    if chunk is None or _has_gaps(table):
        return table.length
    across = math.prod(-(-size // step) for size, step in zip(table.width, chunk[1:], strict=True))
    rows: int = table.dataset.id.get_num_chunks() // max(across, 1) * chunk[0]
    return rows - isinstance(table, Offsets)


def _one_row_per_event(table: Table) -> bool:
    if isinstance(table, Offsets):
        return False
    if table.name == "trigger":
        return True
    in_products = table.name.startswith("products/")
    attributes = (table.dataset.parent if in_products else table.dataset).attrs
    return bool(attributes.get("scalar")) and attributes.get("kind") != "string"
