"""The merge, on files from SPINE's own writer, read back by SPINE's own reader."""

import errno
import glob
import itertools
import os
import random
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from spine.data import (
    IndexListData,
    ObjectList,
    RecoParticle,
    RunInfo,
    Trigger,
)
from spine.io.read.hdf5 import HDF5Reader
from spine.io.write.hdf5 import HDF5Writer

from kit.compare import differences
from spineboard.formats import spine_hdf5
from spineboard.formats.spine_hdf5 import (
    DamagedOutput,
    Mismatch,
    Slice,
    content,
    merge,
    tables,
    verify,
)

EVENTS = 8
EMPTY = 3
SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "spine-output"


def event(entry, version):
    """Return one event with every kind of product. Event `EMPTY` holds nothing."""
    rng = np.random.default_rng(entry)
    voxels = 0 if entry == EMPTY else 10 + entry
    clusters = np.array_split(np.arange(voxels), 1 + entry % 3) if voxels else []
    particles = [
        RecoParticle(id=i, index=cluster.astype(np.int32), calo_ke=np.float32(rng.random()))
        for i, cluster in enumerate(clusters)
    ]
    products = {
        "index": entry,
        "name": "é" * entry,
        "trigger": Trigger(id=100 + entry),
        "run_info": RunInfo(event=entry),
        "points": rng.random((voxels, 3), np.float32),
        "reco_particles": ObjectList(particles, RecoParticle()),
        "clusters": ObjectList(clusters, np.empty(0, np.int64)),
        "layers": [rng.random((voxels // 2, 2)), rng.random((voxels // 3, 4))],
    }
    if version == 2:
        products["groups"] = IndexListData([np.arange(entry), np.arange(2)], entry + 2)
    return products


def write(path, events, version):
    with HDF5Writer(str(path), format_version=version) as writer:
        writer({key: [e[key] for e in events] for key in events[0]}, {"output": path.name})
    return path


def write_entries(path, entries, version):
    return write(path, [event(entry, version) for entry in entries], version)


def whole(*paths):
    return [Slice(path, 0, spine_hdf5.count_entries(path)) for path in paths]


def read_with_spine(path):
    reader = HDF5Reader(glob.escape(str(path)), keep_open=False)
    events = [reader[i] for i in range(len(reader))]
    return [{key: e[key] for key in e if not key.startswith("source_file_")} for e in events]


def stored(path, key, leaf="values"):
    """Name the dataset that holds a key's rows."""
    with h5py.File(path) as file:
        return f"products/{key}/{leaf}" if "products" in file else key


@pytest.fixture(scope="module", params=[1, 2], ids=["format1", "format2"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def clean(version, tmp_path_factory):
    return write_entries(tmp_path_factory.mktemp("clean") / "clean.h5", range(EVENTS), version)


@pytest.fixture(scope="module")
def parts(version, tmp_path_factory):
    """Two parts. The second starts with the empty event, so its types are SPINE's defaults."""
    folder = tmp_path_factory.mktemp("parts")
    return [
        write_entries(folder / "first.h5", range(EMPTY), version),
        write_entries(folder / "second.h5", range(EMPTY, EVENTS), version),
    ]


@pytest.fixture
def copy(clean, tmp_path):
    return Path(shutil.copy(clean, tmp_path / "copy [é].h5"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


def test_merged_parts_equal_a_clean_run(clean, parts, out):
    merge(whole(*parts), out)
    verify(out, EVENTS)
    assert differences(out, clean) == []
    objects = stored(out, "reco_particles", "fixed")
    with h5py.File(out) as merged, h5py.File(clean) as expected, h5py.File(parts[1]) as second:
        assert merged[objects].dtype == expected[objects].dtype != second[objects].dtype
        assert "first.h5" in merged["info"].attrs["cfg"]
    for got, expected in zip(read_with_spine(out), read_with_spine(clean), strict=True):
        assert repr(sorted(got.items())) == repr(sorted(expected.items()))


def test_trigger_row_i_is_event_i(parts, out):
    merge([Slice(parts[1], 2, 4), Slice(parts[0], 1, 2), Slice(parts[1], 0, 1)], out)
    with h5py.File(out) as file:
        assert list(file[stored(out, "trigger", "fixed")]["id"]) == [105, 106, 101, 103]


def test_slices_interleave_between_more_parts_than_stay_open(clean, tmp_path, out):
    copies = [Path(shutil.copy(clean, tmp_path / f"{i}.h5")) for i in range(7)]
    kept = [0, 1, 2, 3, 4, 6, 7]
    merge([Slice(path, i, i + 1) for path, i in zip(copies, kept, strict=True)] * 2, out)
    verify(out, 14)
    merge([Slice(out, 7, 12), Slice(clean, 5, 6), Slice(out, 5, 7)], tmp_path / "folded.h5")
    assert differences(tmp_path / "folded.h5", clean) == []


def test_any_choice_of_events_in_steps_of_any_size(clean, parts, out, monkeypatch):
    rng = random.Random(0)
    for _ in range(4):
        monkeypatch.setattr(tables, "STEP_BYTES", rng.choice([1, 100, 10_000]))
        lost = rng.sample(range(EVENTS), rng.randrange(4))
        slices = [
            Slice(parts[0], i, i + 1) if i < EMPTY else Slice(parts[1], i - EMPTY, i - EMPTY + 1)
            for i in range(EVENTS)
            if i not in lost
        ]
        merge(slices, out)
        verify(out, len(slices))
        assert differences(out, clean, without=lost) == []


def test_an_empty_slice_gives_a_file_without_events(clean, out):
    merge([Slice(clean, 0, 0)], out)
    verify(out, 0)
    assert content.sizes(out) == []


@pytest.mark.parametrize(
    ("first", "later", "merged_type"),
    [
        (np.int32(1), np.int64(7), "int32"),
        (np.int32(1), np.float64(7), "int32"),
        (np.float32(1), np.float64(0.25), "float32"),
        (np.int32(1), np.int64(2**40), "int64"),
        (np.uint8(1), np.int8(-1), "int16"),
        (np.int64(1), np.float32(0.5), "float64"),
        (np.int64(1), np.float64("nan"), "float64"),
        (np.float32(1), np.float64(1e300), "float64"),
    ],
)
def test_types_are_the_first_parts_unless_a_value_would_be_lost(
    version, tmp_path, out, first, later, merged_type
):
    paths = []
    for i, value in enumerate([first, later]):
        particle = RecoParticle(index=np.array([i, 5], np.int32))
        # Assignment would cast to the declared types, which older versions of SPINE do not.
        vars(particle).update(length=value, crt_ids=np.array([value, value]))
        events = [{"index": i, "values": np.array([value]), "particles": [particle]}]
        paths.append(write(tmp_path / f"{i}.h5", events, version))
    merge(whole(*paths), out)
    verify(out, 2)
    events = HDF5Reader(str(out), keep_open=False, build_classes=False)
    for i, value in enumerate([first, later]):
        particle = events[i]["particles"][0]
        for got in events[i]["values"], particle["length"], particle["crt_ids"]:
            np.testing.assert_equal(got, value)
            assert got.dtype == merged_type
        assert particle["index"].dtype == "int32"
        assert list(particle["index"]) == [i, 5]


def test_longer_strings_are_kept(version, tmp_path, out):
    words = [b"ab", b"abcdef"]
    paths = [
        write(tmp_path / f"{i}.h5", [{"index": i, "words": np.array([word])}], version)
        for i, word in enumerate(words)
    ]
    merge(whole(*paths), out)
    assert [e["words"][0] for e in read_with_spine(out)] == words


@pytest.mark.parametrize(
    ("change", "named"),
    [({"extra": 1}, "extra"), ({"points": np.ones((2, 4))}, "points"), ({"name": 1.5}, "name")],
)
def test_parts_with_other_content_are_refused(version, clean, tmp_path, out, change, named):
    other = write(tmp_path / "other.h5", [event(0, version) | change], version)
    with pytest.raises(Mismatch, match=f"other.h5 cannot be merged with .*{named}"):
        merge(whole(clean, other), out)
    assert not out.exists()


def test_bad_requests_leave_no_file_and_harm_no_part(clean, copy, out):
    with pytest.raises(DamagedOutput, match=r"clean\.h5 .* not rows 0 to 9"):
        merge([Slice(clean, 0, EVENTS + 1)], out)
    with pytest.raises(DamagedOutput, match=r"absent\.h5"):
        merge([*whole(clean), Slice(out.with_name("absent.h5"), 0, 1)], out)
    with pytest.raises(ValueError, match="no events"):
        merge([], out)
    with pytest.raises(ValueError, match="both a part and the result"):
        merge(whole(copy), copy)
    assert not out.exists()
    verify(copy, EVENTS)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="no sample outputs beside the repository")
@pytest.mark.parametrize("name", ["0.5.1_f1", "0.9.5_f1"])
def test_outputs_of_older_versions(name, out):
    merge(whole(*sorted(SAMPLES.glob(f"spine-{name}_part*.h5"))), out)
    verify(out, 8)
    assert differences(out, SAMPLES / f"spine-{name}_full.h5") == []


def test_a_full_disk_at_any_write_is_an_oserror_and_leaves_no_file(tmp_path, out, monkeypatch):
    part = write(tmp_path / "part.h5", [{"index": 0, "trigger": Trigger()}], 1)
    real_write = os.pwrite
    for allowed in itertools.count():
        calls = itertools.count()

        def pwrite(*args, calls=calls, allowed=allowed):
            if next(calls) >= allowed:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real_write(*args)

        monkeypatch.setattr(os, "pwrite", pwrite)
        try:
            merge(whole(part), out)
            break
        except OSError as error:
            assert (error.errno, error.filename) == (errno.ENOSPC, str(out))
            assert not out.exists()
    assert allowed > 3
    assert differences(out, part) == []


@pytest.mark.parametrize(
    "call", ["merge([Slice(part, 0, 8)] * 40, out)", "write_record(part, {'x': 'x' * 99_000})"]
)
def test_the_caller_exits_cleanly_when_the_system_refuses_a_write(copy, out, call):
    before = copy.read_bytes()
    script = f"""
import pathlib, sys
from spineboard.formats.spine_hdf5 import Slice, merge, write_record
part, out = map(pathlib.Path, sys.argv[1:])
try:
    {call}
except OSError as error:
    sys.exit(error.errno)
"""
    limit = len(before) + 1000
    result = subprocess.run(
        [sys.executable, "-c", script, copy, out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
    )
    assert (result.returncode, result.stderr) == (errno.EFBIG, b"")
    assert copy.read_bytes() == before
    assert not out.exists()


@pytest.mark.parametrize(
    "change",
    [
        {"index": 9},
        {"name": "other"},
        {"points": np.ones((11, 3), np.float32)},
        {"trigger": Trigger(id=0)},
        {"clusters": [np.arange(5), np.arange(5, 11)]},
        {"layers": [np.ones((5, 2)), np.ones((3, 4))]},
        {"reco_particles": [RecoParticle(), RecoParticle()]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_comparison_sees_a_change_in_each_kind_of_product(version, clean, out, change):
    write(out, [event(0, version), event(1, version) | change], version)
    found = differences(out, clean, without=range(2, EVENTS))
    assert found
    assert all(line.startswith("event 1: ") and next(iter(change)) in line for line in found)


def test_the_comparison_sees_one_cell_the_count_and_the_keys_but_not_rounding(version, clean, out):
    def compare(events, without=range(1, EVENTS)):
        out.unlink(missing_ok=True)
        return differences(write(out, events, version), clean, without)

    first = event(0, version)
    assert compare([first | {"points": np.nextafter(first["points"], np.float32(2))}]) == []
    assert compare([first], without=()) == ["1 events, expected 8"]
    assert compare([first | {"extra": 1}]) == ["extra is extra"]
    first["reco_particles"][0].index[4] = 77
    (line,) = compare([first])
    assert line.startswith("event 0: reco_particles[0].index is")
