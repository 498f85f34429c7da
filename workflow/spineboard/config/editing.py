"""Set keys in the text of a config, and leave its comments and its layout as they are."""

import json
from collections.abc import Sequence
from typing import Any

import yaml

# Where a value is: the keys and the indices that lead to it.
Place = Sequence[str | int]


def _end(node: yaml.Node) -> int:
    """A block's own end lies after the comments that follow it, which belong to the next key."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index)


def _written(value: Any) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=1 << 30)
    # Only JSON's quotes keep a line break on one line.
    return text.strip()[1:-1] if text.count("\n") == 1 else json.dumps(value)


def with_value(text: str, place: Place, value: Any) -> str:
    """Return the text with one value set. An alias may make that wrong, so read the result back."""
    node = yaml.compose(text, yaml.SafeLoader)
    start = 0
    for depth, step in enumerate(place):
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step]
            start, lead = node.start_mark.index, ""
        elif isinstance(node, yaml.MappingNode):
            pairs = {
                key.value: (key, inner) for key, inner in node.value if isinstance(key.value, str)
            }
            if step not in pairs:
                for key in reversed(place[depth + 1 :]):
                    value = {key: value}
                return _with_key(text, node, f"{step}: {_written(value)}")
            key_node, node = pairs[step]
            start, lead = key_node.end_mark.index, ": "
    assert node
    return f"{text[:start]}{lead}{_written(value)}{text[max(start, _end(node)) :]}"


def _with_key(text: str, mapping: yaml.MappingNode, line: str) -> str:
    if mapping.flow_style:
        at = text.index("{", mapping.start_mark.index) + 1
        return f"{text[:at]}{line}, {text[at:]}"
    # It goes at the end of the line of the last value.
    indent, end = " " * mapping.value[0][0].start_mark.column, _end(mapping)
    at = (text + "\n").index("\n", end - 1)
    return f"{text[:at]}\n{indent}{line}{text[at:]}"
