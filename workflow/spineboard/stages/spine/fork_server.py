"""The supervisor's end of the talk with the shim. shim/protocol.py describes it."""

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from spineboard.core.fingerprint import Stamp, stamp
from spineboard.process import threads
from spineboard.process.attempt import Attempt, Ending
from spineboard.process.follow import STOP_SECONDS, Process
from spineboard.stages.spine.shim import protocol


class ForkServer:
    """One launch of SPINE under the shim, which keeps SPINE's imports and forks a worker from them.

    The worker carries out the orders. The server outlives the worker's crashes, and the worker may
    outlive its file.
    """

    def __init__(
        self, process: Process, request: str, loaded: "LoadedFiles", mounts: Sequence[Path]
    ) -> None:
        """`request` is the stage's at the launch, and `mounts` are the folders it was given."""
        self.process, self.request, self.loaded, self.mounts = process, request, loaded, mounts
        # The sizes of the thread pools that it was launched with.
        self.threads = threads.variables()
        # The worker's memory after its first file.
        self.first_memory: int | None = None
        self._has_worker = self._is_closed = False

    @property
    def alive(self) -> bool:
        """Whether it can take an order."""
        return not self._is_closed and self.process.alive

    @property
    def warm(self) -> bool:
        """Whether a worker is waiting for an order."""
        return self._has_worker and self.alive

    def order(self, attempt: Attempt, do: str, **fields: object) -> Ending:
        """Give an order, and follow it to its end."""
        path = attempt.progress.with_suffix(".order")
        path.write_text(json.dumps({"do": do, "progress": str(attempt.progress), **fields}))
        self.process.send(json.dumps(str(path)).encode())
        stop_file = Path(f"{attempt.progress}{protocol.STOP_SUFFIX}")
        # The other orders have no work to save, so a stop need not wait for them.
        on_stop = stop_file.touch if do in ("run", "close") else None
        ending = self.process.follow(attempt, _read_marker, on_stop)
        attempt.poll()
        self._has_worker = not ending.over or ending.survived
        if self._has_worker:
            return ending
        self.first_memory = None
        if not self.process.alive:
            self.close()
        # The shim never exits in the middle of an order, so even status 0 is a failure.
        return replace(ending, failed=True)

    def end_worker(self) -> None:
        """Ask the worker to quit. If it does not, end the server too."""
        if self.warm:
            self.process.send(json.dumps(protocol.QUIT).encode())
            if not _has_ended(self.process.collect(STOP_SECONDS, until=_has_ended)):
                self.close()
        self._has_worker, self.first_memory = False, None

    def close(self) -> None:
        """Kill the server and its worker."""
        self.process.close()
        self._is_closed = True


def _has_ended(output: bytes) -> bool:
    return protocol.ENDED.encode() in output and output.endswith(b"\n")


def _read_marker(line: bytes) -> Ending | None:
    if line.startswith(protocol.WAITING.encode()):
        return Ending()
    if line.startswith(protocol.SURVIVED.encode()):
        return Ending(over=True, failed=True, status=1, survived=True)
    if line.startswith(protocol.ENDED.encode()):
        return Ending(over=True, status=int(line.removeprefix(protocol.ENDED.encode())))
    return None


class LoadedFiles:
    """The files that a running SPINE has read once, and would not see an edit of."""

    def __init__(self, top: str, digest: Callable[[bytes], str], launched: float) -> None:
        self._top, self._digest, self._launched = Path(top).resolve(), digest, launched
        self.includes: dict[str, str] | None = None
        self._texts: dict[str, bytes] = {}
        self._stamps: dict[str, Stamp | None] = {}

    def note_includes(self, texts: Mapping[str, str]) -> None:
        """Take in what the shim saw SPINE read, less the files that only its container has."""
        for name, seen in texts.items():
            path, text = Path(name), seen.encode("latin-1")
            with contextlib.suppress(OSError):
                # Other text that is older than the launch is another file at the same path.
                same_file = path.read_bytes() == text or path.stat().st_ctime >= self._launched
                if same_file and path.resolve() != self._top:
                    self._texts[name] = text
        self.includes = {name: self._digest(text) for name, text in self._texts.items()}

    def note_files(self, paths: Iterable[str]) -> None:
        """Call it when a fresh process has loaded them: weights, tables and the user's modules."""
        # The server may have imported a module long before, so the first sight of each stands.
        self._stamps = {path: stamp(path) for path in paths} | self._stamps

    @property
    def changed(self) -> bool:
        """Whether any of them may be different now."""
        try:
            if any(Path(name).read_bytes() != text for name, text in self._texts.items()):
                return True
        except OSError:
            return True
        return any(stamp(path) != before for path, before in self._stamps.items())
