"""Count an event once, however many stages have lost it. Every count of events asks here.

Two losses are one event if they are the same flow row, or the same entry of the same input. An
event that one stage dropped and another quarantined counts as quarantined, which hides no bug.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from spineboard.core.records import Summary
from spineboard.state import upgrade
from spineboard.state.stage_status import StageStatus


class LostEvents(NamedTuple):
    """Events, each under a key that is the same at every stage of its file."""

    dropped: set[Hashable]
    quarantined: set[Hashable]

    @property
    def total(self) -> int:
        return len(self.dropped) + len(self.quarantined)


def _entry(summary: Summary, entry: int) -> Hashable:
    return summary["source_fingerprint"] or summary["stage"], entry


def _merged(summaries: Sequence[Summary], of_rows: Summary | None = None) -> LostEvents:
    """Add up one file's summaries. The entries of `of_rows` are flow rows."""
    rows: dict[Hashable, int] = {}
    if of_rows:
        rows = {_entry(of_rows, entry): entry for entry in of_rows["dropped"]}
    for summary in summaries:
        for event in summary["quarantined"]:
            if event["flow_row"] is not None:
                rows[_entry(summary, event["entry"])] = event["flow_row"]
    dropped = {_entry(summary, entry) for summary in summaries for entry in summary["dropped"]}
    quarantined = {
        _entry(summary, e["entry"]) for summary in summaries for e in summary["quarantined"]
    }
    lost = {rows.get(key, key) for key in quarantined}
    return LostEvents({rows.get(key, key) for key in dropped} - lost, lost)


def at_stages(chain: Iterable[StageStatus]) -> LostEvents:
    """Return the events that these stages of one file have lost."""
    summaries, of_rows = [], None
    for step in chain:
        if step.has_losses and (summary := step.summary):
            summaries.append(summary)
            # Of the main stages, only the one that reads a flow file drops anything.
            if step.paths.holds_record and summary["dropped"]:
                of_rows = summary
    return _merged(summaries, of_rows) if summaries else LostEvents(set(), set())


def inherited(summaries: Iterable[Summary]) -> LostEvents:
    """Return the events that inputs lacked already. Those may be of many files and campaigns."""
    by_file: defaultdict[Hashable, list[Summary]] = defaultdict(list)
    for summary in summaries:
        by_file[upgrade.file_key(summary)].append(summary)
    total = LostEvents(set(), set())
    for file, own in by_file.items():
        lost = _merged(own)
        total.dropped.update((file, key) for key in lost.dropped)
        total.quarantined.update((file, key) for key in lost.quarantined)
    return total
