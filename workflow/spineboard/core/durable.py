"""Writes that leave the old file or the new one, whenever the process or the node dies."""

import errno
import os
import secrets
import zlib
from pathlib import Path


def sync(path: Path) -> None:
    """Flush a file or a folder to disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        # Some network file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(fd)


def temporary_beside(target: Path) -> Path:
    """Return an unused hidden name in the target's folder. Rescue scripts skip `tmp`."""
    return target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")


def replace(source: Path, target: Path) -> None:
    """Give a complete file its final name, on the same file system."""
    sync(source)
    os.replace(source, target)
    sync(target.parent)


def write_text(target: Path, text: str) -> None:
    """Replace the target's content in one step."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_beside(target)
    try:
        temporary.write_text(text, encoding="utf-8", errors="surrogateescape")
        replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def adler32(path: Path) -> str:
    """Return the checksum that DUNE's file catalogue uses, as eight hex digits."""
    value = 1
    with path.open("rb") as stream:
        while block := stream.read(1 << 22):
            value = zlib.adler32(block, value)
    return f"{value:08x}"
