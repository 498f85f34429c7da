"""A job's queue: which GPU takes which file, and when a GPU's failure is held against it."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable

from spineboard.campaign.layout import InputFile
from spineboard.core.errors import NodeFault, SetupError, SpineboardError
from spineboard.core.host import node_name
from spineboard.node.health import GpuHealth
from spineboard.supervisor.errors import OtherGpuWanted, OtherNodeWanted

logger = logging.getLogger(__name__)

# Far more than second opinions need. It only makes sure that a job ends.
MOST_MOVES = 64


class Dispatch:
    """A GPU is retired on one file's word, and is known to be bad once that file has finished."""

    def __init__(self, files: Iterable[InputFile], gpus: GpuHealth) -> None:
        self._queue, self._gpus = deque(files), gpus
        self._lock = threading.Lock()
        # The GPU that each file has just left, and those that were retired on its word.
        self._left: dict[str, str] = {}
        self._accused: dict[str, set[str]] = {}
        self._moves: Counter[str] = Counter()
        self._set_up_fails_everywhere = False
        # Whether a GPU has come back, so that the slots should end and be laid out anew.
        self._regrouping = False
        self.bad: set[str] = set()

    def __len__(self) -> int:
        return len(self._queue)

    def extend(self, files: Iterable[InputFile]) -> None:
        """Queue more files, between two rounds."""
        self._queue.extend(files)

    def put_first(self, rank: Callable[[InputFile], int]) -> None:
        """Let the file of the highest rank go next."""
        with self._lock:
            if best := max(self._queue, key=rank, default=None):
                self._queue.remove(best)
                self._queue.appendleft(best)

    def begin_round(self) -> list[str]:
        """Return the GPUs to lay slots out on. The first of them may take the first file."""
        self._regrouping = False
        if not self._queue:
            return self._gpus.in_use
        return sorted(self._gpus.in_use, key=lambda gpu: not self._suits(self._queue[0], gpu))

    def _is_over(self, gpu: str | None) -> bool:
        return self._regrouping or gpu in self._gpus.retired

    def _suits(self, file: InputFile, gpu: str | None) -> bool:
        return self._left.get(file.name, "") != gpu or not self._gpus.others(gpu)

    def take(self, gpu: str | None) -> InputFile | None:
        """Return the next file for a slot on this GPU, or None if the slot should end."""
        with self._lock:
            if self._is_over(gpu):
                return None
            file = next((file for file in self._queue if self._suits(file, gpu)), None)
            if file:
                self._queue.remove(file)
            return file

    def rest(self) -> None:
        """Note that the calling slot has no file."""

    def held(self, name: str) -> None:
        """Note that the run has given up on a file."""

    def close(self) -> None:
        """Let other jobs have the files that are neither finished nor held."""

    def finished(self, name: str, cpus: float | None = None) -> None:
        """Note that a file has finished, so it was not the cause of what failed before.

        `cpus` is its slot's share, if all of its work was done here.
        """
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
                self._take_back(self._accused.pop(file.name, set()))
                return False
            if set_up and self._set_up_fails_everywhere:
                return False
            if not isinstance(error, OtherGpuWanted):
                if not self._gpus.others(gpu):
                    self._set_up_fails_everywhere |= set_up
                    self._take_back(self._gpus.retired)
                    return False
                self._retire(gpu, file.name, error)
            self._left[file.name] = gpu
            self._queue.appendleft(file)
        logger.info(f"{file.name} goes on with another GPU")
        return True

    def _retire(self, gpu: str, name: str, error: SpineboardError) -> None:
        self._accused.setdefault(name, set()).add(gpu)
        if gpu not in self._gpus.retired:
            self._gpus.retired.add(gpu)
            cause = str(error).partition(" Finished work is kept.")[0]
            logger.warning(f"GPU {gpu} of {node_name()} is retired, and the others go on. {cause}")

    def _take_back(self, gpus: set[str]) -> None:
        if back := (gpus & self._gpus.retired) - self.bad:
            self._gpus.retired -= back
            self._regrouping = True
            logger.warning(
                f"GPU {', '.join(sorted(back))} no longer counts as bad, since another fails too"
            )
