"""What the policy can answer. Events are named by their position in the user's selection."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from spineboard.core.positions import Positions


class Limits(Protocol):
    """The part of the config that the policy obeys."""

    @property
    def failures_to_quarantine(self) -> int: ...
    @property
    def max_lost_events(self) -> int: ...
    @property
    def max_lost_fraction(self) -> float: ...
    @property
    def max_attempts_without_progress(self) -> int: ...


class Role(StrEnum):
    """Why a batch is run."""

    BULK = "bulk"  # ordinary work
    SEARCH = "search"  # looking for a first good event
    PROOF = "proof"  # an escort, alone
    TRIAL = "trial"  # suspects
    CONTROL = "control"  # known good work, to test the node


@dataclass(frozen=True)
class Batch:
    """The output of `keep` is written, and that of `escort` discarded."""

    role: Role
    keep: Positions
    escort: Positions = ()


@dataclass(frozen=True)
class Plan:
    """Run these in order until one fails.

    `fresh` needs a process that has run nothing yet. `exclusive` needs the memory to itself: no
    other slot of the job may use it meanwhile.
    """

    batches: Sequence[Batch]
    why: str
    workers: int = 0
    fresh: bool = False
    exclusive: bool = False


@dataclass(frozen=True)
class Quarantine:
    """The evidence against this event is complete."""

    position: int


@dataclass(frozen=True)
class Finish:
    """Every event is accounted for."""


@dataclass(frozen=True)
class Stop:
    """Give up for this run. `blame` is a diagnosis's blame, or `file`, or `loss_limit`."""

    blame: str
    why: str


Decision = Plan | Quarantine | Finish | Stop
