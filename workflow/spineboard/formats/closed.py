"""Tell whether a file of any layout was written to its end, where its container shows that."""

import gzip
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from spineboard.formats import larcv
from spineboard.formats.events import HDF5_MAGIC, is_hdf5
from spineboard.formats.open_files import Unreadable, is_storage_error

_ROOT = b"root\0"
_GZIP = b"\x1f\x8b\x08"


def fault(path: Path) -> str | None:
    """Say what is wrong with a ROOT, HDF5 or gzip file. Any other file passes."""
    with path.open("rb") as stream:
        header = stream.read(len(HDF5_MAGIC))
    try:
        if header.startswith(_ROOT):
            with larcv.open_root(path):
                return None
        if header.startswith(_GZIP):
            with gzip.open(path) as unpacked:
                unpacked.seek(0, os.SEEK_END)
        if header.startswith(HDF5_MAGIC):
            import h5py

            h5py.File(path, locking=False).close()
    except Unreadable as error:
        return error.cause
    except Exception as error:
        if is_storage_error(error):
            raise
        return "is damaged or truncated"
    return None


def _linked_files(group: Any, seen: set[object]) -> list[str]:
    import h5py

    names = []
    for name in group:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            names.append(link.filename)
        elif isinstance(link, h5py.HardLink) and (member := group[name]).id not in seen:
            seen.add(member.id)
            if isinstance(member, h5py.Group):
                names += _linked_files(member, seen)
            elif isinstance(member, h5py.Dataset) and member.is_virtual:
                names += [source.file_name for source in member.virtual_sources()]
    return names


def refers_to(path: Path, folder: Path, but: Collection[Path]) -> bool:
    """Say whether a sound HDF5 file keeps some of its data in another file below this folder."""
    if not is_hdf5(path) or fault(path):
        return False
    import h5py

    with h5py.File(path, locking=False) as file:
        names = set(_linked_files(file, set())) - {"."}
    others = {Path(os.path.normpath(path.parent / name)) for name in names}.difference(but)
    return any(other.is_relative_to(folder) and other.exists() for other in others)
