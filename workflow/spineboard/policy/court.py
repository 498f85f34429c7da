"""The evidence against suspects, kept apart for each GPU or host that gave it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spineboard.core.positions import Positions
from spineboard.core.records import Opinion, Record
from spineboard.policy.odds import Tally

MEMORY_KINDS = frozenset({"gpu_oom", "host_oom"})


class Place(NamedTuple):
    """Where a run takes place."""

    node: str = ""
    gpu: str | None = None


@dataclass(frozen=True)
class Crash:
    """A batch that failed. `first` says that its process had run nothing before."""

    attempt: int
    keep: Positions
    escort: Positions
    workers: int
    first: bool
    crowded: bool
    failure: Record

    @property
    def size(self) -> int:
        """The events in the batch."""
        return len(self.keep) + len(self.escort)

    @property
    def of_memory(self) -> bool:
        """Whether the log says that the batch was too large."""
        return self.failure["kind"] in MEMORY_KINDS or self.failure["blame"] == "batch_size"


@dataclass
class Case:
    """A crash that nothing explains yet, and those of its events that have not passed since."""

    crash: Crash
    place: Place
    left: set[int]


@dataclass
class Dossier:
    """One suspect at one place: the case that raised suspicion, and the trials that it failed."""

    case: Case | None
    trials: list[Crash] = field(default_factory=list)
    # The controls since its first trial, and since its last.
    controls: Tally = Tally()  # noqa: RUF009
    latest: Tally = Tally()  # noqa: RUF009
    # Whether its last trial was in this run. The tool may have been mended between runs.
    current: bool = True


def weight(crashes: Sequence[Crash]) -> int:
    """Count failures. Those that lack the commonest signature count half."""
    alike = max(Counter(crash.failure.get("signature") for crash in crashes).values(), default=0)
    return alike + (len(crashes) - alike) // 2


class Court:
    """`here` is the place of the present run."""

    def __init__(self) -> None:
        self.here = Place()
        self.cases: list[Case] = []
        self.tallies: defaultdict[Place, Tally] = defaultdict(Tally)
        self.opinions: defaultdict[int, dict[Place, Opinion]] = defaultdict(dict)
        self._dossiers: defaultdict[Place, dict[int, Dossier]] = defaultdict(dict)
        # Where each event was running when a log blamed the node.
        self._node_faults: defaultdict[int, set[Place]] = defaultdict(set)

    @property
    def dossiers(self) -> dict[int, Dossier]:
        """The suspects that have failed a trial here."""
        return self._dossiers[self.here]

    @property
    def tally(self) -> Tally:
        """How the file has fared here."""
        return self.tallies[self.here]

    def count(self, passes: int = 0, crashes: int = 0, place: Place | None = None) -> None:
        """Add to the tally of a place, by default this one."""
        place = place or self.here
        self.tallies[place] = self.tallies[place].plus(passes, crashes)

    def move_to(self, place: Place) -> None:
        """Begin a run. What this place found before, it must find once more."""
        self.here = place
        for dossier in self.dossiers.values():
            dossier.current = False
        for opinions in self.opinions.values():
            opinions.pop(place, None)

    def open_case(self, crash: Crash, suspects: Iterable[int]) -> None:
        """Note a crash that one of these events may have caused."""
        self.cases.append(Case(crash, self.here, set(suspects)))

    def strike(self, position: int, crash: Crash) -> None:
        """Note a failed trial."""
        if position not in self.dossiers:
            cases = [c for c in self.cases if position in c.left and c.place == self.here]
            self.dossiers[position] = Dossier(
                cases[-1] if cases and not cases[-1].crash.crowded else None
            )
        dossier = self.dossiers[position]
        dossier.trials.append(crash)
        dossier.latest, dossier.current = Tally(), True

    def control(self, passes: int = 0, crashes: int = 0) -> None:
        """Note how controls went. Their passes are in the tally as any batch's are."""
        self.count(crashes=crashes)
        for dossier in self.dossiers.values():
            dossier.controls = dossier.controls.plus(passes, crashes)
            dossier.latest = dossier.latest.plus(passes, crashes)

    def acquit(self, passed: Sequence[int]) -> list[Case]:
        """Charge the failed trials of these events to their places. Return the emptied cases."""
        for place, dossiers in self._dossiers.items():
            for position in dossiers.keys() & passed if dossiers else ():
                # Alone, a sparse event crashes on any hardware.
                trials = dossiers.pop(position).trials
                escorted = [trial for trial in trials if trial.escort]
                self.count(crashes=len(escorted or trials), place=place)
                self.opinions.pop(position, None)
        for case in self.cases:
            case.left.difference_update(passed)
        closed = [case for case in self.cases if not case.left]
        self.cases = [case for case in self.cases if case.left]
        return closed

    def dismiss(self, position: int) -> None:
        """Close everything about an event that is quarantined or dropped."""
        self.cases = [case for case in self.cases if position not in case.left]
        self.opinions.pop(position, None)
        for dossiers in self._dossiers.values():
            dossiers.pop(position, None)

    def node_fault_follows(self, positions: Sequence[int]) -> bool:
        """Note a log that blames the node, and say whether an event has failed elsewhere too."""
        for position in positions:
            self._node_faults[position].add(self.here)
        return any(len(self._node_faults[p]) > 1 or self.opinions.get(p) for p in positions)
