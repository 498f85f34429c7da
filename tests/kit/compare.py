"""Compare a SPINE output with a clean run's. Plain h5py: it shares no code with the merge."""

import h5py
import numpy as np
import yaml

MOST_DIFFERENCES = 50


def differences(output, clean, without=()):
    """List how `output` differs from `clean` less the event rows in `without`.

    Every key and field counts, the stored `index` too. Floats may differ by rounding. Types and
    `info` are not compared: they follow a run's first event and its settings.
    """
    with (
        h5py.File(output, "r", locking=False) as ours,
        h5py.File(clean, "r", locking=False) as theirs,
    ):
        count = len(theirs["events"])
        if absent := sorted(set(without) - set(range(count))):
            return [f"the clean run has no events {absent}"]
        if ("products" in ours) != ("products" in theirs):
            return ["the formats differ"]
        rows = sorted(set(range(count)) - set(without))
        if len(ours["events"]) != len(rows):
            return [f"{len(ours['events'])} events, expected {len(rows)}"]
        found = []
        got, expected = _keys(ours), _keys(theirs)
        for key in sorted(got.keys() | expected.keys()):
            if key not in got or key not in expected:
                found.append(f"{key} is {'extra' if key in got else 'missing'}")
                continue
            (our_attributes, our_events), (attributes, events) = got[key], expected[key]
            found += _compare(f"attributes of {key}", our_attributes, attributes)
            for row, clean_row in enumerate(rows):
                found += _compare(f"event {row}: {key}", our_events[row], events[clean_row])
        return found[:MOST_DIFFERENCES]


def unlike_types(output, clean):
    """List the keys and fields whose types differ between two files."""
    ours, theirs = _types(output), _types(clean)
    return [
        f"{name} is {ours.get(name)}, expected {theirs.get(name)}"
        for name in sorted(ours.keys() | theirs.keys())
        if ours.get(name) != theirs.get(name)
    ]


def _types(path):
    found = {}

    def visit(name, member):
        if not isinstance(member, h5py.Dataset):
            return
        if "/variables/" in name:
            key = name.partition("/variables/")[0]
            fields = yaml.safe_load(member.parent.attrs["fields"])
            found.update({f"{key}.{field}[]": str(member.dtype) for field in fields})
            return
        for field in member.dtype.names or ("",):
            dtype = member.dtype[field] if field else member.dtype
            if not field.startswith("_var_offsets_"):
                found[f"{name}.{field}"] = f"{dtype} {h5py.check_vlen_dtype(dtype) or ''}".strip()

    with h5py.File(path, "r", locking=False) as file:
        file.visititems(visit)
    return found


def _keys(file):
    """Map each key to its attributes and its value in each event."""
    if "products" not in file:
        events = file["events"][:]
        return {
            key: (dict(file[key].attrs), _follow(file[key], events[key]))
            for key in events.dtype.names
        }
    keys = {"events": ({}, list(file["events"][:] - np.arange(len(file["events"]))))}

    def visit(name, group):
        if isinstance(group, h5py.Group) and "/variables" not in name:
            values = _split(group) if "event_offsets" in group else [0] * len(file["events"])
            keys[name] = dict(group.attrs), values

    file["products"].visititems(visit)
    return keys


def _follow(member, references):
    """Read one format 1 key."""
    if isinstance(member, h5py.Dataset):
        return _regions(member, references)
    lists = [member["index"][reference].ravel() for reference in references]
    if "elements" in member:
        return [_regions(member["elements"], elements) for elements in lists]
    return [
        [_regions(member[f"element_{i}"], [element])[0] for i, element in enumerate(elements)]
        for elements in lists
    ]


def _regions(dataset, references):
    whole, arrays = dataset[:], []
    for reference in references:
        # h5py's own reading of a region takes a millisecond.
        assert h5py.h5r.dereference(reference, dataset.id) == dataset.id
        region, rows = h5py.h5r.get_region(reference, dataset.id), whole[:0]
        if region.get_select_npoints():
            first, last = region.get_select_bounds()
            rows = whole[tuple(slice(a, b + 1) for a, b in zip(first, last, strict=True))]
            assert rows.size == region.get_select_npoints()
        arrays.append(rows)
    return [_objects(array) for array in arrays] if dataset.dtype.names else arrays


def _split(group):
    """Read one format 2 key."""
    if "fixed" in group:
        values = _objects(group["fixed"][:])
        for name, pool in group["variables"].items():
            fields, pooled = yaml.safe_load(pool.attrs["fields"]), pool["values"][:]
            for value in values:
                offsets = value.pop(name.replace("pool_", "_var_offsets_"))
                value.update(zip(fields, _pieces(pooled, offsets), strict=True))
    else:
        values = group["values"][:]
    if "element_offsets" in group:
        values = _pieces(values, group["element_offsets"][:])
    return _pieces(values, group["event_offsets"][:])


def _pieces(values, offsets):
    return [values[offsets[i] : offsets[i + 1]] for i in range(len(offsets) - 1)]


def _objects(rows):
    names = rows.dtype.names
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]


def _compare(where, got, expected):
    if isinstance(expected, dict):
        if odd := sorted(got.keys() ^ expected.keys()):
            yield f"{where}: only one has {odd}"
        for name in sorted(got.keys() & expected.keys()):
            yield from _compare(f"{where}.{name}", got[name], expected[name])
    elif isinstance(expected, list):
        if len(got) != len(expected):
            yield f"{where} has {len(got)} items, expected {len(expected)}"
        else:
            for i, pair in enumerate(zip(got, expected, strict=True)):
                yield from _compare(f"{where}[{i}]", *pair)
    elif not _equal(np.asarray(got), np.asarray(expected)):
        yield f"{where} is {got!r:.80}, expected {expected!r:.80}"


def _equal(got, expected):
    if got.shape != expected.shape:
        return False
    if got.dtype == expected.dtype and got.tobytes() == expected.tobytes():
        return True
    if got.dtype.kind == expected.dtype.kind == "f":
        return np.allclose(got, expected, rtol=1e-5, atol=1e-6, equal_nan=True)
    return np.array_equal(got, expected)
