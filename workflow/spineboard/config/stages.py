"""The blocks under `stages`, each of which adds a stage to the chain."""

import difflib
import re
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    WrapValidator,
    model_validator,
)

from spineboard.config import shell
from spineboard.config.blocks import Block, Metadata, expression
from spineboard.config.tools import Tool

COMMAND = "command"
# What an input is called that is the campaign's own.
SOURCE = "source"
# The fields that a file's name gives.
FILE_FIELDS = ("name", "rel", "stem", "index", "sub")
LONGEST_COMMAND = 20_000

_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")
_OWN_FIELDS = (*FILE_FIELDS, "output", "config", "first", "count", "parts")
_GROUP_RULE = r"it may have one group, around the entry's number, as in 'EVENT (\d+)'"
# Without these a range would hold other events than it is taken for.
_FIELDS_OF_RANGES = (
    ("command", "first"),
    ("command", "count"),
    ("join", "output"),
    ("join", "parts"),
)
# The built-in stages and their blocks, the other rules, and what a run's folder calls its own.
_TAKEN = (
    *("convert", "infer", "flow2supera", "spine", SOURCE),
    *("all", "campaign", "adopt", "close", "confirm", "collect", "attach_report"),
    *("confirm_all", "held", "files"),
)
# What Snakemake, its Slurm plugin and our own executor read.
_RESOURCES = (
    *("runtime", "qos", "constraint", "nodes", "tasks", "tasks_per_node", "tasks_per_gpu", "mpi"),
    *("cpus_per_task", "cpus_per_gpu", "gpu", "gpu_model", "gpu_manufacturer", "gres", "tmpdir"),
    *("mem", "mem_mb", "mem_mib", "mem_mb_per_cpu", "disk", "disk_mb", "disk_mib"),
    *("slurm_account", "slurm_partition", "slurm_extra", "slurm_cluster", "cluster", "clusters"),
    *("files_per_job", "most_nodes", "charged_minutes"),
)


def _word(taken: Collection[str]) -> AfterValidator:
    def check(name: str) -> str:
        if not _WORD.fullmatch(name):
            raise ValueError("a name is a letter, then up to 39 letters, digits and underscores")
        if name in taken:
            raise ValueError(f"spineboard has its own use for '{name}'. Choose another name")
        return name

    return AfterValidator(check)


def _shell_line(text: str) -> str:
    if not text.strip():
        raise ValueError("the command is empty")
    if len(text) > LONGEST_COMMAND:
        raise ValueError(f"it has more than {LONGEST_COMMAND:,} characters. Put it in a script")
    for piece in shell.pieces(text):
        if piece.problem:
            raise ValueError(piece.problem)
    return text


def _paths(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list) and texts and all(isinstance(t, str) for t in texts)):
        raise ValueError(
            "give a stage, `source`, a path template or a list of templates. A template that "
            "starts with a brace needs quotes"
        )
    return value.strip() if isinstance(value, str) else [text.strip() for text in texts]


def _resource(value: Any) -> Any:
    if not (isinstance(value, str) or (type(value) is int and value >= 0)):
        raise ValueError("give a whole number or a text")
    return value


def _resource_name(name: str) -> str:
    """Snakemake takes any name, so a slip would leave the job with the profile's value."""
    meant = [known for known in _RESOURCES if known == f"slurm_{name}"]
    meant += difflib.get_close_matches(name, _RESOURCES, n=1, cutoff=0.85)
    if meant and name not in _RESOURCES:
        raise ValueError(f"no job reads the resource '{name}'. Did you mean '{meant[0]}'?")
    return name


Name = Annotated[str, _word(_TAKEN)]
ResourceName = Annotated[str, _word(()), AfterValidator(_resource_name)]
Key = Annotated[str, _word(_OWN_FIELDS)]
ShellLine = Annotated[str, AfterValidator(_shell_line)]


class Indices(Block):
    """The indices of the files that an earlier step merged into one."""

    count: int = Field(
        gt=0, le=10_000, description="The file with index N has this many, from N times `count` on."
    )
    cycle: str | None = Field(
        default=None,
        description="A folder. N is first taken modulo the number of files below it.",
        examples=["hadd/rock"],
    )
    offset: int = Field(default=0, ge=0, description="It is added to N, after `cycle`.")


class InputBlock(Block):
    """One named input. A value that is not a mapping is its `path`."""

    path: Annotated[str | list[str], BeforeValidator(_paths)] = Field(
        description="A stage, `STAGE.OUTPUT`, `source` for the campaign's input, or a path "
        "template. A list of templates, or one with `*`, gives several files.",
        examples=["minerva/{name}.dst.root"],
    )
    optional: bool = Field(default=False, description="Whether the stage can run without it.")
    indices: Indices | None = Field(
        default=None, description="Fill the template with these indices, in place of the file's."
    )


def _as_input(value: Any) -> Any:
    is_block = isinstance(value, InputBlock) or (isinstance(value, dict) and any(value.values()))
    return value if is_block else {"path": _paths(value)}


class StageBlock(Tool):
    """What the block of any added stage holds."""

    type: str = Field(
        default=COMMAND,
        description="`command`, or the name of an entry point in the group `spineboard.stages`.",
    )
    inputs: dict[Key, Annotated[InputBlock, BeforeValidator(_as_input)]] = Field(
        min_length=1,
        description="What it reads, each under the name that the commands use as a field.",
        examples=[{"reco": "infer", "flow": SOURCE}],
    )
    output: str = Field(description="The product's path template.", examples=["{name}.CAF.root"])
    outputs: dict[Key, str] = Field(
        default={},
        description="The templates of further outputs, each under the name of its field.",
        examples=[{"flat": "{name}.CAF.flat.root"}],
    )
    config: str = Field(
        default="",
        description="A file of settings. The products are stale once it has been edited.",
        examples=["caf.fcl"],
    )
    gpu: bool = Field(default=False, description="Whether each of its processes is given a GPU.")
    resources: dict[ResourceName, Annotated[int | str, BeforeValidator(_resource)]] = Field(
        default={},
        description="Snakemake resources of its jobs. It takes the others from the profile's "
        "`convert`, or with `gpu` from its `infer`.",
        examples=[{"runtime": 60, "qos": "shared", "cpus_per_task": 16}],
    )
    metadata: Metadata = Field(
        default={},
        description="Catalogue fields of its products, on top of `catalogue.metadata`.",
        examples=[{"core.data_tier": "root-tuple"}],
    )

    @property
    def wants_gpu(self) -> bool:
        return self.gpu or self.resources.get("gpu", 0) not in (0, "0")

    @property
    def main_input(self) -> str | None:
        """The input whose entries the stage counts, if it is one in particular."""
        return None

    @property
    def file_fields(self) -> set[str]:
        """Those of `FILE_FIELDS` that the stage needs."""
        return set()

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if both := self.inputs.keys() & self.outputs.keys():
            raise ValueError(f"'{min(both)}' names both an input and an output. Rename one")
        return self


class CommandBlock(StageBlock):
    """A stage that is a command. The keys that a subclass adds are fields of its commands."""

    COMMANDS: ClassVar[tuple[str, ...]] = ("command", "entries", "join", "check")

    command: ShellLine = Field(
        description="The bash command that makes `{output}` from the inputs, in a fresh folder.",
        examples=["./make_caf.sh {reco} {flow} {output}"],
    )
    entries: ShellLine | None = Field(
        default=None,
        description="A command that prints the number of events. With it and `join`, `command` "
        "runs `{count}` events from `{first}` on, and a bad event costs only itself.",
        examples=["./count.sh {reco}"],
    )
    join: ShellLine | None = Field(
        default=None,
        description="A command that makes `{output}` from `{parts}`.",
        examples=["hadd {output} {parts}"],
    )
    check: ShellLine | None = Field(
        default=None,
        description="A command that fails unless the outputs are sound.",
        examples=["./check_caf.sh {output}"],
    )
    progress: Annotated[str, expression([0, 1], _GROUP_RULE)] | None = Field(
        default=None,
        description="A regular expression for the line that is printed as an event begins, with a "
        "group around its entry. By default any output counts as progress.",
        examples=[r"PROCESSING EVENT: (\d+)"],
    )

    @property
    def own_keys(self) -> list[str]:
        """The keys that a subclass has added."""
        return [key for key in type(self).model_fields if key not in CommandBlock.model_fields]

    def _used(self, key: str) -> list[str]:
        return shell.fields(getattr(self, key) or "")

    @property
    def main_input(self) -> str | None:
        return next((field for field in self._used("entries") if field in self.inputs), None)

    @property
    def file_fields(self) -> set[str]:
        return {field for key in self.COMMANDS for field in self._used(key)} & set(FILE_FIELDS)

    def _allowed(self, key: str) -> list[str]:
        settings = [*self.own_keys, "config"] if self.config else self.own_keys
        if key == "join":
            return ["output", "parts", *settings]
        outputs = [] if key == "entries" else ["output", *self.outputs]
        of_range = {"command": ["first", "count"], "check": ["count"]} if self.entries else {}
        return [*self.inputs, *outputs, *of_range.get(key, []), *FILE_FIELDS, *settings]

    @model_validator(mode="after")
    def _fields_fit(self) -> Self:
        if bool(self.entries) != bool(self.join):
            raise ValueError("`entries` and `join` go together. Give both, or neither")
        for key in self.COMMANDS:
            allowed = self._allowed(key)
            for field in self._used(key):
                if field not in allowed:
                    hint = _field_hint(key, field, allowed)
                    raise ValueError(f"`{key}` has the unknown field {{{field}}}. {hint}")
        if self.join:
            for key, field in _FIELDS_OF_RANGES:
                if field not in self._used(key):
                    raise ValueError(f"with `entries` and `join`, `{key}` must use {{{field}}}")
        return self


def _field_hint(key: str, field: str, allowed: list[str]) -> str:
    if key == "command" and field in ("first", "count"):
        return "It comes with `entries` and `join`"
    listed = ", ".join(f"{{{name}}}" for name in allowed)
    hint = f"Its fields are {listed}. Write a brace that is the command's own twice"
    close = difflib.get_close_matches(field, allowed, n=1)
    return f"Did you mean {{{close[0]}}}? {hint}" if close else hint


class OtherBlock(StageBlock):
    """The block of a stage from another package, which checks the rest of it."""

    model_config = ConfigDict(extra="allow")


def _by_type(value: Any, _: object) -> StageBlock:
    if isinstance(value, StageBlock):
        return value
    is_command = not isinstance(value, dict) or value.get("type", COMMAND) == COMMAND
    return (CommandBlock if is_command else OtherBlock).model_validate(value)


Stages = Annotated[
    dict[Name, Annotated[CommandBlock | OtherBlock, WrapValidator(_by_type)]],
    # A `stages:` whose every line has been commented out.
    BeforeValidator(lambda value: {} if value is None else value),
]
