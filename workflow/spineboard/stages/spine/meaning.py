"""A digest of what one YAML file of SPINE's config says about the results."""

import functools
import hashlib

import yaml

from spineboard.stage.config_hash import node_hasher
from spineboard.stages.spine.shim import no_effect

_DIGITS = 16
_MERGE_TAG = "tag:yaml.org,2002:merge"


def _hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:_DIGITS]


def meaning(text: bytes) -> str:
    """Leave out comments, layout and the settings of no effect. Other text is hashed as it is."""
    whole = node_hasher(digits=_DIGITS)

    @functools.cache
    def what_counts(node: yaml.Node, block: str, overriding: bool) -> str | None:
        """Return None for a block in which nothing counts."""
        if block not in no_effect.BLOCKS or not isinstance(node, yaml.MappingNode):
            return whole(node)
        pairs = []
        for key, value in node.value:
            path = no_effect.below(block, key.value if isinstance(key.value, str) else "?")
            if path in no_effect.PATHS:
                continue
            if key.tag == _MERGE_TAG:
                digest = what_counts(value, block, overriding)
            elif path == "override":
                digest = what_counts(value, "", True)
            else:
                digest = what_counts(value, path, overriding)
            # An override replaces its block, so even an empty one says something.
            if digest or overriding:
                pairs.append((whole(key), digest))
        return _hash(node.tag, pairs) if pairs else None

    try:
        top = yaml.compose(text, yaml.SafeLoader)
        return (top and what_counts(top, "", False)) or _hash()
    except (yaml.YAMLError, RecursionError):
        return _hash(text)
