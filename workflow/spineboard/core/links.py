"""The files that a stage reads and writes for one input of the campaign."""

import glob
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from spineboard.core.fingerprint import Stamp, stamp

# The texts between the stars of a pattern.
Pattern = tuple[str, ...]
# The name of the one input of a stage that has no other.
SOURCE = "source"


class Input(NamedTuple):
    """One named input. Paths are absolute."""

    key: str
    paths: tuple[str | Pattern, ...]
    # The stage that makes it, and which of its further outputs it is.
    stage: str | None = None
    output: str | None = None
    optional: bool = False
    is_list: bool = False

    def look(self, stamp: Callable[[str], Stamp | None] = stamp) -> tuple[list[str], str | None]:
        """Return its files as they are now, and a path that it cannot do without and lacks."""
        if len(self.paths) == 1 and isinstance(only := self.paths[0], str) and stamp(only):
            return [only], None
        files, missing = [], None
        for path in self.paths:
            if isinstance(path, str):
                named, shown = [path], path
            else:
                pattern, shown = "*".join(map(glob.escape, path)), "*".join(path)
                named = sorted(glob.glob(pattern, recursive=True))
            files += (found := list(filter(stamp, named)))
            if not (found or self.optional):
                missing = missing or shown
            elif len(found) < len(named):
                # A link to nowhere is a file on storage that is away, and not one that never was.
                missing = missing or next(filter(_dangles, named), None)
        return files, missing


def _dangles(path: str) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


class Links(NamedTuple):
    """`outputs` are the further ones, and `words` the fields that the file's name gives."""

    inputs: tuple[Input, ...]
    outputs: tuple[tuple[str, str], ...] = ()
    words: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_one(cls, source: str, stage: str | None = None) -> "Links":
        """Return those of a stage that reads one file, which `stage` makes."""
        return cls((Input(SOURCE, (source,), stage),))

    @property
    def reads(self) -> list[str]:
        """The stages that make its inputs."""
        return list(dict.fromkeys(each.stage for each in self.inputs if each.stage))

    def files(self) -> dict[str, list[str]]:
        """Return each input's files as they are now."""
        return {each.key: each.look()[0] for each in self.inputs}


def joint_stamp(
    files: Mapping[str, Iterable[str]], stamp: Callable[[str], Stamp | None] = stamp
) -> Stamp | None:
    """Return one stamp for all these files. As in a file's own, a move keeps the first half."""
    stamps = [(key, s) for key in sorted(files) for s in map(stamp, files[key]) if s]
    if len(stamps) < 2:
        return stamps[0][1] if stamps else None
    written = zlib.crc32(repr([(key, *s[:2]) for key, s in stamps]).encode())
    return sum(s[0] for _, s in stamps), written, sum(s[2] + s[3] for _, s in stamps) % 2**62, 0
