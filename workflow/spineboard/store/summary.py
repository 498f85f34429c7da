"""One file's state at one stage, as `status`, `quarantine` and `report` read it.

The supervisor derives `summary.json` from the journal and replaces it in one step.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from spineboard.core import durable
from spineboard.core.errors import SetupError
from spineboard.core.records import Summary

FORMAT = 1
NAME = "summary.json"


def write(folder: Path, summary: Summary) -> None:
    """Replace the summary in a file's state folder."""
    durable.write_text(folder / NAME, json.dumps(summary, separators=(",", ":")))


def _parse(data: bytes) -> Any:
    try:
        # Faster than json, which matters at 50,000 files.
        return from_json(data)
    except ValueError:
        # Only json reads the escapes of a file name that is not UTF-8.
        return json.loads(data)


def read(folder: Path | str) -> Summary | None:
    """Return a state folder's summary, or None if it has none or a damaged one."""
    path = os.path.join(folder, NAME)
    try:
        with open(path, "rb", buffering=0) as stream:
            summary: Summary = _parse(stream.read())
        version = summary["format"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    if version != FORMAT:
        raise SetupError(f"{path} has format {version}, from a newer spineboard. Upgrade this one.")
    return summary


def find(root: Path) -> Iterator[tuple[Path, Summary]]:
    """Yield every state folder under `root` with its summary, in name order."""
    for folder, children, files in os.walk(root):
        children.sort()
        if NAME in files and (summary := read(folder)):
            yield Path(folder), summary


def written_entries(summary: Summary) -> list[int]:
    """Return the input's entry behind each event of a complete output, in order.

    For the convert stage this is the map from LArCV entry to flow row.
    """
    missing = {*summary["dropped"], *(event["entry"] for event in summary["quarantined"])}
    selection = summary["selection"] or range(summary["entries"] or 0)
    return [entry for entry in selection if entry not in missing]
