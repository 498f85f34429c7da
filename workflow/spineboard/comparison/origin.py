"""What spineboard's records say of one output: its input, its entries, its losses and its time."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from spineboard.core.records import QuarantinedEvent, Summary
from spineboard.state import product
from spineboard.state.summary import blank_summary, lineage


class Loss(NamedTuple):
    """An event that a crash kept out of an output. `is_own` says that the crash was SPINE's."""

    is_own: bool
    entry: int
    flow_row: int | None
    event: int | None
    trigger_id: int | None
    id: str
    stage: str
    signature: str
    headline: str


class Passage(NamedTuple):
    """Which entries of its input a stage wrote."""

    fingerprint: str | None
    selection: Sequence[int]
    missing: frozenset[int]

    @property
    def entries(self) -> list[int]:
        return [entry for entry in self.selection if entry not in self.missing]


class OutputHistory(NamedTuple):
    """How an output was made. One with no record has the defaults."""

    # Through SPINE, and through the converter before it.
    own: Passage | None = None
    upstream: Passage | None = None
    losses: tuple[Loss, ...] = ()
    weights: frozenset[str] = frozenset()
    seconds_per_event: float | None = None

    def entries(self) -> list[int] | None:
        """Return each event's entry in SPINE's input."""
        return self.own.entries if self.own else None

    def flow_rows(self) -> list[int] | None:
        """Return each event's row in the flow file."""
        if not (self.own and self.upstream):
            return None
        rows, entries = self.upstream.entries, self.own.entries
        return [rows[entry] for entry in entries] if max(entries, default=-1) < len(rows) else None


def from_summaries(own: Summary, upstream: Summary | None) -> OutputHistory:
    """Keep the little that a comparison needs, since it holds this for every file."""
    losses = [_loss(event, own, is_own=True) for event in own["quarantined"]]
    for earlier in [upstream] if upstream else own.get("inherited", []):
        losses += [_loss(event, earlier, is_own=False) for event in earlier["quarantined"]]
    weights = frozenset(sha for made in own["provenance"] for sha in made["weights"].values())
    passage = _passage(upstream) if upstream else None
    return OutputHistory(_passage(own), passage, tuple(losses), weights, _seconds_per_event(own))


def from_record(path: Path) -> OutputHistory:
    """Read an output's own record. Raise `FileError` if it is damaged."""
    record = product.read(path)
    if record is None:
        return OutputHistory()
    own = product.own_summary(record, blank_summary("infer", "", record["source"], str(path)))
    upstream = product.upstream_summary(record, blank_summary("convert", "", "", record["source"]))
    origin = from_summaries(own, upstream)
    # Release 1.0.0 did not record which entries were selected.
    return origin if "summary" in record else origin._replace(own=None, upstream=None)


def _loss(event: QuarantinedEvent, summary: Summary, is_own: bool) -> Loss:
    facts = {**event, "stage": summary["stage"], "is_own": is_own}
    return Loss._make(facts[name] for name in Loss._fields)


def _passage(summary: Summary) -> Passage | None:
    """Return None unless the summary accounts for each entry."""
    selection = summary["selection"] or range(summary["entries"] or 0)
    missing = frozenset([*summary["dropped"], *(e["entry"] for e in summary["quarantined"])])
    passage = Passage(summary["source_fingerprint"], selection, missing)
    is_known = len(passage.entries) == summary["written"] and "accepted" not in summary
    return passage if is_known else None


def _seconds_per_event(summary: Summary) -> float | None:
    """Count the attempts since the output was last made from the start."""
    earlier = summary["publications"][: -len(lineage(summary)) or None]
    since = earlier[-1]["time"] if earlier else 0
    attempts = [attempt for attempt in summary["attempts"] if attempt["started"] >= since]
    seconds = sum((a["ended"] or a["started"]) - a["started"] for a in attempts)
    return seconds / summary["written"] if seconds and summary["written"] else None
