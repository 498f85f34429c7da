"""What the policy is asked, and can answer.

Events are named by their position in the user's selection. Those borrowed from other files have
negative positions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from spineboard.core.records import Loading, Opinion
from spineboard.core.vocabulary import Positions
from spineboard.policy.statistics import Tally

# How often the same thing may go wrong before it is taken for a rule.
REPEATS = 3


@dataclass(frozen=True)
class JobContext:
    """What the job and the campaign know, beyond the file's journal. By default, nothing."""

    # How this GPU or host has fared on other files, and how the job's other GPUs have.
    other_files: Tally = Tally()  # noqa: RUF009
    other_gpus: Tally = Tally()  # noqa: RUF009
    # Whether the file could go on elsewhere.
    other_gpu: bool = False
    other_node: bool = False
    # Whether a file that is still to finish may bring an escort.
    escort_may_come: bool = False
    # Whether other files are still to run here. Their batches are controls that cost nothing.
    more_work: bool = False
    # The signatures that the campaign has convicted under today's settings.
    known_bugs: frozenset[str] = frozenset()
    # The fields that depend on loader workers, if another file's witness has shown that.
    differences: tuple[str, ...] | None = None
    # From the start of a batch that fails until the next one ends. At first it is a GPU's launch.
    failure_seconds: float = 15.0


class Need(StrEnum):
    """What would let a file go on."""

    ESCORT = "escort"  # a good event of another file
    GPU = "gpu"  # a second opinion on another GPU
    NODE = "node"  # a second opinion on another node
    SOUND_GPU = "sound_gpu"  # any GPU but this one, which crashes too often


class Role(StrEnum):
    """Why a batch is run."""

    BULK = "bulk"  # ordinary work
    SEARCH = "search"  # looking for a first good event
    PROOF = "proof"  # an escort, alone
    TRIAL = "trial"  # suspects
    CONTROL = "control"  # known good work, to test the node
    WITNESS = "witness"  # known good work, with loader workers and without, to compare the results


@dataclass(frozen=True)
class Batch:
    """Events that run together. The output of `keep` is written, and that of `escort` discarded."""

    role: Role
    keep: Positions
    escort: Positions = ()


@dataclass(frozen=True)
class Plan:
    """Batches to run in order, until one fails.

    `fresh` needs a process that has run nothing yet. `exclusive` needs the memory to itself: no
    other slot of the job may use it meanwhile. `survive` lets the process outlive an exception.
    """

    batches: Sequence[Batch]
    why: str
    workers: int = 0
    fresh: bool = False
    exclusive: bool = False
    survive: bool = False


@dataclass(frozen=True)
class Quarantine:
    """A conviction. `bug` is the signature that it makes known to the campaign."""

    position: int
    opinions: Sequence[Opinion]
    bug: str | None = None


@dataclass(frozen=True)
class Refer:
    """A request for a second opinion on an event, since this GPU's evidence is complete."""

    position: int
    opinion: Opinion
    need: Need


@dataclass(frozen=True)
class Finish:
    """Leave to publish. `loading` is given if the output should say how its events were loaded."""

    loading: Loading | None = None


@dataclass(frozen=True)
class Postpone:
    """A wait for other files to pass this many batches here, since only verdicts are left."""

    passes: int


@dataclass(frozen=True)
class Redo:
    """An order to make these written events again, with or without loader workers."""

    positions: Sequence[int]
    workers: bool
    why: str


@dataclass(frozen=True)
class Stop:
    """The end of this run's work on the file. `blame` is a diagnosis's, `file` or `loss_limit`."""

    blame: str
    why: str
    need: Need | None = None


Decision = Plan | Quarantine | Refer | Postpone | Redo | Finish | Stop
