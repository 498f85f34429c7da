"""The one way to load and save a JSON file of the state. Each is typed, and has a version."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from spineboard.core import durable
from spineboard.core.errors import FileError, SetupError

FORMAT = 1

_Model = TypeVar("_Model")
_adapter: Any = functools.cache(TypeAdapter)


class Damaged(FileError):
    """A file of the state that is there, but does not read back."""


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
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Damaged(f"{origin} is damaged.") from None
    if (version := values["format"]) != FORMAT:
        raise SetupError(
            f"{origin} has format {version}, from a newer spineboard. Upgrade this one."
        )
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
    """Load a file whose content can be learnt again, so that damage is as good as absence."""
    try:
        return load(path, model)
    except Damaged:
        return None


def save(path: Path, values: Mapping[str, Any], synced: bool = True) -> None:
    """Replace the file in one step, unless it is new and need not outlive the machine."""
    text = json.dumps({**values, "format": FORMAT}, separators=(",", ":"))
    if synced:
        durable.write_text(path, text)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
