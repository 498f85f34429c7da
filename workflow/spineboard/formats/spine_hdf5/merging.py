"""Join chosen events of several parts into the file that one uninterrupted run would write."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from spineboard.formats.spine_hdf5.casting import Unlike
from spineboard.formats.spine_hdf5.files import Mismatch, blaming, creating, open_to_read
from spineboard.formats.spine_hdf5.output import Output, Widened, Wider, copy_attributes
from spineboard.formats.spine_hdf5.tables import (
    POOL_OFFSETS,
    Objects,
    Offsets,
    References,
    Table,
    between,
    descend,
    keys,
    roots,
)

OPEN_PARTS = 6


@dataclass(frozen=True)
class Slice:
    """The event rows `start` to `stop` of a part, `stop` excluded."""

    path: Path
    start: int
    stop: int


def merge(
    slices: Sequence[Slice], target: Path, floats: Mapping[str, Mapping[str, str]] | None = None
) -> None:
    """Write the slices' events, in order, to a new file. A failure leaves no file.

    Types and `info` come from the first slice's part, except for the `floats`: types to round to,
    by key and field. Raises `DamagedOutput` for a part that does not read back, `Mismatch` for
    one with other content, and `OSError` for a fault of the storage.
    """
    if not slices:
        raise ValueError(f"there are no events to merge into {target}")
    if target.resolve() in {path.resolve() for path in {piece.path for piece in slices}}:
        raise ValueError(f"{target} cannot be both a part and the result of a merge")
    wider = _by_table(slices[0].path, floats) if floats else defaultdict(dict)
    while True:
        # Types are rarely too narrow, and finding that out beforehand would read everything twice.
        with suppress(Widened), creating(target) as (file, shield), closing(_Parts()) as parts:
            _write(list(_joined(slices)), parts, Output(file, shield, wider))
            return


def _by_table(part: Path, floats: Mapping[str, Mapping[str, str]]) -> Wider:
    """Find the tables that hold these keys, and give each field its type there."""
    types: Wider = defaultdict(dict)
    with blaming(part), open_to_read(part) as file:
        for key, (root, child) in keys(roots(file)).items():
            top = root.children[child]
            for table in [top] if isinstance(top, Objects) else descend([top]):
                if isinstance(table, References | Offsets):
                    continue
                for field, name in floats.get(key, {}).items():
                    has_cells = field in (table.dtype.names or ()) and table.dtype[field].hasobject
                    dtype = np.dtype(name)
                    types[table.name][field] = h5py.vlen_dtype(dtype) if has_cells else dtype
    return types


def _joined(slices: Sequence[Slice]) -> Iterator[Slice]:
    """Join slices that follow each other in one part."""
    current = slices[0]
    for piece in slices[1:]:
        if (piece.path, piece.start) == (current.path, current.stop):
            current = Slice(current.path, current.start, piece.stop)
        else:
            yield current
            current = piece
    yield current


def _write(slices: list[Slice], parts: "_Parts", output: Output) -> None:
    first = slices[0].path
    with blaming(first):
        tables = parts.open(first)
        info = _mirror_info(tables[0].dataset.file, output.file)
        copies = {table.name: output.mirror(table) for table in tables}
    for piece in slices:
        try:
            with blaming(piece.path):
                for table in parts.open(piece.path):
                    copies[table.name].extend(table, between(piece.start, piece.stop))
        except Unlike as unlike:
            why = f"in {unlike.table}, {unlike}" if unlike.table else unlike
            raise Mismatch(f"{piece.path} cannot be merged with {first}: {why}") from None
    events = copies["events"].rows
    if not events.dtype.names:
        events.dataset[:] = np.arange(events.length)
    if "complete" in info.attrs:
        output.file.flush()
        info.attrs["complete"] = True


def _mirror_info(source: h5py.File, target: h5py.File) -> h5py.HLObject:
    old = source["info"]
    if isinstance(old, h5py.Group):
        info = target.create_group("info")
    else:
        info = target.create_dataset("info", old.shape, old.dtype, maxshape=old.maxshape)
    copy_attributes(source, target)
    copy_attributes(old, info)
    if "complete" in info.attrs:
        info.attrs["complete"] = False
    return info


class _Parts:
    """Keeps the latest parts open, and refuses one that stores other things than the first."""

    def __init__(self) -> None:
        self._open: dict[Path, tuple[h5py.File, list[Table]]] = {}
        self._content: set[str] = set()

    def open(self, path: Path) -> list[Table]:
        if path in self._open:
            self._open[path] = self._open.pop(path)
            return self._open[path][1]
        if len(self._open) == OPEN_PARTS:
            self._open.pop(next(iter(self._open)))[0].close()
        tables: list[Table] = []
        file = open_to_read(path)
        self._open[path] = file, tables
        tables += roots(file)
        content = _content(tables)
        self._content = self._content or content
        if odd := sorted(content ^ self._content):
            more = f" and {len(odd) - 5} more" if len(odd) > 5 else ""
            raise Unlike(f"only one of them stores {', '.join(odd[:5])}{more}")
        return tables

    def close(self) -> None:
        for file, _ in self._open.values():
            file.close()


def _content(tables: list[Table]) -> set[str]:
    """Name every table and field, wherever the pools put them."""
    names = set()
    for table in descend(tables):
        if "/variables/" not in table.name:
            fields = [name for name in table.dtype.names or () if not name.startswith(POOL_OFFSETS)]
            if isinstance(table, Objects):
                fields += [f"{field}[]" for field in table.places]
            elif table.dataset.parent.attrs.get("kind") == "string":
                fields.append("text")
            names |= {table.name, *(f"{table.name}.{field}" for field in fields)}
    return names
