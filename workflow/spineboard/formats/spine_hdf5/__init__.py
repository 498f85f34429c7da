"""SPINE's HDF5 output, formats 1 and 2: read, check and merge it without SPINE.

tables.py gives both formats one shape, and is the place to start. merging.py copies such tables
into those of output.py.
"""

from spineboard.formats.spine_hdf5.checks import readable_events, verify
from spineboard.formats.spine_hdf5.content import (
    Field,
    count_entries,
    had_ana,
    read_event,
    read_fields,
    read_record,
    read_scalars,
    write_record,
    write_scalars,
)
from spineboard.formats.spine_hdf5.files import DamagedOutput, Mismatch
from spineboard.formats.spine_hdf5.merging import Slice, merge

__all__ = [
    "DamagedOutput",
    "Field",
    "Mismatch",
    "Slice",
    "count_entries",
    "had_ana",
    "merge",
    "read_event",
    "read_fields",
    "read_record",
    "read_scalars",
    "readable_events",
    "verify",
    "write_record",
    "write_scalars",
]
