"""Short names for content: of a file, whatever its times and inode, and of a text."""

import hashlib
import os
from pathlib import Path

_BLOCK = 1 << 18
_BLOCKS = 64


def token(letter: str, text: str) -> str:
    """Return ten characters to type. The letter keeps a spreadsheet from seeing a number."""
    return letter + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]


def fingerprint(path: Path) -> str:
    """Hash a file of up to 16 MB whole, and a larger one by its size and 64 spread blocks."""
    with path.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        digest = hashlib.sha256(str(size).encode())
        if size <= _BLOCK * _BLOCKS:
            digest.update(stream.read())
        else:
            for block in range(_BLOCKS):
                stream.seek((size - _BLOCK) * block // (_BLOCKS - 1))
                digest.update(stream.read(_BLOCK))
    return digest.hexdigest()[:32]
