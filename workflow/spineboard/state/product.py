"""What a product says of itself, so that no account depends on the state."""

import contextlib
import os
from pathlib import Path
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from spineboard import __version__
from spineboard.core import stored
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import fingerprint, glance, same, stamp
from spineboard.core.records import (
    UNKNOWN_PROVENANCE,
    Provenance,
    Publication,
    QuarantinedEvent,
    Record,
    Summary,
)
from spineboard.core.task import StageIO
from spineboard.formats import events, record
from spineboard.state import summary, upgrade

_BRIEF = ("id", "entry", "flow_row", "trigger_id", "kind", "signature", "headline")


class ProductRecord(TypedDict):
    """See docs/formats.md. Release 1.0.0 wrote no `summary` and no `upstream`."""

    format: int
    spineboard: str
    source: str
    source_fingerprint: str | None
    entries: int
    missing: list[dict[str, Any]]
    missing_upstream: list[dict[str, Any]]
    dropped_upstream: list[int]
    provenance: list[Provenance]
    selection: NotRequired[list[int] | None]
    summary: NotRequired[Summary]
    upstream: NotRequired[Summary | None]
    sealed: NotRequired[bool]


class RecordBeside(TypedDict):
    """The record of a product whose format is not spineboard's to write to: a hidden file.

    It has the latest summary, after that of the product which that one is to replace.
    """

    format: int
    spineboard: str
    summaries: list[Summary]


def _brief(made: Summary | None) -> list[dict[str, Any]]:
    return [
        {"stage": made["stage"], "reason": "quarantined"} | {k: dict(event)[k] for k in _BRIEF}
        for event in (made["quarantined"] if made else ())
        if made
    ]


def _public(made: Summary) -> Summary:
    """Products are handed on, so leave out what holds only for this copy of the state."""
    return made | {"stopped": None, "stamps": {}, "changed": {}}


def describe(made: Summary, upstream: Summary | None) -> ProductRecord:
    """Return the record of a product, given its summary and that of its input."""
    return ProductRecord(
        format=stored.FORMAT,
        spineboard=__version__,
        source=made["source"],
        source_fingerprint=made["source_fingerprint"],
        entries=made["entries"] or 0,
        selection=made["selection"],
        missing=_brief(made),
        missing_upstream=_brief(upstream),
        dropped_upstream=upstream["dropped"] if upstream else [],
        provenance=made["provenance"],
        summary=_public(made),
        upstream=upstream and _public(upstream),
        sealed=True,
    )


def read(path: Path | str) -> ProductRecord | None:
    """Return the product's record, or None if it has none. Raise `FileError` if it is damaged."""
    text = record.read(Path(path))
    return None if text is None else stored.parse(text, ProductRecord, f"the record in {path}")


def count(path: Path | str) -> int:
    """Count a product's events. Raise `FileError` if it is damaged."""
    return events.count(Path(path))


def path_beside(output: Path | str) -> Path:
    """Return where the record of a product is that cannot hold it."""
    return Path(output).with_name(f".{os.path.basename(output)}.spineboard")


def records_beside(output: Path | str, stage: str | None = None) -> list[Summary]:
    """Return the summaries in the record beside a product, the latest last.

    `stage` is the one that has this output today. It may have had another name when it made it.
    """
    found = stored.load_cache(path_beside(output), RecordBeside)
    summaries = map(upgrade.summary, found["summaries"]) if found else ()
    return [summary.renamed(made, stage) if stage else made for made in summaries]


def made_beside(output: Path | str, stage: str | None = None) -> Summary | None:
    """Return the summary of this very product, if the record beside it has one."""
    for made in reversed(records_beside(output, stage)) if stamp(output) else ():
        if same(made["publications"][-1]["fingerprint"], fingerprint(output)):
            return made
    return None


def write_beside(output: Path, made: Summary) -> None:
    """Record a product that is about to be published. The standing one's record stays."""
    summaries = [*filter(None, [made_beside(output)]), _public(made)]
    stored.save(path_beside(output), {"spineboard": __version__, "summaries": summaries})


def _convicted(brief: dict[str, Any], source: str) -> QuarantinedEvent:
    """Fill in what the input still tells of an event that release 1.0.0 recorded in brief."""
    identity = events.identify(Path(source), brief["entry"])
    if identity["trigger_id"] != brief["trigger_id"]:
        identity = dict.fromkeys(identity)
    unknown: Record = {"blame": "event", "signal": None, "python_stack": [], "native_frames": []}
    unknown |= {"attempts": [], "provenance": UNKNOWN_PROVENANCE, "node": "", "log": "", "time": 0}
    return cast(QuarantinedEvent, identity | unknown | {key: brief[key] for key in _BRIEF})


def own_summary(found: ProductRecord, blank: Summary, whole: bool = False) -> Summary:
    """Rebuild the summary of the product at `blank["output"]`, reading it `whole` or in part."""
    output, count = Path(blank["output"]), found["entries"] - len(found["missing"])
    made = found.get("summary") or blank | {
        "status": "complete",
        "entries": found["entries"],
        "written": count,
        "quarantined": [_convicted(brief, blank["source"]) for brief in found["missing"]],
        "provenance": found["provenance"],
        "publications": [Publication(time=0, events=count, size=0, adler32=None, fingerprint="")],
        "source_fingerprint": found["source_fingerprint"],
    }
    if events.count(output) != made["written"]:
        raise FileError(f"{output} does not hold the events that its own record counts.")
    *earlier, last = made["publications"]
    found_now = fingerprint(output) if whole else glance(output)
    last = last | {"size": os.path.getsize(output), "fingerprint": found_now}
    return upgrade.summary(made | {"publications": [*earlier, last]})


def upstream_summary(found: ProductRecord, blank: Summary) -> Summary | None:
    """Rebuild the summary of the stage before, as it was when the product was made."""
    if "upstream" in found:
        return found["upstream"] and upgrade.summary(found["upstream"])
    count, lost, dropped = found["entries"], found["missing_upstream"], found["dropped_upstream"]
    source = found["source_fingerprint"] or ""
    made: Summary = blank | {
        "status": "complete",
        "entries": count + len(lost) + len(dropped),
        "written": count,
        "dropped": dropped,
        "quarantined": [_convicted(brief, blank["source"]) for brief in lost],
        "publications": [
            Publication(time=0, events=count, size=0, adler32=None, fingerprint=source)
        ],
    }
    return upgrade.summary(made)


def maker(source: Path, state: Path | None) -> Summary | None:
    """Return the summary of the stage that made this very input, if spineboard did."""
    if not source.is_file():
        return None
    made = summary.read(state) if state else None
    if made and made["status"] == "complete":  # noqa: SIM102
        if all(same(last["fingerprint"], glance(source)) for last in made["publications"][-1:]):
            return made
    try:
        found = read(source)
        if found and "summary" in found:
            return own_summary(found, summary.blank("", "", "", str(source)))
    except FileError:
        pass
    return None


def _losses_before(path: str) -> list[Summary]:
    """Return the accounts behind any file that spineboard once made, where they lost events."""
    accounts: list[Summary | None] = []
    with contextlib.suppress(FileError):
        if own := made_beside(path) or made_beside(os.path.realpath(path)):
            accounts = [own]
        elif found := read(path):
            blank = summary.blank("infer", os.path.basename(path), found["source"], path)
            before = summary.blank("convert", blank["name"], "", found["source"])
            accounts = [upstream_summary(found, before), own_summary(found, blank)]
    known = list(filter(None, accounts))
    earlier = [each for made in known for each in made.get("inherited", [])]
    return earlier + [_public(made) | {"inherited": []} for made in known if made["quarantined"]]


def inherited(links: StageIO) -> list[Summary]:
    """Return the losses that come with those of a stage's inputs which no other stage makes."""
    paths = (path for each in links.inputs if not each.stage for path in each.look()[0])
    return [made for path in paths for made in _losses_before(path)]
