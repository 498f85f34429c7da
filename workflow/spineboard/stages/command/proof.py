"""Decide whether the outputs of a command that crashed are whole, so that it crashed only at exit.

Only the stage's `check` can show that, and a weak one passes a torn output too. So the check is
put to the test: it must pass the outputs, and reject what a slightly earlier crash would have left.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from spineboard.core import durable
from spineboard.diagnosis import Diagnosis
from spineboard.stage.added import fault

# The statuses of a check that has run. With higher ones a shell says that it could not, or crashed.
SAYS_NO = range(1, 126)
_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class OutputCheck:
    """A stage's `check`, ready to run on the outputs as they lie."""

    # It takes the value of {count}, and gives None if the check could not say.
    verdict: Callable[[int], bool | None]
    events: int
    of_range: bool
    reads_input: bool

    def rejects(self, more_events: int = 0) -> bool:
        """Run it, and say whether it says no."""
        return self.verdict(self.events + more_events) is False


def is_crash(found: Diagnosis, status: int | None) -> bool:
    """Say whether a command died or hung. One that chose to exit with an error is believed."""
    if found.blame in ("storage", "node", "scheduler", "input_file"):
        return False
    return status is None or bool(found.signal) or found.kind in ("native_crash", "hang")


def _stamps(files: Mapping[str, Path]) -> list[tuple[int, int]]:
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files.values())]


def _ends(path: Path) -> tuple[bytes, bytes]:
    with path.open("rb") as stream:
        head = stream.read(_SAMPLE_BYTES)
        stream.seek(max(0, path.stat().st_size - _SAMPLE_BYTES))
        return head, stream.read()


@contextlib.contextmanager
def _cut(path: Path, size: int) -> Iterator[None]:
    """Put a shorter copy in the file's place for a while, since a check may look beside it too."""
    whole = path.rename(durable.temporary_beside(path))
    try:
        shutil.copyfile(whole, path)
        os.truncate(path, size)
        yield
    finally:
        whole.replace(path)


def _notices_a_tear(path: Path, check: OutputCheck, counts: bool, is_only_output: bool) -> bool:
    size, (head, tail) = path.stat().st_size, _ends(path)
    is_text = b"\0" not in head + tail
    if counts and is_only_output and is_text and tail.endswith(b"\n"):
        return True
    if not is_text:
        # A ROOT or HDF5 file that lacks events may open, so the check must know how many are due.
        knows_the_number = counts if check.of_range else check.reads_input
        if not knows_the_number:
            return False
        shorter = size // 2
    elif tail.endswith(b"\n") and (line_end := tail.rfind(b"\n", 0, -1)) >= 0:
        shorter = size - len(tail) + line_end + 1
    elif check.of_range and not counts:
        # The one line may be a heading.
        return False
    else:
        shorter = max(1, size - 2)
    with _cut(path, shorter):
        return shorter < size and check.rejects()


def why_not_whole(files: Mapping[str, Path], check: OutputCheck) -> str | None:
    """Say why the files are not shown to be whole, or None if they are. Kill the writers first."""
    if problem := fault(files):
        return problem
    before = _stamps(files)
    if not check.verdict(check.events):
        return "the outputs failed `check`"
    counts = check.of_range and check.rejects(more_events=1)
    for key, path in files.items():
        if not _notices_a_tear(path, check, counts, len(files) == 1):
            return f"`check` might pass {{{key}}} even if its end were missing"
    # A container may hide a writer from us.
    if fault(files) or _stamps(files) != before:
        return "something is still writing to the outputs"
    return None
