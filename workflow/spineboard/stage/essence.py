"""Hash what a config says, whatever its comments and layout."""

import functools
import hashlib
from collections.abc import Collection

import yaml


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

    try:
        return digest(yaml.compose(text, yaml.SafeLoader) or yaml.ScalarNode("", ""))
    except (yaml.YAMLError, RecursionError):
        return hashlib.sha256(text).hexdigest()
