"""Read the catalogue's JSON file that lies beside a product."""

import contextlib
import json
import os
from pathlib import Path

from spineboard.core.records import Record
from spineboard.core.textfile import MOST_BYTES

FORMAT = 1


def path_beside(output: Path | str, extension: str = "append") -> str:
    """Return an output's sidecar, under one of the two names that production's scripts use."""
    return f"{output if extension == 'append' else os.path.splitext(output)[0]}.json"


def beside(path: Path | str) -> dict[str, Record]:
    """Return the catalogue records that name this file, by their paths."""
    records = {}
    absent = FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError
    for sidecar in (path_beside(path), path_beside(path, "replace")):
        with (
            contextlib.suppress(*absent, ValueError, KeyError, TypeError, RecursionError),
            open(sidecar, "rb") as stream,
        ):
            record = json.loads(stream.read(MOST_BYTES))
            if record["name"] == os.path.basename(path) and isinstance(record["metadata"], dict):
                records[sidecar] = record
    return records


def ours(output: Path | str) -> dict[str, Record]:
    """Return the output's sidecars that spineboard wrote, by their paths."""
    return {
        path: record
        for path, record in beside(output).items()
        if record["metadata"].get("spineboard.format") == FORMAT
    }


def checksum(output: Path | str, events: int, earlier: int) -> str | None:
    """Return the adler32 that spineboard gave an output, of so many events and earlier versions."""
    for record in ours(output).values():
        # A job that was killed as it published has left the sidecar of an earlier output.
        versions = len(record["metadata"].get("spineboard.earlier_adler32", ()))
        if (record["metadata"].get("core.event_count"), versions) == (events, earlier):
            return str(record["checksums"]["adler32"])
    return None
