"""The fields of a listed event, crash or vetoed trigger, in the order of the JSON and the CSV."""

from dataclasses import dataclass, field, fields
from typing import Any

from spineboard.core.records import Opinion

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
    settings_tried: list[dict[str, Any]] = field(hash=False)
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
    verdict: str
    opinions: list[Opinion] = field(hash=False)
    # `untraced` if neither its flow row nor its trigger is known, and otherwise `traced`.
    trace: str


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
    settings_tried: list[dict[str, Any]] = field(hash=False)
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


@dataclass(frozen=True)
class Vetoed(Identity, _File):
    """A trigger that an output lacks, because its event is quarantined."""

    id: str
    signature: str
    trace: str


def columns(row: type[Identity | Crash]) -> tuple[str, ...]:
    """Return the names of a row's fields."""
    return tuple(each.name for each in fields(row))
