"""Convert rows to the first part's types, but never at the cost of a value.

SPINE takes each type from the first event that it writes, so the parts of one run can differ.
"""

from typing import Any

import h5py
import numpy as np

from spineboard.formats.spine_hdf5.tables import Rows

Type = np.dtype[Any]


class TooNarrow(Exception):
    """A field, or a whole table if the field is "", needs a wider type to hold its values."""

    def __init__(self, field: str, needed: Type) -> None:
        super().__init__(field, needed)
        self.field = field
        self.needed = needed


class Unlike(Exception):
    """Rows differ from the output's in more than the types of their numbers."""

    table = ""


def cast(rows: Rows, dtype: Type, field: str = "") -> Rows:
    """Return the rows as this type. Fields are matched by name, and floats may be rounded."""
    if dtype.names:
        if same_type(rows.dtype, dtype):
            return rows
        return cast_fields(rows, dtype, dtype.names)
    cell, old_cell = h5py.check_vlen_dtype(dtype), h5py.check_vlen_dtype(rows.dtype)
    if cell is None and old_cell is None:
        return _cast_values(rows, dtype, field)
    if cell in (str, bytes) and old_cell in (str, bytes):
        return rows
    if not (isinstance(cell, np.dtype) and isinstance(old_cell, np.dtype)):
        raise Unlike(f"{field or 'the values'}: another kind of data")
    if cell == old_cell:
        return rows
    cells = np.empty(len(rows), dtype)
    try:
        for i, values in enumerate(rows):
            cells[i] = _cast_values(values, cell, field)
    except TooNarrow as narrow:
        raise TooNarrow(field, h5py.vlen_dtype(narrow.needed)) from None
    return cells


def cast_fields(rows: Rows, dtype: Type, names: tuple[str, ...]) -> Rows:
    """Return rows of a compound type with only these fields filled in."""
    result = np.zeros(len(rows), dtype)
    for name in names:
        if rows.dtype[name].shape != dtype[name].shape:
            raise Unlike(f"{name}: shape {rows.dtype[name].shape}, not {dtype[name].shape}")
        result[name] = cast(rows[name], dtype[name].base, name)
    return result


def same_type(one: Type, other: Type) -> bool:
    """Compare types as numpy does, and also what their variable-length cells hold."""
    return one == other and all(
        _cell_name(one[name]) == _cell_name(other[name]) for name in one.names or ()
    )


def widen(dtype: Type, wider: dict[str, Type]) -> Type:
    """Apply the changes that `TooNarrow` asked for."""
    if not (dtype.names and wider):
        return wider.get("", dtype)
    return np.dtype(
        [(name, wider.get(name, dtype[name].base), dtype[name].shape) for name in dtype.names]
    )


def _cell_name(dtype: Type) -> str:
    return str(h5py.check_vlen_dtype(dtype)) if dtype.hasobject else ""


def _cast_values(values: Rows, dtype: Type, field: str) -> Rows:
    if values.dtype == dtype:
        return values
    kinds = {values.dtype.kind, dtype.kind}
    if not (kinds <= set("biuf") or kinds == {"S"}):
        raise Unlike(f"{field or 'the values'}: type {values.dtype}, not {dtype}")
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        # SPINE's writer rounds any number to a float32 that it has chosen.
        if kinds == {"f"} or dtype == np.float32:
            kept = np.isfinite(result) == np.isfinite(values)
        else:
            kept = (result == values) & (result.astype(values.dtype) == values)
    if kept.all():
        return result
    needed = np.promote_types(values.dtype, dtype)
    if needed == dtype:
        # Integers past 2**53 beside floats: only an integer type holds them.
        raise Unlike(f"{field or 'the values'}: no type holds both {values.dtype} and {dtype}")
    raise TooNarrow(field, needed)
