"""Ask the machine whether a tool had room to write, since many tools die of that without a word.

Each answer is a headline that says what ran out and where, or None if nothing shows a shortage.
"""

import contextlib
import errno
import os
import resource
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from spineboard.config import Tool

SHARED_MEMORY = Path("/dev/shm")
# Only a real write meets a quota.
_TRIAL_BYTES = 64 << 10
_REFUSALS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)
# A large file system refuses writes a little before its last block.
_LAST_SHARE, _LAST_BYTES = 0.01, 64 << 20
# A tool may delete its scratch files as it dies. So little room as this may have been too little.
_LITTLE_BYTES, _FEW_INODES = 16 << 20, 100
_SAMPLE_SECONDS = 0.05
_BLOCK_BYTES = 4096


def temporary_folders(tool: Tool | None) -> list[Path]:
    """Return where a tool may write besides the folders that it is given."""
    variables = {**os.environ, **(tool.env if tool else {})}
    return [Path(variables.get("TMPDIR") or "/tmp"), SHARED_MEMORY]


def _rooms(folders: Iterable[Path]) -> Iterator[tuple[Path, os.statvfs_result]]:
    for folder in dict.fromkeys(folders):
        with contextlib.suppress(OSError):
            yield folder, os.statvfs(folder)


def _refusal(folder: Path) -> str | None:
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            # Zeros would take no room where files are compressed.
            trial.write(os.urandom(_TRIAL_BYTES))
            trial.flush()
            os.fsync(trial.fileno())
    except OSError as error:
        # A folder that we may not write to says nothing about room.
        if error.errno in _REFUSALS:
            return f"{error.strerror}: {folder}"
    return None


def _own_size_limit() -> int | None:
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def _at_the_limit(files: Iterable[Path], limit: int) -> Path | None:
    """A write that would pass the limit stops exactly at it."""
    for path in files:
        with contextlib.suppress(OSError):
            if path.lstat().st_size == limit and path.is_file():
                return path
    return None


def exhausted(own: Path, temporary: Sequence[Path], size_limit: int | None = None) -> str | None:
    """Say what has run out. Ask before the tool's files in its `own` folder are deleted.

    `size_limit` is the tool's limit on a file's bytes, if its set-up may have changed ours.
    """
    for folder, room in _rooms([own, *temporary]):
        if room.f_files and not room.f_favail:
            return f"No inodes left: {folder}"
        last_bytes = min(_LAST_SHARE * room.f_blocks * room.f_frsize, _LAST_BYTES)
        if room.f_bavail * room.f_frsize < last_bytes:
            return f"No space left on device: {folder}"
        if refusal := _refusal(folder):
            return refusal
    for limit in {size_limit, _own_size_limit()}:
        if limit is None:
            continue
        for files in (own.rglob("*"), *(folder.glob("*") for folder in temporary)):
            if path := _at_the_limit(files, limit):
                return f"The file size limit of {limit:,} bytes (ulimit -f) was reached: {path}"
    return None


def nearly_exhausted(folders: Iterable[Path]) -> str | None:
    """Say what is so scarce that it may have run out while the tool ran."""
    for folder, room in _rooms(folders):
        if room.f_blocks and (free := room.f_bavail * room.f_frsize) < _LITTLE_BYTES:
            return f"Only {free // 1000:,} kB of space left: {folder}"
        if room.f_files and room.f_favail < _FEW_INODES:
            return f"Only {room.f_favail} inodes left: {folder}"
    if (limit := _own_size_limit()) is not None and limit < _LITTLE_BYTES:
        return f"The file size limit is only {limit:,} bytes (ulimit -f)"
    return None


def cut_off(outputs: Collection[Path], size_limit: int | None) -> str | None:
    """Say why the outputs of a tool that saw nothing wrong may lack their ends.

    A write that finds no room fills its last block. So the storage is asked only about a file of
    whole blocks, and a file that is healthy pays nothing.
    """
    for path in outputs:
        size = path.stat().st_size if path.is_file() else 0
        if size and (size % _BLOCK_BYTES == 0 or size in (size_limit, _own_size_limit())):
            folder = path.parent
            if cause := exhausted(folder, [], size_limit) or nearly_exhausted([folder]):
                return cause
    return None


class Gauge:
    """Watches the room while a tool runs, for a tool that frees it again as it dies."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._before: dict[tuple[Path, str], int] = {}
        self._next_sample = 0.0
        self.shortage: str | None = None

    def sample(self) -> None:
        """Note a shortage if what is left would not last until the next sample."""
        if time.monotonic() < self._next_sample:
            return
        self._next_sample = time.monotonic() + _SAMPLE_SECONDS
        for folder, room in _rooms(self._folders):
            for what, free in (("space", room.f_bavail), ("inodes", room.f_favail)):
                used = self._before.get((folder, what), free) - free
                self._before[folder, what] = free
                if used > free:
                    self.shortage = f"Ran out of {what} as the tool ran: {folder}"
