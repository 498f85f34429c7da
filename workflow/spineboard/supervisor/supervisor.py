"""Takes one slot's files through a stage, and decides which of them goes on next."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from spineboard.core.errors import (
    SpineboardError,
)
from spineboard.core.records import Summary
from spineboard.core.task import Task
from spineboard.stage.base import Stage
from spineboard.state.lease import is_held
from spineboard.state.uses import Uses
from spineboard.supervisor import errors
from spineboard.supervisor.file_run import Awaits, FileRun, Outcome, Retry
from spineboard.supervisor.file_state import FileLog
from spineboard.supervisor.holds import HoldPolicy
from spineboard.supervisor.options import Options

# How long a single file waits for an escort.
ESCORT_SECONDS = 1800.0
# A postponed file keeps its lease and is not published meanwhile, so there are few.
MOST_POSTPONED = 16


class Supervisor:
    """Runs one stage on one file at a time. Use it in a `with` block, which ends its processes.

    Each file is a `FileRun`, which has the steps from its lease to its output. `run_all` orders
    them so that the tool, which stays warm from file to file, is never idle:

    1. It starts each file in turn. One that another process has leased is left for last.
    2. A file whose events are all accounted for is published in a thread, while the next one runs.
    3. A file that lacks only verdicts is postponed, since the next files' batches are controls that
       cost nothing. It goes on once enough of them have passed, or when no file is left.
    4. At the end it waits for the leased files, and runs those again whose parts were damaged.
    """

    def __init__(self, stage: Stage, options: Options | None = None) -> None:
        self._stage, self._options = stage, options or Options()
        self._uses = Uses(stage, self._options.campaign, quiet=False)
        self._tried: set[Task] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stage.shut_down()

    def run(self, task: Task, retry: Retry = None) -> Summary:
        """Finish one file, or raise why not. It may wait for another process to bring an escort."""
        outcomes: list[Outcome] = []
        self.run_all([task], lambda _, outcome: outcomes.append(outcome), retry)
        if isinstance(outcomes[0], errors.EscortWanted) and self._escort_comes(task, outcomes[0]):
            self.run_all([task], lambda _, outcome: outcomes.append(outcome), retry)
        outcome = outcomes[-1]
        if not isinstance(outcome, SpineboardError):
            return outcome
        wait = HoldPolicy(self._stage, self._options).wait(outcome.stopped)
        if wait and self._options.alone:
            how = "To try it again as it is, add `--retry-failed`."
            outcome.args = (f"{outcome} It is held {wait.describe()}. {how}",)
        raise outcome

    def _escort_comes(self, task: Task, error: errors.EscortWanted) -> bool:
        """Wait while other processes run other files, and say whether one brings an escort."""
        deadline, logged = time.monotonic() + ESCORT_SECONDS, False
        while True:
            # A file shares its escort before it gives up its lease, so this order misses none.
            running = any(map(is_held, task.state.parent.iterdir()))
            if error.can_borrow():
                return True
            if not running or time.monotonic() > deadline:
                return False
            if not logged:
                FileLog(task, self._stage).info("waiting for another file to bring an escort")
                logged = True
            if self._options.stop.wait(1):
                raise errors.while_waiting(task.name, self._options.stop)

    def run_all(
        self, tasks: Iterable[Task], report: Callable[[Task, Outcome], None], retry: Retry = None
    ) -> None:
        """Work through the files, and report each one taken from `tasks` once, from any thread.

        The caller ends `tasks` early to stop or to brake.
        """
        options, later, postponed = self._options, deque[FileRun](), list[FileRun]()
        publishing: Future[None] | None = None

        def conclude(file: FileRun, outcome: Outcome) -> None:
            if file.starts_again_after(outcome):
                later.append(file)
            else:
                report(file.task, outcome)

        def route(file: FileRun, result: Outcome | Awaits) -> None:
            nonlocal publishing
            if result is Awaits.LEASE:
                later.append(file)
            elif result is Awaits.OTHER_FILES:
                postponed.append(file)
            elif result is Awaits.PUBLICATION:
                if publishing:
                    publishing.result()
                publishing = publisher.submit(lambda: conclude(file, file.publish()))
            else:
                conclude(file, result)
            options.account.end(file.task.name)

        def resume_postponed(more_work: bool) -> None:
            for file in list(postponed):
                may_wait = more_work and len(postponed) <= MOST_POSTPONED
                if file.loop.has_waited_enough or not may_wait:
                    postponed.remove(file)
                    options.account.resume(file.task.name, self._stage.gpu)
                    route(file, file.work(may_wait))

        with ThreadPoolExecutor(1) as publisher:
            try:
                for task in tasks:
                    file = FileRun(task, self._stage, options, self._uses, retry, self._tried)
                    route(file, file.start(is_last=False))
                    resume_postponed(options.more_work())
                resume_postponed(more_work=False)
            finally:
                # After an error, their journals keep the evidence.
                for file in postponed:
                    file.lease.release()
            if options.alone and publishing and not later:
                # No other file is coming, so the tool can end while this one is published.
                self._stage.shut_down()
            while True:
                if publishing and not later:
                    # A publication that finds its parts damaged puts its file back.
                    publishing.result()
                if not later:
                    return
                file = later.popleft()
                route(file, file.start(is_last=True))
