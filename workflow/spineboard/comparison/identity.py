"""Say which event of one output is which of another's. Position alone never does.

Where the records show one input or one flow file, its entries decide. Otherwise these are tried in
turn, each on the events that are left:

1. run, subrun, event and trigger, as far as both files store them
2. the trigger's time alone, for a converter that numbers events in another way
3. the trigger's id, if that is all that fits, for a converter that works the time out another way
4. for events whose numbers repeat or are absent: the same hits, or the same results throughout
5. for those too: the stored entry number, if it agrees for most events and for all paired so far
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from spineboard.comparison.fields import BOOKKEEPING
from spineboard.comparison.origin import Loss, OutputHistory, Passage
from spineboard.comparison.result import LoneEvent
from spineboard.core.fingerprint import same
from spineboard.formats.spine_hdf5.columns import ColumnReader, KeyData
from spineboard.formats.spine_hdf5.content import IDENTITY

_NUMBERS = ("run", "subrun", "event")
_TIME = ("trigger_time_s", "trigger_time_ns")
# Versions of flow2supera differ by this much in a trigger's time.
_SECONDS_APART = 1
_SAMPLE = 6

# A key for each of some events, by their place in their file.
Keys = Mapping[int, Hashable]


class Events:
    """All that names the events of one output."""

    def __init__(self, reader: ColumnReader, origin: OutputHistory) -> None:
        self.reader, self.origin, self.count = reader, origin, reader.count
        wanted = {**IDENTITY, "index": ("index", "")}
        products = reader.read(range(self.count), {key for key, _ in wanted.values()})
        self.ids: dict[str, list[int]] = {}
        for name, (key, field) in wanted.items():
            product = products.get(key)
            if product and field in product.columns and (product.counts == 1).all():
                values = product.columns[field].values
                # -1 is what SPINE stores when it does not know.
                if values.ndim == 1 and values.dtype.kind in "iu" and (values >= 0).any():
                    self.ids[name] = values.tolist()

    def keys(self, names: Collection[str]) -> list[tuple[int, ...]]:
        return [tuple(self.ids[name][place] for name in names) for place in range(self.count)]

    def numbers(self, place: int) -> tuple[int | None, int | None, int | None, int | None]:
        """Return an event's run, subrun, event and trigger id."""
        run, subrun, event, trigger = (
            self.ids[name][place] if name in self.ids else None
            for name in (*_NUMBERS, "trigger_id")
        )
        return run, subrun, event, trigger

    def has(self, name: str) -> bool:
        """Say whether an id is stored, and is not 0 throughout."""
        return any(self.ids.get(name, ()))


class Pairing(NamedTuple):
    """The places of the events in their files. Of the `unknown`, nothing says which is which."""

    pairs: dict[int, int]
    only_old: list[int]
    only_new: list[int]
    unknown: int = 0
    # Whether the records, or a paired event, show that the files are of the same events.
    is_related: bool = True


def sample_of_events(reader: ColumnReader) -> tuple[int, ...]:
    """Return the least hashes of those ids that no other file should have. Gaps leave most."""
    events = Events(reader, OutputHistory())
    sample: list[int] = []
    for telling, names in (("trigger_time_s", _TIME), ("run", _NUMBERS)):
        if events.has(telling) and events.ids.keys() >= set(names):
            sample += sorted(set(map(hash, events.keys(names))))[:_SAMPLE]
    return tuple(sample)


def unique_matches(old: Keys, new: Keys) -> dict[int, int]:
    """Pair the places whose key occurs just once on each side."""
    in_old, in_new = Counter(old.values()), Counter(new.values())
    places = {key: place for place, key in new.items()}
    return {place: places[key] for place, key in old.items() if in_old[key] == in_new[key] == 1}


def _same_input(old: Passage | None, new: Passage | None) -> bool:
    return bool(old and new and same(old.fingerprint, new.fingerprint))


def pair_events(old: Events, new: Events) -> Pairing:
    """Pair the events of two outputs."""
    ours = theirs = None
    if _same_input(old.origin.own, new.origin.own):
        ours, theirs = old.origin.entries(), new.origin.entries()
    elif _same_input(old.origin.upstream, new.origin.upstream):
        ours, theirs = old.origin.flow_rows(), new.origin.flow_rows()
    search = _Search(old, new)
    # A selection may name an entry twice.
    if ours and theirs and (len(set(ours)), len(set(theirs))) == (old.count, new.count):
        search.add(unique_matches(dict(enumerate(ours)), dict(enumerate(theirs))))
        return Pairing(search.pairs, sorted(search.left_old), sorted(search.left_new))
    return search.by_content()


class _Search:
    """The pairs found so far, and the events that are left on each side."""

    def __init__(self, old: Events, new: Events) -> None:
        self.old, self.new = old, new
        self.pairs: dict[int, int] = {}
        self.left_old, self.left_new = set(range(old.count)), set(range(new.count))

    def add(self, pairs: dict[int, int]) -> None:
        self.pairs |= pairs
        self.left_old -= pairs.keys()
        self.left_new -= set(pairs.values())

    def _matches(self, names: Collection[str]) -> dict[int, int]:
        """Match by ids that are unique in their whole file, and not just among those left."""
        matches = unique_matches(*(dict(enumerate(s.keys(names))) for s in (self.old, self.new)))
        return {o: n for o, n in matches.items() if o in self.left_old and n in self.left_new}

    def _telling_ids(self) -> list[str]:
        old, new = self.old, self.new
        names = [name for name in (*_NUMBERS, "trigger_id", *_TIME) if name in old.ids]
        names = [name for name in names if old.has(name) and new.has(name)]
        flows = [side.origin.upstream for side in (old, new)]
        are_other_files = all(flow and flow.fingerprint for flow in flows) and not _same_input(
            *flows
        )
        # Every flow file counts its rows from 0.
        if are_other_files and not {"run", "trigger_time_s"} & set(names):
            return []
        return names

    def by_content(self) -> Pairing:
        old, new, names = self.old, self.new, self._telling_ids()
        if {"event", "trigger_id", *_TIME} & set(names):
            self.add(self._matches(names))
        if set(_TIME) <= set(names):
            self.add(self._matches(_TIME))
        if not self.pairs and {"trigger_id", "trigger_time_s"} <= set(names):
            then, now = old.ids["trigger_time_s"], new.ids["trigger_time_s"]
            matches = self._matches(["trigger_id"])
            if all(abs(then[o] - now[n]) <= _SECONDS_APART for o, n in matches.items()):
                self.add(matches)

        ours, theirs = old.keys(names), new.keys(names)

        def in_doubt() -> tuple[list[int], list[int]]:
            shared = {ours[o] for o in self.left_old} & {theirs[n] for n in self.left_new}
            return (
                [o for o in sorted(self.left_old) if ours[o] in shared],
                [n for n in sorted(self.left_new) if theirs[n] in shared],
            )

        for only in (["points"], None):
            # Events that are alike in this can stand for each other.
            alike = defaultdict(list)
            doubtful_old, doubtful_new = in_doubt()
            for place, digest in _digests(new, doubtful_new[::-1], only):
                alike[theirs[place], digest].append(place)
            for place, digest in _digests(old, doubtful_old, only):
                if partners := alike[ours[place], digest]:
                    self.add({place: partners.pop()})
        if self._index_agrees():
            self.add(self._matches([*names, "index"]))

        doubtful_old, doubtful_new = in_doubt()
        return Pairing(
            self.pairs,
            sorted(self.left_old.difference(doubtful_old)),
            sorted(self.left_new.difference(doubtful_new)),
            unknown=max(len(doubtful_old), len(doubtful_new)),
            is_related=bool(self.pairs or not (old.count and new.count)),
        )

    def _index_agrees(self) -> bool:
        ours, theirs = self.old.ids.get("index"), self.new.ids.get("index")
        if not (ours and theirs) or 2 * len(self.pairs) <= self.old.count:
            return False
        return all(ours[o] == theirs[n] for o, n in self.pairs.items())


def _digests(
    side: Events, places: list[int], only: list[str] | None
) -> Iterator[tuple[int, bytes]]:
    """Yield a hash of what each event stores under these keys, if it stores any of them."""
    for place in places:
        products = side.reader.read([place], only)
        if products := {key: own for key, own in products.items() if key not in BOOKKEEPING}:
            yield place, _digest(products)


def _digest(products: dict[str, KeyData]) -> bytes:
    digest = hashlib.sha256()
    for _, product in sorted(products.items()):
        for _, column in sorted(product.columns.items()):
            values = column.values
            # A field's type follows the file's first event.
            values = values.astype(np.float64) if values.dtype.kind in "biuf" else values
            digest.update(values.tobytes())
    return digest.digest()


def explain(
    file: str, side: Events, places: list[int], other: Events
) -> tuple[list[LoneEvent], list[LoneEvent]]:
    """Part events that only `side` has into those that a crash cost the other, and the rest."""
    entries, rows = side.origin.entries(), side.origin.flow_rows()
    ways: list[tuple[str, list[int] | None]] = [
        ("entry", entries if _same_input(side.origin.own, other.origin.own) else None),
        ("flow_row", rows),
        ("trigger_id", side.ids.get("trigger_id")),
        ("event", side.ids.get("event")),
    ]
    lone, losses = set(places), dict(enumerate(other.origin.losses))
    causes: dict[int, Loss] = {}
    for name, values in ways:
        if values is None or len(values) != side.count:
            continue
        known = {
            at: getattr(loss, name) for at, loss in losses.items() if loss.is_own or name != "entry"
        }
        matches = unique_matches({place: values[place] for place in lone}, known)
        for place, at in matches.items():
            lone.remove(place)
            causes[place] = losses.pop(at)
    crashed = [
        LoneEvent(
            file,
            loss.entry,
            *side.numbers(place),
            loss.id,
            loss.stage,
            loss.signature,
            loss.headline,
        )
        for place, loss in sorted(causes.items())
    ]
    return crashed, [LoneEvent(file, p, *side.numbers(p)) for p in sorted(lone)]
