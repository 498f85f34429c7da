import errno
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest

from kit.spine import make_input
from spineboard.core.errors import FileError
from spineboard.formats import events
from spineboard.formats.spine_hdf5.files import blaming
from spineboard_demo import detector, larcv_file
from spineboard_demo.flow_file import write_flow

PATTERN = "TELP"
VOXELS = [detector.voxels(letter, seed) for seed, letter in enumerate(PATTERN)]


def write_larcv(path, _pattern):
    start = detector.FIRST_TRIGGER_TIME
    entries = [larcv_file.Entry(n, n, start + n, voxels) for n, voxels in enumerate(VOXELS)]
    larcv_file.write(path, larcv_file.DATA_IMAGE, entries)


WRITERS = {"flow": write_flow, "larcv": write_larcv, "spine": make_input}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    path = tmp_path / f"{request.param}.dat"
    WRITERS[request.param](path, PATTERN)
    return path


def test_the_three_formats_read_alike(path):
    assert events.kind(path) == path.stem
    assert events.count(path) == 4
    assert events.sizes(path) == [len(voxels) for voxels in VOXELS]
    assert events.trigger_ids(path) == [0, 1, 2, 3]
    assert events.identify(path, 3) == {
        "run": 0,
        "subrun": 0,
        "event": 3,
        "trigger_id": 3,
        "trigger_time_s": detector.FIRST_TRIGGER_TIME + 3,
        "trigger_time_ns": 0,
        "trigger_type": 1,
        "size": len(VOXELS[3]),
    }
    assert np.array_equal(events.hits(path, 3)[:, 3], VOXELS[3][:, 3], equal_nan=True)
    assert events.hits(path, 1).shape == (0, 4)
    for entry in (-1, 4):
        assert set(events.identify(path, entry).values()) == {None}
        assert events.hits(path, entry) is None


def test_a_truncated_file_is_refused(path):
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(FileError, match=f"{path.name} is truncated.*again"):
        events.count(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "is missing"),
        (lambda path: path.symlink_to("nowhere"), "is missing"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "is a folder"),
        (os.mkfifo, "is a pipe"),
        (lambda path: path.write_text("hello"), "is of the wrong type"),
        (lambda path: h5py.File(path, "w").close(), "is of the wrong type"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, make, cause):
    path = tmp_path / "bad.h5"
    make(path)
    with pytest.raises(FileError, match=f"bad.h5 {cause}"):
        events.count(path)
    assert set(events.identify(path, 0).values()) == {None}
    assert events.hits(path, 0) is None


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE])
def test_failing_storage_is_not_blamed_on_the_file(path, monkeypatch, number):
    def fail(*_args, **_kwargs):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("h5py.File", fail)
    monkeypatch.setattr("uproot.ReadOnlyFile", fail)
    with pytest.raises(OSError, match=os.strerror(number)):
        events.count(path)


def test_importing_loads_no_heavy_library():
    code = "import sys, spineboard.formats.events; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "h5py", "uproot"} & set(loaded)


@pytest.mark.parametrize("number", [errno.EIO, errno.EREMOTEIO, errno.ENOMEM, errno.ENOLCK])
def test_no_error_of_the_storage_makes_spine_s_output_count_as_damaged(tmp_path, number):
    with pytest.raises(OSError, match="now"), blaming(tmp_path):
        raise OSError(number, "not now")
