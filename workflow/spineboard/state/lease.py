"""Ownership of a state folder, on file systems without `flock`."""

import contextlib
import math
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
from filelock import SoftFileLease, Timeout

from spineboard.core.errors import Interrupted

NAME = "lease"
# All peers must agree on this, so it is not a setting.
SECONDS = 60.0
# A marker this old is dead without being watched, even if the hosts' clocks differ a little.
_ABANDONED_SECONDS = 1.5 * SECONDS
# Time for a live process to fill the marker that it has just made.
_WRITING_SECONDS = 1.0


class Lease:
    """The right to write to one folder, which one process has at a time.

    A dead holder's lease passes on at once on its own host, and after `SECONDS` elsewhere.
    Expiry is watched by this object, so keep it between tries.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lease = SoftFileLease(folder / NAME, lease_duration=SECONDS, thread_local=False)

    def take(self) -> bool:
        """Take the lease if it is free, without waiting."""
        self._folder.mkdir(parents=True, exist_ok=True)
        # The first try may only clear a dead holder's marker.
        for _ in range(2):
            try:
                self._lease.acquire(timeout=0)
            except Timeout:
                if self._lease.owner is None:
                    time.sleep(max(0, _WRITING_SECONDS - _age(self._folder)))
                # A holder that was only paused looks at the marker before its next write.
                if _age(self._folder) < math.inf and not is_held(self._folder):
                    self._lease.break_lock()
            else:
                return True
        return False

    def check(self) -> None:
        """Raise unless the marker is still this holder's. Call it just before a write."""
        owner = self._lease.owner
        if owner is None or owner.token != self._lease.token:
            raise Interrupted(
                f"{self._folder}: another process took it over.", remedy="Nothing to do here."
            )

    def release(self) -> None:
        """Give the lease back."""
        self._lease.release()


@contextlib.contextmanager
def holding(folders: Sequence[str]) -> Iterator[list[Lease]]:
    """Yield the leases of all these folders, or none if one is held elsewhere."""
    leases = [Lease(Path(folder)) for folder in folders]
    with contextlib.ExitStack() as held:
        for lease in leases:
            if not lease.take():
                yield []
                return
            held.callback(lease.release)
        yield leases


@contextlib.contextmanager
def scratch_folder(prefix: str, place: Path, others: Sequence[Path] = ()) -> Iterator[Path]:
    """Lend a new folder. First delete those like it that kills have left, here or in `others`."""
    prefix = f"{prefix}{os.getuid()}-"
    # A folder with no marker yet is about to get one.
    for marker in (m for folder in {place, *others} for m in folder.glob(f"{prefix}*/{NAME}")):
        if not is_held(marker.parent):
            shutil.rmtree(marker.parent, ignore_errors=True)
    scratch = tempfile.mkdtemp(prefix=prefix, dir=place)
    try:
        with holding([scratch]):
            yield Path(scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _age(folder: Path | str) -> float:
    try:
        return max(0, time.time() - os.stat(f"{folder}/{NAME}").st_mtime)
    except (FileNotFoundError, NotADirectoryError):
        return math.inf


def is_held(folder: Path | str) -> bool:
    """Say whether a live process seems to hold the lease, without touching it."""
    if (age := _age(folder)) >= _ABANDONED_SECONDS:
        return False
    if (owner := SoftFileLease(f"{folder}/{NAME}", lease_duration=SECONDS).owner) is None:
        return age < _WRITING_SECONDS
    return owner.hostname != socket.gethostname() or _runs(owner.pid)


def _runs(pid: int) -> bool:
    """A worker whose parent was killed with it may wait a long time to be reaped."""
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
