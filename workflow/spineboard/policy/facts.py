"""What is known about a file, whatever its stage's unit. `History` keeps it up to date."""

from collections import Counter
from collections.abc import Sequence

from spineboard.core.positions import Positions
from spineboard.core.records import Opinion, Record
from spineboard.policy.batch_size import BatchSize
from spineboard.policy.evidence import Evidence
from spineboard.policy.ledger import Ledger
from spineboard.policy.plans import Need


class Facts:
    """The ledger outlasts the evidence, and the evidence outlasts a run."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        # The evidence of each conviction that a retry may put to the test again.
        self.convictions: dict[int, Sequence[Opinion]] = {}
        self._forget_evidence()
        self._start_run()

    def _forget_evidence(self) -> None:
        self.pace = BatchSize()
        self.court = Evidence()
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
        self.struck_innocents: set[str | None] = set()
        self.sizes: list[int] | None = None
        self.suspects: list[Positions] = []
        # Events that have passed, each with the particles that it yielded if the tool tells.
        self.yields: dict[int, int | None] = {}
        self.passed_on_this_node: set[int] = set()
        # The smallest batch that has passed, and those that passed with nothing beside them.
        self.known_good: Positions = ()
        self.proven: list[Positions] = []
        self.searched: Counter[Positions] = Counter()
        self.failed_controls: Counter[Positions] = Counter()

    def _start_run(self) -> None:
        # Batches that passed in other files, and what their events yielded there.
        self.loans: list[dict[int, int | None]] = []
        self.referred: dict[int, Need] = {}
        self.proven_in_this_run: set[Positions] = set()
        self.rejected: Counter[Positions] = Counter()
        self.control_seconds: float | None = None
        self.failure: Record | None = None
        self.failures_in_a_row = 0
        self.startup_failures = 0
        self.input_failures = 0
        self.control_failures = 0
        # The fields that a witness found to depend on workers. It holds for one run.
        self.differences: tuple[str, ...] | None = None
        self.witness_failures = 0
        self.failed_trials: Counter[int] = Counter()
        self.losses: Counter[int] = Counter()
        # Whether a failure came while memory was shared, and how many experiments that spoilt.
        self.crowded = False
        self.spoilt = 0

    @property
    def wears_out(self) -> bool:
        """Whether the tool crashes with age, so that only a process's first batch is evidence."""
        return self.cured_by_restart > 1

    def is_due(self, position: int) -> bool:
        """Say whether an event is still to be accounted for in this run."""
        return self.ledger.is_open(position) and not self._is_set_aside(position)

    def _is_set_aside(self, position: int) -> bool:
        return position in self.referred or self.court.awaits_confirmation(position)

    def due(self) -> list[int]:
        """Return the events that are still to be accounted for in this run."""
        aside = set(filter(self._is_set_aside, [*self.referred, *self.court.provisional]))
        return [position for position in self.ledger.open_positions() if position not in aside]

    def suspect(self, groups: list[Positions]) -> None:
        """Put these groups first among the suspects."""
        taken = {position for group in groups for position in group}
        rest = ([p for p in group if p not in taken] for group in self.open_suspects())
        self.suspects = groups + [tuple(group) for group in rest if group]

    def open_suspects(self) -> list[Positions]:
        """Return the groups of suspects that are still to be tried."""
        groups = ([p for p in group if self.is_due(p)] for group in self.suspects)
        return [tuple(group) for group in groups if group]

    def look_sparse(self, events: Positions) -> bool:
        """Say whether these events yielded nothing, while others do."""
        return {self.yields.get(p) for p in events} == {0} and any(self.yields.values())

    def company_may_fail(self, position: int) -> bool:
        """Say whether an accused event's trials may have failed only by being too large."""
        escorted = [trial for trial in self.court.dossiers[position].trials if trial.escort]
        return any(trial.of_memory or trial.size > self.pace.largest_pass for trial in escorted)

    def accused(self) -> list[int]:
        """Return the suspects that have failed a trial here, and await a verdict."""
        return [position for position in self.court.dossiers if self.is_due(position)]
