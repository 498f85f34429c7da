"""The rows that the commands, the report and `spineboard.open_campaign` all show.

They are made here from a file's summary. Their fields are in the order of the JSON and the CSV.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from spineboard.core.fingerprint import token
from spineboard.core.records import (
    UNKNOWN_PROVENANCE,
    AttemptSummary,
    Failure,
    Opinion,
    QuarantinedEvent,
    Summary,
    Wording,
)
from spineboard.core.vocabulary import Unit
from spineboard.policy.plans import Role
from spineboard.state import upgrade

UNTRACED = "untraced"


class SettingsTried(TypedDict):
    """The batch that a failed attempt was running. A range of rows has no `batch_size`."""

    attempt: int
    batch_size: int | None
    escort: list[int]
    borrowed: dict[str, list[int]]
    workers: int
    first_in_process: bool
    signature: str


# A dataclass lists its bases' fields from the last base to the first.


@dataclass(frozen=True)
class _Id:
    id: str


@dataclass(frozen=True)
class _File:
    file: str
    stage: str


@dataclass(frozen=True)
class Identity:
    """What tells one event from another. Whatever its file does not say is None."""

    entry: int
    flow_row: int | None
    run: int | None
    subrun: int | None
    event: int | None
    trigger_id: int | None
    trigger_time_s: int | None
    trigger_time_ns: int | None
    trigger_type: int | None
    size: int | None


@dataclass(frozen=True)
class Event(Identity, _File, _Id):
    """An event that keeps crashing its tool, or did so until a retry."""

    signature: str
    kind: str
    blame: str
    headline: str
    signal: str | None
    python_stack: list[str] = field(hash=False)
    native_frames: list[str] = field(hash=False)
    fails_alone: bool
    settings_tried: list[SettingsTried] = field(hash=False)
    versions: dict[str, str] = field(hash=False)
    config_hash: str
    weights: dict[str, str] = field(hash=False)
    node: str
    log: str
    time: float
    file_status: str
    source: str
    output: str
    state: str
    # `confirmed` if a second GPU or node has agreed, and otherwise `unconfirmed`.
    verdict: str
    opinions: list[Opinion] = field(hash=False)
    # `untraced` if neither its flow row nor its trigger is known, and otherwise `traced`.
    trace: str
    wording: Wording = field(hash=False)


@dataclass(frozen=True)
class FoldedBack(Event):
    """An event that has passed a retry."""

    folded_back: bool


@dataclass(frozen=True)
class Crash(_File, _Id):
    """A failed attempt that cost no event. `entries` were in flight."""

    attempt: int
    entries: list[int] = field(hash=False)
    signature: str
    kind: str
    blame: str
    headline: str
    signal: str | None
    python_stack: list[str] = field(hash=False)
    native_frames: list[str] = field(hash=False)
    remedy: str | None
    settings_tried: list[SettingsTried] = field(hash=False)
    versions: dict[str, str] = field(hash=False)
    config_hash: str
    weights: dict[str, str] = field(hash=False)
    node: str
    log: str
    time: float
    file_status: str
    source: str
    output: str
    state: str
    wording: Wording = field(hash=False)


@dataclass(frozen=True)
class Vetoed(Identity, _File):
    """A trigger that an output lacks, because its event is quarantined."""

    id: str
    signature: str
    trace: str


@dataclass(frozen=True)
class RequestedEvent(Identity, _File, _Id):
    """A quarantined event as a retry found it, and stores it."""

    signature: str
    time: float
    source: str
    output: str


Row = Event | Crash
_Kind = TypeVar("_Kind", bound=_File)


def columns(kind: type[Identity | Crash]) -> tuple[str, ...]:
    """Return the names of a row's fields."""
    return tuple(column.name for column in fields(kind))


def _build(kind: type[_Kind], values: Mapping[str, Any]) -> _Kind:
    return kind(**{column.name: values[column.name] for column in fields(kind)})


def narrow(event: Event, kind: type[_Kind]) -> _Kind:
    """Return an event as a row that has only some of its fields."""
    return _build(kind, vars(event))


def failure_of(row: Row) -> Failure:
    """Return the diagnosis of a row's crash."""
    return Failure(
        kind=row.kind,
        blame=row.blame,
        headline=row.headline,
        signature=row.signature,
        signal=row.signal,
        python_stack=row.python_stack,
        native_frames=row.native_frames,
        wording=row.wording,
    )


def quarantined(folder: Path, summary: Summary, unit: Unit) -> list[Event]:
    """Return one file's quarantined events at one stage. `folder` holds the summary."""
    return [_build(Event, _event(folder, summary, unit, event)) for event in summary["quarantined"]]


def folded_back(folder: Path, summary: Summary, unit: Unit) -> list[FoldedBack]:
    """Return its events that were quarantined once, and passed a retry."""
    return [
        _build(FoldedBack, _event(folder, summary, unit, event) | {"folded_back": True})
        for event in summary["folded_back"]
    ]


def recovered(folder: Path, summary: Summary, unit: Unit) -> list[Crash]:
    """Return its failed attempts that no lost event explains, once the file is finished."""
    if summary["status"] != "complete":
        return []
    events, attempts = summary["quarantined"] + summary["folded_back"], summary["attempts"]
    explained = {number for event in events for number in event["attempts"]}
    crashes = []
    for index, attempt in enumerate(attempts):
        failure, batch, number = attempt["failure"], attempt["in_flight"], attempt["number"]
        if failure is None or number in explained:
            continue
        values = {
            **failure,
            **next(iter(summary["provenance"]), UNKNOWN_PROVENANCE),
            **_file(folder, summary, attempt["log"]),
            "id": token("c", f"{summary['name']}\0{summary['stage']}\0attempt {number}"),
            "attempt": number,
            "entries": batch["entries"] + batch["escort"] if batch else [],
            "remedy": next((later["why"] for later in attempts[index + 1 :]), None),
            "settings_tried": [_settings(attempt, unit)] if batch else [],
            "node": attempt["node"],
            "time": attempt["ended"],
            "wording": upgrade.wording(failure),
        }
        crashes.append(_build(Crash, values))
    return crashes


def _event(
    folder: Path, summary: Summary, unit: Unit, event: QuarantinedEvent
) -> dict[str, object]:
    numbers, opinions = set(event["attempts"]), event.get("opinions", [])
    tried = [
        _settings(attempt, unit)
        for attempt in summary["attempts"]
        if attempt["number"] in numbers and attempt["in_flight"]
    ]
    is_traced = event["flow_row"] is not None or event["trigger_id"] is not None
    return {
        **event,
        **event["provenance"],
        **_file(folder, summary, event["log"]),
        "fails_alone": any(settings["batch_size"] == 1 for settings in tried),
        "settings_tried": tried,
        "verdict": "confirmed" if len(opinions) > 1 else "unconfirmed",
        "opinions": opinions,
        "trace": "traced" if is_traced else UNTRACED,
        "wording": upgrade.wording(event),
    }


def _file(folder: Path, summary: Summary, log: str) -> dict[str, str]:
    return {
        "file": summary["name"],
        "stage": summary["stage"],
        "log": str(folder / log),
        "file_status": summary["status"],
        "source": summary["source"],
        "output": summary["output"],
        "state": str(folder),
    }


def _settings(attempt: AttemptSummary, unit: Unit) -> SettingsTried:
    batch, failure = attempt["in_flight"], attempt["failure"]
    assert batch is not None and failure is not None
    # A tool that runs ranges names only the row that it had reached, so their length is unknown.
    in_range = unit is not Unit.BATCH and batch["role"] != Role.TRIAL and len(batch["entries"]) == 1
    borrowed = batch.get("borrowed", {})
    size = sum(map(len, (batch["entries"], batch["escort"], *borrowed.values())))
    return {
        "attempt": attempt["number"],
        "batch_size": None if in_range else size,
        "escort": batch["escort"],
        "borrowed": borrowed,
        "workers": batch["workers"],
        "first_in_process": batch["first_in_process"],
        "signature": failure["signature"],
    }
