"""One file's state at one stage, as `status`, `quarantine` and `report` read it.

The supervisor derives `summary.json` from the journal and replaces it in one step.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypedDict

from pydantic_core import from_json

from spineboard import durable
from spineboard.errors import SetupError

FORMAT = 1
NAME = "summary.json"


class Provenance(TypedDict):
    """What made an event. The hashes are SHA-256; `weights` maps each path to its hash."""

    versions: dict[str, str]
    config_hash: str
    weights: dict[str, str]


class Failure(TypedDict):
    """The diagnosis of an attempt that ended badly."""

    kind: str
    blame: str
    headline: str
    signature: str
    signal: str | None
    python_stack: list[str]
    native_frames: list[str]


class InFlight(TypedDict):
    """The batch that was running, and the settings it ran with."""

    role: str
    entries: list[int]
    escort: list[int]
    workers: int
    first_in_process: bool


class AttemptSummary(TypedDict):
    """One process's work on the file. `log` is a file name in the state folder."""

    number: int
    started: float
    ended: float | None
    node: str
    gpu: str | None
    warm: bool
    why: str
    written: int
    log: str
    failure: Failure | None
    in_flight: InFlight | None


class QuarantinedEvent(Failure):
    """An event and its evidence. `attempts` numbers the attempts that it failed in."""

    id: str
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
    attempts: list[int]
    provenance: Provenance
    node: str
    log: str
    time: float


class Publication(TypedDict):
    """One version of the output."""

    time: float
    events: int
    size: int
    adler32: str
    fingerprint: str


class Stopped(TypedDict):
    """Why the last run did not finish. `failure`, `log` are None when the tool was not at fault."""

    exit_status: int
    message: str
    blame: str
    failure: Failure | None
    node: str
    log: str | None
    time: float


class Summary(TypedDict):
    """`entries` counts the selected entries: written + dropped + quarantined when complete.

    `status` is `complete` while a published output stands, even during a retry. `running` is
    also what a killed wrapper leaves: ask the lease. `selection` is None for the whole input.
    `publications` ends with the current output; an adopted one may have none.
    """

    format: int
    stage: str
    name: str
    source: str
    output: str
    status: Literal["running", "complete", "interrupted", "failed"]
    adopted: bool
    entries: int | None
    selection: list[int] | None
    written: int
    dropped: list[int]
    quarantined: list[QuarantinedEvent]
    folded_back: list[QuarantinedEvent]
    sizes: list[int] | None
    attempts: list[AttemptSummary]
    provenance: list[Provenance]
    publications: list[Publication]
    stopped: Stopped | None
    # The input and the settings that were asked for, to notice a change without a launch.
    source_fingerprint: str | None
    request: str | None
    # The stage's block of the config and the folder that anchors it, for a retry or an export.
    tool: dict[str, object]
    base: str


def write(folder: Path, summary: Summary) -> None:
    """Replace the summary in a file's state folder."""
    durable.write_text(folder / NAME, json.dumps(summary, separators=(",", ":")))


def _parse(data: bytes) -> Any:
    try:
        # Faster than json, which matters at 50,000 files.
        return from_json(data)
    except ValueError:
        # Only json reads the escapes of a file name that is not UTF-8.
        return json.loads(data)


def read(folder: Path | str) -> Summary | None:
    """Return a state folder's summary, or None if it has none or a damaged one."""
    path = os.path.join(folder, NAME)
    try:
        with open(path, "rb", buffering=0) as stream:
            summary: Summary = _parse(stream.read())
        version = summary["format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    if version != FORMAT:
        raise SetupError(f"{path} has format {version}, from a newer spineboard. Upgrade this one.")
    return summary


def find(root: Path) -> Iterator[tuple[Path, Summary]]:
    """Yield every state folder under `root` with its summary, in name order."""
    for folder, children, files in os.walk(root):
        children.sort()
        if NAME in files and (summary := read(folder)):
            yield Path(folder), summary


def written_entries(summary: Summary) -> list[int]:
    """Return the input's entry behind each event of a complete output, in order.

    For the convert stage this is the map from LArCV entry to flow row.
    """
    missing = {*summary["dropped"], *(event["entry"] for event in summary["quarantined"])}
    selection = summary["selection"] or range(summary["entries"] or 0)
    return [entry for entry in selection if entry not in missing]
