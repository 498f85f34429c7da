"""How large a batch may be and whether it gets workers, given what has failed so far."""

from dataclasses import dataclass

# From any size, this many failures in a row bring a batch down to one event.
SHRINK_STEPS = 4
# Good batches in a row before a size is doubled.
PATIENCE = 16


@dataclass
class BatchSize:
    """The batch size and the loader workers in force: cut after failures, restored after passes."""

    # The user's settings.
    full_size: int = 1
    full_workers: int = 0
    # The size that failures have cut it to, and how many cuts there were.
    limit: int | None = None
    shrinks: int = 0
    shrinks_in_a_row: int = 0
    # Ordinary batches that have passed since the last change.
    good_run: int = 0
    largest_pass: int = 0
    # Whether a batch of several events has passed.
    company_passes: bool = False
    worker_faults: int = 0
    workers_paused: bool = False
    workers_barred: bool = False
    workers_passed: bool = False

    @property
    def size(self) -> int:
        """The most events that a batch should hold."""
        return min(self.limit or self.full_size, self.full_size)

    @property
    def workers(self) -> int:
        """The loader workers of an ordinary batch."""
        return 0 if self.workers_paused or self.workers_barred else self.full_workers

    @property
    def one_at_a_time(self) -> bool:
        """Whether even an escort would make a batch too large."""
        return self.limit == 1 and not self.company_passes

    def batches_until_change(self) -> int | None:
        """Return how many good batches lift a restriction, if any would."""
        waits = []
        if self.workers_paused and not self.workers_barred:
            # Workers read two batches ahead each, so the guilty one shows within these.
            waits.append(2 * self.full_workers + 2)
        if self._may_grow():
            waits.append(self._patience())
        return max(1, min(waits) - self.good_run) if waits else None

    def _may_grow(self) -> bool:
        # Finding the size may cost SHRINK_STEPS launches in all, gambles included.
        gamble = self.size >= self.largest_pass
        return self.size < self.full_size and not (gamble and self.shrinks >= SHRINK_STEPS)

    def _patience(self) -> int:
        # A size that has never passed is a gamble, taken ever more rarely.
        return PATIENCE if self.size < self.largest_pass else PATIENCE << self.shrinks

    def passed(self, events: int, workers: int, ordinary: bool) -> None:
        """Note a good batch."""
        self.largest_pass = max(self.largest_pass, events)
        self.company_passes |= events > 1
        self.workers_passed |= workers > 0
        self.shrinks_in_a_row = 0
        if not ordinary:
            return
        self.good_run += 1
        if self.workers_paused and self.good_run >= 2 * self.full_workers + 2:
            self.workers_paused = False
        if self._may_grow() and self.good_run >= self._patience():
            doubled = 2 * self.size
            self.limit = (
                min(doubled, self.largest_pass) if self.size < self.largest_pass else doubled
            )
            self.good_run = 0

    def failed(self, of_memory: bool) -> None:
        """Note a failure. Other crashes do not keep a batch below a size that has passed."""
        if of_memory or self.workers_paused or self.size >= self.largest_pass:
            self.good_run = 0

    def shrink(self, events: int) -> None:
        """Halve a batch that was too large, or cut deeper if halving would take too long."""
        self.good_run = 0
        steps_left = max(1, SHRINK_STEPS - self.shrinks_in_a_row)
        cut = max(round(events ** (1 - 1 / steps_left)), self.largest_pass)
        self.limit = max(1, min(events // 2, cut))
        self._count_shrink()

    def company_failed(self) -> None:
        """Note an event that failed beside escorts and then passed alone."""
        if not self.one_at_a_time:
            self.company_passes = False
            self.shrink(2)

    def _count_shrink(self) -> None:
        self.shrinks += 1
        self.shrinks_in_a_row += 1

    def worker_failed(self, for_good: bool, of_memory: bool = False) -> None:
        """Go on without workers: for a while after one fault, and for good after two."""
        if of_memory:
            self._count_shrink()
        self.worker_faults += 1
        self.workers_paused = True
        self.workers_barred |= for_good or self.worker_faults > 1

    def explained(self, by_memory: bool) -> None:
        """Lift what was only a remedy for an event that has now been found."""
        if self.workers_paused and not self.workers_barred:
            self.worker_faults, self.workers_paused = 0, False
        if by_memory:
            self.limit, self.shrinks = None, 0
