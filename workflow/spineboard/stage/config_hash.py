"""Hash what a config says, whatever its comments and layout."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Collection

import yaml

from spineboard.core.textfile import MEGABYTE


def node_hasher(ignored: Collection[str] = (), digits: int = 64) -> Callable[[yaml.Node], str]:
    """Return a function that hashes a node of YAML, less the `ignored` keys at any depth."""

    # Cached by node, so that nested aliases cost no more than their text.
    @functools.cache
    def digest(node: yaml.Node) -> str:
        content = node.value
        if isinstance(node, yaml.MappingNode):
            content = [
                (digest(key), digest(value))
                for key, value in content
                if not (isinstance(key.value, str) and key.value in ignored)
            ]
        elif isinstance(node, yaml.SequenceNode):
            content = list(map(digest, content))
        return hashlib.sha256(ascii((node.tag, content)).encode()).hexdigest()[:digits]

    return digest


def hash_config(text: bytes, ignored: Collection[str] = ()) -> str:
    """Leave out the `ignored` keys. Text that is not YAML is hashed as it is."""
    # A larger file would take many seconds to parse, and is no config that people comment on.
    if len(text) <= MEGABYTE:
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            top = yaml.compose(text, yaml.SafeLoader) or yaml.ScalarNode("", "")
            return node_hasher(ignored)(top)
    return hashlib.sha256(text).hexdigest()
