"""Hash what a config says, whatever its comments and layout."""

import contextlib
import functools
import hashlib
from collections.abc import Collection

import yaml

from spineboard.core.textfile import MEGABYTE


def essence(text: bytes, ignored: Collection[str] = ()) -> str:
    """Leave out the `ignored` keys. Text that is not YAML is hashed as it is."""

    # Cached by node, so that nested aliases cost no more than their text.
    @functools.cache
    def digest(node: yaml.Node) -> str:
        content = node.value
        if isinstance(node, yaml.MappingNode):
            pairs = (
                p for p in content if not (isinstance(p[0].value, str) and p[0].value in ignored)
            )
            content = [(digest(key), digest(value)) for key, value in pairs]
        elif isinstance(node, yaml.SequenceNode):
            content = list(map(digest, content))
        return hashlib.sha256(ascii((node.tag, content)).encode()).hexdigest()

    # A larger file would take many seconds to parse, and is no config that people comment on.
    if len(text) <= MEGABYTE:
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            return digest(yaml.compose(text, yaml.SafeLoader) or yaml.ScalarNode("", ""))
    return hashlib.sha256(text).hexdigest()
