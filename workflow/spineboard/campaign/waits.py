"""The record of a tripped brake, which later runs heed. A stage has at most one.

Which files and stages are held, and until when. Planning and `status` both ask here.
"""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, look
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.config import OnChange
from spineboard.core import stored
from spineboard.core.errors import BY_BLAME, FileError, Interrupted
from spineboard.core.records import Stopped
from spineboard.state.stage_status import StageStatus, State
from spineboard.state.tracked_files import stamp_of_outputs
from spineboard.supervisor.holds import Holds, Wait


class Tripped(TypedDict):
    """A brake lasts while the `files` that tripped it are as they were."""

    format: int
    why: str
    blame: str
    files: list[str]
    # The failures that counted towards `brake_after`, or None if one failure ended a whole job.
    count: int | None
    # When it tripped, and when a file last failed under it.
    since: float
    time: float


def _path(subject: FileSet, stage: str) -> Path:
    return subject.state_root / f"brake-{stage}.json"


def read(subject: FileSet, stage: str) -> Tripped | None:
    """Return a stage's record. `Waits` says whether it still holds."""
    return stored.load_cache(_path(subject, stage), Tripped)


def write(subject: FileSet, stage: str, tripped: Tripped) -> None:
    """Replace a stage's record."""
    stored.save(_path(subject, stage), tripped)


def release(subject: FileSet, stage: str) -> None:
    """Remove a stage's record, if it has one."""
    _path(subject, stage).unlink(missing_ok=True)


# A stage, and the blame and signature of the failures there.
Fault = tuple[str, str, str]


class Braked(NamedTuple):
    """A stage at which no file is started."""

    why: str
    wait: Wait


def _stopped(standing: StageStatus) -> Stopped | None:
    return standing.summary["stopped"] if standing.summary else None


def stopped_at(standing: StageStatus) -> float:
    """Return when a run last gave up on the file at this stage, or 0."""
    return stopped["time"] if (stopped := _stopped(standing)) else 0


class Waits:
    """Compares each stop with the settings as they are when it first looks at them."""

    def __init__(self, subject: FileSet, on_change: OnChange | None = None) -> None:
        self._subject, self._holds = subject, dict[str, Holds]()
        self._options = subject.options()
        if isinstance(subject, CampaignLayout) and on_change:
            self._options = subject.options(on_change=on_change)

    def _of_stage(self, standing: StageStatus) -> Holds:
        place = standing.place
        if place.stage not in self._holds:
            self._holds[place.stage] = Holds(self._subject.stage_for(place), self._options)
        return self._holds[place.stage]

    def _is_unchanged(self, file: InputFile, standing: StageStatus, stopped: Stopped) -> bool:
        place, source_stamp = standing.place, standing.facts.source_stamp
        # Only a config says what the next run's settings will be.
        known, raised = isinstance(self._subject, CampaignLayout), self._subject.raised_limit(file)
        holds, outputs = self._of_stage(standing), stamp_of_outputs(place)
        return not holds.news(stopped, place.source, source_stamp, outputs, raised, known)

    def _own(self, file: InputFile, standing: StageStatus) -> Wait | None:
        """Return what a file's own failure makes it wait for, at a stage that it needs."""
        if standing.is_foreign:
            return Wait("change") if standing.state is State.FAILED else None
        stopped = _stopped(standing)
        if not stopped or "hold" not in stopped or not self._is_unchanged(file, standing, stopped):
            return None
        return self._of_stage(standing).wait(stopped)

    def _still_braked(self, stage: str, tripped: Tripped) -> Braked | None:
        subject, names, holds = self._subject, set(tripped["files"]), None
        if tripped["count"] is not None and tripped["count"] < subject.brake_after:
            return None
        if len(files := [file for file in subject.files() if file.name in names]) < len(names):
            return None
        for file in files:
            standing = look(subject, file, {}).at(stage)
            assert standing is not None
            stopped = _stopped(standing)
            if stopped and stopped["blame"] != Interrupted.blame:
                if not self._is_unchanged(file, standing, stopped):
                    return None
                holds = self._of_stage(standing)
            elif standing.state is not State.PARTIAL:
                return None
        if holds is None:
            return None
        if issubclass(BY_BLAME[tripped["blame"]], FileError):
            return Braked(tripped["why"], Wait("change"))
        return Braked(tripped["why"], holds.pause(tripped["since"], tripped["time"]))

    @cached_property
    def brakes(self) -> dict[str, Braked]:
        """The stages whose brakes still hold."""
        found = {}
        for stage in self._subject.stages:
            tripped = read(self._subject, stage)
            if tripped and (braked := self._still_braked(stage, tripped)):
                found[stage] = braked
        return found

    def of(self, file: InputFile, standing: StageStatus) -> Wait | None:
        """Return what a file waits for at a stage that it needs, be it for its stage's brake."""
        own, braked = self._own(file, standing), self.brakes.get(standing.place.stage)
        if not braked or standing.is_foreign or (own and own.until != "time"):
            return own
        return braked.wait

    def at_each_stage(self, found: FileStatus, redo: bool) -> dict[str, Wait]:
        """Return what a file waits for at each stage that it needs, where it waits at all."""
        if not (self.brakes or any(map(_stopped, found.chain))):
            return {}
        waits = {s.place.stage: self.of(found.file, s) for s in found.could_start(redo)}
        for each in found.needed(redo):
            # Its input is yet to be made, so its own last failure says nothing.
            if (braked := self.brakes.get(each.place.stage)) and not each.is_foreign:
                waits.setdefault(each.place.stage, braked.wait)
        return {stage: wait for stage, wait in waits.items() if wait}

    def fault_of(self, standing: StageStatus) -> Fault:
        """Return what the files have in common that share a pause. It ends for all at once."""
        stage, stopped = standing.place.stage, _stopped(standing)
        if stage in self.brakes or not stopped:
            return stage, "", ""
        failure = stopped["failure"]
        return stage, stopped["blame"], failure["signature"] if failure else ""
