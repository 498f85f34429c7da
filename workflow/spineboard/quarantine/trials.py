"""Run the tool on part of an event, beside its escort, in a process that has run nothing else."""

import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from spineboard.core.errors import BY_BLAME
from spineboard.core.records import Failure
from spineboard.core.task import Borrowed, Task
from spineboard.policy.plans import Batch, Plan, Role
from spineboard.process.attempt import Attempt, Ending
from spineboard.quarantine.bundle import CrashContext
from spineboard.stage.reproducer import Reducible
from spineboard.supervisor.failure_report import describe_failure

# These say nothing about the hits, whenever they strike.
_AROUND = ("storage", "node", "scheduler")


class TrialRunner:
    """Runs a search's trials as attempts, so that a crash is signed as it was in the campaign.

    It has no `Supervisor`, which would recover from the crash. A trial is one batch, run once.
    """

    def __init__(self, context: CrashContext, reducible: Reducible, scratch: Path) -> None:
        like = context.stage
        self._stage = type(like)(reducible.settings, like.base, like.root, recovery=like.recovery)
        self._reducible, self._crash, self._patterns = reducible, context.crash, context.patterns
        # A container sees only the folders of its first trial, so this one is the state of all.
        self._scratch = scratch

    def close(self) -> None:
        """End the tool's processes."""
        self._stage.shut_down()

    def run(self, keep: Sequence[int] | None) -> Failure | None:
        """Return how these hits fail, if they do. With None, the escort runs alone."""
        own = self._scratch / "trial"
        shutil.rmtree(own, ignore_errors=True)
        own.mkdir()
        task, batch = self._task(keep, own)
        attempt = Attempt(
            1,
            self._scratch,
            stall_seconds=self._stage.settings.stall_seconds,
            checkpoint_seconds=self._stage.recovery.checkpoint_seconds,
            stop=threading.Event(),
            on_step=lambda _: None,
            startup_seconds=self._stage.recovery.startup_seconds,
            tool=self._stage.settings,
            base=self._stage.base,
        )
        try:
            ending = self._attempt(task, batch, attempt)
        finally:
            attempt.close_log()
        shutil.rmtree(attempt.folder)
        if not ending.failed:
            return None
        failure = describe_failure(attempt, ending, self._patterns)
        if failure["blame"] in _AROUND or (failure["blame"] == "setup" and not attempt.started):
            raise BY_BLAME[failure["blame"]](
                f"{self._stage.tool} cannot run here ({failure['kind']}: {failure['headline']}). "
                "Fix that, or go to a node where it can. The same command continues."
            )
        return failure

    def _task(self, keep: Sequence[int] | None, own: Path) -> tuple[Task, Batch]:
        escort, escorts = self._reducible.escort, range(len(self._crash.escort))
        borrowed = {}
        if keep is None:
            assert escort is not None
            source, batch = escort, Batch(Role.PROOF, tuple(escorts))
        else:
            source = self._reducible.cut(keep, own)
            if escort:
                borrowed = {-1 - at: Borrowed(escort, at, at) for at in escorts}
            batch = Batch(Role.TRIAL, tuple(range(len(self._crash.entries))), tuple(borrowed))
        task = Task("trial", source, own / "output", self._scratch, log_dir=own, borrowed=borrowed)
        return task, batch

    def _attempt(self, task: Task, batch: Batch, attempt: Attempt) -> Ending:
        ending = self._stage.open(task, attempt)
        attempt.raise_if_refused("the config of the crash cannot be run")
        if not ending.over:
            attempt.begin_order()
            ending = self._stage.run(task, Plan([batch], "a trial", self._crash.workers), attempt)
        if not ending.over:
            attempt.begin_order()
            ending = self._stage.close(attempt)
        self._stage.retire()
        return ending
