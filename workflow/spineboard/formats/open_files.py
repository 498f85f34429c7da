"""Open files of events: tell a bad file from bad storage, and let readers share one opening."""

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from spineboard.core.errors import FileError, InputError, StorageFault
from spineboard.core.fingerprint import stamp

_Source = TypeVar("_Source", bound=Hashable)
_Value = TypeVar("_Value")
_Opener = Callable[[Path], AbstractContextManager[_Value]]

_CAUSES: dict[type[Exception], tuple[str, str]] = {
    FileNotFoundError: ("is missing", "Check the path, or restore the file."),
    NotADirectoryError: ("is missing", "Check the path, or restore the file."),
    IsADirectoryError: ("is a folder, not a file", "Check the path."),
    PermissionError: ("cannot be read: permission denied", "Ask its owner for read access."),
}


class Unreadable(InputError):
    """A file of events that is missing, damaged or of the wrong type."""

    def __init__(self, path: Path, cause: str, step: str = "Copy or produce it again.") -> None:
        super().__init__(f"{path} {cause}.", remedy=step)
        self.cause = cause


def is_storage_error(error: Exception) -> bool:
    """h5py and uproot report bad content as an OSError too, but without an error number."""
    return isinstance(error, OSError) and bool(error.errno)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a reader's failure into `Unreadable`, but let errors of the storage through."""
    try:
        yield
    except (FileError, MemoryError, ImportError):
        raise
    except Exception as error:
        if type(error) in _CAUSES:
            raise Unreadable(path, *_CAUSES[type(error)]) from error
        if is_storage_error(error):
            raise
        detail = str(error).strip().partition("\n")[0] or type(error).__name__
        fault = "truncated" if "truncated file" in detail else "damaged"
        raise Unreadable(path, f"is {fault} ({detail})") from error


def read_isolated(read: Callable[..., _Value], path: Path, *args: object) -> _Value:
    """Return `read(path, *args)` from another process, which a damaged file may crash or hang."""
    # It loads psutil, which most commands never need.
    from spineboard.core import isolated

    if isolated.is_worker:
        return read(path, *args)
    result = isolated.call(read, Path(path).absolute(), *args)
    if not isinstance(result, isolated.Died):
        return result
    if result.crashed or (result.status is None and not result.is_idle):
        raise Unreadable(path, f"is damaged (reading it ended the process: {result.how})")
    # The storage or the scheduler stopped the reader, which says nothing about the file.
    raise StorageFault(f"could not read {path}: {result.how}.", detail=StorageFault.next_step())


class _Shared(NamedTuple):
    """The open files of one `files_kept_open` block, and what has been read from them."""

    files: ExitStack
    values: dict[Hashable, Any]


_SHARED: ContextVar[_Shared | None] = ContextVar("shared", default=None)


@contextmanager
def files_kept_open() -> Iterator[None]:
    """Keep open what this thread reads. For a small file, opening is most of the cost."""
    with ExitStack() as files:
        token = _SHARED.set(_Shared(files, {}))
        try:
            yield
        finally:
            _SHARED.reset(token)


def remembered(read: Callable[[_Source], _Value]) -> Callable[[_Source], _Value]:
    """Within `files_kept_open`, read an open file once, and a path once unless it changes."""

    @functools.wraps(read)
    def recall(source: _Source) -> _Value:
        if (shared := _SHARED.get()) is None:
            return read(source)
        key = read, source, stamp(source) if isinstance(source, str | Path) else None
        if key not in shared.values:
            shared.values[key] = read(source)
        value: _Value = shared.values[key]
        return value

    return recall


def kept_open(opener: _Opener[_Value]) -> _Opener[_Value]:
    """Within `files_kept_open`, hand every reader the same open file."""

    @remembered
    def keep(path: Path) -> _Value:
        shared = _SHARED.get()
        assert shared is not None
        return shared.files.enter_context(opener(path))

    return lambda path: nullcontext(keep(path)) if _SHARED.get() else opener(path)
