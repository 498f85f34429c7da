"""The files that an added stage reads and writes for one input of the campaign."""

import glob
import os
import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from spineboard.core.fingerprint import Stamp, stamp

# The texts between the stars of a pattern.
Pattern = tuple[str, ...]


class Input(NamedTuple):
    """One named input. Paths are absolute."""

    key: str
    paths: tuple[str | Pattern, ...]
    # The stage that makes it, and which of its further outputs it is.
    stage: str | None = None
    output: str | None = None
    optional: bool = False
    is_list: bool = False

    def look(self) -> tuple[list[str], str | None]:
        """Return its files as they are now, and a path that it cannot do without and lacks."""
        files, missing = [], None
        for path in self.paths:
            if isinstance(path, str):
                found, shown = [path], path
            else:
                pattern, shown = "*".join(map(glob.escape, path)), "*".join(path)
                found = sorted(glob.glob(pattern, recursive=True))
            files += (found := list(filter(os.path.isfile, found)))
            if not (found or self.optional):
                missing = missing or shown
        return files, missing


class Links(NamedTuple):
    """`outputs` are the further ones, and `words` the fields that the file's name gives."""

    inputs: tuple[Input, ...]
    outputs: tuple[tuple[str, str], ...] = ()
    words: tuple[tuple[str, str], ...] = ()

    @property
    def reads(self) -> list[str]:
        """The stages that make its inputs."""
        return list(dict.fromkeys(each.stage for each in self.inputs if each.stage))

    def files(self) -> dict[str, list[str]]:
        """Return each input's files as they are now."""
        return {each.key: each.look()[0] for each in self.inputs}


def joint_stamp(files: Mapping[str, Iterable[str]]) -> Stamp | None:
    """Return one stamp for all these files. As in a file's own, a move keeps the first half."""
    stamps = [(key, s) for key in sorted(files) for s in map(stamp, files[key]) if s]
    if not stamps:
        return None
    written = zlib.crc32(repr([(key, *s[:2]) for key, s in stamps]).encode())
    return sum(s[0] for _, s in stamps), written, sum(s[2] + s[3] for _, s in stamps) % 2**62, 0
