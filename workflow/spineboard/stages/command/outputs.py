"""Judge a command's outputs, since its exit status alone does not say whether they are right.

An output may be rightly blank, as a selection's may be, or may have gone astray. It may hold too
few events, if it is in a format that spineboard can count. And it may be whole although the command
crashed, if that was only at exit.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from spineboard.core import durable, isolated
from spineboard.core.errors import InputError
from spineboard.core.task import Task
from spineboard.diagnosis import Diagnosis
from spineboard.formats import closed, events, flow, larcv
from spineboard.process.attempt import PARTS
from spineboard.stage.added import beside, fault, outputs

IF_SELECTION = "If it is a selection, give the stage a `check`"

# The statuses of a check that has run. With higher ones a shell says that it could not, or crashed.
SAYS_NO = range(1, 126)
_SAMPLE_BYTES = 1 << 20


def is_blank(path: Path) -> bool:
    """Say whether an output is absent or has no bytes."""
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def blank_keys(files: Mapping[str, Path]) -> set[str]:
    """Return the names of the outputs that are blank."""
    return {key for key, path in files.items() if is_blank(path)}


def _lookalikes(work: Path, files: Mapping[str, Path], keys: Collection[str]) -> dict[str, str]:
    """Return the other files that share a stem or an ending with these outputs.

    Each is under what its name has in common from one range, and one file, to the next.
    """
    stems = {files[key].name.partition(".")[0] for key in keys} - {""}
    endings = {files[key].suffix for key in keys} - {""}
    names = {}
    for path in work.rglob("*"):
        matching = (stem for stem in stems if re.match(rf"{re.escape(stem)}(\W|_|$)", path.name))
        stem = next(matching, "")
        alike = stem or path.suffix in endings
        if alike and path not in files.values() and path.is_file() and not is_blank(path):
            names[re.sub(r"\d+", "0", path.name.removeprefix(stem))] = path.name
    return names


def _endings(work: Path, files: Mapping[str, Path]) -> dict[str, str]:
    """Return a file for each ending that the other files have."""
    others = (path for path in work.rglob("*") if path not in files.values())
    return {
        f"*{path.suffix}": path.name for path in others if path.is_file() and not is_blank(path)
    }


class SeenOutputs:
    """What a stage's command has been seen to write when it works."""

    def __init__(self) -> None:
        # For each output, the file and the rows for which it was last written.
        self.examples: dict[str, tuple[Task, Sequence[int]]] = {}
        # A file, and the first of two rows of it that have passed together.
        self.pair: tuple[Task, int] | None = None
        self._scratch: set[str] = set()

    @property
    def known(self) -> bool:
        """Whether this process has seen the command write anything."""
        return bool(self.examples)

    def learn(self, work: Path, files: Mapping[str, Path], task: Task, rows: Sequence[int]) -> None:
        """Take in the folder of a range that passed."""
        if written := files.keys() - blank_keys(files):
            self.examples |= dict.fromkeys(written, (task, rows))
            self._scratch |= _lookalikes(work, files, files).keys() | _endings(work, files).keys()
            if rows[1:] and rows[0] >= 0:
                self.pair = task, rows[0]

    def has_written(self, task: Task, key: str) -> bool:
        """Say whether the command has ever written this output, now or in an earlier run."""
        if key in self.examples:
            return True
        output, part_name = outputs(task)[key], rf"\d+-[0-9a-f]+{re.escape(task.output.suffix)}"
        parts = [p for p in (task.state / PARTS).iterdir() if re.fullmatch(part_name, p.name)]
        return not all(is_blank(beside(part, key, output)) for part in parts)

    def stray(self, work: Path, files: Mapping[str, Path]) -> str | None:
        """Return the name of a file that may be a blank output under another name."""
        names = _lookalikes(work, files, blank_keys(files))
        if self.known:
            names |= _endings(work, files)
        return next((name for kind, name in names.items() if kind not in self._scratch), None)


def events_in(path: Path) -> int | None:
    """Return the number of events, or None if they cannot be counted."""
    with contextlib.suppress(InputError):
        # Any ROOT file is taken for LArCV by its first bytes, but only that has such trees.
        is_root = events.kind(path) == "larcv"
        if not is_root or any(name.startswith("sparse3d_") for name in larcv.products(path)):
            return events.count(path)
    return None


def _has_events(source: Path) -> bool:
    with contextlib.suppress(InputError):
        return bool(events.guarded(events_in, source))
    return False


def _due(path: Path) -> int | None:
    """Return the fewest events that a stage which selects none would write for an input."""
    count = events_in(path)
    if count and events.kind(path) == "flow":
        # flow2supera drops rows on purpose, and in simulation no file shows which.
        return None if flow.is_simulation(path) else count - len(flow.untriggered(path))
    return count


def miscount(files: Mapping[str, Path], inputs: Sequence[Path]) -> str | None:
    """Say that a whole file's output has fewer events than any input, or has one twice."""
    for key, path in files.items():
        if (count := events_in(path)) is None:
            continue
        counted = [source for source in inputs if _has_events(source)]
        alike = [source for source in counted if events.kind(source) == events.kind(path)]
        due = [events_in(source) for source in alike] or list(map(_due, counted))
        if count < (fewest := min(filter(None, due), default=0)):
            return f"{{{key}}} holds {count} of its input's {fewest} events. {IF_SELECTION}"
        if len(counted) == 1 and _repeats(path) and not _repeats(counted[0]):
            return f"{{{key}}} holds an event twice. If that is meant, give the stage a `check`"
    return None


def _repeats(path: Path) -> bool:
    triggers = events.triggers(path) or []
    return len(set(triggers)) < len(triggers)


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


def is_crash(diagnosis: Diagnosis, status: int | None) -> bool:
    """Say whether a command died or hung. One that chose to exit with an error is believed."""
    if diagnosis.blame in ("storage", "node", "scheduler", "input_file"):
        return False
    return status is None or bool(diagnosis.signal) or diagnosis.kind in ("native_crash", "hang")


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


def _open_and_count(path: Path) -> None:
    if not closed.fault(path):
        events_in(path)


def _crashes_its_reader(files: Mapping[str, Path]) -> str | None:
    """A torn file can crash or hang libhdf5, so another process is the first to read it."""
    for key, path in files.items():
        if events.is_hdf5(path) and (died := isolated.call(_open_and_count, path)):
            return f"{{{key}}} cannot be read ({died.how})"
    return None


def why_not_whole(files: Mapping[str, Path], check: OutputCheck) -> str | None:
    """Say why the files are not shown to be whole, or None if they are. Kill the writers first.

    Only the stage's `check` can show that, and a weak one passes a torn output too. So it must pass
    the outputs, and reject what a slightly earlier crash would have left.
    """
    if problem := _crashes_its_reader(files) or fault(files):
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
