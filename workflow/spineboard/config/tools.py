"""The blocks that say how to start each stage's tool."""

import fnmatch
import os
import re
import shlex
from collections.abc import Mapping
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

from spineboard.config.blocks import Block, LocalPath, Texts

MOST_PER_GPU = 64
# Variables that are known by their names to be secrets, and those that only size a thread pool.
SECRET_NAMES = (
    *("TOKEN", "*_TOKEN", "*_TOKEN_FILE", "SECRET", "*_SECRET", "*PASSWORD", "*PASSWD"),
    *("*API_KEY", "*_ACCESS_KEY", "*SECRET_KEY", "*CREDENTIALS", "X509_USER_PROXY", "KRB5CCNAME"),
)
_THREAD_COUNTS = ("NUM_THREADS", "*_NUM_THREADS", "*_MAX_THREADS")
# Logs, and the files in which tokens and proxies are kept.
_NO_EFFECT_FILES = ("*.log", "token", "token.txt", "*[._-]token", "bt_u[0-9]*", "x509up_*")
_ASSIGNMENT = re.compile(
    r"""(?:\bexport +)?\b([A-Za-z_]\w*)=(?:"[^"]*"|'[^']*'|\$\([^)]*\)|[^\s;&|"'])*[ \t]*"""
)
# What a stored copy of a block has in place of a value that may be secret.
WITHHELD = "(withheld)"


def is_secret(variable: str) -> bool:
    """Say whether a variable's name shows it to be a secret."""
    return any(fnmatch.fnmatchcase(variable.upper(), pattern) for pattern in SECRET_NAMES)


def is_thread_count(variable: str) -> bool:
    """Say whether a variable only sizes a thread pool."""
    return any(fnmatch.fnmatchcase(variable.upper(), pattern) for pattern in _THREAD_COUNTS)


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
Variables = dict[VariableName, Annotated[str, BeforeValidator(_scalar_text)]]


class Container(Block):
    """The image or conda environment that a tool runs in."""

    runtime: Literal["shifter", "podman-hpc", "apptainer", "conda", "none"] = Field(
        description="`shifter`, `podman-hpc`, `apptainer`, `conda` or `none`.", examples=["shifter"]
    )
    image: str = Field(
        default="",
        description="The image, as the runtime names it. For conda, an environment's name or "
        "prefix. Only `none` needs none.",
        examples=["deeplearnphysics/larcv2:ub2204-cu124-torch251-larndsim"],
    )
    mounts: Texts = Field(
        default=[],
        description="More folders for the tool to see, as `FOLDER` or `FOLDER:PLACE[:ro]`. "
        "Variables such as `$SCRATCH` are expanded.",
    )
    options: Texts = Field(default=[], description="More arguments for the runtime, one per item.")
    program: str | None = Field(
        default=None,
        description="The runtime's program, if it is not on the PATH under its usual name. "
        "`singularity`, `micromamba` and `mamba` are found too.",
        examples=["/usr/bin/shifter"],
    )
    gpu: bool | None = Field(
        default=None,
        description="Whether to ask the runtime for the GPU driver. By default only a stage that "
        "uses a GPU does.",
        examples=[True],
    )
    prelude: Texts = Field(default=[], description="Shell lines that run inside, before `setup`.")

    @model_validator(mode="after")
    def _fits_the_runtime(self) -> Self:
        if self.runtime != "none" and not self.image:
            raise ValueError(f"{self.runtime} needs an `image`. Add one")
        if self.runtime == "conda" and (self.mounts or self.options):
            raise ValueError("conda takes no `mounts` or `options`. Remove them")
        return self


class Tool(Block):
    """How to start a stage's tool."""

    config: str = Field(
        description="The tool's own config: a file in the campaign's folder or in `workdir`, or a "
        "name that the tool knows."
    )
    container: Container = Field(
        default_factory=lambda: Container(runtime="none"),
        description="The image or conda environment that the tool runs in.",
    )
    workdir: LocalPath | None = Field(
        default=None,
        description="Where the tool runs, if not in the campaign's folder.",
        examples=["."],
    )
    setup: LocalPath | None = Field(
        default=None, description="A script that bash sources first.", examples=["setup.sh"]
    )
    env: Annotated[Variables, BeforeValidator(lambda v: {} if v is None else v)] = Field(
        default={},
        description="Environment variables for the tool.",
        examples=[{"OPENBLAS_NUM_THREADS": 1}],
    )
    no_effect: Texts = Field(
        default=[],
        description="Variables and files whose change makes nothing stale, by name or glob: "
        "secrets, and whatever else cannot change a result.",
        examples=[["DB_LOGIN", "cache/*"]],
    )
    stall_seconds: PositiveFloat | None = Field(
        default=None,
        description="The longest that one batch or row may take. By default it is 600 seconds, "
        "or more if the tool has shown itself slow.",
        examples=[600],
    )
    files_per_job: Annotated[PositiveInt | None, BeforeValidator(_files_per_job)] = Field(
        default=None,
        description="Give each job this many files. By default the `nersc` profile fits them to "
        "the wall time, and other profiles start a job for each file, unless more than 1,000 "
        "files run on this machine.",
        examples=[100],
    )
    parallel: PositiveInt | None = Field(
        default=None,
        description="The files that a job works on at once. By default that is `per_gpu` for "
        "each GPU, or one for every two CPUs.",
        examples=[4],
    )
    output: str | None = Field(
        default=None,
        description="The product's path template. By default it is `{name}.LARCV.root` for "
        "flow2supera, and `{name}.MLRECO_SPINE.hdf5` for SPINE.",
    )
    log: str | None = Field(
        default=None,
        description="A path template for a log that gets every attempt's output as it comes. "
        "SPINE's CSV log goes in the same folder.",
    )
    timing: str | None = Field(
        default=None,
        description="A path template for a file with a line for each attempt: the program, its "
        "share of a CPU, its peak memory in kB and the time that it took.",
    )

    @property
    def wants_gpu(self) -> bool:
        """Whether the tool uses a GPU."""
        return False

    def has_no_effect(self, variable: str) -> bool:
        """Say whether a variable is a secret, a thread count, or named under `no_effect`."""
        usual = is_secret(variable) or is_thread_count(variable)
        return usual or any(fnmatch.fnmatchcase(variable, p.strip()) for p in self.no_effect)

    def without_idle_variables(self, script: str) -> str:
        """Return shell lines less each assignment to a variable that has no effect."""
        text = _ASSIGNMENT.sub(
            lambda match: "" if self.has_no_effect(match[1]) else match[0], script
        )
        return "\n".join(filter(str.strip, text.split("\n")))

    def names_idle_file(self, path: Path, base: Path) -> bool:
        """Say whether a file is a log or a token, or is named under `no_effect`."""
        if any(fnmatch.fnmatchcase(path.name, pattern) for pattern in _NO_EFFECT_FILES):
            return True
        name = os.path.relpath(path, base)
        patterns = (os.path.normpath(pattern.strip()) for pattern in self.no_effect)
        return any(
            fnmatch.fnmatchcase(text, form)
            for pattern in patterns
            for form in (pattern, f"{pattern}/*")
            for text in (name, str(path), path.name)
        )

    def recorded(self) -> dict[str, Any]:
        """Return the block as the state and the products keep it."""
        return without_secrets(self.model_dump(mode="json"))


def without_secrets(block: dict[str, Any]) -> dict[str, Any]:
    """Withhold every value of a block's `env` and every line of its `prelude`."""
    block = dict(block)
    if env := block.get("env"):
        block["env"] = dict.fromkeys(env, WITHHELD)
    if prelude := block.get("container", {}).get("prelude"):
        block["container"] = block["container"] | {"prelude": [WITHHELD] * len(prelude)}
    return block


def lacks_secrets(block: Mapping[str, Any]) -> bool:
    """Say whether a stored block withholds anything."""
    return with_secrets(block, None) != block


def with_secrets(block: Mapping[str, Any], today: Tool | None) -> dict[str, Any]:
    """Fill in what a stored block withholds from today's settings, or else leave it out."""
    block, env = dict(block), today.env if today else {}
    if WITHHELD in block.get("env", {}).values():
        block["env"] = {name: env[name] for name in block["env"] if name in env}
    if WITHHELD in block.get("container", {}).get("prelude", ()):
        prelude = today.container.prelude if today else []
        block["container"] = block["container"] | {"prelude": prelude}
    return block


class Flow2supera(Tool):
    """The convert stage."""

    command: Command = Field(
        default="run_flow2supera.py",
        description="It is split into words as a shell would, but nothing is expanded.",
    )
    hadd: Command = Field(default="hadd", description="The command that joins ranges of rows.")


class Spine(Tool):
    """The infer stage."""

    command: Command = Field(
        default="spine",
        description="It is split into words as a shell would, but nothing is expanded. "
        "`python3 path/to/run.py` works.",
    )
    args: Texts = Field(default=[], description="More flags for SPINE, one word per item.")
    per_gpu: Annotated[PerGpu, BeforeValidator(_per_gpu)] = Field(
        default=1,
        description="The SPINE processes on each GPU: 1 to 64, or `auto` to have it measured.",
    )

    @property
    def wants_gpu(self) -> bool:
        return True
