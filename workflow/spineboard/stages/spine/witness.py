"""Run known good events again, to see whether a remedy or an exception changes their results.

The shim writes each run as a sample (shim/samples.py), and samples are compared event by event and
field by field. MinkowskiEngine does not repeat exactly on a GPU, and its noise can flip a discrete
result, so two runs that differ prove nothing.
"""

import contextlib
import csv
import io
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from spineboard.formats import spine_hdf5
from spineboard.formats.spine_hdf5 import Field
from spineboard.formats.spine_hdf5.tables import Rows
from spineboard.policy.plans import Plan
from spineboard.process.attempt import Attempt, Ending
from spineboard.stage.base import BadPart
from spineboard.stages.spine.shim.protocol import TABLES_SUFFIX

# Gives the shim an order, by its name and fields, and waits for its end.
Order = Callable[..., Ending]

# A witness runs this often with a worker, and up to this often without, to tell noise apart.
_WITNESS_RUNS = 3

# Each field of each event, by the event's index in the run and the field's name.
Sample = dict[tuple[int, str], Field]

# Noise, or another batch, may move a float by this share of the event's largest in that field.
ROUNDING = 1e-4
# Two sets of runs differ where the gap between them is this many times the spread of either.
SEPARATION = 10

_ABSENT = Field("absent", np.empty(0))


def run(order: Order, plan: Plan, attempt: Attempt, borrowed: Sequence[object]) -> Ending:
    """Run known good events with a worker and without, and report the fields that differ.

    Those with a worker come first, since a process that has loaded an event may be changed.
    Raises `BadPart` if a run does not read back.
    """
    [batch], samples, differences, seconds = plan.batches, [], [], 0.0
    for number, workers in enumerate([1] * _WITNESS_RUNS + [0] * _WITNESS_RUNS):
        path, began = attempt.folder / f"{attempt.prefix}-witness.h5", time.monotonic()
        # Each run has a batch's time. Parsers may compile when they first run with no worker.
        attempt.clock.expect(len(batch.escort), compiling=True)
        how = {"number": number, "workers": workers, "borrowed": borrowed}
        try:
            ending = order(attempt, "sample", batch=asdict(batch), path=str(path), **how)
            if ending.over or attempt.steps[-1]["t"] == "refused":
                return ending
            seconds = max(seconds, round(time.monotonic() - began, 3))
            samples.append(_read(path))
        finally:
            _remove([path])
        if not workers:
            with_worker, without = samples[:_WITNESS_RUNS], samples[_WITNESS_RUNS:]
            if not (differences := fields_that_follow(with_worker, without)):
                break
    attempt.report(
        {"t": "done", "part": "", "yields": [], "seconds": seconds, "differences": differences}
    )
    return Ending()


def repeats_result(order: Order, attempt: Attempt) -> bool:
    """Say whether events that passed before an exception still give the same result."""
    ready = attempt.steps[-1]
    if ready["t"] != "ready":
        # The config is refused, so nothing will run.
        return True
    before, after = (attempt.folder / f"{attempt.prefix}-{w}.h5" for w in ("before", "after"))
    attempt.clock.expect(ready["batch_size"])
    ending = order(attempt, "repeat", before=str(before), after=str(after))
    try:
        if ending.over or attempt.steps[-1]["t"] == "refused":
            return False
        changed = changed_fields(_read(before), _read(after))
    except BadPart:
        return False
    finally:
        _remove([before, after])
    if changed:
        attempt.write_log(f"[spineboard] a known result has changed: {changed}\n".encode())
    return not changed


def _read(path: Path) -> Sample:
    """Read a sample, or raise `BadPart`. A column of an `ana` file is a field too."""
    try:
        events = spine_hdf5.read_fields(path)
        tables = json.loads(Path(f"{path}{TABLES_SUFFIX}").read_text(encoding="utf-8"))
        return {
            (index, name): field
            for index, (stored, own) in enumerate(zip(events, tables, strict=True))
            for name, field in (*stored.items(), *_columns(own))
        }
    except (spine_hdf5.DamagedOutput, ValueError, csv.Error) as error:
        raise BadPart(f"the results of known good events do not read back: {error}") from None


def _remove(paths: Iterable[Path]) -> None:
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
    field_ids = before.keys() | after.keys()
    return sorted({p[1] for p in field_ids if _apart(_at(p, [before]), _at(p, [after]), ROUNDING)})


def fields_that_follow(one: Sequence[Sample], other: Sequence[Sample]) -> list[str]:
    """Name the fields in which the runs under one setting stand apart from those under another.

    Where the runs of a key repeat exactly, any difference counts.
    """
    field_ids = {field_id for sample in (*one, *other) for field_id in sample}
    noisy = {
        _key(field_id)
        for field_id in field_ids
        for first, *rest in (_at(field_id, one), _at(field_id, other))
        if any(_apart([first], [field], 0) for field in rest)
    }
    names = set()
    for field_id in field_ids:
        rounding = ROUNDING if _key(field_id) in noisy else 0
        if _apart(_at(field_id, one), _at(field_id, other), rounding):
            names.add(field_id[1])
    return sorted(names)


def _key(field_id: tuple[int, str]) -> str:
    return field_id[1].partition(".")[0]


def _at(field_id: tuple[int, str], samples: Sequence[Sample]) -> list[Field]:
    return [sample.get(field_id, _ABSENT) for sample in samples]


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
