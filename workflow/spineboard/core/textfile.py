"""Read the files that people type, however their editor saved them, up to stated limits."""

import contextlib
import io
import itertools
import json
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import yaml

from spineboard.core.errors import SetupError

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader as _SafeLoader
else:
    # It is ten times as quick, and every wheel of PyYAML has it.
    from yaml import CSafeLoader as _SafeLoader

MEGABYTE = 1 << 20
# The limit of any file that is read whole. Those of YAML count its aliases as if written out.
MOST_BYTES = 16 * MEGABYTE
_MOST_VALUES = 1_000_000
_MOST_LEVELS = 100
_TOO_DEEP = f"it is nested deeper than the limit of {_MOST_LEVELS} levels"
# No path is longer.
_LONGEST_LINE = 8192
_TAG = "tag:yaml.org,2002:"
_MERGE = f"{_TAG}merge"
_TRAILING_SPACE = re.compile(r"(?m)[^\S\n](?<![^\S\n]{2})[^\S\n]*+$")
# What pasting brings along. PyYAML's own words for these say nothing of the cause.
_PASTED = {
    "\t": "a tab, where YAML takes only spaces",
    "\xa0": "a no-break space, where YAML takes only plain ones",
    "```": "a Markdown fence",
}


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as stream:
            yield stream
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise SetupError(f"{path}: {error.strerror}.", remedy="Check the path.") from None
    except UnicodeDecodeError:
        raise _not_text(path) from None


def _not_text(path: Path) -> SetupError:
    return SetupError(f"{path} is not UTF-8 text.", remedy="Save it as UTF-8.")


def _over(path: Path, limit: str) -> SetupError:
    return SetupError(f"{path} is over the limit of {limit}.", remedy="Check the path.")


def _decoded(stream: IO[bytes], start: bytes) -> io.TextIOWrapper:
    # This tells UTF-8, UTF-16 and UTF-32 apart by the first bytes. Nothing in it is JSON's own.
    return io.TextIOWrapper(stream, json.detect_encoding(start))


def read_bytes(path: Path) -> bytes:
    """Return the whole of a file that a user has named, unless it is too large for that."""
    with _opened(path) as stream:
        raw = stream.read(MOST_BYTES + 1)
    if len(raw) > MOST_BYTES:
        raise _over(path, f"{MOST_BYTES // MEGABYTE} MB")
    return raw


def read_text(path: Path) -> str:
    """Return the text with plain newlines and no byte-order mark."""
    raw = read_bytes(path)
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := _decoded(io.BytesIO(raw), raw).read()):
            return text
    raise _not_text(path)


def read_lines(path: Path, most_bytes: int, most_lines: int) -> Iterator[str]:
    """Yield the lines of a text that may be too large to hold at once."""
    with _opened(path) as stream, _decoded(stream, stream.peek(4)) as text:
        if path.stat().st_size > most_bytes:
            raise _over(path, f"{most_bytes // MEGABYTE} MB")
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
            if "\0" in line:
                raise _not_text(path)
            if len(line) == _LONGEST_LINE:
                raise _over(path, f"{_LONGEST_LINE:,} characters in a line")
            if number > most_lines:
                raise _over(path, f"{most_lines:,} lines")
            yield line


class _TooLarge(yaml.MarkedYAMLError):
    """A YAML text is over one of the limits."""


class _Size(NamedTuple):
    """What an alias stands for."""

    values: int
    characters: int
    levels: int


@dataclass
class _Collection:
    """A list or a mapping that is still open, and what had been counted when it began."""

    anchor: str | None
    values: int
    characters: int
    deepest: int


def _events(text: str) -> Iterator[Any]:
    try:
        yield from yaml.parse(text, _SafeLoader)
    except yaml.MarkedYAMLError as error:
        # libyaml reads ahead, and so may meet its own, higher limit first.
        if "nesting depth" in str(error.problem):
            raise _TooLarge(problem=_TOO_DEEP, problem_mark=error.problem_mark) from None
        raise


def _refuse_oversized(text: str) -> None:
    """Count as the text is parsed, and build nothing. A few aliases can stand for billions."""
    values = characters = 0
    inside: list[_Collection] = []
    # By anchor. None while the anchor's collection is open.
    sizes: dict[str | None, _Size | None] = {}
    for event in _events(text):
        problem, level, mark = None, len(inside) + 1, event.start_mark
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            sizes[event.anchor] = _Size(1, len(event.value), 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            inside.append(_Collection(event.anchor, values, characters, level))
            values, sizes[event.anchor] = values + 1, None
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = inside.pop()
            level, levels = ended.deepest, ended.deepest - len(inside)
            sizes[ended.anchor] = _Size(
                values - ended.values, characters - ended.characters, levels
            )
        elif isinstance(event, yaml.AliasEvent):
            if size := sizes.get(event.anchor, _Size(1, 0, 1)):
                values, characters = values + size.values, characters + size.characters
                level += size.levels - 1
            else:
                problem = f"the alias *{event.anchor} is inside what it names"
        if inside and level > inside[-1].deepest:
            inside[-1].deepest = level
        if level > _MOST_LEVELS:
            problem = _TOO_DEEP
        if values > _MOST_VALUES or characters > MOST_BYTES:
            limit = f"{_MOST_VALUES:,} values or {MOST_BYTES // MEGABYTE} MB"
            problem = f"with any aliases written out, it is over the limit of {limit}"
        if problem:
            raise _TooLarge(problem=problem, problem_mark=mark)


def _join_merges(node: yaml.MappingNode) -> None:
    """Make one `<<` of several, the last of which wins. Some releases of PyYAML drop the others."""
    merges = [(key, value) for key, value in node.value if key.tag == _MERGE]
    if len(merges) > 1:
        sources: list[yaml.Node] = []
        for _, value in reversed(merges):
            sources += value.value if isinstance(value, yaml.SequenceNode) else [value]
        joined = merges[0][0], yaml.SequenceNode(f"{_TAG}seq", sources)
        node.value = [joined, *(pair for pair in node.value if pair[0].tag != _MERGE)]


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                problem = f"the key '{key.value}' appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)


def _as_typed(node: yaml.Node) -> yaml.Node:
    """A variable is text, so `1.10` must not become 1.1."""
    if node.tag.removeprefix(_TAG) in ("int", "float", "timestamp"):
        return yaml.ScalarNode(f"{_TAG}str", node.value)
    return node


def _integer(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int:
    """Run numbers are padded with zeros, which PyYAML takes to mean octal."""
    padded = re.fullmatch(r"[-+]?0\d+", node.value)
    return int(node.value) if padded else loader.construct_yaml_int(node)


class _StrictLoader(_SafeLoader):
    """A loader for the cases in which PyYAML silently gives something other than what was typed."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._flat: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Merging repeats keys on purpose, so look only once.
        if node not in self._flat:
            self._flat.add(node)
            _join_merges(node)
            _refuse_repeated_keys(node)
            super().flatten_mapping(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        self.flatten_mapping(node)
        node.value = [(k, _as_typed(v) if k.value == "exclude" else v) for k, v in node.value]
        for key, block in node.value:
            if key.value == "exclude" and isinstance(block, yaml.SequenceNode):
                block.value = list(map(_as_typed, block.value))
            if key.value == "env" and isinstance(block, yaml.MappingNode):
                self.flatten_mapping(block)
                block.value = [(name, _as_typed(value)) for name, value in block.value]
        return super().construct_mapping(node, deep)


_StrictLoader.add_constructor(f"{_TAG}int", _integer)


def _explain(path: Path, error: yaml.MarkedYAMLError, text: str = "") -> SetupError:
    problem = error.problem or ""
    # PyYAML's words would repeat the value, which may be a password.
    if "undefined alias" in problem or "for the tag" in problem:
        problem = "a value starts with * or !, and is no known alias or tag. Put it in quotes"
    if (mark := error.problem_mark) is None:
        return SetupError(f"{path}: {problem}.", remedy="Fix the YAML.")
    # The parser often stumbles a line after the cause.
    first = max(mark.line - 1, 0)
    lines = itertools.islice(io.StringIO(text), first, mark.line + 1)
    hints = [
        f" Line {number} has {what}."
        for number, line in enumerate(lines, first + 1)
        for sign, what in _PASTED.items()
        if sign in line
    ]
    hint = hints[0] if hints else ""
    return SetupError(f"{path}, line {mark.line + 1}: {problem}.{hint}", remedy="Fix the YAML.")


def read_yaml(path: Path) -> Any:
    """Parse a YAML file that is within the limits."""
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path) -> Any:
    """Parse the text of a YAML file, which errors name by its `path`."""
    text = _TRAILING_SPACE.sub("", text)
    try:
        _refuse_oversized(text)
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        raise _explain(path, error, text) from None
    except (yaml.YAMLError, ValueError) as error:
        raise SetupError(f"{path} is not YAML ({error}).", remedy="Check the path.") from None


def refuse_oversized_yaml(path: Path) -> None:
    """Hold a tool's own config to the same limits. Its other faults are for the tool to find."""
    raw = read_bytes(path)
    try:
        # ND_Production's placeholders start with a sign that no YAML value may start with.
        _refuse_oversized(_decoded(io.BytesIO(raw), raw).read().replace("%", "_"))
    except _TooLarge as error:
        raise _explain(path, error) from None
    except (yaml.YAMLError, UnicodeDecodeError):
        pass
