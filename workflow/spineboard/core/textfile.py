"""Read the files that people type, however their editor saved them."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from spineboard.core.errors import SetupError

MEGABYTE = 1 << 20
# The limits of a YAML file, counted as if its aliases were written out.
_MOST_BYTES, _MOST_VALUES, _MOST_LEVELS = 16 * MEGABYTE, 1_000_000, 100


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


class _StrictLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key win silently, and a few aliases stand for billions of values."""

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

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _explain(path: Path, error: yaml.MarkedYAMLError) -> SetupError:
    line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
    return SetupError(f"{path}{line}: {error.problem}. Mend the YAML.")


def read_yaml(path: Path) -> Any:
    """Parse a YAML file that is within the limits."""
    lines = read_text(path, _MOST_BYTES).split("\n")
    try:
        return yaml.load("\n".join(line.rstrip() for line in lines), _StrictLoader)
    except yaml.MarkedYAMLError as error:
        raise _explain(path, error) from None
    except (yaml.YAMLError, ValueError) as error:
        raise SetupError(f"{path} is not YAML ({error}). Check the path.") from None


def refuse_oversized_yaml(path: Path) -> None:
    """Hold a tool's own config to the same limits. Its other faults are for the tool to find."""
    try:
        # ND_Production's placeholders start with a sign that no YAML value may start with.
        yaml.compose(read_text(path, _MOST_BYTES).replace("%", "_"), _StrictLoader)
    except _TooLarge as error:
        raise _explain(path, error) from None
    except (yaml.YAMLError, SetupError):
        pass
