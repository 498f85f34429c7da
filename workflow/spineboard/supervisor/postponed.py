"""Files whose verdicts wait for the batches of the slot's next files."""

from collections.abc import Iterator

from spineboard.supervisor.recovery_loop import RecoveryLoop

# Each keeps its lease and is not published meanwhile, so there are few.
MOST = 16


class Postponed:
    """One slot's waiting files, oldest first. Real work is then their control, at no cost."""

    def __init__(self) -> None:
        self._loops: list[RecoveryLoop] = []

    def add(self, loop: RecoveryLoop) -> None:
        """Keep a file that has only verdicts left."""
        self._loops.append(loop)

    def due(self, more_work: bool) -> Iterator[tuple[RecoveryLoop, bool]]:
        """Hand back each file that should go on now, and whether it may wait again."""
        for loop in list(self._loops):
            may_wait = more_work and len(self._loops) <= MOST
            if loop.has_waited_enough or not may_wait:
                self._loops.remove(loop)
                yield loop, may_wait

    def abandon(self) -> None:
        """Give up their leases. Their journals keep the evidence."""
        while self._loops:
            self._loops.pop().state.lease.release()
