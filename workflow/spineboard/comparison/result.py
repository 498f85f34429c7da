"""What a comparison returns. `dataclasses.asdict` of a `Comparison` is its JSON, with no NaN."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["identical", "equivalent", "different", "not_comparable"]

# Why the verdict is `different`. Each is a list or a count of the `Comparison`.
Reason = Literal["broken", "only_old", "quantities", "fields", "fixed", "only_new"]

Why = Literal[
    # Its campaign has yet to make it. Only this one does not keep the verdict from passing.
    "unfinished",
    # Its campaign gave up on it.
    "failed",
    # It is not what its campaign's inputs and settings would give, or that has not been checked.
    "stale",
    # It does not read back, or it crashed or hung the reader.
    "damaged",
    # The other side has no file with its events.
    "unmatched",
    # Nothing shows which of its events is which of the other side's.
    "no_identity",
]

# How a quantity changed: its mean moved; values moved both ways; or a few events changed grossly.
Change = Literal["shift", "scatter", "outliers"]

Kind = Literal["count", "value", "category", "unset"]


@dataclass(frozen=True)
class Side:
    """One of the two things that were compared."""

    path: str
    kind: Literal["campaign", "folder", "file"]
    # All its files, made or not.
    files: int
    # Of the files that were compared: their events, and the releases of SPINE that wrote them.
    events: int
    versions: list[str]
    bytes_per_event: float | None
    # The time of SPINE's processes, crashes included. None unless every file recorded it.
    seconds_per_event: float | None


@dataclass(frozen=True)
class FileCounts:
    """How many pairs of files the verdict covers, out of how many there would be."""

    compared: int
    total: int


@dataclass(frozen=True)
class EventCounts:
    """The events of the files that were compared."""

    paired: int
    # Paired events in which any value differs at all, and those in which one differs beyond noise.
    changed: int
    beyond_noise: int
    # These include `broken` and `fixed`.
    only_old: int
    only_new: int


@dataclass(frozen=True)
class LeftOut:
    """A file that was not compared. `detail` is a sentence with the cause, or empty."""

    file: str
    side: Literal["old", "new", "both", "rerun"]
    why: Why
    detail: str


@dataclass(frozen=True)
class LoneEvent:
    """An event that only one side has. If the other lost it to a crash, that side's record follows.

    `entry` counts the entries of the input of `stage`, as in `quarantine list`. With no crash it
    counts the events of the output that has it.
    """

    file: str
    entry: int
    run: int | None
    subrun: int | None
    event: int | None
    trigger_id: int | None
    id: str | None = None
    stage: str | None = None
    signature: str | None = None
    headline: str | None = None


@dataclass(frozen=True)
class Histogram:
    """Old and new values of the paired events, on the same bins, of which there are at most 64.

    Numbers have `edges`, one more than the bins, and categories have `labels`. The other is empty.
    """

    edges: list[float]
    labels: list[str]
    old: list[int]
    new: list[int]
    # Whether the edges suit a logarithmic axis.
    log: bool = False
    # How many values lie below the first edge and past the last.
    old_outside: tuple[int, int] = (0, 0)
    new_outside: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Quantity:
    """One thing that was measured in every paired event.

    | kind | `name`, for example | The means are |
    |---|---|---|
    | count | `reco_particles.count` | rows in an event |
    | count | `reco_particles.index` | members of a list |
    | value | `reco_particles.ke`, `reco_interactions.vertex[0]` | over the values that are set |
    | category | `reco_particles.pid` | the share of `label`, the category that moved most |
    | unset | `reco_particles.length.unset` | the share of values that are unset |
    """

    name: str
    kind: Kind
    label: str | None
    old_mean: float | None
    new_mean: float | None
    # (new - old) / old. For values of both signs, `old` is their mean magnitude.
    shift: float | None
    # The mean of the events' own shifts, which a wild value on both sides does not drown.
    typical_shift: float | None
    changed: bool
    how: Change | None
    # The share of matched values that moved beyond noise, and the events that have such a value.
    moved: float
    events: int
    # What the events' shifts, a value's relative change, and `moved` had to pass.
    shift_floor: float
    tolerance: float
    moved_floor: float
    histogram: Histogram | None


@dataclass(frozen=True)
class FieldChange:
    """A field, or a whole product, that came, went or changed type in so many pairs of files.

    It is `incomparable` if its values cannot be set side by side, as when their shape has changed.
    It is `renumbered` if it differs, but only says where an event lay in its input, like `index`.
    Neither that nor a change of `type` makes the verdict `different`.
    """

    name: str
    change: Literal["came", "went", "type", "incomparable", "renumbered"]
    old_type: str | None
    new_type: str | None
    files: int


@dataclass(frozen=True)
class Place:
    """Where an event is stored: `entry` counts the events of the output at `path`."""

    path: str
    entry: int


@dataclass(frozen=True)
class Difference:
    """A quantity's mean in one event, and the share of its values that moved beyond noise."""

    name: str
    old: float | None
    new: float | None
    moved: float


@dataclass(frozen=True)
class ChangedEvent:
    """One of the events that changed most. `score` only orders them."""

    file: str
    run: int | None
    subrun: int | None
    event: int | None
    trigger_id: int | None
    old: Place
    new: Place
    score: float
    # The largest first, and at most five.
    differences: list[Difference]


@dataclass(frozen=True)
class Comparison:
    """How two sets of SPINE outputs differ.

    `verdict` answers for everything: it is `different` if there are `reasons`, and otherwise
    `not_comparable` if anything but an unfinished file was left out, or no event was paired.
    `paired_verdict` answers only for the paired events, in the fields that both sides have.
    """

    format: int
    verdict: Verdict
    paired_verdict: Verdict
    # The one to name first comes first.
    reasons: list[Reason]
    old: Side
    new: Side
    # The second run of the old settings, if one set the floors.
    rerun: str | None
    files: FileCounts
    events: EventCounts
    left_out: list[LeftOut]
    # Events that a crash cost only the old side, and only the new.
    fixed: list[LoneEvent]
    broken: list[LoneEvent]
    # The first 100 of the other events that only one side has.
    only_old: list[LoneEvent]
    only_new: list[LoneEvent]
    # Those that changed come first, with the likeliest cause at the head.
    quantities: list[Quantity]
    fields: list[FieldChange]
    most_changed: list[ChangedEvent]
    # The pairs in which old and new are one file, so that they could not differ.
    same_files: int

    @property
    def exit_status(self) -> int:
        return {"identical": 0, "equivalent": 0, "different": 1, "not_comparable": 2}[self.verdict]
