"""Find types that hold a batch's values.

SPINE's writer takes each type from the first event of a file, or from a default object, and
cuts later values down to it: a sum over no depositions is an integer. Rounding to another float
is left to it, as in a bare run.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterator

import h5py
import numpy as np


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)) or getattr(value, "dtype", None) == np.dtype(object):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _wider(dtype: Any, values: list[Any]) -> Any:
    """Return the type itself if it holds these numbers and arrays, or else one that does."""
    cell = h5py.check_vlen_dtype(np.dtype(dtype))
    needed = held = np.dtype(dtype if cell is None else cell)
    if held.kind not in "biu" or h5py.check_enum_dtype(held):
        return dtype
    by_type = defaultdict(list)
    for value in values:
        by_type[value.dtype if isinstance(value, np.ndarray) else type(value)].append(value)
    for alike in by_type.values():
        # Other things than numbers, such as SPINE's wrapped tensors, come out as objects.
        given = np.asarray(alike[0]).dtype
        if given == held or given.kind not in "biuf":
            continue
        numbers = np.concatenate(alike, axis=None)
        with np.errstate(all="ignore"):
            if not (numbers.astype(held) == numbers).all():
                needed = np.promote_types(needed, given)
    if needed == held:
        return dtype
    return needed if cell is None else h5py.vlen_dtype(needed)


def widened(dtype: Any, batch: Any, lite: bool) -> Any:
    """Return a wider type for one key's data, or None if the writer's `dtype` holds it all.

    The type of objects is a list of fields: a name, a type and perhaps a length.
    """
    leaves = list(_leaves(batch))
    if not isinstance(dtype, list):
        wider = _wider(dtype, leaves)
        return None if wider is dtype else wider
    objects = [leaf.as_dict(lite) for leaf in leaves if hasattr(leaf, "as_dict")]
    fields = [
        (name, _wider(kind, [values[name] for values in objects]), *length)
        for name, kind, *length in dtype
    ]
    return None if all(new[1] is old[1] for new, old in zip(fields, dtype)) else fields
