"""Which GPU of a node takes which file, and when a file's failure is held against its GPU."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterable

from spineboard.campaign.layout import InputFile
from spineboard.core.errors import NodeFault, SetupError, SpineboardError
from spineboard.core.host import node_name
from spineboard.node.health import GpuHealth
from spineboard.supervisor.errors import OtherGpuWanted, OtherNodeWanted

logger = logging.getLogger(__name__)

# Far more than second opinions need. It only makes sure that a job ends.
MOST_MOVES = 64


class GpuAssignment:
    """Holds the files that this node has begun and must run again, each for a GPU that suits it.

    A GPU is retired as soon as one file fails on it in a way that blames the hardware. It is known
    to be `bad` once that file has finished on another. If it fails there too, the GPU is back.
    """

    def __init__(self, gpus: GpuHealth) -> None:
        self._gpus, self._lock = gpus, threading.Lock()
        self.files: deque[InputFile] = deque()
        # The GPU that each file has just left, and those that were retired because of it.
        self._left: dict[str, str] = {}
        self._accused: dict[str, set[str]] = {}
        self._moves: Counter[str] = Counter()
        self._set_up_fails_everywhere = False
        # Whether a GPU has come back, so that the slots should end and be laid out anew.
        self._regrouping = False
        self.bad: set[str] = set()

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
            self.bad |= self._accused.pop(name, set()) & self._gpus.retired

    def hand_on(self, file: InputFile, gpu: str | None, error: SpineboardError) -> bool:
        """Queue a file for another GPU if that may help, and say whether it was."""
        # A GPU on which the tool cannot start may well read as a fault of the set-up.
        set_up = isinstance(error, SetupError) and error.stopped["failure"] is not None
        if gpu is None or not (set_up or isinstance(error, NodeFault)):
            return False
        with self._lock:
            self._moves[file.name] += 1
            if isinstance(error, OtherNodeWanted) or self._moves[file.name] > MOST_MOVES:
                self._bring_back(self._accused.pop(file.name, set()))
                return False
            if set_up and self._set_up_fails_everywhere:
                return False
            if not isinstance(error, OtherGpuWanted):
                if not self._gpus.others(gpu):
                    self._set_up_fails_everywhere |= set_up
                    self._bring_back(self._gpus.retired)
                    return False
                self._retire(gpu, file.name, error)
            self._left[file.name] = gpu
            self.files.appendleft(file)
        logger.info(f"{file.name} goes on with another GPU")
        return True

    def _retire(self, gpu: str, name: str, error: SpineboardError) -> None:
        self._accused.setdefault(name, set()).add(gpu)
        if gpu not in self._gpus.retired:
            self._gpus.retired.add(gpu)
            logger.warning(
                f"GPU {gpu} of {node_name()} is retired, and the others go on. {error.problem}"
            )

    def _bring_back(self, gpus: set[str]) -> None:
        if back := (gpus & self._gpus.retired) - self.bad:
            self._gpus.retired -= back
            self._regrouping = True
            logger.warning(
                f"GPU {', '.join(sorted(back))} no longer counts as bad, since another fails too"
            )
