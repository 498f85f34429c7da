from pathlib import Path

import numpy as np
import pytest
import uproot

from spineboard.core.errors import FileError
from spineboard.formats import larcv
from spineboard_demo import detector, larcv_file

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "larcv"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no real LArCV files here")
VOXELS = [detector.voxels(letter, seed) for seed, letter in enumerate("TEL")]


@pytest.fixture
def path(tmp_path):
    entries = [larcv_file.Entry(70 + n, 10 + n, 500 + n, VOXELS[n]) for n in range(3)]
    path = tmp_path / "it's a::b [é]:c.root"
    larcv_file.write(path, larcv_file.DATA_IMAGE, entries)
    return path


def test_entries_are_read(path):
    assert larcv.count_entries(path) == 3
    assert larcv.trigger_ids(path) == [10, 11, 12]
    assert larcv.sizes(path) == [len(voxels) for voxels in VOXELS]
    assert larcv.identify(path, 2) == {
        "run": 0,
        "subrun": 0,
        "event": 72,
        "trigger_id": 12,
        "trigger_time_s": 502,
        "trigger_time_ns": 0,
        "trigger_type": 1,
        "size": len(VOXELS[2]),
    }
    hits = larcv.hits(path, 0)
    assert np.array_equal(hits[:, :3], (VOXELS[0][:, :3] + 0.5) * detector.VOXEL_CM)
    assert np.array_equal(hits[:, 3], VOXELS[0][:, 3])
    assert larcv.hits(path, 1).shape == (0, 4)


def test_a_file_with_no_trees_has_no_entries(path):
    larcv_file.write(path, larcv_file.DATA_IMAGE, [])
    assert (larcv.count_entries(path), larcv.trigger_ids(path), larcv.sizes(path)) == (0, [], [])


def test_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for length in [*range(4, 500, 31), len(whole) // 2, len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(FileError, match="truncated"):
            larcv.count_entries(path)


def test_an_unclosed_file_is_refused(path):
    # ROOT writes where the list of keys is only when it closes the file.
    with open(path, "rb") as stream, uproot.open(stream) as file:
        pointer, start = file.fSeekKeys.to_bytes(4, "big"), file.file.fBEGIN
    whole = path.read_bytes()
    path.write_bytes(whole[:start] + whole[start:].replace(pointer, bytes(4), 1))
    with pytest.raises(FileError, match="never closed"):
        larcv.count_entries(path)


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [({"a_tree": 2, "b_tree": 3}, "a_tree has 2, b_tree has 3"), ({"caf": 2}, "not a LArCV file")],
)
def test_other_trees_are_refused(tmp_path, lengths, cause):
    with uproot.recreate(tmp_path / "x.root") as file:
        for name, length in lengths.items():
            file.mktree(name, {"x": "i8"}).extend({"x": np.arange(length)})
    with pytest.raises(FileError, match=cause):
        larcv.count_entries(tmp_path / "x.root")


@needs_samples
@pytest.mark.parametrize(
    ("name", "count"), [("flow2supera_real", 11), ("last-batch-empty", 37), ("sparse-69", 69)]
)
def test_real_files(name, count):
    path = SAMPLES / f"{name}.root"
    sizes = larcv.sizes(path)
    assert larcv.count_entries(path) == len(sizes) == len(larcv.trigger_ids(path)) == count
    for entry in (0, count - 1):
        assert larcv.identify(path, entry)["size"] == len(larcv.hits(path, entry)) == sizes[entry]


@needs_samples
def test_real_voxels_lie_on_the_flow_hits_they_came_from():
    from spineboard.formats import flow

    voxels = larcv.hits(SAMPLES / "flow2supera_real.root", 1)[:, :3]
    hits = flow.hits(SAMPLES.parent / "flow" / "flow_tiny.hdf5", 1)[:, :3]
    assert np.abs(voxels[:, None] - hits).max(axis=2).min(axis=1).max() < 0.372 / 2 + 1e-6


@needs_samples
def test_a_real_file_with_no_trigger_and_no_3d_image():
    path = SAMPLES / "public-proton.root"
    assert larcv.count_entries(path) == 10
    assert larcv.trigger_ids(path) is larcv.sizes(path) is larcv.hits(path, 0) is None
    assert larcv.identify(path, 1) == {"run": 1, "subrun": 0, "event": 2}
