"""Keep secrets out of the stored copies of the config. Newer releases expand `${NAME}` in it."""

from __future__ import annotations

import fnmatch
import os
from typing import Any

# The supervisor puts here, with spaces between, the patterns of the names that are secrets.
VARIABLE = "SPINEBOARD_WITHHELD"
# A shorter value turns up by chance.
_SHORTEST = 4


def _replaced(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, names) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(_replaced(item, names) for item in value)
    if isinstance(value, str):
        for secret in sorted(names, key=len, reverse=True):
            value = value.replace(secret, f"${{{names[secret]}}}")
    return value


def without_secrets(cfg: dict[str, Any]) -> dict[str, Any]:
    """Return the config with `${NAME}` in place of each secret variable's value."""
    patterns = os.environ.get(VARIABLE, "").split()
    names = {
        value: name
        for name, value in sorted(os.environ.items())
        if any(fnmatch.fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
        # Some name the file that holds the secret.
        and len(value) >= _SHORTEST
        and not os.path.exists(value)
    }
    return _replaced(cfg, names) if names else cfg
