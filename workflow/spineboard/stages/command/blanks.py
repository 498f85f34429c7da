"""Tell an output that is rightly empty, as a selection's may be, from one that went astray."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from spineboard.core.task import Task
from spineboard.process.attempt import PARTS
from spineboard.stage.added import beside, outputs


def is_blank(path: Path) -> bool:
    """Say whether an output is absent or has no bytes."""
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def blank_keys(made: Mapping[str, Path]) -> set[str]:
    """Return the names of the outputs that are blank."""
    return {key for key, path in made.items() if is_blank(path)}


def _lookalikes(work: Path, made: Mapping[str, Path], keys: Collection[str]) -> dict[str, str]:
    """Return the other files that share a stem or an ending with these outputs.

    Each is under what its name has in common from one range, and one file, to the next.
    """
    stems = {made[key].name.partition(".")[0] for key in keys} - {""}
    endings = {made[key].suffix for key in keys} - {""}
    found = {}
    for path in work.rglob("*"):
        stem = next(
            (stem for stem in stems if re.match(rf"{re.escape(stem)}(\W|_|$)", path.name)), ""
        )
        alike = stem or path.suffix in endings
        if alike and path not in made.values() and path.is_file() and not is_blank(path):
            found[re.sub(r"\d+", "0", path.name.removeprefix(stem))] = path.name
    return found


def _endings(work: Path, made: Mapping[str, Path]) -> dict[str, str]:
    """Return a file for each ending that the other files have."""
    others = (path for path in work.rglob("*") if path not in made.values())
    return {
        f"*{path.suffix}": path.name for path in others if path.is_file() and not is_blank(path)
    }


class Habits:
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

    def learn(self, work: Path, made: Mapping[str, Path], of: tuple[Task, Sequence[int]]) -> None:
        """Take in the folder of a range that passed."""
        if written := made.keys() - blank_keys(made):
            self.examples |= dict.fromkeys(written, of)
            self._scratch |= _lookalikes(work, made, made).keys() | _endings(work, made).keys()
            task, rows = of
            if rows[1:] and rows[0] >= 0:
                self.pair = task, rows[0]

    def has_written(self, task: Task, key: str) -> bool:
        """Say whether the command has ever written this output, now or in an earlier run."""
        if key in self.examples:
            return True
        output, part_name = outputs(task)[key], rf"\d+-[0-9a-f]+{re.escape(task.output.suffix)}"
        parts = [p for p in (task.state / PARTS).iterdir() if re.fullmatch(part_name, p.name)]
        return not all(is_blank(beside(part, key, output)) for part in parts)

    def stray(self, work: Path, made: Mapping[str, Path]) -> str | None:
        """Return the name of a file that may be a blank output under another name."""
        found = _lookalikes(work, made, blank_keys(made))
        if self.known:
            found |= _endings(work, made)
        return next((name for kind, name in found.items() if kind not in self._scratch), None)
