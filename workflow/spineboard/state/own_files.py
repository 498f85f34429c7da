"""Tell the files that a tool writes for itself from those that its results depend on."""

import contextlib
import fnmatch
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.core.fingerprint import token
from spineboard.stage.base import Stage
from spineboard.state import summary


class _Stored(TypedDict):
    format: int
    written: list[str]
    always: list[str]
    steady: list[str]
    patterns: list[str]


class OwnFiles:
    """What the attempts of a stage have shown of its named files.

    A file is the tool's own, such as a log or a counter, while every attempt writes it. One attempt
    that leaves it alone shows that somebody else wrote it, and then it counts again, also for
    earlier products. Files are known by hashes, since their paths may be secret.
    """

    def __init__(self, stage: Stage, of_campaign: bool) -> None:
        # In the campaign's folder it outlives a purge.
        folder = stage.base / ".spineboard" if of_campaign else stage.root
        self.path, self._base = folder / f"own-files-{stage.name}.json", str(stage.base)
        self.reload()

    def reload(self) -> None:
        """Take in what other jobs have learnt."""
        known = stored.load_cache(self.path, _Stored)
        self._written = set(known["written"] if known else ())
        self._always = set(known["always"] if known else ())
        self._steady = set(known["steady"] if known else ())
        self._patterns = set(known["patterns"] if known else ())
        self._saved = self._values()

    def _values(self) -> dict[str, list[str]]:
        sets = {"written": self._written, "always": self._always}
        sets |= {"steady": self._steady, "patterns": self._patterns}
        return {key: sorted(values) for key, values in sets.items()}

    def save(self) -> None:
        """A lesson that is lost here is learnt again from the next attempt."""
        if (values := self._values()) != self._saved:
            with contextlib.suppress(OSError):
                stored.save(self.path, values)

    def _id(self, path: Path) -> str:
        return token("f", summary.within(str(path), self._base))

    def has(self, path: Path) -> bool:
        """Say whether a file is taken for the tool's own."""
        name = self._id(path)
        return name in self._written or name in self._always or self._fits_a_pattern(path)

    def _fits_a_pattern(self, path: Path) -> bool:
        name = f"{self._id(path.parent)}/{path.name}"
        fits = any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns)
        return fits and not self.was_steady(path)

    def was_steady(self, path: Path) -> bool:
        """Say whether any attempt has left the file alone."""
        return self._id(path) in self._steady

    def note_written(self, path: Path) -> None:
        """Take a file for the tool's own."""
        self._written.add(self._id(path))

    def note_rewritten(self, path: Path) -> None:
        """Take for the tool's own, for good, a file that one of its shell lines has rewritten."""
        self._always.add(self._id(path))

    def note_pattern(self, folder: Path, pattern: str) -> None:
        """Take for the tool's own all such files, of which an attempt writes only one."""
        self._patterns.add(f"{self._id(folder)}/{pattern}")

    def note_steady(self, path: Path) -> None:
        """Note that an attempt has left a file alone."""
        if not self._fits_a_pattern(path):
            self._written.discard(self._id(path))
            self._steady.add(self._id(path))
