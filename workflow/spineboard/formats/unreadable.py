"""Tells a file that is at fault from storage that is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spineboard.core.errors import FileError, InputError

_CAUSES: dict[type[Exception], tuple[str, str]] = {
    FileNotFoundError: ("is missing", "Check the path, or restore the file."),
    NotADirectoryError: ("is missing", "Check the path, or restore the file."),
    IsADirectoryError: ("is a folder, not a file", "Check the path."),
    PermissionError: ("cannot be read: permission denied", "Ask its owner for read access."),
}


class Unreadable(InputError):
    """A file of events that is missing, damaged or of the wrong type."""

    def __init__(self, path: Path, cause: str, step: str = "Copy or produce it again.") -> None:
        super().__init__(f"{path} {cause}. {step}")
        self.cause = cause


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
        # h5py and uproot report bad content as an OSError too, but without an error number.
        if isinstance(error, OSError) and error.errno:
            raise
        detail = str(error).strip().partition("\n")[0] or type(error).__name__
        fault = "truncated" if "truncated file" in detail else "damaged"
        raise Unreadable(path, f"is {fault} ({detail})") from error
