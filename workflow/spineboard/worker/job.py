"""One node's work for one job: a supervisor in each slot, all taking files from the queue."""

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

from spineboard.campaign import repair
from spineboard.campaign.file_status import assess
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.suggest import Commands
from spineboard.core import formatting, stored
from spineboard.core.errors import BY_BLAME, Interrupted, SpineboardError, TryAgain
from spineboard.core.fingerprint import size_of
from spineboard.core.task import Task
from spineboard.node.health import GpuHealth
from spineboard.node.memory_lock import MemoryLock, Slot
from spineboard.node.per_gpu import AutoSharing, Sharing
from spineboard.node.stop_request import StopRequest
from spineboard.node.time_accounting import TimeAccount
from spineboard.process import gpu_driver
from spineboard.runs.brake import Brake
from spineboard.runs.folder import BAD_NODES, Run, note_name
from spineboard.stage.base import Stage, UnlikeParts
from spineboard.supervisor.errors import EscortWanted, OtherNodeWanted, UnfitNode
from spineboard.supervisor.file_run import Outcome
from spineboard.supervisor.supervisor import Supervisor
from spineboard.worker import slots
from spineboard.worker.claims import Claims
from spineboard.worker.deferred import AwaitingEscort, AwaitingOtherNode
from spineboard.worker.gpu_assignment import GpuAssignment

logger = logging.getLogger(__name__)

# How often a slot looks again: one that the job has no room for, and one that has no file.
_SPARE_SECONDS, _IDLE_SECONDS = 1.0, 0.25
_REFUSALS = "refusals"


class _Refusal(TypedDict):
    format: int
    blame: str
    message: str


def refusals(run: Run) -> list[SpineboardError]:
    """Return why a retry's jobs gave up on files, which they leave to the command to show."""
    notes = (stored.load(path, _Refusal) for path in run.folder.glob(f"{_REFUSALS}/[!.]*.json"))
    reasons = sorted((note["blame"], note["message"]) for note in notes if note)
    return [BY_BLAME[blame](message) for blame, message in reasons]


class Job:
    """Works through an open pack on this node.

    1. It lays out slots on the node's GPUs and CPUs, each a thread with a `Supervisor`.
    2. A slot claims a file from the queue, and its supervisor runs it to an outcome.
    3. A finished file is marked done. A failed one goes on with another GPU, waits for an escort or
       for another node, or is held: see `_handle_outcome`.
    4. A slot with no file ends, and starts again if more come. When all have ended, a new round
       begins if files still wait.
    5. It ends when nothing is left, on a signal, at the brake, or when the node looks bad. Files
       that it leaves are freed, and it asks to be submitted again.

    Afterwards, `finished` and `held` name the files that it settled.
    """

    def __init__(
        self, run: Run, pack: str, stop: StopRequest, account: TimeAccount | None = None
    ) -> None:
        self._run, self._stop, self._account = run, stop, account or TimeAccount()
        self._claims = Claims(run, pack)
        self._stage = stage = self._claims.own.pack.stage
        self._file_set, self._retry = run.file_set, run.retry
        # Every file that it has begun, by name.
        self._files: dict[str, InputFile] = {}
        self._began, self._cpus = time.time(), 1
        self._brake = Brake(run, stage)
        self._leaving = threading.Event()
        self.finished: set[str] = set()
        self.held: set[str] = set()
        visible = gpu_driver.visible_gpus() if self._file_set.kinds[stage].wants_gpu else []
        self._gpus = GpuHealth(visible, run.folder / "gpus" / stage)
        self._assignment = GpuAssignment(self._gpus)
        submission = run.submissions(pack)
        self._for_other_node = AwaitingOtherNode(run, stage, submission)
        self._for_escort = AwaitingEscort(run, stage, submission, self._input_is_ready)

    @property
    def gpus(self) -> int:
        """How many GPUs the job has."""
        return len(self._gpus.visible)

    def _queued(self) -> int:
        """Return how many files are there for a slot to take, now or soon."""
        return len(self._assignment.files) + self._claims.available()

    @property
    def _ending(self) -> bool:
        return self._stop.is_set() or self._leaving.is_set() or bool(self._brake.reason)

    def work(self, cpus: int, most_slots: int | None = None) -> None:
        """Work through the files. Raise `TryAgain` if the job should be submitted again."""
        if not self._queued():
            return
        memory, self._cpus = None, cpus
        self._for_other_node.announce_this_node()
        try:
            # A file that is handed to a GPU with no slot, or whose slot has ended, needs a new one.
            while not self._ending and (self._queued() or self._call_waiting_files()):
                layout = self._lay_out(most_slots or max(1, self._queued()))
                if memory is None or not memory.short_of_memory:
                    memory = MemoryLock(len(layout), self._gpus, self._sharing)
                slots.fill(layout, cpus, self._fill_slot, memory, self._has_new_work)
            if self._brake.reason:
                for file, error in self._for_escort.release().items():
                    self._give_up(self._file_set.task(file, self._stage), error)
        finally:
            left = self._claims.release()
            self._gpus.save()
        if reason := self._brake.reason:
            logger.warning(reason)
        elif left:
            raise Interrupted(
                f"this job ends with {formatting.count(len(left), 'file')} left"
                f"{self._why_left(left)}. Finished work is kept, and the next submission continues."
            )

    def _has_new_work(self, gpu: str | None) -> bool:
        return not (self._ending or self._assignment.is_over(gpu)) and self._claims.available() > 0

    def _why_left(self, names: set[str]) -> str:
        if self._stop.is_set():
            return f": {self._stop.why}"
        if self._ending:
            return ""
        return ", for another node" if names <= self._for_other_node.names else ", for an escort"

    def _call_waiting_files(self) -> bool:
        files = self._for_escort.next_files(self._stop) if self._for_escort.files else []
        self._assignment.add(files)
        return bool(files)

    def _escort_may_come(self, name: str) -> bool:
        waiting = {file.name for file in list(self._for_escort.files)}
        others = set(self._claims.open) - waiting - {name}
        return self._for_escort.escort_may_come(name, queued=bool(others or self._queued()))

    def _make_tool(self, gpu: str | None = None) -> Stage:
        if self._retry is None:
            return self._run.campaign.stage(self._stage, gpu)
        # With no config, the settings are those in the files' own records.
        return self._file_set.stage_of(self._claims.own.pack.files[0].file, self._stage, gpu)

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

    def _lay_out(self, most: int) -> list[str | None]:
        gpus, parallel = self._assignment.begin_round(), self._tool.settings.parallel
        if self._sharing:
            parallel = self._sharing.most * len(gpus)
        elif parallel and gpus:
            # A retired GPU's slots would crowd the others.
            parallel = min(parallel, math.ceil(parallel / len(self._gpus.visible)) * len(gpus))
        return slots.choose(gpus, self._cpus, parallel, most)

    def _fill_slot(self, slot: Slot) -> None:
        options = dataclasses.replace(
            self._file_set.options(),
            on_change=self._run.on_change,
            retry_failed=self._run.retry_failed,
            stop=self._stop,
            slot=slot,
            account=self._account,
            other_node=self._for_other_node.is_possible,
            escort_may_come=self._escort_may_come,
            more_work=lambda: bool(self._queued()) and not (self._ending or slot.spare),
        )
        if self._retry is not None:
            # A fix changes the settings of a few files, and not those of the campaign.
            options = dataclasses.replace(options, campaign=False)
        try:
            tool = self._make_tool(slot.gpu)
            with Supervisor(tool, options) as supervisor:
                report = functools.partial(self._handle_outcome, slot.gpu)
                try:
                    supervisor.run_all(self._tasks(slot), report, self._retry)
                finally:
                    slot.vacate()
        except BaseException:
            self._leaving.set()
            raise

    def _next_file(self, slot: Slot) -> InputFile | None:
        """Wait until there is a file for the slot, or return None if the slot should end."""
        self._claims.end_work()
        while slot.spare and self._queued() and not self._ending:
            slot.stand_by(_SPARE_SECONDS)
        while not (self._ending or self._assignment.is_over(slot.gpu)):
            if file := self._assignment.take(slot.gpu) or self._claims.take():
                self._claims.begin_work()
                self._files[file.name] = file
                return file
            if not self._claims.available():
                break
            time.sleep(_IDLE_SECONDS)
        return None

    def _tasks(self, slot: Slot) -> Iterator[Task]:
        while file := self._next_file(slot):
            if not self._input_is_ready(file):
                logger.warning(
                    f"{file.name} [{self._stage}]: left out, since the stage before "
                    "has not finished it"
                )
                self._hold(file.name)
                continue
            if self._file_set.reuse:
                repair.copy_reused_summaries(self._file_set, file)
            self._account.slots = self._capacity()
            self._account.begin(file.name, size_of(file.path), slot.gpu)
            try:
                yield self._file_set.task(file, self._stage)
            finally:
                self._account.end(file.name)

    def _input_is_ready(self, file: InputFile) -> bool:
        """Say whether the stages that this one reads have products that this run accepts."""
        # A retry chose its files stage by stage.
        if not self._file_set.reads[self._stage] or self._retry is not None:
            return True
        redo = self._run.on_change == "redo"
        status = assess(self._file_set, file, self._file_set.settings_today() if redo else {})
        return status.is_ready(self._stage, redo)

    def _handle_outcome(self, gpu: str | None, task: Task, outcome: Outcome) -> None:
        file = self._files[task.name]
        self._for_escort.note_tried(task.name)
        if not isinstance(outcome, SpineboardError):
            attempts = outcome["attempts"]
            self._finish(file, all_here=bool(attempts) and attempts[0]["started"] >= self._began)
        elif isinstance(outcome, EscortWanted) and self._for_escort.expects(task.name):
            logger.info(f"{task.name} [{self._stage}]: waits for another file to bring an escort")
            self._for_escort.add(file, outcome)
            self._claims.put_largest_first()
            # When the tool fails on everything, every file waits.
            with contextlib.suppress(OSError):
                self._count_failure(task.name, outcome)
        elif self._assignment.hand_on(file, gpu, outcome):
            return
        elif isinstance(outcome, OtherNodeWanted) and self._for_other_node.add(task.name):
            logger.info(f"{task.name} [{self._stage}]: goes on with another node")
        else:
            self._give_up(task, outcome)

    def _finish(self, file: InputFile, all_here: bool) -> None:
        self._account.finished()
        self._brake.passed()
        try:
            self._file_set.write_sidecars(assess(self._file_set, file, {}).chain)
        except (OSError, SpineboardError) as error:
            logger.warning(f"{file.name} is finished, but its catalogue metadata is not: {error}")
        self._assignment.note_finished(file.name)
        # A file that was run only to gain an escort is left to its own job to settle.
        if file.name in self._claims.open:
            self.finished.add(file.name)
            self._claims.finish(file.name, self._cpus / self._capacity() if all_here else None)

    def _hold(self, name: str) -> None:
        if name in self._claims.open:
            self.held.add(name)
            self._claims.hold(name)

    def _give_up(self, task: Task, error: SpineboardError) -> None:
        """Hold a file, or end the job so that the file gets a second try, perhaps elsewhere."""
        name, may_pass = task.name, isinstance(error, TryAgain)
        # A retry's command reports refusals, and its own interruption.
        if self._retry is None or (may_pass and not self._stop.is_set()):
            logger.warning(str(error))
        if self._stop.is_set() and may_pass:
            return
        # A file that meets trouble in two jobs is held, or it would condemn every node.
        claim = self._claims.open.get(name)
        is_last_try = isinstance(error, OtherNodeWanted) or bool(claim and claim.is_second_try)
        is_unfit = isinstance(error, UnfitNode)
        # On a full disk the notes are lost, which costs only a repeated try.
        with contextlib.suppress(OSError):
            if is_unfit or (may_pass and not is_last_try):
                self._leave_after(name, error)
            else:
                try:
                    self._record_refusal(task, error)
                    self._count_failure(name, error)
                finally:
                    self._hold(name)

    def _leave_after(self, name: str, error: SpineboardError) -> None:
        self._leaving.set()
        self._claims.note_trouble(name)
        if error.blame == "node":
            self._run.note(BAD_NODES, error.stopped["node"])
        others = set(self._claims.open) - {name}
        self._brake.ended_job(name, error.stopped, bool(others or self._queued()))
        if not isinstance(error, UnfitNode):
            self._count_failure(name, error)

    def _record_refusal(self, task: Task, error: SpineboardError) -> None:
        """Save why a retry gave up, with the command for what only a remake can cure."""
        if self._retry is None:
            return
        message = str(error)
        if isinstance(error, UnlikeParts):
            commands = Commands(self._file_set)
            again = f"run the file's `{self._stage}` command with the new settings"
            if commands.is_campaign:
                remake = commands.snakemake(only=task.name, on_change="keep")
                again = f"see that the config has the new settings, and run `{remake}`"
            message = (
                f"{task.name}: the events cannot be folded back, and the output is as it was: "
                f"{error} To make it all again, delete {task.output}, then {again}."
            )
        path = self._run.folder / _REFUSALS / f"{note_name(f'{self._stage} {task.name}')}.json"
        stored.save(path, {"blame": error.blame, "message": message})

    def _count_failure(self, name: str, error: SpineboardError) -> None:
        claim = self._claims.open.get(name)
        self._brake.failed(name, error.stopped, bool(claim and claim.packed.failed_before))
