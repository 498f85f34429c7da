"""A campaign's stages: what each reads and writes, and so the order in which they run.

`nodes` turns every stage's block of the config into a `Node`. From there on no stage is special:
it has named inputs, its outputs, and the traits of its class.
"""

import difflib
import fnmatch
import glob
import graphlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from spineboard import stages as registry
from spineboard.campaign import templates
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.templates import MergedInput, Template
from spineboard.config import Config, StageBlock, Tool
from spineboard.config.stages import SOURCE, InputBlock
from spineboard.core.errors import SetupError
from spineboard.core.task import Pattern, StageInput, StageIO, StagePaths
from spineboard.stage.base import Stage
from spineboard.stages import STAGES

# It stands for a star of the template, so that one in a file's name stays text.
_STAR = "\U0010fffd"


class _Read(NamedTuple):
    """An input, still without its paths. With no stage and no template, it is the campaign's."""

    input: StageInput
    templates: Sequence[Template] = ()
    merged: MergedInput | None = None


def producer(text: str, outputs: Mapping[str, Sequence[str]]) -> tuple[str | None, str | None]:
    """Return the stage and its further output that an input names, if it names one."""
    stage, dot, output = text.partition(".")
    if stage in outputs and (not dot or output in outputs[stage]):
        return stage, output or None
    return None, None


def is_path(text: str) -> bool:
    """Say whether an input of an added stage is a path, and not a stage's name."""
    return any(sign in text for sign in "/{*")


def _unknown(text: str, key: str, outputs: Mapping[str, Sequence[str]]) -> SetupError:
    if text in STAGES:
        step = f"Add a `{STAGES[text].block}` block, or read `{SOURCE}`."
        return SetupError(f"{key}: this campaign has no {text} stage. {step}")
    known = [SOURCE, *outputs, *(f"{s}.{name}" for s, names in outputs.items() for name in names)]
    by_block = [name for name, kind in STAGES.items() if kind.block == text and name in outputs]
    close = by_block or difflib.get_close_matches(text, known, n=1)
    hint = f"Did you mean '{close[0]}'? " if close else ""
    return SetupError(
        f"{key}: unknown input '{text}'. {hint}Give {', '.join(known)}, or a path with a field or "
        f"a slash, such as ./{text}."
    )


def _parse_input(
    key: str, given: InputBlock, where: str, outputs: Mapping[str, Sequence[str]], folder: Path
) -> _Read:
    """Work out what one entry of a stage's `inputs` names. `where` is its key in the config."""
    texts = [given.path] if isinstance(given.path, str) else given.path
    is_list = not isinstance(given.path, str) or bool(given.indices)
    stage, output = producer(texts[0], outputs)
    if not is_list and (stage or texts == [SOURCE]):
        return _Read(StageInput(key, (), stage, output, optional=given.optional and not stage))
    for text in texts:
        if is_path(text):
            continue
        if is_list:
            raise SetupError(f"{where}: a list holds only paths. Give '{text}' its own name.")
        raise _unknown(text, where, outputs)
    paths = [Template(text.replace("*", _STAR), folder, where, shared=True) for text in texts]
    merged = MergedInput(given.indices, paths, folder, where) if given.indices else None
    read = StageInput(key, (), optional=given.optional, is_list=is_list or "*" in texts[0])
    return _Read(read, paths, merged)


class Node:
    """One stage of a campaign: its class, its `settings`, and the templates of its paths.

    `wiring` names its inputs and outputs. `outputs` has every stage, with its further outputs.
    """

    def __init__(
        self,
        kind: type[Stage],
        settings: Tool,
        wiring: StageBlock,
        outputs: Mapping[str, Sequence[str]],
        folder: Path,
        output_dir: Path,
    ) -> None:
        self.kind, self.settings, self._fields = kind, settings, wiring.file_fields

        def template(text: str, key: str) -> Template:
            return Template(text, output_dir, f"{kind.block}.{key}")

        self.output = template(wiring.output, "output")
        self.further = {k: template(text, f"outputs.{k}") for k, text in wiring.outputs.items()}
        self.log = template(settings.log, "log") if settings.log else None
        self.timing = template(settings.timing, "timing") if settings.timing else None
        if len({wiring.output, *wiring.outputs.values()}) <= len(wiring.outputs):
            raise SetupError(f"{kind.block}.outputs: two outputs have one path. Give each its own.")
        self._inputs = [
            _parse_input(key, given, f"{kind.block}.inputs.{key}", outputs, folder)
            for key, given in wiring.inputs.items()
        ]
        self.reads = StageIO(tuple(read.input for read in self._inputs)).reads
        self.reads_templates = any(read.templates for read in self._inputs)
        # The order of a mapping's keys must not matter.
        plain = [r.input for r in self._inputs if not (r.input.optional or r.input.is_list)]
        plain.sort(key=lambda read: (read.key != wiring.main_input, not read.stage, read.key))
        counts_another = wiring.main_input and wiring.main_input not in (i.key for i in plain)
        self._main = plain[0].key if plain and not counts_another else None

    def paths(self, file: InputFile, state: str, earlier: Mapping[str, StagePaths]) -> StagePaths:
        """Return a file's paths at this stage, given those at the stages before."""
        inputs, source = [], file.path
        for (key, _, stage, output, optional, is_list), patterns, merged in self._inputs:
            filled: tuple[str | Pattern, ...] = (file.path,)
            if stage:
                before = earlier[stage]
                filled = (dict(before.io.outputs)[output] if output else before.output,)
            elif patterns:
                texts = merged.fill(file) if merged else [path.fill(file) for path in patterns]
                filled = tuple(map(_split, texts))
            inputs.append(StageInput(key, filled, stage, output, optional, is_list))
            if key == self._main:
                source = str(filled[0])
        io = StageIO(tuple(inputs))
        if self.further or self._fields:
            further = tuple((key, path.fill(file)) for key, path in self.further.items())
            words = templates.values(file, self._fields, self.kind.block) if self._fields else {}
            io = StageIO(io.inputs, further, tuple(words.items()))
        return self.kind.paths_for(file.name, source, self.output.fill(file), state, io)


def _split(path: str) -> str | Pattern:
    return tuple(path.split(_STAR)) if _STAR in path else path


def nodes(config: Config, output_dir: Path) -> dict[str, Node]:
    """Return the campaign's stages, each after those that it reads."""
    stages: dict[str, tuple[type[Stage], Tool, StageBlock]] = {}
    # The blocks at the top of the config name no inputs: each reads the one before it.
    before = SOURCE
    for name, kind in STAGES.items():
        if tool := getattr(config, kind.block):
            inputs, output = (
                {SOURCE: InputBlock(path=before)},
                tool.output or "{name}" + kind.ending,
            )
            stages[name] = kind, tool, StageBlock.model_construct(inputs=inputs, output=output)
            before = name
    for name, given in config.stages.items():
        kind, block = registry.added(name, given.model_dump(exclude_unset=True))
        stages[name] = kind, block, block
    outputs = {name: list(wiring.outputs) for name, (_, _, wiring) in stages.items()}
    every = {name: Node(*stages[name], outputs, config.folder, output_dir) for name in stages}
    return {name: every[name] for name in in_order({n: every[n].reads for n in every})}


def in_order(reads: Mapping[str, Sequence[str]]) -> list[str]:
    """Put each stage after those that it reads, and otherwise keep their order."""
    try:
        order = list(graphlib.TopologicalSorter(reads).static_order())
    except graphlib.CycleError as error:
        cycle = " reads ".join(reversed(error.args[1]))
        problem = f"stages: there is a cycle: {cycle}. Change one of their `inputs`."
        raise SetupError(problem) from None
    # A stage moves up to the first one that needs it.
    rank = {stage: index for index, stage in enumerate(reads)}
    for stage in reversed(order):
        for earlier in reads[stage]:
            rank[earlier] = min(rank[earlier], rank[stage])
    return sorted(order, key=lambda stage: rank[stage])


def refuse_hidden_reads(chain: Sequence[StagePaths]) -> None:
    """Raise if a template gives what a stage makes, which would then not be waited for."""
    producers = {paths.output: paths.stage for paths in chain}
    for paths in chain:
        producers |= {path: f"{paths.stage}.{key}" for key, path in paths.io.outputs}
    for paths in chain:
        for read in paths.io.inputs:
            if not read.stage and (output := _first_match(read.paths, producers)):
                raise SetupError(
                    f"stages.{paths.stage}.inputs.{read.key} gives {output}, which the "
                    f"campaign makes. Write `{producers[output]}` in place of the path."
                )


def _first_match(paths: Sequence[str | Pattern], outputs: Collection[str]) -> str | None:
    for path in paths:
        if isinstance(path, str):
            if path in outputs:
                return path
            continue
        pattern = "*".join(map(glob.escape, path))
        for output in fnmatch.filter(outputs, pattern):
            # fnmatch lets a star pass a slash, and a glob does not.
            if "**" in pattern or output.count("/") == pattern.count("/"):
                return output
    return None
