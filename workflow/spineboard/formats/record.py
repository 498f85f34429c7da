"""What spineboard adds to a product, so that it accounts for itself with no state at hand.

The record says how the product was made. In HDF5 it is an attribute of `info`. In a ROOT file it
follows the end that the header states, since scripts take every key of a LArCV file for a tree.

The seal is a checksum at the very end, which shows the product to be unaltered. ROOT and HDF5 files
both state their own length, so their libraries never read that far.
"""

import contextlib
import json
import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from spineboard.core import durable
from spineboard.core.fingerprint import until_changed
from spineboard.formats import events
from spineboard.formats.open_files import files_kept_open, read_isolated, reading

_RECORD_MARK = b"\nspineboard record\n"
_SEAL_MARK = b"\nspineboard seal "
_SEAL_LENGTH = len(_SEAL_MARK) + 9
# From this version of the header on, ROOT's offsets have 64 bits.
_LARGE_FILE = 1_000_000


def _seek_end_of_root(stream: BinaryIO) -> None:
    """Go to where a ROOT file's header says that the file ends."""
    header = stream.read(20)
    (version,) = struct.unpack_from(">i", header, 4)
    (end,) = struct.unpack_from(">q" if version >= _LARGE_FILE else ">i", header, 12)
    stream.seek(end)


def read(path: Path) -> str | None:
    """Return the record's JSON, or None if there is none. May raise `Unreadable`."""
    kind = events.kind(path)
    with reading(path):
        if kind == "larcv":
            with path.open("rb") as stream:
                _seek_end_of_root(stream)
                after_mark = stream.read().partition(_RECORD_MARK)[2]
            return after_mark.partition(_SEAL_MARK)[0].decode() or None
        from spineboard.formats import spine_hdf5

        record = spine_hdf5.read_record(path) if kind == "spine" else None
        return json.dumps(record) if record else None


@until_changed
def try_reading(path: Path) -> None:
    """Raise if it would crash or hang this process to read a file's record, length and triggers."""
    if events.is_hdf5(path):
        read_isolated(_skim, path)


def _skim(path: Path) -> None:
    """An error is no matter here: whoever needs these will meet it too."""
    with contextlib.suppress(Exception), files_kept_open():
        read(path)
        events.triggers(path)


def write(path: Path, record: Mapping[str, Any]) -> None:
    """Store the record, in place of any earlier one."""
    remove_seal(path)
    if events.kind(path) != "larcv":
        from spineboard.formats import spine_hdf5

        spine_hdf5.write_record(path, dict(record))
        return
    with path.open("r+b") as stream:
        _seek_end_of_root(stream)
        end = stream.tell()
        stream.seek(end + len(stream.read().partition(_RECORD_MARK)[0]))
        stream.write(_RECORD_MARK + json.dumps(record).encode())
        stream.truncate()


def _split_seal(path: Path | str) -> tuple[int, bytes | None]:
    """Return the length of the content, and the checksum that follows it, if one does."""
    with open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        stream.seek(max(0, size - _SEAL_LENGTH))
        tail = stream.read()
    if tail.startswith(_SEAL_MARK):
        return size - _SEAL_LENGTH, tail[len(_SEAL_MARK) : -1]
    return size, None


def remove_seal(path: Path) -> None:
    """Take the seal off, if there is one, before the file is written to."""
    os.truncate(path, _split_seal(path)[0])


def add_seal(path: Path) -> str:
    """Seal a finished file, and return the adler32 of all of it, seal included."""
    remove_seal(path)
    checksum = durable.adler32(path)
    seal = _SEAL_MARK + f"{checksum}\n".encode()
    with path.open("ab") as stream:
        stream.write(seal)
    return f"{zlib.adler32(seal, int(checksum, 16)):08x}"


def is_sealed(path: Path | str) -> bool:
    """Say whether a file has a seal, and is as it was sealed."""
    length, stated = _split_seal(path)
    return stated is not None and stated == durable.adler32(path, length).encode()


def has_broken_seal(path: Path) -> bool:
    """Say whether a file has rotted. An edit through HDF5's library takes the seal off instead."""
    return _split_seal(path)[1] is not None and not is_sealed(path)
