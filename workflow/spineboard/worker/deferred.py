"""A job's files that cannot go on yet: for want of an escort, or of another node's opinion."""

import contextlib
import threading
import time
from collections.abc import Callable

from spineboard.campaign.inputs import InputFile
from spineboard.core.fingerprint import size_of
from spineboard.core.host import node_name
from spineboard.runs.folder import ADOPT, BAD_NODES, Pack, Run, note_name
from spineboard.runs.queue import QueueState, WorkQueue
from spineboard.state import lease
from spineboard.supervisor.errors import EscortWanted

# How long a job that could come back waits on other processes, and any job between two of them.
PATIENCE_SECONDS, GAP_SECONDS = 600.0, 10.0
# Later submissions no longer leave to wait for the stage before.
_PATIENT_SUBMISSIONS = 3


def _referrals(stage: str, name: str) -> str:
    return f"referred/{stage}/{note_name(name)}"


def node_to_avoid(run: Run, pack: Pack) -> str | None:
    """Return the node that last asked for a second opinion of one of a pack's files."""
    if not (run.folder / "referred").exists():
        return None
    kinds = (_referrals(pack.stage, packed.file.name) for packed in pack.files)
    notes = [note for kind in kinds for note in run.notes(kind)]
    # A note is the time and the node.
    return max(notes).partition(" ")[2] if notes else None


class AwaitingOtherNode:
    """The files that go to another node with their job's next submission, once in a run."""

    def __init__(self, run: Run, stage: str, submission: int) -> None:
        self._run, self._stage = run, stage
        self._may_return = submission <= run.retries
        self.names: set[str] = set()

    def announce_this_node(self) -> None:
        """Let the run's other jobs know that this node exists."""
        if self._run.retries:
            with contextlib.suppress(OSError):
                self._run.note(f"nodes/{self._stage}", node_name())

    def is_possible(self, name: str) -> bool:
        """Say whether the file can be taken to another node that the run is known to have."""
        if not self._may_return or self._run.notes(_referrals(self._stage, name)):
            return False
        known = self._run.notes(f"nodes/{self._stage}") - self._run.notes(BAD_NODES)
        return bool(known - {node_name()})

    def add(self, name: str) -> bool:
        """Set the file aside for the next submission, unless it has had that chance."""
        if self._run.notes(_referrals(self._stage, name)):
            return False
        self.names.add(name)
        with contextlib.suppress(OSError):
            self._run.note(_referrals(self._stage, name), f"{time.time():.3f} {node_name()}")
        return True


class AwaitingEscort:
    """The files with no good event, which wait while the job runs others to gain an escort.

    When its own files are used up, the job runs those of other packs without claiming them. Their
    jobs then find them finished. So no allocation idles, and the order of the jobs does not matter.
    """

    def __init__(
        self, run: Run, stage: str, submission: int, is_ready: Callable[[InputFile], bool]
    ) -> None:
        self._run, self._stage, self._is_ready = run, stage, is_ready
        self._queue, self._lock = WorkQueue(run), threading.Lock()
        self._may_return = submission <= min(run.retries, _PATIENT_SUBMISSIONS)
        self._notes = f"no-escort/{stage}"
        self.files: dict[InputFile, EscortWanted] = {}
        # Files that have been through this job, were asked to wait, and are on their last try.
        self._tried: set[str] = set()
        self._expected: set[str] = set()
        self._released: set[str] = set()

    def _others(self) -> list[InputFile]:
        """Return the run's files that may still bring an escort."""
        run, others = self._run, []
        no_use = self._tried | run.notes(self._notes)
        no_use |= {file.name for file in run.read_list(ADOPT)}
        with self._lock:
            for queue in self._queue.refresh(run.pack_names(self._stage)):
                if self._queue.why_untried(queue.pack.name):
                    continue
                for number, packed in enumerate(queue.pack.files):
                    if queue.state(number) is not QueueState.HELD:
                        others.append(packed.file)
        return [file for file in others if file.name not in no_use]

    def escort_may_come(self, name: str, queued: bool) -> bool:
        """Say whether a file should wait. `queued` says that the job has other files to finish."""
        if name in self._released or self._run.retry is not None:
            return False
        if not self._run.file_set.kinds[self._stage].takes_escorts:
            return False
        if not (queued or any(file.name != name for file in self._others())):
            return False
        self._expected.add(name)
        return True

    def expects(self, name: str) -> bool:
        """Say whether a file cut its own search short, in order to wait."""
        return name in self._expected and name not in self._released

    def note_tried(self, name: str) -> None:
        """Note that this job has done what it can for a file."""
        self._tried.add(name)

    def add(self, file: InputFile, error: EscortWanted) -> None:
        """Keep a file for later."""
        with contextlib.suppress(OSError):
            self._run.note(self._notes, file.name)
        self.files[file] = error

    def release(self) -> dict[InputFile, EscortWanted]:
        """Let all the files go. They will not wait again."""
        files, self.files = self.files, {}
        self._released.update(file.name for file in files)
        return files

    def next_files(self, stop: threading.Event) -> list[InputFile]:
        """Return what to run when the queue is empty, or nothing if the job should come back."""
        began = active = time.monotonic()
        while not any(error.can_borrow() for error in self.files.values()):
            others, now = self._others(), time.monotonic()
            free = [file for file in others if not self._is_running(file)]
            # Sparse events are small, so the largest input is the likeliest to have a good one.
            for file in sorted(free, key=self._input_size)[::-1]:
                if self._is_ready(file):
                    self._tried.add(file.name)
                    return [file]
            if len(free) < len(others):
                active = now
            is_idle = now - active > GAP_SECONDS
            if others and self._may_return and (is_idle or now - began > PATIENCE_SECONDS):
                return []
            if is_idle or not others:
                break
            if stop.wait(1):
                return []
        return list(self.release())

    def _input_size(self, file: InputFile) -> int:
        return size_of(self._run.file_set.task(file, self._stage).source)

    def _is_running(self, file: InputFile) -> bool:
        return any(lease.is_held(paths.state) for paths in self._run.file_set.stage_paths(file))
