"""Count an event once, however many stages have lost it. Every count of events asks here.

Two losses are one event if they are the same flow row, or the same entry of the same input. An
event that one stage dropped and another quarantined counts as quarantined, which hides no bug.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from spineboard.core.records import Summary
from spineboard.state.stage_status import StageStatus


class LostEvents(NamedTuple):
    """Events, each under a key that is the same at every stage of its file."""

    dropped: set[Hashable]
    quarantined: set[Hashable]

    @property
    def total(self) -> int:
        return len(self.dropped) + len(self.quarantined)


def _entry(made: Summary, entry: int) -> Hashable:
    return made["source_fingerprint"] or made["stage"], entry


def _merged(accounts: Sequence[Summary], of_rows: Summary | None = None) -> LostEvents:
    """Add up one file's accounts. The entries of `of_rows` are flow rows."""
    rows: dict[Hashable, int] = {}
    if of_rows:
        rows = {_entry(of_rows, entry): entry for entry in of_rows["dropped"]}
    for made in accounts:
        for event in made["quarantined"]:
            if event["flow_row"] is not None:
                rows[_entry(made, event["entry"])] = event["flow_row"]
    dropped = {_entry(made, entry) for made in accounts for entry in made["dropped"]}
    quarantined = {_entry(made, e["entry"]) for made in accounts for e in made["quarantined"]}
    lost = {rows.get(key, key) for key in quarantined}
    return LostEvents({rows.get(key, key) for key in dropped} - lost, lost)


def at_stages(chain: Iterable[StageStatus]) -> LostEvents:
    """Return the events that these stages of one file have lost."""
    accounts, of_rows = [], None
    for each in chain:
        if each.has_losses and (made := each.summary):
            accounts.append(made)
            # Of the built-in stages, only the one that reads a flow file drops anything.
            if each.place.holds_record and made["dropped"]:
                of_rows = made
    return _merged(accounts, of_rows) if accounts else LostEvents(set(), set())


def inherited(accounts: Iterable[Summary]) -> LostEvents:
    """Return the events that inputs lacked already. Those may be of many files and campaigns."""
    by_file: defaultdict[Hashable, list[Summary]] = defaultdict(list)
    for made in accounts:
        # Release 1.0.0 did not record in a product which campaign had made it.
        by_file[(made["base"], made["name"]) if made["base"] else made["output"]].append(made)
    found = LostEvents(set(), set())
    for file, own in by_file.items():
        lost = _merged(own)
        found.dropped.update((file, key) for key in lost.dropped)
        found.quarantined.update((file, key) for key in lost.quarantined)
    return found
