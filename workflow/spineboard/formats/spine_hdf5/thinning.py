"""Take hits out of a file's events, and with each hit its rows in every other table."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
from h5py import h5r
from numpy.typing import NDArray

from spineboard.formats.spine_hdf5.files import editing, reading
from spineboard.formats.spine_hdf5.tables import (
    Rows,
    Table,
    descend,
    event_spans,
    is_array,
    keys,
    roots,
    select,
)

# For each row of one event in a table, the hit that it belongs to, or `_NO_HIT`.
_Owners = NDArray[np.int64]
_NO_HIT = -1
# The fields in which SPINE's objects list their hits.
_HIT_LISTS = ("index", "orig_index", "index_adapt")


def _owners(rows: Rows, places: Rows) -> _Owners | None:
    """Match a table's rows to the hits by their coordinates, or else by their number."""
    # Coordinates come first, or after the event's place in its batch.
    starts = [at for at in (0, 1) if rows.ndim == 2 and rows.shape[1] >= at + 3]
    candidates = [rows[:, at : at + 3] for at in starts]
    if any(np.array_equal(xyz, places, equal_nan=True) for xyz in candidates):
        return np.arange(len(rows))
    if candidates:
        hit_at = {tuple(place): hit for hit, place in enumerate(places.tolist())}
        matches = [
            [hit_at.get(tuple(place), _NO_HIT) for place in xyz.tolist()] for xyz in candidates
        ]
        best = np.array(min(matches, key=lambda match: match.count(_NO_HIT)), np.int64)
        if 2 * (best != _NO_HIT).sum() > len(best):
            return best
    return np.arange(len(rows)) if len(rows) == len(places) else None


def _is_scalar(table: Table) -> bool:
    return bool(table.dataset.attrs.get("scalar") or table.dataset.parent.attrs.get("scalar"))


def _may_point_at_hits(table: Table) -> bool:
    """Say whether a product that cannot be cut would be wrong afterwards."""
    if names := table.dtype.names:
        fields = {*names, *getattr(table, "places", ())}
        return not fields.isdisjoint(_HIT_LISTS)
    return any(leaf.dtype.kind in "iu" and not leaf.children for leaf in descend([table]))


class Thinner:
    """Learns once which rows belong to which hit, and then thins any copy of the file."""

    def __init__(self, path: Path, hits: Sequence[Rows]) -> None:
        """`hits` are those of each of the file's events."""
        # The products that lose rows with the hits, and those that should but cannot.
        self.cut: list[str] = []
        self.left_whole: list[str] = []
        self._tables: dict[str, tuple[str, list[tuple[Rows, _Owners | None]]]] = {}
        with reading(path) as file:
            for key, (root, child) in keys(roots(file)).items():
                table = root.children[child]
                if _is_scalar(table) or not table.length:
                    continue
                if not is_array(table):
                    if _may_point_at_hits(table):
                        self.left_whole.append(key)
                    continue
                events = []
                for span, own in zip(
                    event_spans(root, child, 0, len(hits)).tolist(), hits, strict=True
                ):
                    rows = table.read(*span)
                    events.append((rows, _owners(rows, own[:, :3])))
                if any(owners is not None and len(owners) for _, owners in events):
                    self._tables[key] = table.name, events
                    self.cut.append(key)
                if any(owners is None and len(rows) for rows, owners in events):
                    self.left_whole.append(key)

    def thin(self, copy: Path, keep: Sequence[NDArray[np.bool_]]) -> None:
        """Leave each event of the copy the hits that its mask marks."""
        with editing(copy) as file:
            for key, (name, events) in self._tables.items():
                left = [
                    # The added element is what `_NO_HIT` picks: a row of no hit stays.
                    rows if owners is None else rows[np.append(mask, True)[owners]]
                    for (rows, owners), mask in zip(events, keep, strict=True)
                ]
                _rewrite(file, key, file[name], left)


def _rewrite(file: h5py.File, key: str, table: h5py.Dataset, events: list[Rows]) -> None:
    offsets = np.cumsum([0, *map(len, events)])
    table.resize(offsets[-1], axis=0)
    table[:] = np.concatenate(events)
    if not file["events"].dtype.names:
        table.parent["event_offsets"][:] = offsets
        return
    references = file["events"][:]
    for entry, rows in enumerate(events):
        space = select(table.id.get_space(), int(offsets[entry]), rows.shape)
        references[key][entry] = h5r.create(table.id, b".", h5r.DATASET_REGION, space)
    file["events"][:] = references
