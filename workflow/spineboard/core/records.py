"""The facts that are stored about a file, as typed mappings. `Summary` holds all the others.

The names of the fields are those on disk. A field is `NotRequired` if older releases did not write
it, or if it applies to only some files.
"""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from spineboard.core.fingerprint import Stamp

# A line of the journal, or a step of a progress file.
Record = dict[str, Any]


class Provenance(TypedDict):
    """What made an event. The hashes are SHA-256; `weights` maps each path to its hash."""

    versions: dict[str, str]
    config_hash: str
    weights: dict[str, str]
    uses: NotRequired[dict[str, str]]


UNKNOWN_PROVENANCE = Provenance(versions={}, config_hash="", weights={})


class Wording(TypedDict):
    """The parts of a failure's headline, but for its place, by which it is recognised later."""

    # What the tool's own report said, if that was more than a signal or an exit status.
    report: str
    # Whether `report` is only the start of that.
    is_cut: bool
    # The constant words of a better reason, if the log gave one.
    reason: str
    # The exit status, if the tool exited and left no report.
    status: int | None


class Failure(TypedDict):
    """The diagnosis of an attempt that ended badly."""

    kind: str
    blame: str
    headline: str
    signature: str
    signal: str | None
    python_stack: list[str]
    native_frames: list[str]
    # Releases up to 1.1.0 kept only the headline.
    wording: NotRequired[Wording]


class InFlight(TypedDict):
    """The batch that was running, and the settings it ran with."""

    role: str
    entries: list[int]
    escort: list[int]
    workers: int
    first_in_process: bool
    # The rest of the escort: for each other input, the entries taken from it.
    borrowed: NotRequired[dict[str, list[int]]]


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
    # Its job ended without warning, so `ended` is its last sign of life.
    killed: NotRequired[bool]


class FailedTrial(TypedDict):
    """One failure of a suspect: in a `batch` of ordinary work, beside an `escort`, or `alone`."""

    attempt: int
    company: Literal["batch", "escort", "alone"]
    signature: str


class Opinion(TypedDict):
    """One GPU's or host's complete evidence against an event.

    `counted` of the trials weigh against `controls`. `chance` bounds the chance that crashes at
    random would give such evidence against an innocent event (docs/recovery.md).
    """

    node: str
    gpu: str | None
    trials: list[FailedTrial]
    counted: int
    controls_passed: int
    controls_failed: int
    chance: float
    # The bug had been convicted before, so this event needed only its own failures.
    known_bug: NotRequired[bool]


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
    # Two or more confirm the conviction. Release 1.0.0 recorded none.
    opinions: NotRequired[list[Opinion]]


class TrackedFile(TypedDict):
    """A file as it was when a product was made."""

    path: str
    fingerprint: str


class Publication(TypedDict):
    """One version of the output. `extends` is the fingerprint of the one that a fold-back kept."""

    time: float
    events: int
    size: int
    # Unknown for an adopted output, and for one whose state was lost.
    adler32: str | None
    fingerprint: str
    extends: NotRequired[str | None]
    # The adler32 of each file that was published with it, by its path from the output's folder.
    companions: NotRequired[dict[str, str]]
    # Those of them that are the stage's further outputs, by their names.
    outputs: NotRequired[dict[str, TrackedFile]]


class Used(TypedDict):
    """Digests of a stage's variables, of the files that its settings name, and of its configs."""

    variables: dict[str, str]
    files: dict[str, str]
    configs: dict[str, str]


class MadeWith(TypedDict):
    """The settings as they can be seen without a launch. Paths start at the campaign's folder."""

    request: str
    includes: dict[str, str]
    weights: dict[str, str]
    # As in `Used`. Releases up to 1.1.0 left no `files`, but perhaps `samples` of a few.
    variables: NotRequired[dict[str, str]]
    files: NotRequired[dict[str, str]]
    configs: NotRequired[dict[str, str]]
    samples: NotRequired[dict[str, str]]
    # Hashes of the folders of which `files` has every member, so that a new one is a change.
    listed: NotRequired[list[str]]


class Loading(TypedDict):
    """How all of a file's events were loaded, where that may change their results.

    `differences` names the fields that depend on it, and is empty if that could not be tested.
    """

    workers: bool
    differences: list[str]


# What a held file waits for: a change, an escort from another file, or the end of a pause.
Until = Literal["change", "escort", "time"]


class Hold(TypedDict):
    """The circumstances of a failure, by which a later run sees whether to try again."""

    until: Until | None
    # When the failures under these settings began.
    since: float
    # A hash of the settings, and the fingerprints of the files that they name and the tool read.
    settings: str
    on_change: str
    named: dict[str, str]
    read: dict[str, str]
    # The events, and the share of them, that the file could lose.
    limit: tuple[int, float]
    output_stamp: Stamp | None
    # The node and the GPU.
    place: str
    # The files that had an escort to share, if it lacked one all the same.
    lenders: list[str]


# The reasons to stop that `status` names, and that the blame alone does not tell apart.
StopCode = Literal["time_limit", "paused", "not_adopted"]


class Stopped(TypedDict):
    """Why the last run did not finish. `failure`, `log` are None when the tool was not at fault."""

    exit_status: int
    message: str
    blame: str
    failure: Failure | None
    node: str
    log: str | None
    time: float
    # The parts of `message`, as `SpineboardError` describes them. Older records have none.
    code: NotRequired[StopCode]
    cause: NotRequired[str]
    remedy: NotRequired[str]
    # What the causes of files that stopped alike have in common.
    key: NotRequired[str]
    source_stamp: NotRequired[Stamp | None]
    lacks_escort: NotRequired[bool]
    # An output that was there before is not wrong as far as can be seen, nor shown to be right.
    unchecked: NotRequired[bool]
    # An interruption has none, nor have the stops of releases 1.0.0 and 1.1.0.
    hold: NotRequired[Hold]


class Summary(TypedDict):
    """All that is known of one file at one stage.

    `entries` counts the selected entries: written + dropped + quarantined when complete.
    `status` is `complete` while a published output exists, even during a retry. `running` is
    also what a killed supervisor leaves: ask the lease. `selection` is None for the whole input.
    `publications` ends with the current output; an adopted one may have none.

    Once loaded, every summary has `made_with`, `inputs`, `stamps` and `changed`: `state.upgrade`
    adds them to older ones.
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
    # This folder as seen from `base`, by which a moved campaign finds its other paths.
    state: NotRequired[str]
    made_with: NotRequired[list[MadeWith]]
    # What loaded all the written events, at a stage that runs batches. A fold-back must match it.
    loaded_by: NotRequired[Literal["workers", "main process", "mixed"]]
    loading: NotRequired[Loading]
    # Every input, by its name. Paths start at `base`.
    inputs: NotRequired[dict[str, list[TrackedFile]]]
    # While these hold, the inputs and the outputs need not be read to know that they are as
    # recorded, or that they have `changed`.
    stamps: NotRequired[dict[str, Stamp]]
    changed: NotRequired[dict[str, Stamp]]
    # The summaries that came with its inputs from outside the campaign, where those lost events.
    inherited: NotRequired[list["Summary"]]
    # When the user accepted it, if it was adopted on their word alone.
    accepted: NotRequired[float]
    # The id of the campaign that made it, by which that is known once its folder has moved.
    campaign: NotRequired[str]
    # The folder of the campaign that made it, if that is another.
    owner: NotRequired[str]
    # The same, if this campaign reuses the product. Its logs then have their whole paths.
    reused: NotRequired[str]
    # Why it cannot be shown to be right, so that it is reused only on the user's word.
    unshown: NotRequired[str]


class MissingEvent(TypedDict):
    """A quarantined event, in the short form that readers of a product are promised."""

    stage: str
    reason: str
    id: str
    entry: int
    flow_row: int | None
    trigger_id: int | None
    kind: str
    signature: str
    headline: str


class ProductRecord(TypedDict):
    """The record inside a product (docs/formats.md). Release 1.0.0 wrote none of the last four."""

    format: int
    spineboard: str
    source: str
    source_fingerprint: str | None
    entries: int
    missing: list[MissingEvent]
    missing_upstream: list[MissingEvent]
    dropped_upstream: list[int]
    provenance: list[Provenance]
    selection: NotRequired[list[int] | None]
    summary: NotRequired[Summary]
    upstream: NotRequired[Summary | None]
    sealed: NotRequired[bool]
