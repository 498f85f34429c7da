"""A job's files that cannot go on yet: for want of an escort, or of another node's opinion."""

import contextlib
import threading
import time
from collections.abc import Callable
from functools import cached_property

from spineboard.campaign.layout import InputFile
from spineboard.core.fingerprint import size_of
from spineboard.core.host import node_name
from spineboard.runs.folder import ADOPT, BAD_NODES, Run, note_name
from spineboard.state import lease
from spineboard.supervisor.errors import EscortWanted

# How long a job that could come back waits on other processes, and any job between two of them.
PATIENCE_SECONDS, GAP_SECONDS = 600.0, 10.0
# Later submissions no longer leave to wait for the stage before.
_PATIENT_SUBMISSIONS = 3


def node_to_avoid(run: Run, stage: str, pack: str) -> str | None:
    """Return the node that last asked for a second opinion of one of a pack's files."""
    files = run.manifest(pack).files if (run.folder / "referred").exists() else []
    notes = [note for file in files for note in run.notes(_referrals(stage, file.name))]
    return max(notes).partition(" ")[2] if notes else None


def _referrals(stage: str, name: str) -> str:
    return f"referred/{stage}/{note_name(name)}"


class Referrals:
    """A file goes to another node with its job's next submission, once in a run."""

    def __init__(self, run: Run, stage: str, submission: int) -> None:
        self._run, self._stage = run, stage
        self._may_return = submission <= run.retries
        self.names: set[str] = set()

    def arrive(self) -> None:
        """Tell the run's other jobs that this node exists."""
        if self._run.retries:
            with contextlib.suppress(OSError):
                self._run.note(f"nodes/{self._stage}", node_name())

    def other_node(self, name: str) -> bool:
        """Say whether the file can be taken to another node that the run is known to have."""
        if not self._may_return or self._run.notes(_referrals(self._stage, name)):
            return False
        known = self._run.notes(f"nodes/{self._stage}") - self._run.notes(BAD_NODES)
        return bool(known - {node_name()})

    def refer(self, name: str) -> bool:
        """Set the file aside for the next submission, unless it has had that chance."""
        if self._run.notes(_referrals(self._stage, name)):
            return False
        self.names.add(name)
        with contextlib.suppress(OSError):
            self._run.note(_referrals(self._stage, name), f"{time.time():.3f} {node_name()}")
        return True


class WaitingRoom:
    """Files with no good event wait here, while the job runs others to gain an escort.

    When its own files are used up it takes those of other packs, whose jobs then find them
    finished. So no allocation idles, and the order of the jobs does not matter.
    """

    def __init__(
        self, run: Run, stage: str, submission: int, is_ready: Callable[[InputFile], bool]
    ) -> None:
        self._run, self._stage, self._is_ready = run, stage, is_ready
        self._may_return = submission <= min(run.retries, _PATIENT_SUBMISSIONS)
        self._notes = f"no-escort/{stage}"
        self.files: dict[InputFile, EscortWanted] = {}
        # Files that have been through this job, were told to wait, and are on their last try.
        self._seen: set[str] = set()
        self._expected: set[str] = set()
        self._called: set[str] = set()

    @cached_property
    def _of_the_run(self) -> list[InputFile]:
        run = self._run
        names = run.manifest_names()
        packs = (run.manifest(name) for name in names if name.startswith(f"{self._stage}-"))
        unchecked = set(run.manifest(ADOPT).files) if ADOPT in names else set()
        return [f for pack in filter(run.may_try, packs) for f in pack.files if f not in unchecked]

    def _others(self) -> list[InputFile]:
        """Return the run's files that may still bring an escort."""
        run, stages = self._run, self._run.subject.stages
        held = (run.notes(f"held/{stage}") for stage in stages[: stages.index(self._stage) + 1])
        out = self._seen.union(run.notes(self._notes), *held)
        return [file for file in self._of_the_run if file.name not in out]

    def escort_may_come(self, name: str, queued: bool) -> bool:
        """Say whether a file should wait. `queued` says that the job has other files to finish."""
        if name in self._called or self._run.retry is not None:
            return False
        possible = queued or any(file.name != name for file in self._others())
        if waits := possible and self._run.subject.kinds[self._stage].takes_escorts:
            self._expected.add(name)
        return waits

    def takes(self, name: str) -> bool:
        """Say whether a file cut its own search short, in order to wait."""
        return name in self._expected and name not in self._called

    def passed_through(self, name: str) -> None:
        """Note that this job has done what it can for a file."""
        self._seen.add(name)

    def admit(self, file: InputFile, error: EscortWanted) -> None:
        """Keep a file for later."""
        with contextlib.suppress(OSError):
            self._run.note(self._notes, file.name)
        self.files[file] = error

    def promise(self, file: InputFile) -> int:
        """Rank a file by the size of its input, since sparse events are small."""
        return size_of(self._run.subject.task(file, self._stage).source)

    def empty(self) -> dict[InputFile, EscortWanted]:
        """Let all the files go. They will not wait again."""
        files, self.files = self.files, {}
        self._called.update(file.name for file in files)
        return files

    def next_files(self, stop: threading.Event) -> list[InputFile]:
        """Return what to run when the queue is empty, or nothing if the job should come back."""
        began = active = time.monotonic()
        while not any(error.can_borrow() for error in self.files.values()):
            others, now = self._others(), time.monotonic()
            free = [file for file in others if not self._is_busy(file)]
            if guest := next(filter(self._is_ready, sorted(free, key=self.promise)[::-1]), None):
                self._seen.add(guest.name)
                return [guest]
            active = now if len(free) < len(others) else active
            idle = now - active > GAP_SECONDS
            if others and self._may_return and (idle or now - began > PATIENCE_SECONDS):
                return []
            if idle or not others:
                break
            if stop.wait(1):
                return []
        return list(self.empty())

    def _is_busy(self, file: InputFile) -> bool:
        return any(lease.is_held(place.state) for place in self._run.subject.places(file))
