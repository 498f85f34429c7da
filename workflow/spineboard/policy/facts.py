"""What is known about a file, whatever its stage's unit. `History` keeps it up to date."""

from collections import Counter

from spineboard.core.positions import Positions
from spineboard.core.records import Record
from spineboard.policy.court import Court
from spineboard.policy.ledger import Ledger
from spineboard.policy.pace import Pace
from spineboard.policy.plans import Need


class Facts:
    """The ledger outlasts the evidence, and the evidence outlasts a run."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self._forget_evidence()
        self._start_run()

    def _forget_evidence(self) -> None:
        self.pace = Pace()
        self.court = Court()
        # Whether the process has run another file, and how many batches of this one it has passed.
        self.warm = False
        self.age = 0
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
        self.failed_trials: Counter[int] = Counter()
        self.losses: Counter[int] = Counter()
        # Whether a failure came while memory was shared, and how many experiments that spoilt.
        self.crowded = False
        self.spoilt = 0

    def is_due(self, position: int) -> bool:
        """Say whether an event is still to be accounted for in this run."""
        return self.ledger.is_open(position) and position not in self.referred

    def suspect(self, groups: list[Positions]) -> None:
        """Put these groups first among the suspects."""
        taken = {position for group in groups for position in group}
        rest = ([p for p in group if p not in taken] for group in self.open_suspects())
        self.suspects = groups + [tuple(group) for group in rest if group]

    def open_suspects(self) -> list[Positions]:
        """Return the groups of suspects that are still to be tried."""
        groups = ([p for p in group if self.is_due(p)] for group in self.suspects)
        return [tuple(group) for group in groups if group]

    def accused(self) -> list[int]:
        """Return the suspects that have failed a trial here, and await a verdict."""
        return [position for position in self.court.dossiers if self.is_due(position)]
