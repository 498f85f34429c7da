"""Torn parts, the check before publishing, scalars, the record and single events."""

import io
import os

import h5py
import numpy as np
import pytest
from spine.io.write.hdf5 import HDF5Writer

from formats import test_spine_hdf5 as shared
from formats.test_spine_hdf5 import (
    EMPTY,
    EVENTS,
    event,
    read_with_spine,
    stored,
    whole,
    write,
    write_entries,
)
from kit.compare import differences
from spineboard.formats import spine_hdf5
from spineboard.formats.spine_hdf5 import DamagedOutput, Slice, content, merge, verify

version, clean, copy, out = shared.version, shared.clean, shared.copy, shared.out


class Recorder(io.BytesIO):
    """A file that keeps its content after each write: all that a killed writer can leave."""

    def __init__(self, content):
        super().__init__(content)
        self.states = []

    def write(self, data):
        written = super().write(data)
        self.states.append(self.getvalue())
        return written


@pytest.mark.slow
def test_what_reads_back_after_death_at_any_write_merges_right(version, tmp_path, out, monkeypatch):
    keys = ("index", "trigger", "points", "reco_particles")
    events = [{key: event(entry, version)[key] for key in keys} for entry in range(3)]
    clean, torn = write(tmp_path / "clean.h5", events, version), tmp_path / "torn.h5"
    writer = HDF5Writer(str(torn), format_version=version, keep_open=False)
    writer({key: [events[0][key]] for key in keys}, {})
    recorder, real_file = Recorder(torn.read_bytes()), h5py.File
    with monkeypatch.context() as patch:
        patch.setattr(h5py, "File", lambda _name, _mode: real_file(recorder, "r+"))
        writer({key: [e[key] for e in events[1:]] for key in keys}, {})
    counts = set()
    for state in recorder.states:
        torn.write_bytes(state)
        counts.add(count := spine_hdf5.readable_events(torn, 3))
        if count:
            merge([Slice(torn, 0, count)], out)
            verify(out, count)
            assert differences(out, clean, without=range(count, 3)) == []
    assert {1, 3} <= counts


def test_a_bad_tail_is_not_counted_and_not_copied(clean, copy, out):
    with h5py.File(copy, "a") as file:
        file[stored(copy, "points")].resize(file[stored(copy, "points")].shape[0] - 20, axis=0)
    assert spine_hdf5.readable_events(copy, 100) == 6
    assert spine_hdf5.readable_events(copy, 4) == 4
    with pytest.raises(DamagedOutput, match="points"):
        verify(copy, EVENTS)
    merge([Slice(copy, 0, 6)], out)
    assert differences(out, clean, without=[6, 7]) == []


def test_rows_that_never_reached_the_disk_are_not_taken_for_zeros(copy):
    with h5py.File(copy, "a") as file:
        points = file[stored(copy, "points")]
        for length in 0, len(points):
            points.resize(length, axis=0)
    assert spine_hdf5.readable_events(copy, EVENTS) == 0


@pytest.mark.parametrize("keep", [0, 0.001, 0.5])
def test_a_file_that_does_not_open(copy, keep):
    os.truncate(copy, int(copy.stat().st_size * keep))
    assert spine_hdf5.readable_events(copy, EVENTS) == 0
    for call in spine_hdf5.count_entries, lambda path: spine_hdf5.write_record(path, {}):
        with pytest.raises(DamagedOutput, match=r"copy .* does not read back"):
            call(copy)


def test_verify_refuses_a_wrong_count_orphans_and_an_unfinished_file(copy):
    with pytest.raises(DamagedOutput, match="holds 8 events, not 7"):
        verify(copy, 7)
    with h5py.File(copy, "a") as file:
        file[stored(copy, "trigger", "fixed")].resize(EVENTS + 1, axis=0)
    with pytest.raises(DamagedOutput, match=r"9 rows in .*trigger.* use 8"):
        verify(copy, EVENTS)
    with h5py.File(copy, "a") as file:
        file["info"].attrs["complete"] = False
    with pytest.raises(DamagedOutput, match="not marked complete"):
        verify(copy, EVENTS)


def test_verify_refuses_triggers_out_of_order(tmp_path):
    path = write_entries(tmp_path / "swapped.h5", range(2), 1)
    with h5py.File(path, "a") as file:
        events = file["events"][:]
        events["trigger"] = events["trigger"][::-1].copy()
        file["events"][:] = events
    with pytest.raises(DamagedOutput, match="trigger out of event order"):
        verify(path, 2)


def test_scalars(copy):
    assert spine_hdf5.read_scalars(copy, "index") == list(range(EVENTS))
    assert spine_hdf5.read_scalars(copy, "source_file_entry_index") is None
    spine_hdf5.write_scalars(copy, "index", range(20, 20 + EVENTS))
    with pytest.raises(ValueError, match="holds 8 events, not 1"):
        spine_hdf5.write_scalars(copy, "index", [0])
    with pytest.raises(KeyError, match="does not store absent"):
        spine_hdf5.write_scalars(copy, "absent", range(EVENTS))
    with h5py.File(copy) as file:
        assert list(file[stored(copy, "index")]) == list(range(20, 20 + EVENTS))
    verify(copy, EVENTS)


def test_the_record_is_replaced_disturbs_nothing_and_is_not_merged(clean, copy, out):
    assert spine_hdf5.read_record(copy) is None
    for record in {"missing": [3]}, {"why": "é\0\udcff" * 50_000}:
        spine_hdf5.write_record(copy, record)
        assert spine_hdf5.read_record(copy) == record
    assert differences(copy, clean) == []
    assert len(read_with_spine(copy)) == EVENTS
    merge(whole(copy), out)
    assert spine_hdf5.read_record(out) is None


def test_one_event_and_the_sizes(clean, version):
    got = spine_hdf5.read_event(clean, 5)
    assert got.keys() - {"groups/spans"} == {
        "index",
        "trigger",
        "run_info",
        "points",
        "reco_particles",
    }
    np.testing.assert_equal(got["points"], event(5, version)["points"])
    assert list(got["trigger"]["id"]) == [105]
    assert list(got["reco_particles"]["size"]) == [5, 5, 5]
    assert not got["reco_particles"].dtype.hasobject
    assert spine_hdf5.read_event(clean, EMPTY)["points"].shape == (0, 3)
    with pytest.raises(IndexError, match="no entry 8"):
        spine_hdf5.read_event(clean, EVENTS)
    assert content.sizes(clean) == [10, 11, 12, 0, 14, 15, 16, 17]
