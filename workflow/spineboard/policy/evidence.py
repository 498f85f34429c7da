"""The evidence against suspects, kept apart for each GPU or host that gave it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from spineboard.core.records import Failure, Opinion
from spineboard.core.vocabulary import Positions
from spineboard.policy.statistics import Tally

MEMORY_KINDS = frozenset({"gpu_oom", "host_oom"})
# Failures that come from the tool's own code. The others may be of memory or of hardware.
_BUG_KINDS = frozenset({"native_crash", "python_exception", "hang", "tool_error"})
_NOT_OF_BUGS = frozenset({"SIGKILL", "SIGBUS"})


def bug_of(failure: Failure) -> str | None:
    """Return a failure's signature, unless memory or hardware may be behind it."""
    of_a_bug = failure["kind"] in _BUG_KINDS and failure["blame"] == "event"
    if not of_a_bug or failure["signal"] in _NOT_OF_BUGS:
        return None
    return failure["signature"]


def has_stack(failure: Failure) -> bool:
    """Say whether a signature is of one place in the code. A bare crash could be of anything."""
    return bool(failure["python_stack"] or failure["native_frames"])


def signature_in(opinion: Opinion) -> str:
    """Return the signature of an opinion's last trial beside an escort, or else of its last."""
    escorted = [trial for trial in opinion["trials"] if trial["company"] == "escort"]
    return (escorted or opinion["trials"])[-1]["signature"]


class RunPlace(NamedTuple):
    """The node and the GPU of a run."""

    node: str = ""
    gpu: str | None = None


@dataclass(frozen=True)
class FailedBatch:
    """A batch that failed."""

    attempt: int
    keep: Positions
    escort: Positions
    workers: int
    # It was the first batch of its process.
    first: bool
    # Its process had run no other file, and had met no exception.
    clean: bool
    # Its process lived on.
    survived: bool
    # Other slots were using the same memory.
    crowded: bool
    failure: Failure
    # How all the work seen at its place had fared by then.
    mark: Tally

    @cached_property
    def size(self) -> int:
        """The events in the batch."""
        return len(self.keep) + len(self.escort)

    @cached_property
    def of_memory(self) -> bool:
        """Whether the log says that the batch was too large."""
        return self.failure["kind"] in MEMORY_KINDS or self.failure["blame"] == "batch_size"


@dataclass
class UnexplainedCrash:
    """A crash that nothing explains yet, and those of its events that have not passed since."""

    batch: FailedBatch
    place: RunPlace
    uncleared: set[int]


@dataclass
class SuspectRecord:
    """One suspect at one place: the crash that raised suspicion, and the trials that it failed."""

    open_crash: UnexplainedCrash | None
    trials: list[FailedBatch] = field(default_factory=list)
    # Whether its last trial was in this run. The tool may have been fixed between runs.
    current: bool = True
    # The signature of its trials, if they all show one bug.
    bug: str | None = None


def weight(crashes: Sequence[FailedBatch]) -> int:
    """Count failures. Those that lack the commonest signature count half."""
    signatures = [crash.failure["signature"] for crash in crashes]
    alike = max(map(signatures.count, set(signatures)), default=0)
    return alike + (len(crashes) - alike) // 2


class Evidence:
    """The unexplained crashes, the suspects' failed trials, and how other work has fared.

    `here` is the place of the present run.
    """

    def __init__(self) -> None:
        self.here = RunPlace()
        self.open_crashes: list[UnexplainedCrash] = []
        self.tallies: defaultdict[RunPlace, Tally] = defaultdict(Tally)
        self.opinions: defaultdict[int, dict[RunPlace, Opinion]] = defaultdict(dict)
        # Opinions that will do as they are, once another event has had their bug confirmed.
        self.provisional: dict[int, Opinion] = {}
        # What other files did at each place while this one had suspects.
        self._other_files: defaultdict[RunPlace, Tally] = defaultdict(Tally)
        self._on_trial: defaultdict[RunPlace, dict[int, SuspectRecord]] = defaultdict(dict)
        # Where each event was running when a log blamed the node.
        self._node_faults: defaultdict[int, set[RunPlace]] = defaultdict(set)

    @property
    def on_trial(self) -> dict[int, SuspectRecord]:
        """The suspects that have failed a trial here."""
        return self._on_trial[self.here]

    @property
    def tally(self) -> Tally:
        """How the file has fared here."""
        return self.tallies[self.here]

    @property
    def seen(self) -> Tally:
        """How all the work has fared that the file has seen here, its own and other files'."""
        return self.tally.plus(*self._other_files[self.here])

    def since(self, crash: FailedBatch) -> Tally:
        """Return how other work has fared here since this crash."""
        return self.seen.since(crash.mark)

    def count_other_files(self, passes: int, crashes: int) -> None:
        """Add what other files have just done here."""
        self._other_files[self.here] = self._other_files[self.here].plus(passes, crashes)

    def count(self, passes: int = 0, crashes: int = 0, place: RunPlace | None = None) -> None:
        """Add to the tally of a place, by default this one."""
        place = place or self.here
        self.tallies[place] = self.tallies[place].plus(passes, crashes)

    def first_event_with(self, bug: str) -> int | None:
        """Return the event on which a new bug is investigated."""
        for position, opinions in self.opinions.items():
            if bug in map(signature_in, opinions.values()):
                return position
        return next((p for p, suspect in self.on_trial.items() if suspect.bug == bug), None)

    def awaits_confirmation(self, position: int) -> bool:
        """Say whether an event needs no more trials, if another's second opinion agrees."""
        if position not in self.provisional:
            return False
        first = self.first_event_with(signature_in(self.provisional[position]))
        return first is not None and first != position and bool(self.opinions.get(first))

    def move_to(self, place: RunPlace) -> None:
        """Begin a run. What this place found before, it must find once more."""
        self.here = place
        for suspect in self.on_trial.values():
            suspect.current = False
        for opinions in self.opinions.values():
            opinions.pop(place, None)

    def add_open_crash(self, crash: FailedBatch, suspects: Iterable[int]) -> None:
        """Note a crash that one of these events may have caused."""
        self.open_crashes.append(UnexplainedCrash(crash, self.here, set(suspects)))

    def latest_crash_here(self, position: int) -> UnexplainedCrash | None:
        """Return the last unexplained crash at this place of which an event is suspected."""
        here = (crash for crash in reversed(self.open_crashes) if crash.place == self.here)
        return next((crash for crash in here if position in crash.uncleared), None)

    def record_failed_trial(self, position: int, crash: FailedBatch) -> None:
        """Note a failed trial."""
        if position not in self.on_trial:
            first = self.latest_crash_here(position)
            # A crash beside other slots may have been their fault.
            if first and first.batch.crowded:
                first = None
            self.on_trial[position] = SuspectRecord(first)
        suspect = self.on_trial[position]
        suspect.trials.append(crash)
        earlier = self.provisional.pop(position, None)
        if earlier and (place := RunPlace(earlier["node"], earlier["gpu"])) != self.here:
            # Its bug was not confirmed after all, so this becomes its own second opinion.
            self.opinions[position][place] = earlier | {"known_bug": False}
        # Alone a sparse event crashes in another way too, so escorted trials have the say.
        decisive = [trial for trial in suspect.trials if trial.escort] or suspect.trials
        bugs = {bug_of(trial.failure) for trial in decisive}
        suspect.current, suspect.bug = True, bugs.pop() if len(bugs) == 1 else None

    def clear(self, passed: Sequence[int]) -> list[UnexplainedCrash]:
        """Clear events that have passed, and return the crashes that now have no suspect left.

        Their failed trials were chance after all, and count against the place where they ran.
        """
        for place, on_trial in self._on_trial.items():
            if not on_trial:
                continue
            for position in on_trial.keys() & passed:
                # Alone, a sparse event crashes on any hardware.
                trials = on_trial.pop(position).trials
                escorted = [trial for trial in trials if trial.escort]
                self.count(crashes=len(escorted or trials), place=place)
                self.opinions.pop(position, None)
        for crash in self.open_crashes:
            crash.uncleared.difference_update(passed)
        closed = [crash for crash in self.open_crashes if not crash.uncleared]
        self.open_crashes = [crash for crash in self.open_crashes if crash.uncleared]
        return closed

    def forget(self, position: int) -> None:
        """Close everything about an event that is quarantined or dropped."""
        self.open_crashes = [
            crash for crash in self.open_crashes if position not in crash.uncleared
        ]
        self.opinions.pop(position, None)
        self.provisional.pop(position, None)
        for on_trial in self._on_trial.values():
            on_trial.pop(position, None)

    def node_fault_follows(self, positions: Sequence[int]) -> bool:
        """Note a log that blames the node, and say whether an event has failed elsewhere too."""
        for position in positions:
            self._node_faults[position].add(self.here)
        return any(len(self._node_faults[p]) > 1 or self.opinions.get(p) for p in positions)
