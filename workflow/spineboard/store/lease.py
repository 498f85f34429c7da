"""Ownership of a state folder, on file systems without `flock`."""

import socket
import time
from pathlib import Path

import psutil
from filelock import SoftFileLease, Timeout

NAME = "lease"
# All peers must agree on this, so it is not a setting.
SECONDS = 60.0


class Lease:
    """A dead holder's lease passes on at once on its own host, and after `SECONDS` elsewhere.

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
                continue
            return True
        return False

    @property
    def lost(self) -> bool:
        """Whether another process took over while this one was paused."""
        return self._lease.compromise is not None

    def release(self) -> None:
        """Give the lease back."""
        self._lease.release()


def is_held(folder: Path) -> bool:
    """Say whether a live process seems to hold the lease, without touching it."""
    try:
        age = time.time() - (folder / NAME).stat().st_mtime
        owner = SoftFileLease(folder / NAME, lease_duration=SECONDS).owner
    except (FileNotFoundError, NotADirectoryError):
        return False
    if owner and owner.hostname == socket.gethostname() and not psutil.pid_exists(owner.pid):
        return False
    return age < SECONDS
