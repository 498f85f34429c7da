"""What a product says of itself, so that no account depends on the state."""

import os
from pathlib import Path
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from spineboard import __version__
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import (
    UNKNOWN_PROVENANCE,
    Provenance,
    Publication,
    QuarantinedEvent,
    Record,
    Summary,
)
from spineboard.formats import events, record
from spineboard.store import stored, summary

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


class RecordBeside(TypedDict):
    """An added stage's format is its own, so its record is a hidden file beside the product.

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
    """Products are handed on, and a tool's variables may hold a secret."""
    tool = {key: value for key, value in made["tool"].items() if key != "env"}
    return made | {"tool": tool, "stopped": None, "stamps": {}}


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
    )


def read(path: Path | str) -> ProductRecord | None:
    """Return the product's record, or None if it has none. Raise `FileError` if it is damaged."""
    text = record.read(Path(path))
    return None if text is None else stored.parse(text, ProductRecord, f"the record in {path}")


def path_beside(output: Path | str) -> Path:
    """Return where an added stage's record is."""
    return Path(output).with_name(f".{os.path.basename(output)}.spineboard")


def made_beside(output: Path | str) -> Summary | None:
    """Return the summary of this very product of an added stage, if its record has one."""
    found = stored.load_cache(path_beside(output), RecordBeside)
    if not (found and os.path.isfile(output)):
        return None
    by_content = {made["publications"][-1]["fingerprint"]: made for made in found["summaries"]}
    return by_content.get(fingerprint(output))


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


def own_summary(found: ProductRecord, blank: Summary) -> Summary:
    """Rebuild the summary of the product at `blank["output"]`. Its checksum stays unknown."""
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
    last = last | {"size": os.path.getsize(output), "fingerprint": fingerprint(output)}
    return made | {"publications": [*earlier, last]}


def upstream_summary(found: ProductRecord, blank: Summary) -> Summary | None:
    """Rebuild the summary of the stage before, as it was when the product was made."""
    if "upstream" in found:
        return found["upstream"]
    count, lost, dropped = found["entries"], found["missing_upstream"], found["dropped_upstream"]
    source = found["source_fingerprint"] or ""
    return blank | {
        "status": "complete",
        "entries": count + len(lost) + len(dropped),
        "written": count,
        "dropped": dropped,
        "quarantined": [_convicted(brief, blank["source"]) for brief in lost],
        "publications": [
            Publication(time=0, events=count, size=0, adler32=None, fingerprint=source)
        ],
    }


def maker(source: Path, state: Path | None) -> Summary | None:
    """Return the summary of the stage that made this very input, if spineboard did."""
    if not source.is_file():
        return None
    made = summary.read(state) if state else None
    if made and made["status"] == "complete":  # noqa: SIM102
        if all(last["fingerprint"] == fingerprint(source) for last in made["publications"][-1:]):
            return made
    try:
        found = read(source)
        if found and "summary" in found:
            return own_summary(found, summary.blank("", "", "", str(source)))
    except FileError:
        pass
    return None
