"""Within paired events, say which row is which. Objects may come in any order, with other ids."""

from typing import NamedTuple

import numpy as np

from spineboard.comparison import fields
from spineboard.formats.spine_hdf5.columns import Column, KeyData
from spineboard.formats.spine_hdf5.tables import Rows, positions

# Past this many possible pairs in one event, objects are matched in their stored order.
_MOST_PAIRS = 1 << 23
_NO_PARTNER, _LARGEST = -2, 1e100
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


class RowPairs(NamedTuple):
    """Rows of the old side, their partners on the new, and the event of each pair."""

    old: Rows
    new: Rows
    events: Rows


def in_order(old_counts: Rows, new_counts: Rows) -> RowPairs:
    """Match rows by their order, in the events that have as many on both sides."""
    counts = np.where(old_counts == new_counts, old_counts, 0)
    old, new = (positions(np.cumsum(own) - own, counts) for own in (old_counts, new_counts))
    return RowPairs(old, new, np.repeat(np.arange(len(counts)), counts))


def members(old: Column, new: Column, match: RowPairs) -> RowPairs:
    """Match the members of matched cells that have one length. `events` is the pair's number."""
    assert old.lengths is not None and new.lengths is not None
    sizes = old.lengths[match.old]
    sizes = np.where(sizes == new.lengths[match.new], sizes, 0)
    return RowPairs(
        positions((np.cumsum(old.lengths) - old.lengths)[match.old], sizes),
        positions((np.cumsum(new.lengths) - new.lengths)[match.new], sizes),
        np.repeat(np.arange(len(sizes)), sizes),
    )


def changed_events(old: KeyData, new: KeyData, names: list[str]) -> Rows:
    """Say for each event whether any stored value of these fields differs at all."""
    changed: Rows = old.counts != new.counts
    match = in_order(old.counts, new.counts)
    for name in names:
        ours, theirs = old.columns[name], new.columns[name]
        if ours.lengths is None or theirs.lengths is None:
            changed[match.events[_unequal(ours.values[match.old], theirs.values[match.new])]] = True
        else:
            changed[match.events[ours.lengths[match.old] != theirs.lengths[match.new]]] = True
            inner = members(ours, theirs, match)
            unequal = _unequal(ours.values[inner.old], theirs.values[inner.new])
            changed[match.events[inner.events[unequal]]] = True
    return changed


def _unequal(old: Rows, new: Rows) -> Rows:
    """Return the rows that differ. NaN equals NaN."""
    unequal = old != new
    if old.dtype.kind == "f":
        unequal &= (old == old) | (new == new)
    return np.nonzero(unequal)[0]


def set_hashes(values: Rows, lengths: Rows) -> Rows:
    """Return a hash of each cell of integers, whatever the order within it."""
    mixed = (values.astype(np.int64).view(np.uint64) + _MIXERS[1]) * _MIXERS[0]
    mixed = (mixed ^ (mixed >> np.uint64(29))) * _MIXERS[1]
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
    ends = np.cumsum(lengths)
    hashes: Rows = sums[ends] - sums[ends - lengths]
    return hashes


def match_rows(old: KeyData, new: KeyData, names: list[str], changed: Rows) -> RowPairs:
    """Match as many rows as can be. `changed` marks the events that differ as they are stored."""
    ordered = in_order(old.counts, new.counts)
    if names == [""] and old.columns[""].lengths is None:
        # The rows of a plain array have nothing but their order.
        return ordered
    partners = np.full(len(old.events), -1)
    is_plain = ~changed[ordered.events] | (old.counts[ordered.events] == 1)
    partners[ordered.old[is_plain]] = ordered.new[is_plain]
    _match_by_hits(old, new, names, partners)
    _match_by_likeness(old, new, names, partners)
    rows = np.flatnonzero(partners >= 0)
    return RowPairs(rows, partners[rows], old.events[rows])


def _unmatched(new: KeyData, partners: Rows) -> tuple[Rows, Rows]:
    is_free = np.ones(new.counts.sum(), bool)
    is_free[partners[partners >= 0]] = False
    return np.flatnonzero(partners < 0), np.flatnonzero(is_free)


def _match_by_hits(old: KeyData, new: KeyData, names: list[str], partners: Rows) -> None:
    """Objects with the very same hits are one object."""
    name = "index" if "index" in names else ""
    if name not in names or (partners >= 0).all():
        return
    keys, rows = [], []
    for side, free in zip((old, new), _unmatched(new, partners), strict=True):
        column = side.columns[name]
        if column.lengths is None:
            return
        free = free[column.lengths[free] > 0]
        hashes = set_hashes(column.values, column.lengths)[free]
        keys.append(hashes + side.events[free].astype(np.uint64))
        rows.append(free)
    _, ours, theirs = np.intersect1d(keys[0], keys[1], return_indices=True)
    partners[rows[0][ours]] = rows[1][theirs]


def _match_by_likeness(old: KeyData, new: KeyData, names: list[str], partners: Rows) -> None:
    """Give the rest the partners that differ least in all, over all their fields."""
    free_old, free_new = _unmatched(new, partners)
    if not (len(free_old) and len(free_new)):
        return
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    ours, theirs = _features(old, new, names)
    for rows, others in zip(_by_event(old, free_old), _by_event(new, free_new), strict=True):
        if len(rows) * len(others) > _MOST_PAIRS:
            partners[rows[: len(others)]] = others[: len(rows)]
        elif len(rows) and len(others):
            chosen, theirs_chosen = linear_sum_assignment(
                cdist(ours[rows], theirs[others], "cityblock")
            )
            partners[rows[chosen]] = others[theirs_chosen]


def _by_event(product: KeyData, rows: Rows) -> list[Rows]:
    return np.split(rows, np.searchsorted(rows, product.starts[1:]))


def _features(old: KeyData, new: KeyData, names: list[str]) -> list[Rows]:
    """Return each row as numbers of like size, so that no one field decides."""
    sides = []
    for side in (old, new):
        # The row's place breaks ties.
        columns = [np.arange(len(side.events)) - side.starts[side.events]]
        for name in names:
            column = side.columns[name]
            if column.lengths is not None:
                columns.append(column.lengths)
            elif column.values.dtype.kind != "S" and not fields.is_number_of_object(name):
                columns.append(column.values.reshape(len(column.values), -1))
        values = np.column_stack(columns).astype(float)
        sides.append(np.where(np.abs(values) < _LARGEST, values, -1))
    middle = np.median(sides[0], axis=0)
    spread = np.median(np.abs(sides[0] - middle), axis=0)
    spread = np.where(spread > 1e-3, spread, 1)
    spread[0] = 1e6
    return [np.arcsinh((values - middle) / spread) for values in sides]


def as_old_ids(ids: Rows, events: Rows, old: KeyData, new: KeyData, match: RowPairs) -> Rows:
    """Return the ids that the old side gives to the objects which the new side calls `ids`."""
    known = (match.events << 32) + new.columns["id"].values[match.new].astype(np.int64)
    if not len(known):
        return ids
    order = np.argsort(known)
    wanted = (events << 32) + ids.astype(np.int64)
    found = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
    theirs = np.where(
        known[found] == wanted, old.columns["id"].values[match.old[found]], _NO_PARTNER
    )
    return np.where(ids < 0, ids, theirs)
