"""Tell the files that a tool writes for itself from those that its results depend on."""

import copy
import fnmatch
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.core import stored
from spineboard.core.fingerprint import token
from spineboard.core.task import within
from spineboard.stage.base import Stage

PREFIX = "own-files-"


@dataclass
class _Lessons:
    """Hashes of paths, as the `note_` methods of `OwnFiles` describe them."""

    written: set[str] = field(default_factory=set)
    always: set[str] = field(default_factory=set)
    steady: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)


class OwnFiles:
    """What the attempts of a stage have shown of its named files.

    A file is the tool's own, such as a log or a counter, while every attempt writes it. One attempt
    that leaves it alone shows that somebody else wrote it, and then it counts again, also for
    earlier products. Files are known by hashes, since their paths may be secret.
    """

    def __init__(self, stage: Stage, of_campaign: bool) -> None:
        # In the campaign's folder it outlives a purge.
        folder = stage.base / ".spineboard" if of_campaign else stage.root
        self._cache = stored.Cache(folder / f"{PREFIX}{stage.name}.json", _Lessons)
        self._base = str(stage.base)
        self.reload()

    def reload(self) -> None:
        """Take in what other jobs have learnt."""
        self._saved = self._cache.load() or _Lessons()
        self._known = copy.deepcopy(self._saved)

    def save(self) -> None:
        """Share what is new. If that fails, the next attempt shows it again."""
        if self._known != self._saved:
            self._cache.save(self._known)

    def _id(self, path: Path) -> str:
        return token("f", within(str(path), self._base))

    def has(self, path: Path) -> bool:
        """Say whether a file is taken for the tool's own."""
        name = self._id(path)
        return (
            name in self._known.written or name in self._known.always or self._fits_a_pattern(path)
        )

    def _fits_a_pattern(self, path: Path) -> bool:
        name = f"{self._id(path.parent)}/{path.name}"
        fits = any(fnmatch.fnmatchcase(name, pattern) for pattern in self._known.patterns)
        return fits and not self.was_steady(path)

    def was_steady(self, path: Path) -> bool:
        """Say whether any attempt has left the file alone."""
        return self._id(path) in self._known.steady

    def note_written(self, path: Path) -> None:
        """Take a file for the tool's own."""
        self._known.written.add(self._id(path))

    def note_rewritten(self, path: Path) -> None:
        """Take for the tool's own, for good, a file that one of its shell lines has rewritten."""
        self._known.always.add(self._id(path))

    def note_pattern(self, folder: Path, pattern: str) -> None:
        """Take for the tool's own all such files, of which an attempt writes only one."""
        self._known.patterns.add(f"{self._id(folder)}/{pattern}")

    def note_steady(self, path: Path) -> None:
        """Note that an attempt has left a file alone."""
        if not self._fits_a_pattern(path):
            self._known.written.discard(self._id(path))
            self._known.steady.add(self._id(path))
