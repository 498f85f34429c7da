"""The one way to load and save a JSON file of the state. Each is typed, and has a version.

A record, such as a file's summary, goes through `load` and `save`, and a failed write is an error.
What only saves time goes through `Cache`.
"""

import contextlib
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from spineboard.core import durable
from spineboard.core.errors import FileError, SetupError

FORMAT = 1

_Model = TypeVar("_Model")
_adapter: Any = functools.cache(TypeAdapter)
# What json and pydantic raise for a file that is not what it should be.
_UNREADABLE = (ValueError, LookupError, TypeError, RecursionError)


class Damaged(FileError):
    """A file of the state that is there, but does not read back."""


def refuse_newer(version: object, origin: object) -> None:
    """Raise unless this release writes that version of the formats."""
    if version != FORMAT:
        raise SetupError(
            f"{origin} has format {version}, from a newer spineboard.", remedy="Upgrade this one."
        )


def parse(data: bytes | str, model: type[_Model], origin: object) -> _Model:
    """Return the text as a `model`, a TypedDict with a `format`."""
    try:
        try:
            values = _adapter(model).validator.validate_json(data)
        except ValidationError:
            # Only json reads the escapes of a file name that is not UTF-8.
            values = json.loads(data)
            if values["format"] == FORMAT:
                values = _adapter(model).validate_python(values)
    except _UNREADABLE:
        raise Damaged(f"{origin} is damaged.") from None
    refuse_newer(values["format"], origin)
    result: _Model = values
    return result


def load(path: Path | str, model: type[_Model]) -> _Model | None:
    """Return None if the file is absent, and raise `Damaged` if it does not read back."""
    try:
        with open(path, "rb", buffering=0) as stream:
            return parse(stream.read(), model, path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def load_cache(path: Path | str, model: type[_Model]) -> _Model | None:
    """Load a record that can be made again, so that damage is as good as absence."""
    try:
        return load(path, model)
    except Damaged:
        return None


def save(path: Path, values: Mapping[str, Any], synced: bool = True) -> None:
    """Replace the file in one step, unless it is new and need not outlive the machine."""
    # `default` makes a list of a set.
    text = json.dumps({**values, "format": FORMAT}, separators=(",", ":"), default=sorted)
    if synced:
        durable.write_text(path, text)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class Cache(Generic[_Model]):
    """A JSON file of values that can be learnt again, and that hold only under certain settings.

    `model` is a dataclass or a TypedDict of the values. Each of `settings` is stored beside them,
    as in `Cache(path, Pace, request=stage.request())`. A file that is absent, damaged or written
    under other settings loads as None, and a write that fails is ignored.
    """

    def __init__(self, path: Path, model: type[_Model], **settings: str | list[int]) -> None:
        self.path, self._model, self._settings = path, model, settings

    def load(self) -> _Model | None:
        """Return the values, if there are any for these settings."""
        try:
            saved = json.loads(self.path.read_bytes())
            refuse_newer(saved["format"], self.path)
            if any(saved[name] != value for name, value in self._settings.items()):
                return None
            values: _Model = _adapter(self._model).validate_python(saved)
        except (FileNotFoundError, NotADirectoryError, *_UNREADABLE):
            return None
        return values

    def save(self, values: _Model) -> None:
        """Replace the values, if the file can be written."""
        with contextlib.suppress(OSError):
            save(self.path, {**self._settings, **_adapter(self._model).dump_python(values)})
