"""The checksum at the end of a product, by which it shows itself unaltered with no state at hand.

ROOT and HDF5 files both state their own length, so their libraries never read this far.
"""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

MARK = b"\nspineboard seal "
_LENGTH = len(MARK) + 9


def _stated(stream: BinaryIO) -> tuple[int, bytes | None]:
    """Return the length of the content, and the checksum that follows it, if one does."""
    size = os.fstat(stream.fileno()).st_size
    stream.seek(max(0, size - _LENGTH))
    tail = stream.read()
    return (size - _LENGTH, tail[len(MARK) : -1]) if tail.startswith(MARK) else (size, None)


def _adler32(stream: BinaryIO, length: int) -> int:
    stream.seek(0)
    value = 1
    while block := stream.read(min(1 << 22, length - stream.tell())):
        value = zlib.adler32(block, value)
    return value


def remove(path: Path) -> None:
    """Take the seal off, if there is one, before the file is written to."""
    with path.open("r+b") as stream:
        stream.truncate(_stated(stream)[0])


def add(path: Path) -> str:
    """Seal a finished file, and return the adler32 of all of it, seal included."""
    with path.open("r+b") as stream:
        value = _adler32(stream, _stated(stream)[0])
        stream.write(seal := b"%s%08x\n" % (MARK, value))
    return f"{zlib.adler32(seal, value):08x}"


def holds(path: Path | str) -> bool:
    """Say whether a file has a seal, and is as it was sealed."""
    with open(path, "rb") as stream:
        length, stated = _stated(stream)
        return stated is not None and stated == b"%08x" % _adler32(stream, length)
