"""Which files and stages are held, and until when. Planning and `status` both ask `Waits`.

A file is held by its own last failure, as `supervisor.holds` decides, or by its stage's brake. A
tripped brake leaves a record, at most one for each stage, so that later runs heed it.
"""

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assess
from spineboard.campaign.inputs import InputFile
from spineboard.config import OnChange
from spineboard.core import stored
from spineboard.core.errors import BY_BLAME, FileError, Interrupted
from spineboard.core.records import Stopped
from spineboard.state.stage_status import StageStatus, State
from spineboard.supervisor.holds import HoldPolicy, Wait


class Tripped(TypedDict):
    """The record of a brake. It lasts while the `files` that tripped it are as they were."""

    format: int
    why: str
    blame: str
    files: list[str]
    # The failures that counted towards `brake_after`, or None if one failure ended a whole job.
    count: int | None
    # When it tripped, and when a file last failed under it.
    since: float
    time: float


def _path(file_set: FileSet, stage: str) -> Path:
    return file_set.state_root / f"brake-{stage}.json"


def read(file_set: FileSet, stage: str) -> Tripped | None:
    """Return a stage's record. `Waits` says whether it still holds."""
    return stored.load_cache(_path(file_set, stage), Tripped)


def write(file_set: FileSet, stage: str, tripped: Tripped) -> None:
    """Replace a stage's record."""
    stored.save(_path(file_set, stage), tripped)


def release(file_set: FileSet, stage: str) -> None:
    """Remove a stage's record, if it has one."""
    _path(file_set, stage).unlink(missing_ok=True)


# A stage, and the blame and signature of the failures there.
Fault = tuple[str, str, str]


class Braked(NamedTuple):
    """A stage at which no file is started."""

    why: str
    wait: Wait


def _stopped(step: StageStatus) -> Stopped | None:
    return step.summary["stopped"] if step.summary else None


def stopped_at(step: StageStatus) -> float:
    """Return when a run last gave up on the file at this stage, or 0."""
    return stopped["time"] if (stopped := _stopped(step)) else 0


class Waits:
    """Says what a file waits for, by the settings as they are when it first looks at them."""

    def __init__(self, file_set: FileSet, on_change: OnChange | None = None) -> None:
        self._file_set, self._holds = file_set, dict[str, HoldPolicy]()
        self._options = file_set.options()
        if file_set.config and on_change:
            self._options = dataclasses.replace(self._options, on_change=on_change)

    def _of_stage(self, step: StageStatus) -> HoldPolicy:
        paths = step.paths
        if paths.stage not in self._holds:
            self._holds[paths.stage] = HoldPolicy(self._file_set.stage_for(paths), self._options)
        return self._holds[paths.stage]

    def _is_unchanged(self, file: InputFile, step: StageStatus, stopped: Stopped) -> bool:
        # Only a config says what the next run's settings will be.
        has_config = self._file_set.config is not None
        inputs, raised = step.facts.source_stamp, self._file_set.raised_limit(file)
        return not self._of_stage(step).has_changed(stopped, step.paths, inputs, raised, has_config)

    def _own(self, file: InputFile, step: StageStatus) -> Wait | None:
        """Return what a file's own failure makes it wait for, at a stage that it needs."""
        if step.is_refused_reuse and self._options.on_change == "redo":
            return None
        if step.is_foreign:
            return Wait("change") if step.state is State.FAILED else None
        stopped = _stopped(step)
        if not stopped or "hold" not in stopped or not self._is_unchanged(file, step, stopped):
            return None
        return self._of_stage(step).wait(stopped)

    def _still_braked(self, stage: str, tripped: Tripped) -> Braked | None:
        file_set, names, holds = self._file_set, set(tripped["files"]), None
        if tripped["count"] is not None and tripped["count"] < file_set.brake_after:
            return None
        files = [file for file in file_set.files() if file.name in names]
        if len(files) < len(names):
            return None
        for file in files:
            step = assess(file_set, file, {}).at(stage)
            assert step is not None
            stopped = _stopped(step)
            if stopped and stopped["blame"] != Interrupted.blame:
                if not self._is_unchanged(file, step, stopped):
                    return None
                holds = self._of_stage(step)
            elif step.state is not State.PARTIAL:
                return None
        if holds is None:
            return None
        if issubclass(BY_BLAME[tripped["blame"]], FileError):
            return Braked(tripped["why"], Wait("change"))
        return Braked(tripped["why"], holds.pause(tripped["since"], tripped["time"]))

    @cached_property
    def brakes(self) -> dict[str, Braked]:
        """The stages whose brakes still hold."""
        brakes = {}
        for stage in self._file_set.stages:
            tripped = read(self._file_set, stage)
            if tripped and (braked := self._still_braked(stage, tripped)):
                brakes[stage] = braked
        return brakes

    def of(self, file: InputFile, step: StageStatus) -> Wait | None:
        """Return what a file waits for at a stage that it needs, be it for its stage's brake."""
        own, braked = self._own(file, step), self.brakes.get(step.stage)
        if not braked or step.is_foreign or (own and own.until != "time"):
            return own
        return braked.wait

    def at_each_stage(self, status: FileStatus, redo: bool) -> dict[str, Wait]:
        """Return what a file waits for at each stage that it needs, where it waits at all."""
        if not (self.brakes or any(map(_stopped, status.chain))):
            return {}
        waits = {step.stage: self.of(status.file, step) for step in status.could_start(redo)}
        for step in status.needed(redo):
            # Its input is yet to be made, so its own last failure says nothing.
            if (braked := self.brakes.get(step.stage)) and not step.is_foreign:
                waits.setdefault(step.stage, braked.wait)
        return {stage: wait for stage, wait in waits.items() if wait}

    def fault_of(self, step: StageStatus) -> Fault:
        """Return what the files have in common that share a pause. It ends for all at once."""
        stage, stopped = step.stage, _stopped(step)
        if stage in self.brakes or not stopped:
            return stage, "", ""
        failure = stopped["failure"]
        return stage, stopped["blame"], failure["signature"] if failure else ""
