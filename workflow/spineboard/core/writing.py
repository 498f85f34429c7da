"""Tell whether a file is still being written, as far as this host can see."""

import contextlib
import os
import stat
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from spineboard.core.fingerprint import stamp

# A copy that has not moved for longer is not going to, and older files are spared the search.
_RECENT_SECONDS = 24 * 3600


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
    pids = filter(str.isdecimal, os.listdir("/proc")) if recent else ()
    return next(filter(None, (written_by(pid, recent) for pid in pids)), None)
