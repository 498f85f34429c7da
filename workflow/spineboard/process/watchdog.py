"""The stall clock: how long a tool may go without progress before it is taken for hung."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Self

# A tool compiles its code as it meets it, which is mostly in this many batches.
YOUNG_BATCHES = 3
# The limit is this many times what is expected, though that alone gives no more than two hours.
MARGIN, MOST_SECONDS = 10, 7200.0
# A busy tool may take this many limits: more while no batch of the size has ever passed.
BUSY_LIMITS, BUSY_LIMITS_UNKNOWN = 2, 4
# A tool is busy if it uses this share of one CPU, over this share of the limit.
BUSY_CPU, BUSY_WINDOW = 0.05, 0.05


@dataclass(frozen=True)
class BatchTimes:
    """The slowest batches that have passed, in seconds. A row counts as a batch of one."""

    first: float = 0.0  # of those that were a process's first
    later: float = 0.0
    # The most events in any batch, and in a later one.
    largest: int = 0
    largest_later: int = 0

    def __or__(self, other: Self) -> Self:
        return type(self)(*map(max, astuple(self), astuple(other)))

    def expected(self, size: int) -> float:
        """Return how long a batch may well take, with nothing to compile."""
        return self.later * max(1, size / max(1, self.largest_later))


class StallClock:
    """Measures how long a tool has gone without progress, against a limit learnt from its batches.

    Only `Process.follow` advances `now`, so that it counts the tool's time and none of ours.
    """

    def __init__(
        self, fixed: float | None, least: float, startup: float, times: BatchTimes
    ) -> None:
        """`fixed` is the user's own limit, which nothing stretches."""
        self._fixed, self._least, self._startup = fixed, least, startup
        self.times = times
        self.now = 0.0
        self._young = 0
        self._size, self._first = 1, False
        self.allow(startup)

    def allow(self, seconds: float, when_busy: int = 1) -> None:
        """Start again, with this limit."""
        self._started, self._limit, self._cap = self.now, seconds, seconds * when_busy
        self._look_at, self._cpu = self.now + seconds, -1.0
        self._in_row = False

    def restart(self) -> None:
        """Start again, with the same limit."""
        self.allow(self._limit)

    def expect(self, size: int = 1, compiling: bool = False) -> None:
        """Start again, with the limit for this many events."""
        if self._fixed:
            self.allow(self._fixed)
            return
        times = self.times
        limit = max(self._least, 2 * times.later, min(MARGIN * times.expected(size), MOST_SECONDS))
        if compiling:
            limit += 2 * times.first or self._startup
        self.allow(limit, BUSY_LIMITS if size <= times.largest else BUSY_LIMITS_UNKNOWN)

    def begin_batch(self, size: int, first: bool) -> None:
        """Start again, for a batch."""
        self._size, self._first = size, first
        self._young = YOUNG_BATCHES if first else max(0, self._young - 1)
        self.expect(size, compiling=self._young > 0)

    def end_batch(self, seconds: float) -> None:
        """Learn from the batch's time."""
        if self._first:
            self.times |= BatchTimes(first=seconds, largest=self._size)
        else:
            self.times |= BatchTimes(later=seconds, largest=self._size, largest_later=self._size)

    def begin_row(self) -> None:
        """Start again for a row, and learn from the one before it."""
        if self._in_row:
            self.times |= BatchTimes(later=self.now - self._started, largest=1, largest_later=1)
        self.expect()
        self._in_row = True

    @property
    def overdue(self) -> bool:
        """Whether it is time to ask `stalled`."""
        return self.now > self._look_at

    def stalled(self, cpu_seconds: Callable[[], float]) -> bool:
        """Say whether the tool is past its limit and idle, or past the cap."""
        if not self.overdue:
            return False
        if self.now - self._started > self._cap:
            return True
        window = BUSY_WINDOW * self._limit
        before, self._cpu = self._cpu, cpu_seconds()
        self._look_at = self.now + window
        # The total falls when a process leaves the tree, which is a sign of life too.
        return before >= 0 and abs(self._cpu - before) < BUSY_CPU * window
