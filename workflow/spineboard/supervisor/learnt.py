"""Small files of what a campaign has learnt. Writers may race, and the last one wins."""

import json
from pathlib import Path
from typing import Any

from spineboard.core import durable

FORMAT = 1


def read(path: Path) -> dict[str, Any]:
    """Return the values, or none if the file is missing, damaged or of another version."""
    try:
        values = json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        return {}
    return values if isinstance(values, dict) and values.get("format") == FORMAT else {}


def write(path: Path, values: dict[str, Any]) -> None:
    """Replace the values."""
    durable.write_text(path, json.dumps({"format": FORMAT, **values}, indent=1) + "\n")
