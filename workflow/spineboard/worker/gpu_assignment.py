"""Which GPU of a node takes which file, and when a file's failure is held against its GPU."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterable

from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import NodeFault, SetupError, SpineboardError
from spineboard.node.health import GpuHealth
from spineboard.supervisor.errors import OtherGpuWanted, OtherNodeWanted

logger = logging.getLogger(__name__)

# Far more than second opinions need. It only makes sure that a job ends.
MOST_MOVES = 64


class GpuAssignment:
    """The files that this node has begun and must run again, each for a GPU that suits it."""

    def __init__(self, gpus: GpuHealth) -> None:
        self._gpus, self._lock = gpus, threading.Lock()
        self.files: deque[InputFile] = deque()
        # The GPU that each file has just left.
        self._left: dict[str, str] = {}
        self._moves: Counter[str] = Counter()
        self._set_up_fails_everywhere = False
        # Whether a GPU has come back, so that the slots should end and be laid out anew.
        self._regrouping = False

    def add(self, files: Iterable[InputFile]) -> None:
        """Queue files for any GPU, between two rounds."""
        self.files.extend(files)

    def begin_round(self) -> list[str]:
        """Return the GPUs to lay slots out on. The first of them may take the first file."""
        self._regrouping = False
        if not self.files:
            return self._gpus.in_use
        return sorted(self._gpus.in_use, key=lambda gpu: not self._suits(self.files[0], gpu))

    def is_over(self, gpu: str | None) -> bool:
        """Say whether the slots on this GPU should end."""
        return self._regrouping or gpu in self._gpus.retired

    def _suits(self, file: InputFile, gpu: str | None) -> bool:
        return self._left.get(file.name, "") != gpu or not self._gpus.others(gpu)

    def take(self, gpu: str | None) -> InputFile | None:
        """Return the next file for a slot on this GPU, if there is one."""
        with self._lock:
            if self.is_over(gpu):
                return None
            file = next((file for file in self.files if self._suits(file, gpu)), None)
            if file:
                self.files.remove(file)
            return file

    def note_finished(self, name: str) -> None:
        """Note that a file has finished, so it was not the cause of what failed before."""
        with self._lock:
            self._gpus.note_finished(name)

    def hand_on(self, file: InputFile, gpu: str | None, error: SpineboardError) -> bool:
        """Queue a file for another GPU if that may help, and say whether it was."""
        # A GPU on which the tool cannot start may well read as a fault of the set-up.
        set_up = isinstance(error, SetupError) and error.stopped["failure"] is not None
        if gpu is None or not (set_up or isinstance(error, NodeFault)):
            return False
        with self._lock:
            self._moves[file.name] += 1
            if isinstance(error, OtherNodeWanted) or self._moves[file.name] > MOST_MOVES:
                self._regrouping |= self._gpus.bring_back(file.name)
                return False
            if set_up and self._set_up_fails_everywhere:
                return False
            if not isinstance(error, OtherGpuWanted):
                if not self._gpus.others(gpu):
                    self._set_up_fails_everywhere |= set_up
                    self._regrouping |= self._gpus.bring_back()
                    return False
                self._gpus.retire(gpu, file.name, error.problem)
            self._left[file.name] = gpu
            self.files.appendleft(file)
        logger.info(f"{file.name} goes on with another GPU")
        return True
