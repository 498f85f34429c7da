"""The one schema of `config.yaml`, with its defaults."""

import difflib
import re
import shlex
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
)

from spineboard.diagnosis import BLAMES, KINDS, SitePattern
from spineboard.errors import SetupError
from spineboard.textfile import read_yaml

OnChange = Literal["stop", "keep", "mix", "redo"]


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("the command is empty")
    return text


def _expression(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None
    return text


def _one_of(words: typing.Collection[str]) -> AfterValidator:
    def check(word: str) -> str:
        if word not in words:
            raise ValueError(f"choose one of {', '.join(sorted(words))}")
        return word

    return AfterValidator(check)


def _scalar_text(value: Any) -> Any:
    # YAML reads `HDF5_USE_FILE_LOCKING: FALSE` as a boolean.
    return str(value).upper() if isinstance(value, bool) else value


Command = Annotated[str, AfterValidator(_command)]
Texts = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Block(BaseModel):
    """A mapping in the config. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


class Tool(Block):
    """How to start a stage's tool."""

    config: str
    workdir: Path | None = None
    setup: Path | None = None
    env: dict[VariableName, Annotated[str, BeforeValidator(_scalar_text)]] = {}
    stall_seconds: PositiveFloat | None = None
    files_per_job: PositiveInt | None = None


class Flow2supera(Tool):
    """The convert stage."""

    command: Command = "run_flow2supera.py"
    hadd: Command = "hadd"


class Spine(Tool):
    """The infer stage."""

    command: Command = "spine"
    args: Texts = []


class Recovery(Block):
    """The limits of recovery."""

    failures_to_quarantine: PositiveInt = 2
    max_lost_events: Annotated[int, Field(ge=0)] = 3
    max_lost_fraction: Annotated[float, Field(ge=0, le=1)] = 0.02
    max_attempts_without_progress: PositiveInt = 8
    startup_seconds: PositiveFloat = 900
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 180


class Pattern(Block):
    """A site's own rule for reading logs."""

    pattern: Annotated[str, AfterValidator(_expression)]
    kind: Annotated[str, _one_of(KINDS)]
    blame: Annotated[str, _one_of(BLAMES)]


class Config(Block):
    """A campaign. Relative paths start at the folder of the config file."""

    inputs: Annotated[Texts, Field(min_length=1)]
    output_dir: Path = Path("results")
    state_dir: Path | None = None
    flow2supera: Flow2supera | None = None
    spine: Spine
    recovery: Recovery = Field(default_factory=Recovery)
    patterns: list[Pattern] = []
    on_change: Literal["stop", "keep", "mix"] = "stop"
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def folder(self) -> Path:
        """The campaign's folder."""
        return self._folder

    def site_patterns(self) -> list[SitePattern]:
        """Return the site's patterns as the diagnosis takes them."""
        return [SitePattern(p.pattern, p.kind, p.blame) for p in self.patterns]


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        if isinstance(step, str) and step in model.model_fields:
            kind = model.model_fields[step].annotation
            for option in (kind, *typing.get_args(kind)):
                if isinstance(option, type) and issubclass(option, BaseModel):
                    model = option
    return list(model.model_fields)


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    location = problem["loc"]
    key = ".".join(map(str, location))
    if problem["type"] == "extra_forbidden":
        known = _keys_at(model, location[:-1])
        close = difflib.get_close_matches(str(location[-1]), known, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else f"The keys are {', '.join(known)}."
        return f"unknown key '{key}'. {hint}"
    if problem["type"] == "missing":
        return f"the key '{key}' is missing. Add it."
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
        problems = sorted(error.errors(), key=lambda p: p["type"] != "extra_forbidden")
        lines = [f"{origin}: {_explain(model, problem)}" for problem in problems[:10]]
        raise SetupError("\n".join(lines)) from None


def parse(values: object, path: Path) -> Config:
    """Check the values of the config file at `path`."""
    config = validate(Config, values, str(path))
    config._folder = path.absolute().parent
    return config


def load(path: Path = Path("config.yaml")) -> Config:
    """Read and check a campaign's config."""
    if not path.exists():
        raise SetupError(
            f"{path.absolute()} does not exist. "
            "Go to the campaign's folder, or make one with `spineboard init DIR`."
        )
    return parse(read_yaml(path), path)
