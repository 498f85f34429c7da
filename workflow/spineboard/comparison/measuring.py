"""Turn the fields of paired events into quantities, and say by how much each value changed.

A change is relative, from 0 to about 1. Whether it is noise is for `tally` and `judging` to say.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spineboard.comparison import fields, matching
from spineboard.comparison.matching import RowPairs
from spineboard.comparison.result import Kind
from spineboard.formats.spine_hdf5.columns import Column, KeyData
from spineboard.formats.spine_hdf5.tables import Rows

# The columns of a wider array are measured as one.
_MOST_COLUMNS = 16
# An integer that differs at all has changed by at least this.
_WHOLE_STEP = 0.01
# What makes an event's change gross: see docs/compare.md.
_LARGE, _FEWEST_VALUES, _FEWEST_ROWS, _FACTOR, _FEWEST_FOR_A_RANGE = 1 / 3, 4, 3, 10, 20
_SLIGHT, _MANY_VALUES, _NEARLY_ALL = 5e-3, 20, 0.9
_SAMPLE = 2000
# A change of up to this is never a difference. It is what SPINE's own comparison allows.
ROUNDING = 1e-4


class Values(NamedTuple):
    """One side's values of a quantity, and the event of each."""

    events: Rows
    values: Rows


class Measurement(NamedTuple):
    """One quantity in a block of paired events."""

    name: str
    kind: Kind
    depth: tuple[int, ...]
    old: Values
    new: Values
    # For each event, the number of values that have a partner.
    compared: Rows
    # The changes that are not 0.
    changes: Values
    # The events whose change no flipped decision would explain.
    gross: Rows
    labels: dict[int, str] | None = None


class PairedProduct(NamedTuple):
    """What both sides store under one key, with the fields that can be compared."""

    old: KeyData
    new: KeyData
    names: list[str]
    match: RowPairs


def is_comparable(old: Column, new: Column) -> bool:
    """Say whether two columns have one shape, and both hold numbers or both text."""
    kinds = {old.values.dtype.kind, new.values.dtype.kind}
    return (
        (kinds <= set("biuf") or kinds == {"S"})
        and old.values.shape[1:] == new.values.shape[1:]
        and (old.lengths is None) == (new.lengths is None)
        and not _codes_clash(old.labels or {}, new.labels or {})
    )


def _codes_clash(old: dict[int, str], new: dict[int, str]) -> bool:
    codes = {label.lower(): code for code, label in new.items()}
    return any(codes.get(label.lower(), code) != code for code, label in old.items())


def measure(products: dict[str, PairedProduct]) -> Iterator[Measurement]:
    """Yield every quantity of a block of events."""
    for key in products:
        yield from _Measurer(key, products).quantities()


def _is_unset(values: Rows, is_vector: bool) -> Rows:
    """SPINE leaves NaN, an infinity or -1 where nothing set a field."""
    unset: Rows = ~np.isfinite(values)
    return unset if is_vector else unset | (np.abs(values + 1) < 1e-3)


def _sample(values: Rows) -> Rows:
    return values[:: len(values) // _SAMPLE + 1]


def _spread(values: Rows) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def _scale(field: str, old: Rows, size: Rows, lengths: Rows | None) -> Rows | float:
    """Return what a change is measured against. `lengths` are given for the parts of vectors."""
    usual = _sample(old)
    if field.endswith("scores"):
        return 1.0
    if lengths is not None and fields.is_direction(field):
        return np.fmax(lengths, size)
    # A place or a time is no less precise for lying far from the origin, but for its rounding.
    if lengths is not None:
        return _spread(usual) + 0.06 * size
    if fields.is_time(field) and (spread := _spread(usual)):
        return spread
    # Near 0, the size of a typical value counts too.
    return size + (0.02 * float(np.median(np.abs(usual[usual != 0]))) if usual.any() else 0)


def _relative(
    field: str, old: Rows, new: Rows, lengths: Rows | None = None, is_given: bool = False
) -> Rows:
    """Return how far apart values are. One that `is_given` may differ only by rounding."""
    precision = float(np.finfo(np.float32 if np.float32 in (old.dtype, new.dtype) else float).eps)
    old, new = old.astype(float), new.astype(float)
    gap: Rows = np.abs(new - old)
    if not gap.any():
        return gap
    size = np.maximum(np.abs(old), np.abs(new))
    is_rounding = gap <= (2 * precision if fields.is_time(field) else ROUNDING) * size
    change: Rows = np.minimum(gap / (_scale(field, old, size, lengths) + 2e-4), 1)
    if is_given:
        is_moved = (change > 5 * ROUNDING) | fields.is_time(field)
        change[is_moved] = np.maximum(change[is_moved], _WHOLE_STEP)
    return np.where(is_rounding, np.minimum(change * (gap > 0), ROUNDING), change)


def _out_of_range(old: Rows, new: Rows) -> Rows:
    """Mark the pairs of which one value is far beyond all of the other side's."""
    far = np.zeros(len(old), bool)
    for values, others in ((old, new), (new, old)):
        if np.count_nonzero(others) >= _FEWEST_FOR_A_RANGE:
            far |= np.abs(values) > _FACTOR * np.abs(others).max()
    return far


class _Measurer:
    """Measures the fields of one product."""

    def __init__(self, key: str, products: dict[str, PairedProduct]) -> None:
        self.key, self.products = key, products
        self.old, self.new, self.names, self.match = products[key]
        self.old_events, self.new_events = self.old.events, self.new.events
        self.size = len(self.old.counts)
        self.has_objects = "" not in self.old.columns

    def _sum(self, events: Rows, weights: Rows | None = None) -> Rows:
        return np.bincount(events, weights, self.size)

    def _depth(self, field: str, last: int = 0) -> tuple[int, ...]:
        return (*fields.depth(self.key, field, self.has_objects), last)

    def _name(self, field: str) -> str:
        return f"{self.key}.{field}" if field else self.key

    def quantities(self) -> Iterator[Measurement]:
        yield self._count()
        for field in self.names:
            old, new = self.old.columns[field], self.new.columns[field]
            kinds = {old.values.dtype.kind, new.values.dtype.kind}
            is_named = old.labels or new.labels or fields.is_category(field)
            if old.lengths is not None:
                yield from self._lists(field, old, new)
            elif old.values.ndim == 1 and (kinds & set("bS") or (is_named and "f" not in kinds)):
                yield self._category(field, old, new)
            else:
                yield from self._columns(field, old.values, new.values)

    def _count(self) -> Measurement:
        """Its changes are the rows that came or went."""
        old, new, every = self.old.counts, self.new.counts, np.arange(self.size)
        gap, most = np.abs(old - new), np.maximum(old, new)
        # One decision may merge many objects, but it does not leave none.
        is_large = np.minimum(old, new) == 0 if self.has_objects else gap > _LARGE * most
        return Measurement(
            f"{self.key}.count",
            "count",
            self._depth(""),
            Values(every, old),
            Values(every, new),
            most,
            Values(np.repeat(every, gap), np.ones(gap.sum())),
            is_large & (gap >= _FEWEST_ROWS),
        )

    def _changes(self, field: str, events: Rows, change: Rows) -> tuple[Rows, Values, Rows]:
        """Return `compared`, `changes` and `gross`, given the change of each pair of values."""
        compared, moved = self._sum(events), np.flatnonzero(change)
        changes = Values(events[moved], change[moved].astype(float))
        large = self._sum(changes.events[changes.values > _LARGE])
        gross = (large >= _FEWEST_VALUES) & (large >= _NEARLY_ALL * compared)
        gross |= (large >= _MANY_VALUES) & (2 * large >= compared)
        if field in fields.FOLLOW_THE_VERTEX or fields.is_number_of_object(field):
            gross[:] = False
        elif field and fields.is_given(self.key, field):
            gross[changes.events[changes.values >= _WHOLE_STEP]] = True
        return compared, changes, gross

    def _category(self, field: str, old: Column, new: Column) -> Measurement:
        differs = old.values[self.match.old] != new.values[self.match.new]
        labels = (old.labels or {}) | (new.labels or {})
        if field.startswith("is_") or old.values.dtype.kind == "b":
            labels = {0: "false", 1: "true"}
        return Measurement(
            self._name(field),
            "category",
            self._depth(field or "value"),
            Values(self.old_events, old.values),
            Values(self.new_events, new.values),
            *self._changes(field, self.match.events, differs),
            labels,
        )

    def _renumbered(self, field: str, ids: Rows, events: Rows) -> Rows | None:
        """Return the new side's ids of objects as the old side's, if those objects are stored."""
        target = self.products.get(fields.points_at(self.key, field) or "")
        if target is None or "id" not in target.names or self.key == "trigger":
            return None
        return matching.as_old_ids(ids, events, target.old, target.new, target.match)

    def _lists(self, field: str, old: Column, new: Column) -> Iterator[Measurement]:
        """Measure a field whose length varies. One of integers is a set, as of hits."""
        assert old.lengths is not None and new.lengths is not None
        match, name = self.match, self._name(field)
        old_events = np.repeat(self.old_events, old.lengths)
        new_events = np.repeat(self.new_events, new.lengths)
        differs = old.lengths[match.old] != new.lengths[match.new]
        kinds = {old.values.dtype.kind, new.values.dtype.kind}
        if kinds == {"f"} and not fields.is_number_of_object(field):
            inner = matching.members(old, new, match)
            inner = inner._replace(events=match.events[inner.events])
            ours, theirs = Values(old_events, old.values), Values(new_events, new.values)
            yield from self._numbers(name, field, ours, theirs, inner)
            name += ".size"
        else:
            hashes = matching.set_hashes(old.values, old.lengths)[match.old]
            differs = hashes != matching.set_hashes(new.values, new.lengths)[match.new]
            ids = self._renumbered(field, new.values, new_events) if differs.any() else None
            if ids is not None:
                differs &= hashes != matching.set_hashes(ids, new.lengths)[match.new]
        compared, changes, gross = self._changes(field, match.events, differs)
        if field == "module_ids":
            # As a category it names the module that moved most.
            sides = Values(old_events, old.values), Values(new_events, new.values)
            yield Measurement(
                name, "category", self._depth(field), *sides, compared, changes, gross
            )
        else:
            sides = Values(self.old_events, old.lengths), Values(self.new_events, new.lengths)
            depth = self._depth(field or "value", 1)
            yield Measurement(name, "count", depth, *sides, compared, changes, gross)

    def _columns(self, field: str, old: Rows, new: Rows) -> Iterator[Measurement]:
        name, width = self._name(field), int(np.prod(old.shape[1:]))
        if old.ndim == 1 or width > _MOST_COLUMNS:
            places = np.arange(width)
            match = RowPairs(
                (self.match.old[:, None] * width + places).ravel(),
                (self.match.new[:, None] * width + places).ravel(),
                np.repeat(self.match.events, width),
            )
            ours = Values(np.repeat(self.old_events, width), old.ravel())
            theirs = Values(np.repeat(self.new_events, width), new.ravel())
            yield from self._numbers(name, field, ours, theirs, match)
            return
        old, new = old.reshape(len(old), width), new.reshape(len(new), width)
        is_vector = width == 3 and "f" in (old.dtype.kind, new.dtype.kind)
        lengths = np.linalg.norm(old.astype(float), axis=1) if is_vector else None
        for place in range(width):
            ours = Values(self.old_events, old[:, place])
            theirs = Values(self.new_events, new[:, place])
            part = f"{name}[{place}]"
            yield from self._numbers(part, field, ours, theirs, self.match, width, lengths)

    def _numbers(
        self,
        name: str,
        field: str,
        old: Values,
        new: Values,
        match: RowPairs,
        width: int = 1,
        lengths: Rows | None = None,
    ) -> Iterator[Measurement]:
        """Yield the quantity itself, the share of it that is unset, and perhaps its total."""
        is_whole = old.values.dtype.kind != "f" and new.values.dtype.kind != "f"
        # A scalar is named before a vector's parts, as an energy before a momentum.
        depth = self._depth(field or "value", int(width > 1))
        old_unset, new_unset = (_is_unset(side.values, lengths is not None) for side in (old, new))
        was_unset, is_unset = old_unset[match.old], new_unset[match.new]
        yield Measurement(
            f"{name}.unset",
            "unset",
            depth,
            Values(old.events, old_unset),
            Values(new.events, new_unset),
            *self._changes(field, match.events, was_unset != is_unset),
        )

        both = ~(was_unset | is_unset)
        events, before, after = (
            match.events[both],
            old.values[match.old[both]],
            new.values[match.new[both]],
        )
        lengths = None if lengths is None else lengths[match.old[both]]
        change = _relative(field, before, after, lengths, fields.is_given(self.key, field))
        if is_whole:
            differs = before != after
            ids = self._renumbered(field, after, events) if differs.any() else None
            if ids is not None:
                differs &= before != ids
            change = np.maximum(change, _WHOLE_STEP) * differs
        compared, changes, gross = self._changes(field, events, change)
        if not is_whole and len(changes.values):
            gross[events[_out_of_range(before, after)]] = True
            if field not in fields.FOLLOW_THE_VERTEX:
                one_way = np.abs(self._sum(events, np.sign(after - before) * (change > _SLIGHT)))
                gross |= (one_way >= _MANY_VALUES) & (2 * one_way >= compared)
        old = Values(old.events[~old_unset], old.values[~old_unset])
        new = Values(new.events[~new_unset], new.values[~new_unset])
        yield Measurement(name, "value", depth, old, new, compared, changes, gross)
        if (field or self.key) in fields.ADDITIVE and width == 1:
            yield self._total(f"{name}.total", self._depth(field or "value", 2), old, new, changes)

    def _total(
        self, name: str, depth: tuple[int, ...], old: Values, new: Values, of_rows: Values
    ) -> Measurement:
        every = np.arange(self.size)
        before, after = self._sum(*old), self._sum(*new)
        change = _relative("", before, after)
        gap = np.abs(self._sum(old.events) - self._sum(new.events))
        rows = self._sum(of_rows.events[of_rows.values > _LARGE]) + gap
        least, most = np.minimum(before, after), np.maximum(before, after)
        is_scaled = (gap == 0) & (least > 0) & (most > _FACTOR * least)
        # One flipped type changes how `ke` is worked out, which may be by such a factor.
        is_scaled &= not name.endswith(".ke.total")
        gross = (change > _LARGE) & ((rows >= _FEWEST_ROWS) | is_scaled)
        compared, changes, _ = self._changes("", every, change)
        sides = Values(every, before), Values(every, after)
        return Measurement(name, "value", depth, *sides, compared, changes, gross)
