"""Writes that leave the old file or the new one, whenever the process or the node dies."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

_PRIVATE = 0o600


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


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Lend a temporary name to write to. Its file takes the target's place, unless that fails."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_beside(target)
    try:
        yield temporary
        replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(target: Path, text: str, private: bool = False) -> None:
    """Replace the target's content in one step. It keeps its permissions.

    A `private` file is for its owner alone, from its first byte on.
    """
    try:
        mode = _PRIVATE if private else stat.S_IMODE(target.stat().st_mode)
    except OSError:
        mode = None
    with replacing(target) as temporary:
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666)
        with open(fd, "w", encoding="utf-8", errors="surrogateescape") as stream:
            if mode and stat.S_IMODE(os.fstat(fd).st_mode) != mode:
                # This undoes the umask, on a file system that has permissions.
                with contextlib.suppress(OSError):
                    os.fchmod(fd, mode)
            stream.write(text)


def detach(path: Path) -> None:
    """Give a hard-linked file its own content. Call it before writing to a file in place.

    After `cp -al`, such a write would otherwise change the other campaign's file too.
    """
    try:
        info = path.lstat()
    except FileNotFoundError:
        return
    if info.st_nlink > 1 and stat.S_ISREG(info.st_mode):
        with replacing(path) as temporary:
            temporary.touch(stat.S_IMODE(info.st_mode))
            shutil.copy(path, temporary)


def adler32(path: Path | str, length: int = sys.maxsize) -> str:
    """Return the checksum that DUNE's file catalogue uses, as eight hex digits.

    With `length`, it is that of the file's first so many bytes.
    """
    value = 1
    with open(path, "rb") as stream:
        while block := stream.read(min(1 << 22, length - stream.tell())):
            value = zlib.adler32(block, value)
    return f"{value:08x}"
