"""How the supervisor and the shim talk.

The supervisor writes an order to a file and sends its path, as a JSON string, on standard input.
The shim appends steps to the order's progress file, and prints one of three lines when done.

The CSV rows of a part's events go to a file beside the part, whose format is in docs/spine.md. Line
N + 1 is event N's, so whatever says which part holds an event also says where its rows are.
"""

from __future__ import annotations

import json
import os
import sys
import zlib
from typing import Any

WAITING = "[spineboard] waiting for the next order"
SURVIVED = "[spineboard] the batch has failed, and the process waits for the next order"
ENDED = "[spineboard] the process ended with status "
STARTING = "[spineboard] starting entries "
# A file with this ending beside the progress file asks the shim to stop after its batch.
STOP_SUFFIX = ".stop"
# A file with this ending beside a sample has its `ana` rows.
TABLES_SUFFIX = ".json"
QUIT = "quit"
# With this variable set, the shim only describes the config, for `check`.
DESCRIBE_VARIABLE = "SPINEBOARD_DESCRIBE"
# The folder of the real config, if SPINE is given a copy.
PARENT_VARIABLE = "SPINEBOARD_PARENT_PATH"

ROWS_FORMAT = 1
ROWS_SUFFIX = ".rows"


def next_order() -> dict[str, Any] | None:
    """Wait for an order. None means that the supervisor is gone."""
    line = b""
    # Unbuffered, because the fork server and its children take turns at reading.
    while not line.endswith(b"\n"):
        byte = os.read(0, 1)
        if not byte:
            return None
        line += byte
    path = json.loads(line)
    if path == QUIT:
        return {"do": QUIT}
    with open(path, encoding="utf-8") as stream:
        order: dict[str, Any] = json.load(stream)
    return order


def report(order: dict[str, Any], kind: str, **fields: Any) -> None:
    """Append one step to the order's progress file."""
    with open(order["progress"], "a", encoding="utf-8") as stream:
        stream.write(json.dumps(dict(t=kind, **fields)) + "\n")
        if kind == "part":
            # After a lost node, this is the only record of the part's events.
            stream.flush()
            os.fsync(stream.fileno())


def announce(line: str) -> None:
    """Print a line for the supervisor, after everything that SPINE has printed."""
    sys.stdout.flush()
    sys.stderr.flush()
    os.write(1, f"\n{line}\n".encode())


def encode_row(record: object) -> bytes:
    """Return a record as one line, led by its checksum."""
    text = json.dumps(record).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def is_whole_row(line: bytes) -> bool:
    """Say whether a line is as it was written."""
    return line[:8] == b"%08x" % zlib.crc32(line[9:-1]) and line.endswith(b"\n")


def decode_row(line: bytes) -> dict[str, Any]:
    """Return the record of a whole line."""
    record: dict[str, Any] = json.loads(line[9:])
    return record
