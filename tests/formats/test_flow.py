import h5py
import numpy as np
import pytest

from spineboard.core.errors import FileError
from spineboard.formats import flow
from spineboard_demo import detector
from spineboard_demo.flow_file import BACKTRACK, SEGMENTS, write_flow


def test_rows_are_read(tmp_path):
    path = write_flow(tmp_path / "a.h5", "TELD")
    voxels = detector.voxels("L", 2)
    assert flow.count_entries(path) == 4
    assert not flow.is_simulation(path)
    assert flow.trigger_ids(path) == [0, 1, 2, 3]
    assert flow.sizes(path)[1:3] == [0, len(voxels)]
    assert flow.identify(path, 2) == {
        "run": 0,
        "subrun": 0,
        "event": 2,
        "trigger_id": 2,
        "trigger_time_s": detector.FIRST_TRIGGER_TIME + 2,
        "trigger_time_ns": 0,
        "trigger_type": 1,
        "size": len(voxels),
    }
    assert "trigger_type" not in flow.identify(path, 3)
    assert np.array_equal(flow.hits(path, 2)[:, 3], voxels[:, 3])
    assert flow.hits(path, 1).shape == (0, 4)


def test_older_files_are_timed_in_ticks(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        fields = [("id", "u8"), ("unix_ts", "u8"), ("ts_start", "f8")]
        file[flow.EVENTS] = np.array([(0, 100, 15_000_000)], fields)
    identity = flow.identify(tmp_path / "a.h5", 0)
    assert (identity["trigger_time_s"], identity["trigger_time_ns"]) == (101, 500_000_000)
    assert flow.sizes(tmp_path / "a.h5") is None


@pytest.mark.parametrize("simulation", [False, True])
@pytest.mark.parametrize("row", [1, 2])
def test_an_extracted_row_is_unchanged_and_alone(tmp_path, simulation, row):
    source, target = write_flow(tmp_path / "a.h5", "TET" * 200, simulation), tmp_path / "b.h5"
    with h5py.File(source, "a") as file:
        file["light/wvfm/data"] = np.random.default_rng(0).random(100_000)
        file["light/flash/data"] = np.arange(5)
        file["light/flash"].attrs.update(version="1", link=file["light"].ref)
    flow.extract_row(source, row, target)

    assert flow.is_simulation(target) == simulation
    assert flow.identify(target, row) == flow.identify(source, row)
    assert np.array_equal(flow.hits(target, row), flow.hits(source, row))
    assert sum(flow.sizes(target)) == flow.sizes(source)[row]
    assert target.stat().st_size < source.stat().st_size / 10
    with h5py.File(target) as file:
        assert list(file["light/flash/data"]) == [0, 1, 2, 3, 4]
        assert dict(file["light/flash"].attrs) == {"version": "1"}
        if simulation:
            linked = file[BACKTRACK]["segment_ids"][file[BACKTRACK]["fraction"] > 0]
            assert np.array_equal(file[SEGMENTS]["segment_id"], linked)


@pytest.mark.parametrize("row", [-1, 2])
def test_a_row_that_is_not_there_is_refused(tmp_path, row):
    source = write_flow(tmp_path / "a.h5", "TT")
    with pytest.raises(FileError, match=f"has 2 rows, so no row {row}"):
        flow.extract_row(source, row, tmp_path / "b.h5")
    assert list(tmp_path.iterdir()) == [source]
