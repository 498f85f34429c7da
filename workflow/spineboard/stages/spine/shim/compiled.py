"""Let nothing about numba's cache fail a batch: it only saves time."""

from __future__ import annotations

import contextlib
import fcntl
import os
from typing import Any, Iterator

# Names this process's own folder. It outranks NUMBA_CACHE_DIR, wherever the user sets that.
FOLDER_VARIABLE = "SPINEBOARD_NUMBA_CACHE"


def use_own_folder() -> None:
    """Call it before numba is imported."""
    if FOLDER_VARIABLE in os.environ:
        os.environ["NUMBA_CACHE_DIR"] = os.environ[FOLDER_VARIABLE]


@contextlib.contextmanager
def _turn(folder: str) -> Iterator[None]:
    """Loader workers share the folder, and two saves at once can cross a function's signatures."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def guard(caching: Any) -> None:
    """Make `numba.core.caching` compile what it cannot load, and go on if it cannot save."""
    load, save = caching.Cache.load_overload, caching.Cache.save_overload

    def load_or_miss(cache: Any, *args: Any) -> Any:
        try:
            return load(cache, *args)
        except Exception:  # pickle has a different error for each kind of damage
            with contextlib.suppress(OSError):
                cache.flush()
            return None

    def save_if_possible(cache: Any, *args: Any) -> None:
        with contextlib.suppress(Exception), _turn(cache.cache_path):
            save(cache, *args)

    caching.Cache.load_overload, caching.Cache.save_overload = load_or_miss, save_if_possible
