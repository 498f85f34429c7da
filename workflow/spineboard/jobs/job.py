"""One job's files at one stage: a supervisor for each slot, all taking from one queue."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from spineboard.campaign import sidecar
from spineboard.campaign.backlog import is_complete
from spineboard.campaign.layout import File
from spineboard.core import words
from spineboard.core.errors import Interrupted, SpineboardError, TryAgain
from spineboard.core.task import Task
from spineboard.jobs import slots
from spineboard.jobs.brake import Brake
from spineboard.jobs.run import Manifest, Run
from spineboard.stages import STAGES
from spineboard.store import summary
from spineboard.supervisor.files import Outcome, Supervisor

logger = logging.getLogger(__name__)

BAD_NODES = "bad-nodes"


class Job:
    """After `work`, `finished` and `held` name files. Any other file was not started."""

    def __init__(
        self,
        run: Run,
        stage: str,
        manifest: Manifest,
        stop: threading.Event,
    ) -> None:
        self._run, self._stage, self._stop = run, stage, stop
        self._campaign, self._manifest = run.campaign, manifest
        self._files = {file.name: file for file in manifest.files}
        self._brake = Brake(run, stage)
        self._leaving = threading.Event()
        self.finished: set[str] = set()
        # A job that is submitted again does not repeat what its last submission gave up on.
        self.held = run.notes(f"held/{stage}") & self._files.keys()
        self._second_try = run.notes(f"second-try/{stage}")
        waiting = [file for file in manifest.files if file.name not in self.held]
        self._queue = deque(sorted(waiting, key=lambda file: file.name in self._second_try))

    def work(self, cpus: int) -> None:
        """Work through the files. Raise `TryAgain` if the job should be submitted again."""
        gpus = slots.visible_gpus() if STAGES[self._stage].wants_gpu else []
        parallel = self._campaign.tool(self._stage).parallel
        chosen = slots.choose(gpus, cpus, parallel, max(1, len(self._queue)))
        slots.share_threads(len(chosen))
        with ThreadPoolExecutor(len(chosen)) as pool:
            list(pool.map(self._fill_slot, chosen))
        left = self._files.keys() - self.finished - self.held
        if reason := self._brake.reason:
            logger.warning(reason)
        elif left and (self._stop.is_set() or self._leaving.is_set()):
            raise Interrupted(
                f"this job ends with {words.count(len(left), 'file')} left. "
                "Finished work is kept, and the next submission continues."
            )

    def _fill_slot(self, gpu: str | None) -> None:
        options = self._campaign.options(on_change=self._run.on_change, stop=self._stop)
        try:
            with Supervisor(self._campaign.stage(self._stage, gpu), options) as supervisor:
                supervisor.run_all(self._tasks(), self._report)
        except BaseException:
            self._leaving.set()
            raise

    def _tasks(self) -> Iterator[Task]:
        while not (self._stop.is_set() or self._leaving.is_set() or self._brake.reason):
            try:
                file = self._queue.popleft()
            except IndexError:
                return
            task = self._campaign.task(file, self._stage)
            if task.upstream and not (
                is_complete(summary.read(task.upstream)) and task.source.is_file()
            ):
                logger.warning(f"{file.name} [{self._stage}]: left out, since it is not converted")
                self.held.add(file.name)
            else:
                yield task

    def _report(self, task: Task, outcome: Outcome) -> None:
        if not isinstance(outcome, SpineboardError):
            self.finished.add(task.name)
            self._brake.passed()
            self._describe(self._files[task.name])
            return
        logger.warning(str(outcome))
        stopped = outcome.stopped
        if self._stop.is_set() and isinstance(outcome, TryAgain):
            return
        # A file that meets trouble in two submissions is held, or it would condemn every node.
        elsewhere = isinstance(outcome, TryAgain) and task.name not in self._second_try
        if elsewhere:
            self._leaving.set()
        else:
            self.held.add(task.name)
        # On a full disk the notes are lost, which costs only a repeated try.
        with contextlib.suppress(OSError):
            self._run.note(f"{'second-try' if elsewhere else 'held'}/{self._stage}", task.name)
            if elsewhere and stopped["blame"] == "node":
                self._run.note(BAD_NODES, stopped["node"])
            self._brake.failed(task.name, stopped, task.name in self._manifest.failed_before)

    def _describe(self, file: File) -> None:
        try:
            sidecar.write(self._campaign, file)
        except (OSError, SpineboardError) as error:
            logger.warning(f"{file.name} is finished, but its catalogue metadata is not: {error}")
