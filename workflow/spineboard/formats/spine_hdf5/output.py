"""The tables of a merged file. Each mirrors a table of the first part, and grows by copies."""

import math
from collections import defaultdict

import h5py
import numpy as np
from h5py import h5r, h5s, h5t

from spineboard.formats.spine_hdf5.casting import TooNarrow, Type, Unlike, cast, cast_fields, widen
from spineboard.formats.spine_hdf5.content import RECORD
from spineboard.formats.spine_hdf5.files import Shield
from spineboard.formats.spine_hdf5.tables import (
    POOL_OFFSETS,
    STEP_BYTES,
    Objects,
    Offsets,
    References,
    Rows,
    Spans,
    Table,
    column,
    positions,
    select,
)

MIN_CHUNK_BYTES = 1 << 12
MAX_CHUNK_BYTES = 1 << 17

Wider = defaultdict[str, dict[str, Type]]  # By table, then by field.


class Widened(Exception):
    """A type had to be widened, so the merge must start again."""


class Output:
    """A merged file in the making, with the groups and attributes of the first part."""

    def __init__(self, file: h5py.File, shield: Shield, wider: Wider) -> None:
        self.file = file
        self.shield = shield
        self.wider = wider

    def mirror(self, table: Table) -> "Copy":
        if isinstance(table, References):
            return ReferencesCopy(self, table)
        if isinstance(table, Offsets):
            return OffsetsCopy(self, table)
        if isinstance(table, Objects):
            return ObjectsCopy(self, table)
        return Copy(self, table)

    def mirror_group(self, group: h5py.Group) -> None:
        if group.name not in self.file:
            self.mirror_group(group.parent)
            copy_attributes(group, self.file.create_group(group.name))


def copy_attributes(source: h5py.HLObject, target: h5py.HLObject) -> None:
    for name, value in source.attrs.items():
        if name != RECORD:
            target.attrs.create(name, value, dtype=source.attrs.get_id(name).dtype)


class Appender:
    """A new dataset, shaped like a table, that takes rows at its end."""

    def __init__(self, output: Output, name: str, dtype: Type, like: Table) -> None:
        self.dtype = dtype
        self.width = like.width
        self.length = 0
        self._shield = output.shield
        # SPINE's chunks hold as little as one row, which makes large files slow.
        row_bytes = dtype.itemsize * math.prod(self.width)
        chunk_bytes = min(max(row_bytes * like.length // 16, MIN_CHUNK_BYTES), MAX_CHUNK_BYTES)
        self.dataset = output.file.create_dataset(
            name,
            (0, *self.width),
            dtype,
            maxshape=(None, *self.width),
            chunks=(max(chunk_bytes // row_bytes, 1), *self.width),
        )
        self._memory_type = h5t.py_create(dtype)

    def append(self, rows: Rows) -> None:
        if not len(rows):
            return
        identifier = self.dataset.id
        identifier.set_extent((self.length + len(rows), *self.width))
        space = select(identifier.get_space(), self.length, rows.shape)
        rows = np.ascontiguousarray(rows)
        identifier.write(h5s.create_simple(rows.shape), space, rows, self._memory_type)
        self.length += len(rows)
        self._shield.check()


class Copy:
    """A table of plain rows."""

    def __init__(self, output: Output, first: Table) -> None:
        self.name = first.name
        self._wider = output.wider[self.name]
        output.mirror_group(first.dataset.parent)
        self.rows = Appender(output, self.name, self._type(first), first)
        copy_attributes(first.dataset, self.rows.dataset)

    @property
    def length(self) -> int:
        return self.rows.length

    def extend(self, source: Table, spans: Spans) -> Rows:
        """Append the spans of a part's table, and all they point at. Return their new offsets."""
        offsets = np.full(len(spans) + 1, self.length)
        offsets[1:] += (spans[:, 1] - spans[:, 0]).cumsum()
        for start, stop in source.steps(spans):
            try:
                if source.width != self.rows.width:
                    raise Unlike(f"rows of shape {source.width}, not {self.rows.width}")
                self.rows.append(self._convert(source, source.read(start, stop)))
            except TooNarrow as narrow:
                self._wider[narrow.field] = narrow.needed
                raise Widened from None
            except Unlike as unlike:
                unlike.table = unlike.table or self.name
                raise
        return offsets

    def _type(self, first: Table) -> Type:
        return widen(first.dtype, self._wider)

    def _convert(self, source: Table, rows: Rows) -> Rows:
        return cast(rows, self.rows.dtype)


class ReferencesCopy(Copy):
    """A table of region references. They hold addresses in their own file, so each is made anew."""

    def __init__(self, output: Output, first: References) -> None:
        super().__init__(output, first)
        self._children = {child.name: output.mirror(child) for child in first.children}

    def _convert(self, source: Table, rows: Rows) -> Rows:
        result = np.empty(rows.shape, self.rows.dtype)
        numbers = {child.name: number for number, child in enumerate(source.children)}
        for place, (name, copy) in enumerate(self._children.items()):
            number = numbers[name]
            offsets = copy.extend(source.children[number], source.spans(rows, number))
            column(result, place)[:] = _references(copy.rows, offsets)
        return result


def _references(rows: Appender, offsets: Rows) -> Rows:
    identifier = rows.dataset.id
    space = identifier.get_space()
    corner = (0,) * len(rows.width)
    references = np.empty(len(offsets) - 1, object)
    starts, counts = offsets[:-1].tolist(), np.diff(offsets).tolist()
    for i, (start, count) in enumerate(zip(starts, counts, strict=True)):
        space.select_hyperslab((start, *corner), (count, *rows.width))
        references[i] = h5r.create(identifier, b".", h5r.DATASET_REGION, space)
    return references


class OffsetsCopy(Copy):
    """A table of format 2's offsets, which are counted anew as its child grows."""

    def __init__(self, output: Output, first: Offsets) -> None:
        super().__init__(output, first)
        self._child = output.mirror(first.children[0])
        self.rows.append(np.zeros(1, self.rows.dtype))

    @property
    def length(self) -> int:
        return self.rows.length - 1

    def _convert(self, source: Table, rows: Rows) -> Rows:
        return self._child.extend(source.children[0], rows)[1:].astype(self.rows.dtype)


class ObjectsCopy(Copy):
    """Format 2's objects. A field's pool follows from its type, so pools can differ by part."""

    def __init__(self, output: Output, first: Objects) -> None:
        wider = output.wider[first.name]
        # A widened field moves to a pool of its own, so that its neighbours keep their type.
        pools = []
        for fields, like in zip(first.pools, first.children, strict=True):
            if kept := [field for field in fields if field not in wider]:
                pools.append((kept, like.dtype, like))
            pools += [([field], wider[field], like) for field in fields if field in wider]
        self._fields = [fields for fields, _, _ in pools]
        self._fixed = tuple(n for n in first.dtype.names or () if not n.startswith(POOL_OFFSETS))
        super().__init__(output, first)
        variables = self.rows.dataset.parent.create_group("variables")
        self._pools = []
        for number, (fields, dtype, like) in enumerate(pools):
            group = variables.create_group(f"pool_{number}")
            copy_attributes(like.dataset.parent, group)
            if fields not in first.pools:
                group.attrs["fields"] = "".join(f"- '{field}'\n" for field in fields)
            self._pools.append(Appender(output, f"{group.name}/values", dtype, like))

    def _type(self, first: Table) -> Type:
        fixed = super()._type(first)
        offsets = [
            (f"{POOL_OFFSETS}{number}", np.dtype((np.int64, (len(fields) + 1,))))
            for number, fields in enumerate(self._fields)
        ]
        return np.dtype([(name, fixed[name]) for name in self._fixed] + offsets)

    def _convert(self, source: Table, rows: Rows) -> Rows:
        assert isinstance(source, Objects)
        result = cast_fields(rows, self.rows.dtype, self._fixed)
        for number, (fields, pool) in enumerate(zip(self._fields, self._pools, strict=True)):
            cells = [_cells(source, rows, field) for field in fields]
            sizes = np.array([spans[:, 1] - spans[:, 0] for _, spans in cells]).T
            ends = pool.length + sizes.cumsum().reshape(sizes.shape)
            offsets = np.column_stack([ends[:, 0] - sizes[:, 0], ends])
            result[f"{POOL_OFFSETS}{number}"] = offsets
            if fields in source.pools and cells[0][0].dtype == pool.dtype:
                table = cells[0][0]
                for step in table.steps(source.spans(rows, source.pools.index(fields))):
                    pool.append(table.read(*step))
            else:
                _repack(pool, dict(zip(fields, cells, strict=True)), offsets)
        return result


def _cells(source: Objects, rows: Rows, field: str) -> tuple[Table, Spans]:
    """Return the pool that holds a field, and each object's span in it."""
    number, place = source.places[field]
    return source.children[number], rows[f"{POOL_OFFSETS}{number}"][:, place : place + 2]


def _repack(pool: Appender, cells: dict[str, tuple[Table, Spans]], offsets: Rows) -> None:
    """Fill a pool field by field from other pools, a bounded run of objects at a time."""
    # Eight bytes for a value and eight for its position.
    blocks = (offsets[:, 0] - offsets[0, 0]) // (STEP_BYTES // 16)
    for objects in np.split(np.arange(len(offsets)), np.flatnonzero(np.diff(blocks)) + 1):
        origin = offsets[objects[0], 0]
        values = np.empty(offsets[objects[-1], -1] - origin, pool.dtype)
        for place, (field, (table, all_spans)) in enumerate(cells.items()):
            spans = all_spans[objects]
            sizes = spans[:, 1] - spans[:, 0]
            if sizes.any():
                low = int(spans.min())
                cell_values = table.read(low, int(spans.max()))[positions(spans[:, 0] - low, sizes)]
                targets = positions(offsets[objects, place] - origin, sizes)
                values[targets] = cast(cell_values, pool.dtype, field)
        pool.append(values)
