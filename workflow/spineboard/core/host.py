"""What this machine can tell: its name, its boot, and the files that its processes are writing."""

import contextlib
import os
import socket
import stat
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from spineboard.core.fingerprint import stamp

# A copy that has not moved for longer is not going to, and older files are spared the search.
_RECENT_SECONDS = 24 * 3600


def node_name() -> str:
    """Return this node's name as Slurm knows it."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def boot_id() -> str:
    """Name this boot of this node. What it left unsynced is safe to read only under that name."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        import psutil

        return f"{socket.gethostname()}-{psutil.boot_time():.0f}"


def written_by(pid: int | str, real_paths: Collection[str]) -> str | None:
    """Return one of these files that a process has open for writing."""
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            # The link's own mode says how the file was opened.
            with contextlib.suppress(OSError):
                path = os.readlink(link)
                if path in real_paths and os.lstat(link).st_mode & stat.S_IWUSR:
                    return path
    return None


def still_written(paths: Iterable[Path | str]) -> str | None:
    """Return one of these files that any process of this host has open for writing."""
    since = (time.time() - _RECENT_SECONDS) * 1e9
    recent = {os.path.realpath(p) for p in paths if (seen := stamp(p)) and seen[2] > since}
    if not recent:
        return None
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        if path := written_by(pid, recent):
            return path
    return None
