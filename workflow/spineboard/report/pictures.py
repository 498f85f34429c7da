"""Fetch pictures from reader processes, any of which may crash or hang."""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from spineboard.report.picture import Picture

OUT_OF_TIME = "the time for pictures ran out (see --picture-seconds)"
NOT_ASKED = "--picture-seconds was 0"
_HUNG = "reading its input file hung"
_MOST_READERS = 8
_HITS_EACH = (20, 20_000)


class Budget(NamedTuple):
    """What the pictures may cost. The events share `hits`, or what fits in `page_bytes`."""

    seconds: float = 300
    seconds_each: float = 30
    hits: int = 1_500_000
    page_bytes: int = 14_500_000


class PictureRequest(NamedTuple):
    """An entry, and the fingerprint that its file had when the entry was quarantined."""

    source: str
    fingerprint: str | None
    entry: int
    # The hits that a reduction kept.
    guilty: Sequence[int] = ()


class _Reader:
    """One process at a time, started when needed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: PictureRequest, most: int, seconds: float) -> Picture | str:
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", "spineboard.report.reader"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "HDF5_USE_FILE_LOCKING": "FALSE"},
        )
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(json.dumps([*request, most, seconds]).encode() + b"\n")
        line, deadline = b"", time.monotonic() + seconds
        while not line.endswith(b"\n"):
            ready, _, _ = select.select(
                [process.stdout], [], [], max(deadline - time.monotonic(), 0)
            )
            if not ready or not (piece := process.stdout.read(1 << 20)):
                self.close()
                return "the reader crashed on it" if ready else _HUNG
            line += piece
        answer: Picture | str = json.loads(line)
        return answer

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            assert process.stdin and process.stdout
            process.kill()
            process.stdin.close()
            process.stdout.close()
            # Not even SIGKILL ends a process that waits for a dead mount.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)


def fetch(requests: Sequence[PictureRequest], budget: Budget) -> list[Picture | str]:
    """Return a picture for each request, or why there is none. Earlier requests are read first."""
    answers: list[Picture | str] = [OUT_OF_TIME if budget.seconds else NOT_ASKED] * len(requests)
    if not requests:
        return answers
    fewest, most = _HITS_EACH
    most = min(max(budget.hits // len(requests), fewest), most)
    queue, hung = deque(enumerate(requests)), set[str]()
    deadline = time.monotonic() + budget.seconds

    def work() -> None:
        with contextlib.closing(_Reader()) as reader:
            while time.monotonic() < deadline:
                try:
                    index, request = queue.popleft()
                except IndexError:
                    return
                if request.source in hung:
                    answers[index] = _HUNG
                    continue
                answers[index] = reader.ask(request, most, budget.seconds_each)
                if answers[index] == _HUNG:
                    hung.add(request.source)

    # Starting a reader costs about as much as twenty pictures.
    readers = min(os.cpu_count() or 1, _MOST_READERS, 1 + len(requests) // 20)
    with ThreadPoolExecutor(readers) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(readers)]:
                worker.result()
        finally:
            queue.clear()
    return answers
