"""Find types that hold a batch's values.

SPINE's writer takes each type from the first event of a file, or from a default object, and
cuts later values down to it: a sum over no depositions is an integer.

It rounds floats too. Only the part that starts a file may do so, since it rounds as a bare run
does. Any other keeps every digit, and the merge rounds to the type that a bare run would have.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any, Iterable, Iterator

import h5py
import numpy as np


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)) or getattr(value, "dtype", None) == np.dtype(object):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _base(dtype: Any) -> Any:
    cell = h5py.check_vlen_dtype(np.dtype(dtype))
    return np.dtype(dtype if cell is None else cell)


@contextlib.contextmanager
def fields_worked_out_once(batches: Iterable[Any]) -> Iterator[None]:
    """Let `widened` and SPINE's writer share each object's `as_dict`, which derives many fields."""
    objects = {id(leaf): leaf for batch in batches for leaf in _leaves(batch)}
    kinds: set[Any] = set(map(type, objects.values()))
    methods = {kind: getattr(kind, "as_dict", None) for kind in kinds}
    own = {kind: vars(kind).get("as_dict") for kind, method in methods.items() if method}

    def remembering(method: Any) -> Any:
        known: dict[Any, dict[str, Any]] = {}

        def as_dict(self: Any, *args: Any, **kwargs: Any) -> Any:
            if kwargs or id(self) not in objects:
                return method(self, *args, **kwargs)
            if (key := (id(self), args)) not in known:
                known[key] = method(self, *args)
            return dict(known[key])

        return as_dict

    for kind in own:
        kind.as_dict = remembering(methods[kind])
    try:
        yield
    finally:
        for kind, method in own.items():
            if method is None:
                del kind.as_dict
            else:
                kind.as_dict = method


def _wider(dtype: Any, values: Iterable[Any], exact: bool) -> Any:
    """Return the type itself if it holds these numbers and arrays, or else one that does."""
    needed = held = _base(dtype)
    may_round = exact and held.kind == "f" and held.itemsize < 8
    if not (held.kind in "biuS" or may_round) or h5py.check_enum_dtype(held):
        return dtype
    by_type = defaultdict(list)
    for value in values:
        by_type[value.dtype if isinstance(value, np.ndarray) else type(value)].append(value)
    for alike in by_type.values():
        # Other things than numbers, such as SPINE's wrapped tensors, come out as objects.
        given = np.asarray(alike[0]).dtype
        if given == held or given.kind not in ("S" if held.kind == "S" else "biuf"):
            continue
        numbers = np.concatenate(alike, axis=None)
        with np.errstate(all="ignore"):
            stored = numbers.astype(held)
            if not ((stored == numbers) | (stored != stored)).all():
                needed = np.promote_types(needed, given)
    if needed == held:
        return dtype
    return h5py.vlen_dtype(needed) if np.dtype(dtype).hasobject else needed


def widened(dtype: Any, batch: Any, lite: bool, exact: bool = False) -> Any:
    """Return a wider type for one key's data, or None if the writer's `dtype` holds it all.

    The type of objects is a list of fields: a name, a type and perhaps a length. If `exact`,
    a float that would be rounded is not held.
    """
    leaves = list(_leaves(batch))
    if not isinstance(dtype, list):
        wider = _wider(dtype, leaves, exact)
        return None if wider is dtype else wider
    objects = [leaf.as_dict(lite) for leaf in leaves if hasattr(leaf, "as_dict")]
    fields = []
    for name, kind, *length in dtype:
        if exact and not length and np.dtype(kind) == np.float32:
            # Such a field changes its type from object to object, so a later batch would need it.
            wider = np.dtype(np.float64)
        else:
            wider = _wider(kind, (values[name] for values in objects), exact)
        fields.append((name, wider, *length))
    return None if all(new[1] is old[1] for new, old in zip(fields, dtype)) else fields


def narrow_floats(chosen: Any, wider: Any) -> dict[str, str]:
    """Return the float types that SPINE chose and `widened` replaced, by field or else under ""."""
    if not isinstance(chosen, list):
        chosen, wider = [("", chosen)], [("", wider)]
    return {
        old[0]: _base(old[1]).name
        for old, new in zip(chosen, wider)
        if new[1] is not old[1] and _base(old[1]).kind == "f"
    }
