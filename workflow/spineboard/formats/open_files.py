"""Let a series of readers open each file once. For a small file, opening is most of the cost."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from spineboard.core.fingerprint import stamp

_Source = TypeVar("_Source", bound=Hashable)
_Found = TypeVar("_Found")
_Opener = Callable[[Path], AbstractContextManager[_Found]]


class _Shared(NamedTuple):
    files: ExitStack
    found: dict[Hashable, Any]


_SHARED: ContextVar[_Shared | None] = ContextVar("shared", default=None)


@contextmanager
def files_kept_open() -> Iterator[None]:
    """What this thread's readers open stays open until the block ends. It is for reading only."""
    with ExitStack() as files:
        token = _SHARED.set(_Shared(files, {}))
        try:
            yield
        finally:
            _SHARED.reset(token)


def remembered(read: Callable[[_Source], _Found]) -> Callable[[_Source], _Found]:
    """Within `files_kept_open`, read an open file once, and a path once unless it changes."""

    @functools.wraps(read)
    def recall(source: _Source) -> _Found:
        if (shared := _SHARED.get()) is None:
            return read(source)
        key = read, source, stamp(source) if isinstance(source, str | Path) else None
        if key not in shared.found:
            shared.found[key] = read(source)
        found: _Found = shared.found[key]
        return found

    return recall


def kept_open(opener: _Opener[_Found]) -> _Opener[_Found]:
    """Within `files_kept_open`, hand every reader the same open file."""

    @remembered
    def keep(path: Path) -> _Found:
        shared = _SHARED.get()
        assert shared is not None
        return shared.files.enter_context(opener(path))

    return lambda path: nullcontext(keep(path)) if _SHARED.get() else opener(path)
