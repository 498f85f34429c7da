"""One job's files at one stage: a supervisor for each slot, all taking from one queue."""

import contextlib
import dataclasses
import functools
import logging
import math
import sys
import threading
import time
from collections.abc import Iterator

from typing_extensions import TypedDict

from spineboard.campaign.file_status import look
from spineboard.campaign.layout import InputFile
from spineboard.campaign.suggest import Commands
from spineboard.core import formatting, stored
from spineboard.core.errors import BY_BLAME, Interrupted, SpineboardError, TryAgain
from spineboard.core.fingerprint import size_of
from spineboard.core.task import Task
from spineboard.node import stop_request
from spineboard.node.health import GpuHealth
from spineboard.node.memory_lock import MemoryLock, Slot
from spineboard.node.per_gpu import AutoSharing, Sharing
from spineboard.node.time_accounting import TimeAccount
from spineboard.process import gpu_driver
from spineboard.runs.brake import Brake
from spineboard.runs.folder import BAD_NODES, Manifest, Run, note_name
from spineboard.runs.work_queue import WorkQueue
from spineboard.stage.base import Stage, UnlikeParts
from spineboard.supervisor.errors import EscortWanted, OtherNodeWanted, UnfitNode
from spineboard.supervisor.supervisor import Outcome, Supervisor
from spineboard.worker import slots
from spineboard.worker.deferred import Referrals, WaitingRoom
from spineboard.worker.gpu_assignment import Dispatch
from spineboard.worker.queue_client import PooledDispatch

logger = logging.getLogger(__name__)

# How often a slot that the job has no room for looks again.
_SPARE_SECONDS = 1.0
_REFUSALS = "refusals"


class _Refusal(TypedDict):
    format: int
    blame: str
    message: str


def refusals(run: Run) -> list[SpineboardError]:
    """Return why a retry's jobs gave up on files, which they leave to the command to tell."""
    notes = (stored.load(path, _Refusal) for path in run.folder.glob(f"{_REFUSALS}/[!.]*.json"))
    found = sorted((note["blame"], note["message"]) for note in notes if note)
    return [BY_BLAME[blame](message) for blame, message in found]


class Job:
    """After `work`, `finished` and `held` name files. Any other file was not started."""

    def __init__(
        self,
        run: Run,
        stage: str,
        manifest: Manifest,
        stop: threading.Event,
        submission: int = 1,
        pack: str = "",
        meter: TimeAccount | None = None,
    ) -> None:
        self._meter = meter or TimeAccount()
        self._run, self._stage, self._stop = run, stage, stop
        self._subject, self._manifest, self._retry = run.subject, manifest, run.retry
        # A pooled job's files become its own as it takes them.
        self._files = {} if manifest.pooled else {file.name: file for file in manifest.files}
        self._failed_before = set(manifest.failed_before)
        self._began, self._cpus = time.time(), 1
        self._brake = Brake(run, stage)
        self._leaving = threading.Event()
        self.finished: set[str] = set()
        # A job that is submitted again does not repeat what its last submission gave up on.
        self.held = run.notes(f"held/{stage}") & self._files.keys()
        second_try = run.notes(f"second-try/{stage}")
        waiting = [file for file in self._files.values() if file.name not in self.held]
        waiting.sort(key=lambda file: file.name in second_try)
        visible = gpu_driver.visible_gpus() if self._subject.kinds[stage].wants_gpu else []
        self._gpus = GpuHealth(visible, run.folder / "gpus" / stage)
        self._queue = (
            PooledDispatch(WorkQueue(run), stage, pack, self._gpus, self._own, lambda: self._ending)
            if manifest.pooled
            else Dispatch(waiting, self._gpus)
        )
        self._referrals = Referrals(run, stage, submission)
        self._room = WaitingRoom(run, stage, submission, self._input_is_ready)
        # Files of other packs, which it runs to gain an escort.
        self._guests: dict[str, InputFile] = {}

    @property
    def gpus(self) -> int:
        """How many GPUs the job has."""
        return len(self._gpus.visible)

    def work(self, cpus: int, most_slots: int | None = None) -> None:
        """Work through the files. Raise `TryAgain` if the job should be submitted again."""
        if not self._queue:
            return
        gate, self._cpus = None, cpus
        self._referrals.arrive()
        try:
            # A file that is handed to a GPU with no slot, or whose slot has ended, needs a new one.
            while not self._ending and (self._queue or self._call_waiting_files()):
                chosen = self._lay_out(cpus, most_slots or max(1, len(self._queue)))
                if gate is None or not gate.short_of_memory:
                    gate = MemoryLock(len(chosen), self._gpus, self._sharing)
                slots.fill(chosen, cpus, self._fill_slot, gate)
            if self._brake.reason:
                for file, error in self._room.empty().items():
                    self._give_up(self._subject.task(file, self._stage), error)
        finally:
            self._queue.close()
            self._gpus.save(self._queue.bad)
        self.finished -= self._guests.keys()
        self.held -= self._guests.keys()
        left = self._files.keys() - self.finished - self.held
        if reason := self._brake.reason:
            logger.warning(reason)
        elif left:
            why = f": {stop_request.reason(self._stop)}" if self._stop.is_set() else ""
            if not self._ending:
                why = ", for another node" if left <= self._referrals.names else ", for an escort"
            raise Interrupted(
                f"this job ends with {formatting.count(len(left), 'file')} left{why}. "
                "Finished work is kept, and the next submission continues."
            )

    def _own(self, file: InputFile, failed_before: bool) -> None:
        self._guests.pop(file.name, None)
        self._files[file.name] = file
        self.finished.discard(file.name)
        if failed_before:
            self._failed_before.add(file.name)

    def _hold(self, name: str) -> None:
        self.held.add(name)
        self._queue.held(name)

    def _call_waiting_files(self) -> bool:
        files = self._room.next_files(self._stop) if self._room.files else []
        self._guests |= {file.name: file for file in files if file.name not in self._files}
        self._queue.extend(files)
        return bool(files)

    def _escort_may_come(self, name: str) -> bool:
        waiting = {file.name for file in list(self._room.files)}
        others = self._files.keys() - self.finished - self.held - waiting - {name}
        return self._room.escort_may_come(name, queued=bool(others or self._queue))

    def _make_tool(self, gpu: str | None = None) -> Stage:
        if self._manifest.pooled:
            return self._run.campaign.stage(self._stage, gpu)
        return self._subject.stage_of(self._manifest.files[0], self._stage, gpu)

    @functools.cached_property
    def _tool(self) -> Stage:
        return self._make_tool()

    @functools.cached_property
    def _sharing(self) -> Sharing | None:
        tool = self._tool
        if tool.settings.parallel or not self._gpus.visible or tool.per_gpu == 1:
            return None
        if tool.per_gpu == "auto":
            # A batch's size is no part of the usual request, but memory depends on it.
            return AutoSharing(tool.root, tool.name, tool.request(verbatim=True))
        return Sharing(tool.per_gpu)

    def _capacity(self) -> int:
        """Return the slots of the node, when it has all the files that it can run."""
        gpus, parallel = self._gpus.in_use, self._tool.settings.parallel
        if self._sharing:
            parallel = self._sharing.level * len(gpus)
        return len(slots.choose(gpus, self._cpus, parallel, sys.maxsize))

    def _lay_out(self, cpus: int, most: int) -> list[str | None]:
        gpus, parallel = self._queue.begin_round(), self._tool.settings.parallel
        if self._sharing:
            parallel = self._sharing.most * len(gpus)
        elif parallel and gpus:
            # A retired GPU's slots would crowd the others.
            parallel = min(parallel, math.ceil(parallel / len(self._gpus.visible)) * len(gpus))
        return slots.choose(gpus, cpus, parallel, most)

    @property
    def _ending(self) -> bool:
        return self._stop.is_set() or self._leaving.is_set() or bool(self._brake.reason)

    def _fill_slot(self, seat: Slot) -> None:
        options = dataclasses.replace(
            self._subject.options(),
            on_change=self._run.on_change,
            stop=self._stop,
            seat=seat,
            meter=self._meter,
            other_node=self._referrals.other_node,
            escort_may_come=self._escort_may_come,
            more_work=lambda: bool(self._queue) and not (self._ending or seat.spare),
        )
        if self._retry is not None:
            # A fix changes the settings of a few files, and not those of the campaign.
            options = dataclasses.replace(options, campaign=False)
        try:
            tool, asked = self._make_tool(seat.gpu), self._run.retry_failed
            with Supervisor(tool, options, retry_failed=asked) as supervisor:
                report = functools.partial(self._report, seat.gpu)
                try:
                    supervisor.run_all(self._while_there_is_room(seat), report, self._retry)
                finally:
                    seat.vacate()
        except BaseException:
            self._leaving.set()
            raise

    def _while_there_is_room(self, seat: Slot) -> Iterator[Task]:
        tasks = self._tasks(seat.gpu)
        while True:
            self._queue.rest()
            while seat.spare and self._queue and not self._ending:
                seat.stand_by(_SPARE_SECONDS)
            if (task := next(tasks, None)) is None:
                return
            self._meter.slots = self._capacity()
            size = size_of(self._file(task.name).path)
            self._meter.begin(task.name, size, seat.gpu)
            try:
                yield task
            finally:
                self._meter.end(task.name)

    def _file(self, name: str) -> InputFile:
        return self._files.get(name) or self._guests[name]

    def _tasks(self, gpu: str | None) -> Iterator[Task]:
        while not self._ending and (file := self._queue.take(gpu)):
            if not self._input_is_ready(file):
                logger.warning(
                    f"{file.name} [{self._stage}]: left out, since the stage before "
                    "has not finished it"
                )
                self._hold(file.name)
            else:
                yield self._subject.task(file, self._stage)

    def _input_is_ready(self, file: InputFile) -> bool:
        """Say whether the stages that this one reads have products that this run accepts."""
        # A retry chose its files stage by stage.
        if not self._subject.reads[self._stage] or self._retry is not None:
            return True
        redo = self._run.on_change == "redo"
        found = look(self._subject, file, self._subject.settings_today() if redo else {})
        return found.is_ready(self._stage, redo)

    def _report(self, gpu: str | None, task: Task, outcome: Outcome) -> None:
        file = self._file(task.name)
        self._room.passed_through(task.name)
        if not isinstance(outcome, SpineboardError):
            self.finished.add(task.name)
            self._meter.finished()
            self._brake.passed()
            self._describe(file)
            attempts = outcome["attempts"]
            all_here = attempts and attempts[0]["started"] >= self._began
            self._queue.finished(task.name, self._cpus / self._capacity() if all_here else None)
        elif isinstance(outcome, EscortWanted) and self._room.takes(task.name):
            logger.info(f"{task.name} [{self._stage}]: waits for another file to bring an escort")
            self._room.admit(file, outcome)
            self._queue.put_first(self._room.promise)
            # When the tool fails on everything, every file waits.
            with contextlib.suppress(OSError):
                self._count_failure(task.name, outcome)
        elif self._queue.hand_on(file, gpu, outcome):
            return
        elif isinstance(outcome, OtherNodeWanted) and self._referrals.refer(task.name):
            logger.info(f"{task.name} [{self._stage}]: goes on with another node")
        else:
            self._give_up(task, outcome)

    def _give_up(self, task: Task, outcome: SpineboardError) -> None:
        stopped = outcome.stopped
        if self._retry is None or isinstance(outcome, TryAgain):
            logger.warning(str(outcome))
        if self._stop.is_set() and isinstance(outcome, TryAgain):
            return
        # A file that meets trouble in two submissions is held, or it would condemn every node.
        unfit = isinstance(outcome, UnfitNode)
        again = task.name in self._run.notes(f"second-try/{self._stage}")
        first = not again and not isinstance(outcome, OtherNodeWanted)
        elsewhere = unfit or (isinstance(outcome, TryAgain) and first)
        if elsewhere:
            self._leaving.set()
        else:
            self._hold(task.name)
        # On a full disk the notes are lost, which costs only a repeated try.
        with contextlib.suppress(OSError):
            self._run.note(f"{'second-try' if elsewhere else 'held'}/{self._stage}", task.name)
            if not elsewhere and self._retry is not None:
                name = note_name(f"{self._stage} {task.name}")
                refusal = {"blame": outcome.blame, "message": self._advised(task, outcome)}
                stored.save(self._run.folder / _REFUSALS / f"{name}.json", refusal)
            if elsewhere and stopped["blame"] == "node":
                self._run.note(BAD_NODES, stopped["node"])
            if elsewhere:
                others = self._files.keys() - self.finished - self.held - {task.name}
                self._brake.ended_job(task.name, stopped, bool(others or self._queue))
            if not unfit:
                self._count_failure(task.name, outcome)

    def _advised(self, task: Task, outcome: SpineboardError) -> str:
        """Return why a retry gave up, with the command for what only a remake can mend."""
        if not isinstance(outcome, UnlikeParts):
            return str(outcome)
        commands = Commands(self._subject)
        again = f"run the file's `{self._stage}` command with the new settings"
        if commands.is_campaign:
            remake = commands.snakemake(only=task.name, on_change="keep")
            again = f"see that the config has the new settings, and run `{remake}`"
        return (
            f"{task.name}: the events cannot be folded back, and the output is as it was: "
            f"{outcome} To make it all again, delete {task.output}, then {again}."
        )

    def _count_failure(self, name: str, outcome: SpineboardError) -> None:
        self._brake.failed(name, outcome.stopped, name in self._failed_before)

    def _describe(self, file: InputFile) -> None:
        try:
            self._subject.write_sidecars(look(self._subject, file, {}).chain)
        except (OSError, SpineboardError) as error:
            logger.warning(f"{file.name} is finished, but its catalogue metadata is not: {error}")
