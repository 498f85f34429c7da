"""The records of a file's journal, as a union tagged by `t`.

A reader uses `match record["t"]`, which tells mypy the record's type. To find who writes a record
and who reads it, search for its tag. docs/formats.md says when each is written.

A `ProgressStep` is a line of a progress file, which the tool writes while it runs a plan. The
supervisor then copies the steps into the journal as one `steps` record.
"""

import functools
from typing import Annotated, Literal, NotRequired

from pydantic import Discriminator, TypeAdapter
from typing_extensions import TypedDict

from spineboard.core import records
from spineboard.core.fingerprint import Stamp


class BatchStep(TypedDict):
    """A batch that begins. The output of `keep` is written, and that of `escort` discarded."""

    t: Literal["batch"]
    role: str
    keep: list[int]
    escort: list[int]
    workers: int
    first: bool
    # Whether the events were loaded as in a run with no crash, with or without workers.
    as_configured: NotRequired[bool]


class Usage(TypedDict):
    """The resources that a batch took. The device's bytes are 0 if the tool uses none."""

    # The model's share of the batch's time.
    model_share: float
    host: int
    device: int
    # What all the processes on the device use, and its size.
    device_used: int
    device_total: int


class DoneStep(TypedDict):
    """The end of a batch that passed, and the part that its events were added to."""

    t: Literal["done"]
    part: str | None
    events: NotRequired[int]
    yields: NotRequired[list[int | None] | None]
    seconds: NotRequired[float]
    # Of a witness: the stored fields that depend on whether loader workers are used.
    differences: NotRequired[list[str]]
    # For `per_gpu: auto`. It is not journalled.
    usage: NotRequired[Usage]


class PartStep(TypedDict):
    """The checksum of a closed part, or None if the part is about to change."""

    t: Literal["part"]
    part: str
    adler32: str | None
    torn: NotRequired[bool]
    boot: NotRequired[str]


class LostStep(TypedDict):
    t: Literal["lost"]
    part: str
    events: int


class SizesStep(TypedDict):
    t: Literal["sizes"]
    sizes: list[int]


class PositionsRecord(TypedDict):
    t: Literal["dropped", "release"]
    positions: list[int]


class ReadyRecord(TypedDict):
    """What the tool says of itself and of the input, once it has opened that."""

    t: Literal["ready"]
    total: int
    selection: list[int] | None
    batch_size: int
    workers: int
    provenance: records.Provenance | None
    includes: NotRequired[dict[str, str]]
    # The tool reports the files that its config names. The journal gets their digests, in `used`.
    named: NotRequired[list[str]]
    used: NotRequired[records.Used]


class UsedRecord(TypedDict):
    t: Literal["used"]
    files: dict[str, str]
    listed: list[str]


class RefusalStep(TypedDict):
    t: Literal["refused", "unsupported"]
    why: str
    remedy: NotRequired[str]


class ClosedStep(TypedDict):
    t: Literal["closed"]
    memory: int
    carries_state: NotRequired[bool]


ProgressStep = (
    ReadyRecord | BatchStep | DoneStep | PartStep | LostStep | SizesStep | PositionsRecord
    | RefusalStep | ClosedStep
)  # fmt: skip


class StepsRecord(TypedDict):
    t: Literal["steps"]
    steps: list[ProgressStep]


class HeaderRecord(TypedDict):
    t: Literal["journal"]
    format: int


class SourceRecord(TypedDict):
    """The inputs. All work starts over, unless `moved` has each old entry's new number."""

    t: Literal["source"]
    fingerprint: str | None
    rows: list[int] | None
    moved: list[int] | None
    total: NotRequired[int]
    inputs: NotRequired[dict[str, list[records.TrackedFile]]]
    stamp: NotRequired[Stamp | None]


class ChecksumsRecord(TypedDict):
    t: Literal["checksums"]
    fingerprint: str | None
    inputs: dict[str, list[records.TrackedFile]]


class RestoredRecord(TypedDict):
    """A published output that the journal did not know, with its losses as positions."""

    t: Literal["restored"]
    summary: records.Summary
    rows: list[int] | None
    total: int | None
    dropped: list[int]
    quarantined: list[int]
    adler32: str | None
    known_good: list[int]


class ImportedRecord(TypedDict):
    """A part from a reused campaign. Its events have no `made_with` if the output has them."""

    t: Literal["imported"]
    part: str
    positions: list[int]
    adler32: str | None
    made_with: list[tuple[records.Provenance | None, records.MadeWith | None]]


class RunPaths(TypedDict):
    """A file's name and paths at one stage."""

    name: str
    stage: str
    source: str
    output: str


class RunRecord(TypedDict):
    """The start of one command's or job's work on the file: where, and with what settings."""

    t: Literal["run"]
    node: str
    boot: str
    gpu: str | None
    job: str | None
    request: str
    tool: dict[str, object]
    base: str
    campaign: NotRequired[str | None]
    stamp: NotRequired[Stamp | None]
    # Enough to tell whose folder this is when its summary is lost.
    state: NotRequired[str]
    place: NotRequired[RunPaths]
    # The remedies that earlier files needed, and that this one starts with.
    no_workers: NotRequired[bool]
    batch_size: NotRequired[int | None]


class AttemptRecord(TypedDict):
    """The start of an attempt. A `warm` one has a process that was already running."""

    t: Literal["attempt"]
    number: int
    warm: bool
    why: str
    time: NotRequired[float]


class OrderRecord(TypedDict):
    t: Literal["order"]
    progress: str


class EndRecord(TypedDict):
    """The end of an attempt, with the diagnosis if it failed."""

    t: Literal["end"]
    failure: records.Failure | None
    time: NotRequired[float]
    status: NotRequired[int | None]
    interrupted: NotRequired[bool]
    killed: NotRequired[bool]
    at: NotRequired[int | None]
    crowded: NotRequired[bool]
    survived: NotRequired[bool]
    known_bug: NotRequired[bool]


class OtherFilesRecord(TypedDict):
    t: Literal["other_files"]
    passes: int
    crashes: int


class RedoRecord(TypedDict):
    t: Literal["redo"]
    positions: list[int]
    workers: bool


class LoadingRecord(TypedDict):
    t: Literal["loading"]
    loading: records.Loading


class BorrowedRecord(TypedDict):
    """An escort from another file, whose events get negative `positions`."""

    t: Literal["borrowed"]
    source: str
    positions: list[int]
    entries: list[int]
    yields: list[int | None]


class ReferredRecord(TypedDict):
    """An event that fails every trial here, and `need`s a second opinion elsewhere."""

    t: Literal["referred"]
    position: int
    kind: str
    need: str
    opinion: records.Opinion


class QuarantineRecord(TypedDict):
    """The conviction of an event."""

    t: Literal["quarantine"]
    position: int
    kind: str
    event: records.QuarantinedEvent


class PublicationRecord(records.Publication):
    """A new output, journalled both before it is renamed into place and after."""

    t: Literal["publishing", "published"]
    quarantined: list[int]
    request: str | None
    parts_kept: bool
    inherited: NotRequired[list[records.Summary]]


class StoppedRecord(TypedDict):
    t: Literal["stopped"]
    stopped: records.Stopped


JournalRecord = Annotated[
    ProgressStep | StepsRecord | HeaderRecord | SourceRecord | ChecksumsRecord | RestoredRecord
    | RunRecord | AttemptRecord | OrderRecord | UsedRecord | EndRecord | OtherFilesRecord
    | BorrowedRecord | ReferredRecord | QuarantineRecord | RedoRecord | LoadingRecord
    | PublicationRecord | StoppedRecord | ImportedRecord,
    Discriminator("t"),
]  # fmt: skip


@functools.cache
def _adapter() -> TypeAdapter[JournalRecord]:
    return TypeAdapter(JournalRecord)


def check(record: object) -> None:
    """Raise before a record is written that no later run could take into account."""
    _adapter().validate_python(record)
