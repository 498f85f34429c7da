"""Fill in the shipped scrontab for one campaign."""

import shlex
import sys
from pathlib import Path


def fill_in(text: str, folder: Path) -> str:
    """Replace the placeholders, unless a path is one that a line of cron's cannot hold."""
    paths = {"/path/to/venv": sys.prefix, "/path/to/campaign": str(folder.absolute())}
    for placeholder, path in paths.items():
        if path.isprintable() and not set(path) & set("%\\"):
            text = text.replace(placeholder, shlex.quote(path))
    return text
