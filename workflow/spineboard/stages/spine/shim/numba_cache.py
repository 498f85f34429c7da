"""Let nothing about numba's cache fail a batch: it only saves time."""

from __future__ import annotations

import contextlib
import fcntl
import os
from typing import Any, Iterator


@contextlib.contextmanager
def _turn(folder: str) -> Iterator[None]:
    """Processes share the folder, and two saves at once can cross a function's signatures."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _fits(compiled: Any, signature: Any) -> bool:
    """Code for other types of argument would run, and give wrong numbers or crash."""
    from numba.core.sigutils import normalize_signature

    # The wrappers of ufuncs are cached too, and have no signature.
    if not hasattr(compiled, "signature") or compiled.objectmode:
        return True
    return tuple(compiled.signature.args) == tuple(normalize_signature(signature)[0])


def guard(caching: Any) -> None:
    """Make `numba.core.caching` compile what it cannot load, and go on if it cannot save."""
    load, save = caching.Cache.load_overload, caching.Cache.save_overload

    def load_or_miss(cache: Any, signature: Any, *args: Any) -> Any:
        # Pickle has a different error for each kind of damage.
        with contextlib.suppress(Exception):
            compiled = load(cache, signature, *args)
            if compiled is None or _fits(compiled, signature):
                return compiled
        with contextlib.suppress(OSError):
            cache.flush()
        return None

    def save_if_possible(cache: Any, *args: Any) -> None:
        with contextlib.suppress(Exception), _turn(cache.cache_path):
            save(cache, *args)

    caching.Cache.load_overload, caching.Cache.save_overload = load_or_miss, save_if_possible
