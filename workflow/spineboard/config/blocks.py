"""What every block of the config shares, and errors that say what to fix."""

import difflib
import re
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    JsonValue,
    ValidationError,
)

from spineboard.core import urls
from spineboard.core.errors import SetupError

# Catalogue fields that are read from the output or the state. A typed value could only be wrong.
MEASURED = ("core.event_count", "core.first_event_number", "core.last_event_number")


def _as_list(value: Any) -> Any:
    """One item needs no brackets, and a list whose items are all commented out is empty."""
    if value is None:
        return []
    return [value] if isinstance(value, str) else value


Texts = Annotated[list[str], BeforeValidator(_as_list)]


def _local(path: Path) -> Path:
    if problem := urls.problem(path):
        raise ValueError(problem)
    return path


LocalPath = Annotated[Path, AfterValidator(_local)]


def _catalogue_fields(metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for key in metadata:
        if "." not in key.strip("."):
            raise ValueError(f"'{key}' needs a category, as in core.data_tier")
        if key in MEASURED or key.startswith("spineboard."):
            raise ValueError(f"'{key}' is measured for each file, so leave it out")
    return metadata


Metadata = Annotated[dict[str, JsonValue], AfterValidator(_catalogue_fields)]


def expression(groups: Collection[int] = (), rule: str = "") -> AfterValidator:
    """Check a regular expression. `rule` explains the numbers of `groups` that it may have."""

    def check(text: str) -> str:
        try:
            compiled = re.compile(text)
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from None
        if groups and compiled.groups not in groups:
            raise ValueError(rule)
        return text

    return AfterValidator(check)


class Block(BaseModel):
    """A mapping in the config. Unknown keys are errors.

    Of a field with no default worth showing, `examples` has a value to start from.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


def _block_in(kind: object) -> type[BaseModel] | None:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return kind
    return next(filter(None, map(_block_in, typing.get_args(kind))), None)


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        if isinstance(step, str) and step in model.model_fields:
            model = _block_in(model.model_fields[step].annotation) or model
    return list(model.model_fields)


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    location = problem["loc"]
    # `NAME=value` in place of `NAME: value` makes a key of what may be a secret.
    key = ".".join(re.sub(r"(?s)([=:]).+", r"\1...", str(s)) for s in location if s != "[key]")
    if problem["type"] == "extra_forbidden":
        known = _keys_at(model, location[:-1])
        close = difflib.get_close_matches(str(location[-1]), known, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else f"The keys are {', '.join(known)}."
        return f"unknown key '{key}'. {hint}"
    if problem["type"] == "missing":
        return f"the key '{key}' is missing. Add it."
    if problem["type"] == "path_type":
        return f"{key} must be a path. Give one, or remove the key."
    if problem["type"] == "model_type":
        keys = ", ".join(_keys_at(model, location))
        return f"{key or 'the file'} must be a mapping. Its keys are {keys}."
    return f"{key or 'config'}: {problem['msg'].removeprefix('Value error, ')}."


_B = typing.TypeVar("_B", bound=BaseModel)


def validate(model: type[_B], values: object, origin: str) -> _B:
    """Check values against a block of the schema. `origin` names them in the error."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so it goes first.
        problems = error.errors(include_url=False, include_context=False, include_input=False)
        problems.sort(key=lambda problem: problem["type"] != "extra_forbidden")
        lines = [f"{origin}: {_explain(model, problem)}" for problem in problems[:10]]
        raise SetupError("\n".join(lines)) from None
