"""The summary that a product carries, so that its losses are known even if the state is gone.

A LArCV or SPINE file holds the record itself. Any other product has it in a hidden file beside it.
"""

import contextlib
import os
from pathlib import Path
from typing import cast

from typing_extensions import TypedDict

from spineboard import __version__
from spineboard.core import stored
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import fingerprint, quick_fingerprint, same, stamp
from spineboard.core.records import MissingEvent, ProductRecord, Summary
from spineboard.core.task import StageIO
from spineboard.formats import events, record
from spineboard.state import upgrade
from spineboard.state.summary import blank_summary, read_summary, renamed, with_last_publication


def _public(summary: Summary) -> Summary:
    """Products are handed on, so leave out what holds only for this copy of the state."""
    return summary | {"stopped": None, "stamps": {}, "changed": {}}


def _missing_events(summary: Summary) -> list[MissingEvent]:
    rows = (
        {**e, "stage": summary["stage"], "reason": "quarantined"} for e in summary["quarantined"]
    )
    return [
        cast(MissingEvent, {key: row[key] for key in MissingEvent.__annotations__}) for row in rows
    ]


def describe(summary: Summary, upstream: Summary | None) -> ProductRecord:
    """Return the record of a product, given its summary and that of its input."""
    return ProductRecord(
        format=stored.FORMAT,
        spineboard=__version__,
        source=summary["source"],
        source_fingerprint=summary["source_fingerprint"],
        entries=summary["entries"] or 0,
        selection=summary["selection"],
        missing=_missing_events(summary),
        missing_upstream=_missing_events(upstream) if upstream else [],
        dropped_upstream=upstream["dropped"] if upstream else [],
        provenance=summary["provenance"],
        summary=_public(summary),
        upstream=_public(upstream) if upstream else None,
        sealed=True,
    )


def read(path: Path | str) -> ProductRecord | None:
    """Return the product's record, or None if it has none. Raise `FileError` if it is damaged."""
    text = record.read(Path(path))
    return None if text is None else stored.parse(text, ProductRecord, f"the record in {path}")


def own_summary(embedded: ProductRecord, blank: Summary, whole: bool = False) -> Summary:
    """Rebuild the summary of the product at `blank["output"]`, reading it `whole` or in part."""
    output = Path(blank["output"])
    summary = upgrade.own_summary(embedded, blank)
    if events.count(output) != summary["written"]:
        raise FileError(f"{output} does not hold the events that its own record counts.")
    # A file cannot hold its own size and fingerprint.
    last = summary["publications"][-1] | {
        "size": os.path.getsize(output),
        "fingerprint": fingerprint(output) if whole else quick_fingerprint(output),
    }
    return upgrade.summary(with_last_publication(summary, last))


def upstream_summary(embedded: ProductRecord, blank: Summary) -> Summary | None:
    """Rebuild the summary of the stage before, as it was when the product was made."""
    summary = upgrade.upstream_summary(embedded, blank)
    return upgrade.summary(summary) if summary else None


class _RecordBeside(TypedDict):
    """The record of a product whose format is not spineboard's to write to.

    It has the latest summary, after that of the product which that one is to replace.
    """

    format: int
    spineboard: str
    summaries: list[Summary]


def path_beside(output: Path | str) -> Path:
    """Return where the record of a product is that cannot hold it."""
    return Path(output).with_name(f".{os.path.basename(output)}.spineboard")


def records_beside(output: Path | str, stage: str | None = None) -> list[Summary]:
    """Return the summaries in the record beside a product, the latest last.

    `stage` is the one that has this output today. It may have had another name when it made it.
    """
    if (beside := stored.load_cache(path_beside(output), _RecordBeside)) is None:
        return []
    return [renamed(upgrade.summary(old), stage or old["stage"]) for old in beside["summaries"]]


def summary_beside(output: Path | str, stage: str | None = None) -> Summary | None:
    """Return the summary of this very product, if the record beside it has one."""
    if stamp(output):
        for summary in reversed(records_beside(output, stage)):
            if same(summary["publications"][-1]["fingerprint"], fingerprint(output)):
                return summary
    return None


def write_beside(output: Path, summary: Summary) -> None:
    """Record a product that is about to be published. The existing one's record stays."""
    existing = summary_beside(output)
    summaries = [existing, _public(summary)] if existing else [_public(summary)]
    stored.save(path_beside(output), {"spineboard": __version__, "summaries": summaries})


def producer(source: Path, state: Path | None) -> Summary | None:
    """Return the summary of the stage that made this very input, if spineboard did."""
    if not source.is_file():
        return None
    summary = read_summary(state) if state else None
    if summary and summary["status"] == "complete":
        publications = summary["publications"]
        if not publications or same(publications[-1]["fingerprint"], quick_fingerprint(source)):
            return summary
    with contextlib.suppress(FileError):
        record.try_reading(source)
        embedded = read(source)
        if embedded and "summary" in embedded:
            return own_summary(embedded, blank_summary("", "", "", str(source)))
    return None


def _summaries_in(path: str) -> list[Summary]:
    """Return the summaries that any file carries, in the order of their stages."""
    with contextlib.suppress(FileError):
        if summary := summary_beside(path) or summary_beside(os.path.realpath(path)):
            return [summary]
        record.try_reading(path)
        if embedded := read(path):
            name, source = os.path.basename(path), embedded["source"]
            before, stage = upgrade.STAGES_OF_A_RECORD
            upstream = upstream_summary(embedded, blank_summary(before, name, "", source))
            own = own_summary(embedded, blank_summary(stage, name, source, path))
            return [upstream, own] if upstream else [own]
    return []


def inherited(io: StageIO) -> list[Summary]:
    """Return the losses that come with those of a stage's inputs which no other stage makes."""
    losses: list[Summary] = []
    paths = [path for one in io.inputs if not one.stage for path in one.find()[0]]
    for summaries in map(_summaries_in, paths):
        for summary in summaries:
            losses += summary.get("inherited", [])
        losses += [_public(own) | {"inherited": []} for own in summaries if own["quarantined"]]
    return losses
