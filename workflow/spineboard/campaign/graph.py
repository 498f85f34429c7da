"""An input with `indices`: the several files of an earlier step that went into one.

What each added stage reads, and so the order in which the stages run.
"""

import difflib
import fnmatch
import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from spineboard.campaign import templates
from spineboard.campaign.inputs import InputFile, absolute
from spineboard.campaign.templates import Template
from spineboard.config import StageBlock
from spineboard.config.stages import SOURCE, Indices
from spineboard.core.errors import SetupError
from spineboard.core.task import Pattern, StageInput, StageIO, StagePaths
from spineboard.stages import STAGES


class MergedInput:
    """Fills an input's templates once for each of a file's indices. `key` is for errors."""

    def __init__(self, indices: Indices, paths: Sequence[Template], folder: Path, key: str) -> None:
        if any("index" not in path.fields for path in paths):
            raise SetupError(f"{key}: `indices` needs a `path` with {{index}} in it.")
        self._indices, self._paths, self._key = indices, paths, key
        self._cycle = indices.cycle and absolute(indices.cycle, folder)

    @cached_property
    def _period(self) -> int:
        return sum(len(files) for _, _, files in os.walk(self._cycle or ""))

    def fill(self, file: InputFile) -> list[str]:
        """Return a file's paths. If `cycle` is empty, that folder is what the file lacks."""
        index = int(templates.values(file, ["index"], self._key)["index"])
        count = self._indices.count
        if self._cycle:
            if not self._period:
                return [self._cycle]
            index %= self._period
        first = (index + self._indices.offset) * count
        return [path.fill(file, n) for path in self._paths for n in range(first, first + count)]


# It stands for a star of the template, so that one in a file's name stays text.
_STAR = "\U0010fffd"


class _Read(NamedTuple):
    """An input, still without its paths. With no stage and no template, it is the campaign's."""

    input: StageInput
    templates: Sequence[Template] = ()
    merged: MergedInput | None = None


def maker(text: str, outputs: Mapping[str, Sequence[str]]) -> tuple[str | None, str | None]:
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
        self._reads: list[_Read] = []
        for key, given in settings.inputs.items():
            place, is_list = f"{self._key}.inputs.{key}", not isinstance(given.path, str)
            is_list |= bool(given.indices)
            texts = [given.path] if isinstance(given.path, str) else given.path
            stage, output = maker(texts[0], outputs)
            if not is_list and (stage or texts == [SOURCE]):
                self._reads.append(
                    _Read(StageInput(key, (), stage, output, given.optional and not stage))
                )
                continue
            for text in (text for text in texts if not _is_path(text)):
                if is_list:
                    raise SetupError(
                        f"{place}: a list holds only paths. Give '{text}' its own name."
                    )
                raise _unknown(text, place, outputs)
            paths = [Template(t.replace("*", _STAR), folder, place, shared=True) for t in texts]
            is_list |= "*" in texts[0]
            merged = MergedInput(given.indices, paths, folder, place) if given.indices else None
            read = StageInput(key, (), None, None, given.optional, is_list)
            self._reads.append(_Read(read, paths, merged))
        # The order of a mapping's keys must not matter.
        plain = [r.input for r in self._reads if not (r.input.optional or r.input.is_list)]
        plain.sort(key=lambda each: (each.key != settings.main_input, not each.stage, each.key))
        counts_another = settings.main_input and settings.main_input not in (i.key for i in plain)
        self._main = plain[0].key if plain and not counts_another else None
        self.reads = StageIO(tuple(read.input for read in self._reads)).reads

    def links(self, file: InputFile, earlier: Mapping[str, StagePaths]) -> tuple[str, StageIO]:
        """Return the file's main input, and all that it reads and writes but its product."""
        inputs, source = [], file.path
        for each, paths, merged in self._reads:
            texts = merged.fill(file) if merged else [path.fill(file) for path in paths]
            filled: tuple[str | Pattern, ...] = tuple(map(_split, texts))
            if each.stage:
                filled = (earlier[each.stage].output_named(each.output),)
            inputs.append(each := each._replace(paths=filled or (file.path,)))
            if each.key == self._main:
                source = str(each.paths[0])
        outputs = tuple((key, path.fill(file)) for key, path in self.outputs.items())
        words = templates.values(file, self._fields, self._key) if self._fields else {}
        return source, StageIO(tuple(inputs), outputs, tuple(words.items()))


def _split(path: str) -> str | Pattern:
    return tuple(path.split(_STAR)) if _STAR in path else path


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


def hidden_reads(places: Sequence[StagePaths]) -> Iterator[str]:
    """Say where a template gives what a stage makes, which would then not be waited for."""
    made = {place.output: place.stage for place in places}
    for place in places:
        made |= {path: f"{place.stage}.{key}" for key, path in place.links.outputs}
    for place in places:
        for each in place.links.inputs:
            for path in () if each.stage else each.paths:
                found = [path] if path in made else []
                if not isinstance(path, str):
                    pattern = "*".join(map(glob.escape, path))
                    found = [p for p in fnmatch.filter(made, pattern) if _as_deep(p, pattern)]
                for output in map(str, found):
                    yield (
                        f"stages.{place.stage}.inputs.{each.key} gives {output}, which the "
                        f"campaign makes. Write `{made[output]}` in place of the path."
                    )


def _as_deep(path: str, pattern: str) -> bool:
    """fnmatch lets a star pass a slash, and a glob does not."""
    return "**" in pattern or path.count("/") == pattern.count("/")
