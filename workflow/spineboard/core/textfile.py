"""Read the files that people type, however their editor saved them."""

import json
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from spineboard.core.errors import SetupError

MEGABYTE = 1 << 20
# The limits of a YAML file, counted as if its aliases were written out.
_MOST_BYTES, _MOST_VALUES, _MOST_LEVELS = 16 * MEGABYTE, 1_000_000, 100
_TAG = "tag:yaml.org,2002:"
# What pasting brings along. PyYAML's own words for these say nothing of the cause.
_PASTED = {
    "\t": "a tab, where YAML takes only spaces",
    "\xa0": "a no-break space, where YAML takes only plain ones",
    "```": "a Markdown fence",
}


def read_text(path: Path, limit: int) -> str:
    """Return the text with plain newlines and no byte-order mark. The limit is in bytes."""
    try:
        with path.open("rb") as stream:
            raw = stream.read(limit + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise SetupError(f"{path}: {error.strerror}. Check the path.") from None
    if len(raw) > limit:
        raise SetupError(f"{path} is over the limit of {limit // MEGABYTE} MB. Check the path.")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _Size(NamedTuple):
    values: int
    characters: int
    levels: int


class _TooLarge(yaml.MarkedYAMLError):
    pass


def _refuse_repeated_keys(node: yaml.Node) -> None:
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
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


class _BoundedLoader(yaml.SafeLoader):
    """A few aliases can stand for billions of values."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[yaml.Node, _Size] = {}
        self._level = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]

        def refuse(problem: str) -> _TooLarge:
            return _TooLarge(problem=problem, problem_mark=event.start_mark)

        too_deep = f"it is nested deeper than the limit of {_MOST_LEVELS} levels"
        if self._level == _MOST_LEVELS:
            raise refuse(too_deep)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._sizes[node] = self._measure(node)
        if (size := self._sizes.get(node)) is None:
            raise refuse(f"the alias *{event.anchor} is inside what it names")
        if size.levels > _MOST_LEVELS:
            raise refuse(too_deep)
        if size.values > _MOST_VALUES or size.characters > _MOST_BYTES:
            limit = f"{_MOST_VALUES:,} values or {_MOST_BYTES // MEGABYTE} MB"
            raise refuse(f"with its aliases written out, it is over the limit of {limit}")
        return node

    def _measure(self, node: yaml.Node) -> _Size:
        if isinstance(node, yaml.ScalarNode):
            return _Size(1, len(node.value), 1)
        is_mapping = isinstance(node, yaml.MappingNode)
        items = [item for pair in node.value for item in pair] if is_mapping else node.value
        sizes = [self._sizes[item] for item in items]
        return _Size(
            1 + sum(size.values for size in sizes),
            sum(size.characters for size in sizes),
            1 + max((size.levels for size in sizes), default=0),
        )


class _StrictLoader(_BoundedLoader):
    """Where PyYAML would silently give something other than what was typed."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _refuse_repeated_keys(node)
        return node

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


def _explain(path: Path, error: yaml.MarkedYAMLError, lines: Sequence[str] = ()) -> SetupError:
    if (mark := error.problem_mark) is None:
        return SetupError(f"{path}: {error.problem}. Mend the YAML.")
    # The parser often stumbles a line after the cause.
    hints = [
        f" Line {number + 1} has {what}."
        for number, line in list(enumerate(lines))[max(mark.line - 1, 0) : mark.line + 1]
        for sign, what in _PASTED.items()
        if sign in line
    ]
    said = f"{error.problem}.{''.join(hints[:1])}"
    return SetupError(f"{path}, line {mark.line + 1}: {said} Mend the YAML.")


def read_yaml(path: Path) -> Any:
    """Parse a YAML file that is within the limits."""
    lines = [line.rstrip() for line in read_text(path, _MOST_BYTES).split("\n")]
    try:
        return yaml.load("\n".join(lines), _StrictLoader)
    except yaml.MarkedYAMLError as error:
        raise _explain(path, error, lines) from None
    except (yaml.YAMLError, ValueError) as error:
        raise SetupError(f"{path} is not YAML ({error}). Check the path.") from None


def refuse_oversized_yaml(path: Path) -> None:
    """Hold a tool's own config to the same limits. Its other faults are for the tool to find."""
    try:
        # ND_Production's placeholders start with a sign that no YAML value may start with.
        yaml.compose(read_text(path, _MOST_BYTES).replace("%", "_"), _BoundedLoader)
    except _TooLarge as error:
        raise _explain(path, error) from None
    except (yaml.YAMLError, SetupError):
        pass
