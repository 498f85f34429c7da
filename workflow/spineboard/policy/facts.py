"""What is known about a file, whatever its stage's unit. `History` keeps it up to date."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

from spineboard.core.records import Failure, Opinion
from spineboard.core.vocabulary import Positions
from spineboard.policy.batch_size import BatchSize
from spineboard.policy.evidence import Evidence
from spineboard.policy.plans import Need

# The published output, when a fold-back reads it like a part.
OUTPUT = "@output"


class Loaded(StrEnum):
    """What loaded an event. On some releases of SPINE that changes its result."""

    BY_WORKERS = "workers"
    BY_MAIN_PROCESS = "main process"
    # By workers, for a process that had loaded events itself; or it is not known which.
    MIXED = "mixed"


class Ledger:
    """The account of each event: in a part, in the output, dropped or quarantined."""

    def __init__(self) -> None:
        self.total: int | None = None
        # The part and the row of each written event.
        self.written: dict[int, tuple[str, int]] = {}
        self.loaded: dict[int, Loaded] = {}
        self.dropped: set[int] = set()
        self.quarantined: set[int] = set()
        # Events in each part, and the checksum of each part that is closed and synced.
        self.parts: Counter[str] = Counter()
        self.checksums: dict[str, str | None] = {}

    def is_open(self, position: int) -> bool:
        """Say whether an event is still to be accounted for."""
        return not (
            position in self.written or position in self.dropped or position in self.quarantined
        )

    def open_positions(self) -> list[int]:
        """Return the events that are still to be accounted for."""
        left = set(range(self.total or 0)).difference(self.written, self.dropped, self.quarantined)
        return sorted(left)

    def write(self, positions: Sequence[int], part: str) -> None:
        """Note events appended to a part."""
        for row, position in enumerate(positions, self.parts[part]):
            self.written[position] = (part, row)
        self.parts[part] += len(positions)

    def take_in(self, positions: Sequence[int], part: str, adler32: str | None) -> None:
        """Note a whole part that was made elsewhere, of events that are published or lost."""
        self.quarantined.difference_update(positions)
        self.write(positions, part)
        self.seal(part, adler32)
        if all(name != OUTPUT for name, _ in self.written.values()):
            self.lose(OUTPUT, 0)

    def seal(self, part: str, adler32: str | None) -> None:
        """Note a part's checksum, or that it has none because it is being changed."""
        if adler32 is None:
            self.checksums.pop(part, None)
        else:
            self.checksums[part] = adler32

    def lose(self, part: str, events: int) -> list[int]:
        """Keep only a part's first events, and return those that must be done again."""
        lost = [p for p, (name, row) in self.written.items() if name == part and row >= events]
        self.forget(lost)
        self.checksums.pop(part, None)
        self.parts[part] = events
        if not events:
            del self.parts[part]
        return lost

    def forget(self, positions: Sequence[int]) -> None:
        """Open written events again. Their rows stay in their parts, unused."""
        for position in positions:
            del self.written[position]
            self.loaded.pop(position, None)

    def publish(self, adler32: str | None) -> None:
        """Note that the output now holds every written event, so that no part is needed."""
        order = sorted(self.written)
        self.parts, self.checksums = Counter(), {OUTPUT: adler32}
        self.write(order, OUTPUT)

    @property
    def loaded_by(self) -> Loaded:
        """What loaded all the written events."""
        kinds = set(self.loaded.values())
        return kinds.pop() if len(kinds) == 1 else Loaded.MIXED

    def move(self, positions: Sequence[int]) -> None:
        """Renumber the events after rows were folded back into the input."""
        self.written = {positions[p]: place for p, place in self.written.items()}
        self.loaded = {positions[p]: loaded for p, loaded in self.loaded.items()}
        self.dropped = {positions[p] for p in self.dropped}
        self.quarantined = {positions[p] for p in self.quarantined}


class Facts:
    """All that the policy knows of one file. It has three lifetimes:

    - the ledger lasts until the file starts over
    - what `_forget_evidence` sets lasts until the input changes, even by a fold-back
    - what `_start_run` sets lasts for one run
    """

    def __init__(self) -> None:
        self.ledger = Ledger()
        # The evidence of each conviction that a retry may put to the test again.
        self.convictions: dict[int, Sequence[Opinion]] = {}
        self._forget_evidence()
        self._start_run()

    def _forget_evidence(self) -> None:
        self.sizing = BatchSize()
        self.evidence = Evidence()
        # Whether the process has served an earlier attempt, and how many batches this one passed.
        self.warm = False
        self.age = 0
        # Whether the process has loaded events itself, and so may differ from one with workers.
        self.has_loaded = False
        # How often events were made again for the sake of one setting, and whether that is none.
        self.redone = 0
        self.without_workers = False
        # Suspects that failed late in a process and then passed first in one.
        self.cured_by_restart = 0
        # The signatures of crashes whose events all turned out to be innocent.
        self.chance_signatures: set[str] = set()
        self.sizes: list[int] | None = None
        self.suspects: list[Positions] = []
        # Events that have passed, each with the particles that it yielded if the tool reports them.
        self.yields: dict[int, int | None] = {}
        self.failed_alone: set[int] = set()
        self.passed_on_this_node: set[int] = set()
        # The smallest batch that has passed, and those that passed with nothing beside them.
        self.known_good: Positions = ()
        self.proven: list[Positions] = []
        # How often each batch has failed as a first good event was sought, and as a control.
        self.searched: Counter[Positions] = Counter()
        self.failed_controls: Counter[Positions] = Counter()

    def _start_run(self) -> None:
        # Batches that passed in other files, and what their events yielded there.
        self.borrowed: list[dict[int, int | None]] = []
        self.referred: dict[int, Need] = {}
        self.proven_in_this_run: set[Positions] = set()
        # How often each would-be escort has failed alone.
        self.rejected: Counter[Positions] = Counter()
        self.control_seconds: float | None = None
        # The failure since the last pass, and whether its log's blame is to be put to the test.
        self.failure: Failure | None = None
        self.doubts_blame = False
        self.failures_in_a_row = 0
        self.startup_failures = 0
        self.input_failures = 0
        self.control_failures = 0
        # The fields that a witness found to depend on workers. It holds for one run.
        self.differences: tuple[str, ...] | None = None
        self.witness_failures = 0
        self.failed_trials: Counter[int] = Counter()
        self.times_lost: Counter[int] = Counter()
        # Whether a failure came while memory was shared, and how many trials that spoilt.
        self.crowded = False
        self.crowded_trials = 0

    @property
    def wears_out(self) -> bool:
        """Whether the tool crashes with age, so that only a process's first batch is evidence."""
        return self.cured_by_restart > 1

    def is_due(self, position: int) -> bool:
        """Say whether an event is still to be accounted for in this run."""
        return self.ledger.is_open(position) and not self._is_set_aside(position)

    def _is_set_aside(self, position: int) -> bool:
        return position in self.referred or self.evidence.awaits_confirmation(position)

    def due(self) -> list[int]:
        """Return the events that are still to be accounted for in this run."""
        aside = set(filter(self._is_set_aside, [*self.referred, *self.evidence.provisional]))
        return [position for position in self.ledger.open_positions() if position not in aside]

    def add_suspects(self, groups: list[Positions]) -> None:
        """Put these groups first among the suspects."""
        taken = {position for group in groups for position in group}
        rest = ([p for p in group if p not in taken] for group in self.open_suspects())
        self.suspects = groups + [tuple(group) for group in rest if group]

    def open_suspects(self) -> list[Positions]:
        """Return the groups of suspects that are still to be tried."""
        groups = ([p for p in group if self.is_due(p)] for group in self.suspects)
        return [tuple(group) for group in groups if group]

    def unsuspected(self, events: list[int]) -> list[int]:
        """Return those of these events that are no suspects."""
        suspects = set().union(*self.suspects)
        return [position for position in events if position not in suspects]

    def look_sparse(self, events: Positions) -> bool:
        """Say whether these events yielded nothing, while others do."""
        return {self.yields.get(p) for p in events} == {0} and any(self.yields.values())

    def accused(self) -> list[int]:
        """Return the suspects that have failed a trial here, and await a verdict."""
        return [position for position in self.evidence.on_trial if self.is_due(position)]
