"""Compare one pair of outputs, a block of events at a time. This runs in a worker process."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from spineboard.comparison import identity, matching, measuring, sides
from spineboard.comparison.fields import BOOKKEEPING, moved_by_a_flip
from spineboard.comparison.identity import Events
from spineboard.comparison.measuring import PairedProduct
from spineboard.comparison.result import (
    ChangedEvent,
    Difference,
    FieldChange,
    LeftOut,
    LoneEvent,
    Place,
)
from spineboard.comparison.sides import ListedOutput
from spineboard.comparison.tally import Noise, PerEvent, QuantityTally, add_all, noise_for, tally
from spineboard.core import formatting
from spineboard.formats.open_files import files_kept_open
from spineboard.formats.spine_hdf5.columns import KeyData
from spineboard.formats.spine_hdf5.tables import Rows

MOST_CHANGED, _MOST_DIFFERENCES = 20, 5
# A block takes about ten times this in memory.
_BLOCK_BYTES = 12 << 20

_Value = TypeVar("_Value")


class Stored(NamedTuple):
    """What one output holds, and what it cost."""

    events: int
    size: int
    version: str | None
    seconds_per_event: float | None


@dataclass
class Findings:
    """What comparing some files has shown. Only the lists of crashes grow with their number."""

    paired: int = 0
    changed: int = 0
    beyond_noise: int = 0
    only_old: int = 0
    only_new: int = 0
    fixed: list[LoneEvent] = field(default_factory=list)
    broken: list[LoneEvent] = field(default_factory=list)
    lone_old: list[LoneEvent] = field(default_factory=list)
    lone_new: list[LoneEvent] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    # The number of pairs of files that show each. Its own `files` is still 1.
    fields: Counter[FieldChange] = field(default_factory=Counter)
    tallies: dict[str, QuantityTally] = field(default_factory=dict)
    most_changed: list[ChangedEvent] = field(default_factory=list)
    stored: tuple[Stored, Stored] | None = None

    def keep_most_changed(self, events: list[ChangedEvent]) -> None:
        ranked = sorted(self.most_changed + events, key=lambda event: -event.score)
        self.most_changed = ranked[:MOST_CHANGED]


class _Unreadable(Exception):
    """One side's file is damaged. The argument is its row among those left out."""


def compare_pair(old: ListedOutput, new: ListedOutput, noises: Mapping[str, Noise]) -> Findings:
    """Compare two outputs. If either does not read back, nothing of them counts."""
    try:
        # Means of nothing, and values that overflow, are NaN and are dealt with as such.
        with files_kept_open(), np.errstate(all="ignore"):
            return _FilePair(old, new, noises).compare()
    except _Unreadable as error:
        return Findings(left_out=list(error.args))


def _blaming(
    output: ListedOutput, side: Literal["old", "new"], read: Callable[[], _Value]
) -> _Value:
    try:
        return read()
    except sides.READ_ERRORS as error:
        raise _Unreadable(LeftOut(output.name, side, *sides.damage(output, error))) from error


def read_through(output: ListedOutput) -> None:
    """Read all of one output, to see whether it is the one that stops the reader."""
    with files_kept_open():
        reader = sides.open_checked(output)
        for entry in range(reader.count):
            reader.read([entry])


class _FilePair:
    """Two open outputs, and what has been found in them so far."""

    def __init__(self, old: ListedOutput, new: ListedOutput, noises: Mapping[str, Noise]) -> None:
        self.outputs, self.noises, self.name = (old, new), noises, new.name
        self.old = _blaming(old, "old", lambda: Events(sides.open_checked(old), old.origin))
        self.new = _blaming(new, "new", lambda: Events(sides.open_checked(new), new.origin))
        self.found = Findings()

    def compare(self) -> Findings:
        old, new, found = self.old, self.new, self.found
        try:
            pairing = identity.pair_events(old, new)
        except sides.READ_ERRORS:
            _blaming(self.outputs[0], "old", lambda: read_through(self.outputs[0]))
            _blaming(self.outputs[1], "new", lambda: read_through(self.outputs[1]))
            raise
        if pairing.unknown:
            detail = (
                f"Nothing tells {formatting.count(pairing.unknown, 'event')} apart. "
                "Have SPINE store `run_info` and `trigger`."
            )
            found.left_out.append(LeftOut(self.name, "both", "no_identity", detail))
        elif not pairing.is_related:
            detail = f"It has no event in common with {self.outputs[0].path}."
            found.left_out.append(LeftOut(self.name, "both", "unmatched", detail))
        if not pairing.is_related:
            return found

        found.only_old, found.only_new = len(pairing.only_old), len(pairing.only_new)
        found.broken, found.lone_old = identity.explain(self.name, old, pairing.only_old, new)
        found.fixed, found.lone_new = identity.explain(self.name, new, pairing.only_new, old)
        found.stored = _stored(old), _stored(new)
        event_bytes = max(own.size // max(own.events, 1) for own in found.stored)
        step = max(_BLOCK_BYTES // max(event_bytes, 1), 1)
        pairs = np.array(sorted(pairing.pairs.items()), np.int64)
        for start in range(0, len(pairs), step):
            self._compare_block(*pairs[start : start + step].T)
        return found

    def _compare_block(self, old_places: Rows, new_places: Rows) -> None:
        old = _blaming(self.outputs[0], "old", lambda: self.old.reader.read(old_places))
        new = _blaming(self.outputs[1], "new", lambda: self.new.reader.read(new_places))
        found, size = self.found, len(old_places)
        found.fields |= Counter(_field_changes(old, new))
        products, changed, objects = {}, np.zeros(size, bool), np.ones(size, np.int64)
        for key in sorted(old.keys() & new.keys()):
            ours, theirs = old[key], new[key]
            names = [
                name
                for name, column in ours.columns.items()
                if name in theirs.columns and measuring.is_comparable(column, theirs.columns[name])
            ]
            differs = matching.changed_events(ours, theirs, names)
            if key in BOOKKEEPING:
                if differs.any():
                    found.fields[FieldChange(key, "renumbered", None, None, 1)] = 1
                continue
            changed |= differs
            match = matching.match_rows(ours, theirs, names, differs)
            products[key] = PairedProduct(ours, theirs, names, match)
            if key.startswith("reco_"):
                objects = np.maximum(objects, ours.counts)

        tallies, per_event = {}, []
        for measured in measuring.measure(products):
            noise = noise_for(measured.name, self.noises)
            could_flip = objects * moved_by_a_flip(measured.name)
            tallies[measured.name], own = tally(measured, noise, could_flip)
            if own.score.any():
                per_event.append(((*measured.depth, measured.kind == "category"), own))
        add_all(found.tallies, tallies)
        scores = sum((own.score for _, own in per_event), np.zeros(size))
        found.paired += size
        found.changed += int(changed.sum())
        found.beyond_noise += int(np.count_nonzero(scores))
        ranked = [own for _, own in sorted(per_event, key=lambda pair: pair[0])]
        found.keep_most_changed(
            [
                self._changed_event(int(old_places[at]), int(new_places[at]), at, ranked)
                for at in np.argsort(-scores, kind="stable")[:MOST_CHANGED].tolist()
                if scores[at]
            ]
        )

    def _changed_event(self, old: int, new: int, at: int, ranked: list[PerEvent]) -> ChangedEvent:
        # Of the large changes, the earliest in the reconstruction say most.
        largest = max(min(own.score[at], 1) for own in ranked)
        moved = [own for own in ranked if own.score[at]]
        moved.sort(key=lambda own: own.score[at] < largest / 10)
        differences = [
            Difference(own.name, _mean(own.old[at]), _mean(own.new[at]), float(own.moved[at]))
            for own in moved[:_MOST_DIFFERENCES]
        ]
        return ChangedEvent(
            self.name,
            *self.new.numbers(new),
            Place(self.outputs[0].path, old),
            Place(self.outputs[1].path, new),
            float(sum(own.score[at] for own in moved)),
            differences,
        )


def _mean(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _stored(side: Events) -> Stored:
    size = os.path.getsize(side.reader.path)
    return Stored(side.count, size, side.reader.version, side.origin.seconds_per_event)


def _field_changes(old: dict[str, KeyData], new: dict[str, KeyData]) -> Iterator[FieldChange]:
    def type_of(product: KeyData) -> str:
        return product.columns[""].type if "" in product.columns else "objects"

    for key in old.keys() - new.keys():
        yield FieldChange(key, "went", type_of(old[key]), None, 1)
    for key in new.keys() - old.keys():
        yield FieldChange(key, "came", None, type_of(new[key]), 1)
    for key in old.keys() & new.keys():
        ours, theirs = old[key].columns, new[key].columns
        for field_name in ours.keys() | theirs.keys():
            name = f"{key}.{field_name}" if field_name else key
            before, after = ours.get(field_name), theirs.get(field_name)
            if before is None or after is None:
                types = before.type if before else None, after.type if after else None
                yield FieldChange(name, "went" if before else "came", *types, 1)
            elif not measuring.is_comparable(before, after):
                yield FieldChange(name, "incomparable", before.type, after.type, 1)
            elif before.type != after.type:
                yield FieldChange(name, "type", before.type, after.type, 1)
