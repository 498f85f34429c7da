"""What each added stage reads, and so the order in which the stages run."""

import difflib
import fnmatch
import glob
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from spineboard.campaign import templates
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.templates import MergedInput, Template
from spineboard.config import StageBlock
from spineboard.config.stages import SOURCE, InputBlock
from spineboard.core.errors import SetupError
from spineboard.core.task import Pattern, StageInput, StageIO, StagePaths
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


def _is_path(text: str) -> bool:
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
        if _is_path(text):
            continue
        if is_list:
            raise SetupError(f"{where}: a list holds only paths. Give '{text}' its own name.")
        raise _unknown(text, where, outputs)
    paths = [Template(text.replace("*", _STAR), folder, where, shared=True) for text in texts]
    merged = MergedInput(given.indices, paths, folder, where) if given.indices else None
    read = StageInput(key, (), optional=given.optional, is_list=is_list or "*" in texts[0])
    return _Read(read, paths, merged)


class Node:
    """One added stage. `outputs` has every stage of the campaign, with its further outputs."""

    def __init__(
        self,
        name: str,
        settings: StageBlock,
        outputs: Mapping[str, Sequence[str]],
        folder: Path,
        output_dir: Path,
    ) -> None:
        self.name, self._key, self._fields = name, f"stages.{name}", settings.file_fields
        self.outputs = {
            key: Template(text, output_dir, f"{self._key}.outputs.{key}")
            for key, text in settings.outputs.items()
        }
        if len({settings.output, *settings.outputs.values()}) <= len(settings.outputs):
            raise SetupError(f"{self._key}.outputs: two outputs have one path. Give each its own.")
        self._reads = [
            _parse_input(key, given, f"{self._key}.inputs.{key}", outputs, folder)
            for key, given in settings.inputs.items()
        ]
        # The order of a mapping's keys must not matter.
        plain = [r.input for r in self._reads if not (r.input.optional or r.input.is_list)]
        plain.sort(key=lambda read: (read.key != settings.main_input, not read.stage, read.key))
        counts_another = settings.main_input and settings.main_input not in (i.key for i in plain)
        self._main = plain[0].key if plain and not counts_another else None
        self.reads = StageIO(tuple(read.input for read in self._reads)).reads

    def io(self, file: InputFile, earlier: Mapping[str, StagePaths]) -> tuple[str, StageIO]:
        """Return the file's main input, and all that it reads and writes but its product."""
        inputs, source = [], file.path
        for read, paths, merged in self._reads:
            filled: tuple[str | Pattern, ...]
            if read.stage:
                filled = (earlier[read.stage].output_named(read.output),)
            else:
                texts = merged.fill(file) if merged else [path.fill(file) for path in paths]
                filled = tuple(map(_split, texts)) or (file.path,)
            inputs.append(read._replace(paths=filled))
            if read.key == self._main:
                source = str(filled[0])
        outputs = tuple((key, path.fill(file)) for key, path in self.outputs.items())
        words = templates.values(file, self._fields, self._key) if self._fields else {}
        return source, StageIO(tuple(inputs), outputs, tuple(words.items()))


def _split(path: str) -> str | Pattern:
    return tuple(path.split(_STAR)) if _STAR in path else path


def one_after_another(stages: Sequence[str]) -> dict[str, Sequence[str]]:
    """Return what the built-in stages read: each reads the one before it, if there is one."""
    return {stage: [stages[index - 1]] if index else [] for index, stage in enumerate(stages)}


def in_order(nodes: Mapping[str, Sequence[str]]) -> list[str]:
    """Put each stage after those that it reads, and otherwise keep their order."""
    order: dict[str, None] = {}

    def visit(stage: str, path: list[str]) -> None:
        if stage in path:
            cycle = " reads ".join([*path[path.index(stage) :], stage])
            raise SetupError(f"stages: there is a cycle: {cycle}. Change one of their `inputs`.")
        if stage in nodes and stage not in order:
            for earlier in nodes[stage]:
                visit(earlier, [*path, stage])
            order[stage] = None

    for stage in nodes:
        visit(stage, [])
    return list(order)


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
