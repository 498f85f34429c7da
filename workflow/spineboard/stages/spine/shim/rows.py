"""The CSV rows of a part's events, in a file beside the part. docs/spine.md has the format.

Line N + 1 is event N's, so whatever says which part holds an event also says where its rows are.
"""

from __future__ import annotations

import json
import zlib
from typing import Any

FORMAT = 1
SUFFIX = ".rows"


def encode(record: dict[str, Any]) -> bytes:
    """Return a record as one line, led by its checksum."""
    text = json.dumps(record).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def is_whole(line: bytes) -> bool:
    """Say whether a line is as it was written."""
    return line[:8] == b"%08x" % zlib.crc32(line[9:-1]) and line.endswith(b"\n")


def decode(line: bytes) -> dict[str, Any]:
    """Return the record of a whole line."""
    record: dict[str, Any] = json.loads(line[9:])
    return record
