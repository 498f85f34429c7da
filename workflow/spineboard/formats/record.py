"""spineboard's own record inside a product, which makes the product its own account.

In HDF5 it is an attribute of `info`. In a ROOT file it follows the end that the header states,
where ROOT never reads: scripts take every key of a LArCV file for a tree.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from spineboard.formats import events, larcv, seal
from spineboard.formats.closed import end_of_root
from spineboard.formats.unreadable import reading

_OPEN_SECONDS = 120
_MARK = b"\nspineboard record\n"


def _seek_end_of_root(stream: BinaryIO) -> None:
    stream.seek(end_of_root(stream.read(20)))


def read(path: Path) -> str | None:
    """Return the record's JSON, or None if there is none. May raise `Unreadable`."""
    kind = events.kind(path)
    with reading(path):
        if kind == "larcv":
            with path.open("rb") as stream:
                _seek_end_of_root(stream)
                return stream.read().partition(_MARK)[2].partition(seal.MARK)[0].decode() or None
        from spineboard.formats import spine_hdf5

        found = spine_hdf5.read_record(path) if kind == "spine" else None
        return json.dumps(found) if found else None


def opens(path: Path) -> bool:
    """Say whether a doubtful file's record and length can be read, by trying in another process."""
    with path.open("rb") as stream:
        if stream.read(len(larcv.MAGIC)) == larcv.MAGIC:
            # uproot is plain Python, and raises.
            return True
    argv = [sys.executable, "-m", __name__, str(path)]
    try:
        return not subprocess.run(argv, capture_output=True, timeout=_OPEN_SECONDS).returncode
    except subprocess.TimeoutExpired:
        return False


def write(path: Path, record: Mapping[str, Any]) -> None:
    """Store the record, in place of any earlier one."""
    seal.remove(path)
    if events.kind(path) != "larcv":
        from spineboard.formats import spine_hdf5

        spine_hdf5.write_record(path, dict(record))
        return
    with path.open("r+b") as stream:
        _seek_end_of_root(stream)
        end = stream.tell()
        stream.seek(end + len(stream.read().partition(_MARK)[0]))
        stream.write(_MARK + json.dumps(record).encode())
        stream.truncate()


if __name__ == "__main__":
    read(Path(sys.argv[1]))
    events.count(Path(sys.argv[1]))
