"""Tell whether a file of any layout was written to its end, where its container shows that."""

import struct
from pathlib import Path

_ROOT, _HDF5 = b"root\0", b"\x89HDF\r\n\x1a\n"
# From this version of the header on, ROOT's offsets have 64 bits.
_LARGE_FILE = 1_000_000


def end_of_root(header: bytes) -> int:
    """Return where a ROOT file says that it ends, from its first 20 bytes."""
    (version,) = struct.unpack_from(">i", header, 4)
    return int(struct.unpack_from(">q" if version >= _LARGE_FILE else ">i", header, 12)[0])


def _fault_of_root(path: Path, header: bytes) -> str | None:
    import uproot

    end = end_of_root(header)
    if (size := path.stat().st_size) < end:
        return f"is truncated ({size} of {end} bytes)"
    with path.open("rb") as stream, uproot.ReadOnlyFile(stream, use_threads=False) as file:
        return None if file.root_directory.fSeekKeys else "was never closed"


def fault(path: Path) -> str | None:
    """Say what is wrong with a ROOT or an HDF5 file. Any other file passes."""
    with path.open("rb") as stream:
        header = stream.read(20)
    try:
        if header.startswith(_ROOT):
            return _fault_of_root(path, header)
        if header.startswith(_HDF5):
            import h5py

            h5py.File(path, locking=False).close()
    except Exception as error:
        # h5py and uproot report bad content as an OSError too, but without an error number.
        if isinstance(error, OSError) and error.errno:
            raise
        return "is damaged or truncated"
    return None
