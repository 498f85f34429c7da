"""Short names for content: of a file, whatever its times and inode, and of a text."""

import functools
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

_BLOCK = 1 << 18
_BLOCKS = 64

# A file's size, its times of modification and of change, and its inode.
Stamp = tuple[int, int, int, int]
_Found = TypeVar("_Found")


def token(letter: str, text: str) -> str:
    """Return ten characters to type. The letter keeps a spreadsheet from seeing a number."""
    return letter + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]


def stamp(path: Path | str) -> Stamp | None:
    """Return what any write to a file changes, or None if there is no such file."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def until_changed(read: Callable[[Path], _Found]) -> Callable[[Path | str], _Found]:
    """Remember what was read from a file, for as long as its stamp stays the same."""
    remembered = functools.lru_cache(maxsize=1024)(lambda path, _: read(path))
    return functools.wraps(read)(lambda path: remembered(Path(path), stamp(path)))


@until_changed
def fingerprint(path: Path) -> str:
    """Hash a file of up to 16 MB whole, and a larger one by its size and 64 spread blocks."""
    with open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        digest = hashlib.sha256(str(size).encode())
        if size <= _BLOCK * _BLOCKS:
            digest.update(stream.read())
        else:
            for block in range(_BLOCKS):
                stream.seek((size - _BLOCK) * block // (_BLOCKS - 1))
                digest.update(stream.read(_BLOCK))
    return digest.hexdigest()[:32]
