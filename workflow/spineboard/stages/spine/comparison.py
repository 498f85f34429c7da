"""Compare runs of the same events, event by event and field by field.

The shim writes each run as a sample (shim/samples.py). MinkowskiEngine does not repeat exactly on
a GPU, and its noise can flip a discrete result, so two runs that differ prove nothing.
"""

import contextlib
import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from spineboard.formats import spine_hdf5
from spineboard.formats.spine_hdf5 import Field
from spineboard.formats.spine_hdf5.tables import Rows
from spineboard.stage.base import BadPart
from spineboard.stages.spine.shim.protocol import TABLES_SUFFIX

# Each field of each event, by the event's place in the run and the field's name.
Sample = dict[tuple[int, str], Field]

# Noise, or another batch, may move a float by this share of the event's largest in that field.
ROUNDING = 1e-4
# Two sets of runs differ where the gap between them is this many times the spread of either.
SEPARATION = 10

_ABSENT = Field("absent", np.empty(0))


def read(path: Path) -> Sample:
    """Read a sample, or raise `BadPart`. A column of an `ana` file is a field too."""
    try:
        events = spine_hdf5.read_fields(path)
        tables = json.loads(Path(f"{path}{TABLES_SUFFIX}").read_text(encoding="utf-8"))
        return {
            (place, name): field
            for place, (stored, own) in enumerate(zip(events, tables, strict=True))
            for name, field in (*stored.items(), *_columns(own))
        }
    except (spine_hdf5.DamagedOutput, ValueError, csv.Error) as error:
        raise BadPart(f"the results of known good events do not read back: {error}") from None


def remove(paths: Iterable[Path]) -> None:
    """Delete samples, as far as they were written."""
    for path in paths:
        path.unlink(missing_ok=True)
        Path(f"{path}{TABLES_SUFFIX}").unlink(missing_ok=True)


def _columns(tables: dict[str, list[str]]) -> Iterator[tuple[str, Field]]:
    for name, (header, text) in tables.items():
        rows = list(csv.DictReader(io.StringIO(header + text), restval=""))
        for column in next(csv.reader([header])):
            values = _parsed([row[column] for row in rows])
            form = f"{values.dtype.kind} {len(values)}"
            yield f"{name.removesuffix('.csv')}.{column}", Field(form, values)


def _parsed(texts: list[str]) -> Rows:
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            return np.array(list(map(kind, texts)), kind)
    return np.array(texts, object)


def changed_fields(before: Sample, after: Sample) -> list[str]:
    """Name the fields in which two runs differ by more than rounding."""
    places = before.keys() | after.keys()
    return sorted({p[1] for p in places if _apart(_at(p, [before]), _at(p, [after]), ROUNDING)})


def fields_that_follow(one: Sequence[Sample], other: Sequence[Sample]) -> list[str]:
    """Name the fields in which the runs under one setting stand apart from those under another.

    Where the runs of a key repeat exactly, any difference counts.
    """
    places = {place for sample in (*one, *other) for place in sample}
    noisy = {
        _key(place)
        for place in places
        for first, *rest in (_at(place, one), _at(place, other))
        if any(_apart([first], [field], 0) for field in rest)
    }
    return sorted(
        {
            place[1]
            for place in places
            if _apart(_at(place, one), _at(place, other), ROUNDING if _key(place) in noisy else 0)
        }
    )


def _key(place: tuple[int, str]) -> str:
    return place[1].partition(".")[0]


def _at(place: tuple[int, str], samples: Sequence[Sample]) -> list[Field]:
    return [sample.get(place, _ABSENT) for sample in samples]


def _apart(one: list[Field], other: list[Field], rounding: float) -> bool:
    """Say whether two sets of runs differ in form, or in a value by more than their own noise."""
    forms = [field.form for field in (*one, *other)]
    shared = {field.form for field in one} & {field.form for field in other}
    if not shared:
        return True
    # A run in which noise has added or removed an object cannot be lined up with the rest.
    form = max(sorted(shared), key=forms.count)
    ours, theirs = (np.stack([f.values for f in runs if f.form == form]) for runs in (one, other))
    # For each value, whether any run of the one equals any run of the other.
    left, right = ours[:, None], theirs[None]
    unlike = ~((left == right) | ((left != left) & (right != right))).any(axis=(0, 1))
    if ours.dtype.kind != "f" or not unlike.any():
        return bool(unlike.any())
    both = np.concatenate([ours, theirs])
    least = rounding * np.abs(both[np.isfinite(both)]).max(initial=0)
    with np.errstate(all="ignore"):
        gap = np.abs(left - right).min(axis=(0, 1))
        spread = np.nan_to_num(np.maximum(np.ptp(ours, axis=0), np.ptp(theirs, axis=0)))
        # A gap of NaN, between a number and none, is within no limit.
        return bool((unlike & ~(gap <= least + SEPARATION * spread)).any())
