"""Open HDF5 files so that a bad file and bad storage each give their own error."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from spineboard.formats.open_files import is_storage_error, kept_open

CHUNK_CACHE_BYTES = 1 << 18
METADATA_CACHE_BYTES = 1 << 21

# A missing file gives one of these, as does a read at the offset that a damaged one names.
# Any other error of the system says nothing about a file, which must not be thrown away for it.
_OF_THE_FILE = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EINVAL, errno.EOVERFLOW}
HDF5_ERRORS = (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError)


class DamagedOutput(Exception):
    """A file does not read back."""


class Mismatch(DamagedOutput):
    """A part reads back, but holds other keys, fields or widths than the first part."""


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn the many errors that h5py raises for a bad file into `DamagedOutput`."""
    try:
        yield
    except HDF5_ERRORS as error:
        if is_storage_error(error) and getattr(error, "errno", None) not in _OF_THE_FILE:
            raise
        raise DamagedOutput(f"{path} does not read back: {error}") from error


def open_to_read(path: Path) -> h5py.File:
    # NERSC's CFS has no flock, which HDF5 would otherwise ask for.
    return _open(path, "r", locking=False)


opened = kept_open(open_to_read)


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    with blaming(path), opened(path) as file:
        yield file


def _open(source: object, mode: str, **options: Any) -> h5py.File:
    """Open a file with small caches: the defaults grow with its size and its number of keys."""
    file = h5py.File(source, mode, rdcc_nbytes=CHUNK_CACHE_BYTES, **options)
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = METADATA_CACHE_BYTES
    file.id.set_mdc_config(config)
    return file


class Shield:
    """A file object on which HDF5's writes always succeed.

    After one failed write HDF5 cannot close its file, and may crash when Python exits. So writes
    that have not reached the disk wait in memory, and `check` raises the error outside HDF5.
    """

    def __init__(self, path: Path, descriptor: int, *, streaming: bool) -> None:
        self._path = path
        self._descriptor = descriptor
        self._streaming = streaming
        self._size = self._old_size = os.fstat(descriptor).st_size
        self._position = 0
        self._waiting: list[tuple[int, bytes]] = []
        self._error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = origin + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        start, stop = self._position, self._position + size
        data = bytearray(size)
        try:
            os.preadv(self._descriptor, [data], start)
        except OSError as error:
            self._error = self._error or error
        for offset, block in self._waiting:
            low, high = max(start, offset), min(stop, offset + len(block))
            if low < high:
                data[low - start : high - start] = block[low - offset : high - offset]
        self._position = stop
        return bytes(data)

    def write(self, data: memoryview) -> int:
        direct = self._streaming and self._error is None
        if not (direct and self._store(self._position, data)):
            self._waiting.append((self._position, bytes(data)))
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def truncate(self, size: int) -> int:
        self._size = size
        return size

    def flush(self) -> None:
        """Nothing to do: `finish` writes what is waiting."""

    def check(self) -> None:
        """Raise the first storage error, if there was one."""
        if self._error is not None:
            raise OSError(self._error.errno, self._error.strerror, str(self._path))

    def finish(self) -> None:
        """Write what is waiting, new space first, so that a full disk leaves the old content."""
        self.check()
        self._waiting, waiting = [], self._waiting
        for offset, block in waiting:
            old = max(self._old_size - offset, 0)
            if not self._store(offset + old, block[old:]):
                os.ftruncate(self._descriptor, self._old_size)
                self.check()
        os.ftruncate(self._descriptor, max(self._size, self._old_size))
        for offset, block in waiting:
            self._store(offset, block[: max(self._old_size - offset, 0)])
            self.check()

    def _store(self, offset: int, data: bytes | memoryview) -> bool:
        rest = memoryview(data)
        try:
            while rest:
                written = os.pwrite(self._descriptor, rest, offset)
                rest, offset = rest[written:], offset + written
        except OSError as error:
            self._error = error
            return False
        return True


@contextmanager
def _shielded(path: Path, flags: int, mode: str) -> Iterator[tuple[h5py.File, Shield]]:
    descriptor = os.open(path, flags, 0o666)
    try:
        shield = Shield(path, descriptor, streaming=mode == "w")
        try:
            with blaming(path), _open(shield, mode) as file:
                yield file, shield
        finally:
            # A storage error is the cause of whatever else went wrong.
            shield.check()
        shield.finish()
    finally:
        os.close(descriptor)


@contextmanager
def creating(path: Path) -> Iterator[tuple[h5py.File, Shield]]:
    """Write a new file, and remove it on any failure. Call the shield's `check` as it grows."""
    path.unlink(missing_ok=True)
    try:
        with _shielded(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, "w") as opened:
            yield opened
    except BaseException:
        path.unlink(missing_ok=True)
        raise


@contextmanager
def editing(path: Path) -> Iterator[h5py.File]:
    """Make a small change in place. An error or a full disk leaves the file as it was."""
    with _shielded(path, os.O_RDWR, "r+") as (file, _):
        yield file
