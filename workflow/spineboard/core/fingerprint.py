"""Short names for content: of a file, whatever its times and inode, and of a text.

A stamp or a sample can show that a file must be read again. Only a fingerprint, which covers every
byte, shows that it is the same.
"""

import functools
import hashlib
import math
import os
import stat
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import TypeVar

_BLOCK = 1 << 18
_BLOCKS = 64
_SAMPLE_DIGITS = 32
_MOST_REMEMBERED = 4096

# A file's size, its times of modification and of change, and its inode.
Stamp = tuple[int, int, int, int]
_Value = TypeVar("_Value")


def token(letter: str, text: str) -> str:
    """Return ten characters to type. The letter keeps a spreadsheet from seeing a number."""
    return letter + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]


def stamp(path: Path | str) -> Stamp | None:
    """Return what any write to a file changes, or None if there is no such file."""
    try:
        info = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    if not stat.S_ISREG(info.st_mode):
        return None
    return info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino


def size_of(path: Path | str) -> int:
    """Return a file's size, or 0 if there is no such file."""
    return (stamp(path) or (0,))[0]


def until_changed(read: Callable[[Path], _Value]) -> Callable[[Path | str], _Value]:
    """Remember what was read from a file, for as long as its stamp stays the same."""
    remembered = functools.lru_cache(maxsize=1024)(lambda path, _: read(path))
    return functools.wraps(read)(lambda path: remembered(Path(path), stamp(path)))


def is_small(size: int) -> bool:
    """Say whether a sample of a file covers all of it, as it does up to 16 MB."""
    return size <= _BLOCK * _BLOCKS


@until_changed
def sample(path: Path) -> str:
    """Hash a small file whole, and a larger one by its size and 64 spread blocks."""
    with open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        digest = hashlib.sha256(str(size).encode())
        if is_small(size):
            digest.update(stream.read())
        else:
            for block in range(_BLOCKS):
                stream.seek((size - _BLOCK) * block // (_BLOCKS - 1))
                digest.update(stream.read(_BLOCK))
    return digest.hexdigest()[:_SAMPLE_DIGITS]


_remembered: dict[Stamp | None, str] = {}


def remember(file_stamp: Stamp | None, digest: str) -> None:
    """Note the fingerprint of the file that has this stamp, to spare reading it."""
    if len(_remembered) > _MOST_REMEMBERED:
        _remembered.clear()
    if file_stamp and not is_small(file_stamp[0]):
        _remembered[file_stamp] = digest


def fingerprint(path: Path | str) -> str:
    """Hash every byte: a file's sample, followed by its SHA-256 unless it is small.

    Releases up to 1.1.0 recorded the sample alone, so compare fingerprints with `same`.
    """
    file_stamp = stamp(path)
    if digest := _remembered.get(file_stamp):
        return digest
    digest = sample(path)
    if file_stamp and not is_small(file_stamp[0]):
        with open(path, "rb") as stream:
            digest += hashlib.file_digest(stream, "sha256").hexdigest()
        remember(file_stamp, digest)
    return digest


def quick_fingerprint(path: Path | str) -> str:
    """Return a file's fingerprint if that takes no long read, and else its sample."""
    return _remembered.get(stamp(path)) or sample(path)


def is_whole(digest: str, size: int) -> bool:
    """Say whether a digest covers every byte of a file, or is a mere sample."""
    return len(digest) > _SAMPLE_DIGITS or is_small(size)


def same(one: str | None, other: str | None) -> bool:
    """Say whether two fingerprints agree, as far as both go."""
    return bool(one and other and (one.startswith(other) or other.startswith(one)))


class Match(Enum):
    """How a file compares with its record. Of several files, the last of these that occurs."""

    SAME = auto()
    # It was written to, and an older release recorded only a sample, which still fits.
    UNSURE = auto()
    # It has another stamp, and only a job can afford to read it.
    UNREAD = auto()
    OTHER = auto()
    GONE = auto()


class Reader:
    """Compares files with their records. A `quick` one leaves all real reading to a job."""

    # A quick one still reads a few tiny files, so that a small campaign can be copied and looked
    # at with no run between. Each file counts as at least `_LEAST` bytes.
    _TINY, _IN_ALL, _LEAST = 4 << 20, 128 << 20, 16 << 10

    def __init__(self, quick: bool = False) -> None:
        self._quick, self._left = quick, self._IN_ALL if quick else math.inf

    def may_read(self, size: int) -> bool:
        """Say whether a file of this size is to be read now, and count it if so."""
        if self._quick and (size > min(self._TINY, self._left) or not is_small(size)):
            return False
        self._left -= max(size, self._LEAST)
        return True

    def match(self, path: str, now: Stamp, recorded: str, then: Stamp | None) -> Match:
        """Compare a file with a fingerprint, which it had when it had the stamp `then`."""
        if now == then:
            return Match.SAME
        size, modified = now[:2]
        if then and then[0] != size:
            return Match.OTHER
        try:
            if not is_whole(recorded, size):
                if not same(recorded, sample(path)):
                    return Match.OTHER
                return Match.UNSURE if then and then[1] != modified else Match.SAME
            if not self.may_read(size):
                return Match.UNREAD
            return Match.SAME if same(recorded, fingerprint(path)) else Match.OTHER
        except (FileNotFoundError, PermissionError):
            return Match.GONE
