"""Refuse a URL where a path is wanted, since it would be taken for a folder called `root:`."""

import re
from pathlib import Path

from spineboard.core.errors import SetupError

# A `Path` has already made one slash of the two.
_SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+]+):/")


def problem(path: str | Path) -> str | None:
    """Say what is wrong if this is a URL. Its rest is not repeated, as it may hold a token."""
    if not (match := _SCHEME.match(str(path))):
        return None
    return (
        f"{match[1]}://... is a URL, and only files on a mounted file system can be used. "
        "Copy the data here, or give the path at which it is mounted"
    )


def refuse(path: str | Path, origin: str = "") -> None:
    """Raise for a URL. `origin` says where it was typed."""
    if wrong := problem(path):
        raise SetupError(f"{origin}: {wrong}." if origin else f"{wrong}.")
