"""The blocks that say how to start each stage's tool."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from spineboard.config.blocks import Block, Texts

MOST_PER_GPU = 64


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("the command is empty")
    return text


def _scalar_text(value: Any) -> Any:
    # YAML reads `HDF5_USE_FILE_LOCKING: FALSE` as a boolean.
    return str(value).upper() if isinstance(value, bool) else value


def _per_gpu(value: Any) -> Any:
    text = str(value).strip().lower()
    if text != "auto" and not (text.isdecimal() and 0 < int(text) <= MOST_PER_GPU):
        raise ValueError(f"give `auto`, or a number of processes from 1 to {MOST_PER_GPU}")
    return text


def _files_per_job(value: Any) -> Any:
    if str(value).strip().lower() == "auto":
        raise ValueError("`auto` belongs in the profile. Give a number, or leave the key out")
    return value


PerGpu = int | Literal["auto"]
Command = Annotated[str, AfterValidator(_command)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Container(Block):
    """The image or conda environment that a tool runs in."""

    runtime: Literal["shifter", "podman-hpc", "apptainer", "conda", "none"]
    # For conda, the environment's name or prefix.
    image: str = ""
    # `FOLDER`, or `FOLDER:PLACE[:ro]`.
    mounts: Texts = []
    options: Texts = []
    # The runtime's own program, where it has another name or is not on the PATH.
    program: str | None = None
    # Whether to ask the runtime for the GPU driver. By default, only for SPINE.
    gpu: bool | None = None
    # Shell lines that run inside, before the set-up script.
    prelude: Texts = []

    @model_validator(mode="after")
    def _fits_the_runtime(self) -> Self:
        if self.runtime != "none" and not self.image:
            raise ValueError(f"{self.runtime} needs an `image`. Add one")
        if self.runtime == "conda" and (self.mounts or self.options):
            raise ValueError("conda takes no `mounts` or `options`. Remove them")
        return self


class Tool(Block):
    """How to start a stage's tool."""

    config: str
    container: Container = Field(default_factory=lambda: Container(runtime="none"))
    workdir: Path | None = None
    setup: Path | None = None
    env: dict[VariableName, Annotated[str, BeforeValidator(_scalar_text)]] = {}
    stall_seconds: PositiveFloat | None = None
    files_per_job: Annotated[PositiveInt | None, BeforeValidator(_files_per_job)] = None
    # Files that a pack works on at once. By default, one per GPU or per two CPUs.
    parallel: PositiveInt | None = None
    # Path templates, for a layout other than the default.
    output: str | None = None
    log: str | None = None


class Flow2supera(Tool):
    """The convert stage."""

    command: Command = "run_flow2supera.py"
    hadd: Command = "hadd"


class Spine(Tool):
    """The infer stage."""

    command: Command = "spine"
    args: Texts = []
    per_gpu: Annotated[PerGpu, BeforeValidator(_per_gpu)] = 1
