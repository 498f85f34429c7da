import base64
import faulthandler
import json
import os
import signal

import h5py
import numpy as np
import psutil
import pytest

from spineboard.core import isolated
from spineboard.core.fingerprint import fingerprint
from spineboard.formats import events
from spineboard.report import pictures
from spineboard.report.pictures import BAD_CHARGE, FAR, GUILTY, Budget, PictureRequest, shrink
from spineboard_demo.flow_file import HITS, write_flow

TRACK = np.column_stack([np.arange(100.0), np.zeros(100), np.zeros(100), np.ones(100)])


def segfault():
    faulthandler.disable()
    signal.raise_signal(signal.SIGSEGV)


def points(picture):
    return np.frombuffer(base64.b64decode(picture["points"]), np.uint8).reshape(-1, 4)


@pytest.fixture
def readers(monkeypatch):
    """The ids of the processes that are forked. None may outlive the test."""
    pids, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: pids.append(fork()) or pids[-1])
    yield pids
    assert not any(map(psutil.pid_exists, pids))


def test_drawn_hits_lie_where_the_event_has_them():
    hits = np.random.default_rng(0).uniform([-60, 0, 400, 1], [60, 10, 500, 2], (500, 4))
    picture = shrink(hits, 500)
    drawn = picture["low"] + points(picture)[:, :3] / 255 * picture["span"]
    assert np.abs(drawn - hits[:, :3]).max() <= picture["span"] / 510 * 1.001
    assert points(picture)[hits[:, 3].argmax(), 3] == GUILTY - 1


def test_a_far_hit_is_marked_and_does_not_shrink_the_rest():
    picture = shrink(np.vstack([TRACK, [1e300, 0, 0, 1]]), 1000)
    assert picture["far"] == 1
    assert points(picture)[-1].tolist()[::3] == [255, FAR]
    assert np.ptp(points(picture)[:-1, 0]) > 200


def test_a_long_track_out_of_a_dense_shower_is_not_far():
    shower = np.random.default_rng(0).normal(0, 1, (5000, 4))
    assert shrink(np.vstack([shower, TRACK]), 1000)["far"] == 0


def test_the_one_odd_hit_of_a_huge_event_is_drawn():
    hits = np.random.default_rng(0).random((1_000_000, 4))
    hits[654_321, 3] = np.nan
    shades = points(shrink(hits, 300))[:, 3]
    assert (len(shades), (shades == BAD_CHARGE).sum()) == (300, 1)


def test_any_mix_of_odd_values_gives_strict_json_and_true_counts():
    random = np.random.default_rng(1)
    odd = [np.nan, np.inf, -np.inf, 1.7e308, -1.7e308, 5e-324, 0.0]
    for _ in range(500):
        hits = random.normal(size=(random.choice([0, 1, 2, 3, 50]), 4))
        spoilt = random.random(hits.shape) < random.choice([0.05, 0.5, 1])
        hits[spoilt] = random.choice(odd[random.integers(len(odd)) :], spoilt.sum())
        picture = shrink(hits, 20)
        json.dumps(picture, allow_nan=False)
        placed = sum(np.isfinite(row[:3]).all() for row in hits)
        assert picture["hits"] - picture["no_position"] == placed
        assert len(points(picture)) == min(placed, 20)


def test_each_bad_input_costs_only_its_own_picture(made, tmp_path, monkeypatch, readers):
    good, flow = made.sample, write_flow(tmp_path / "flow.h5", "TP")
    cut, crashing, pipe = (tmp_path / name for name in ("cut.root", "segfault.root", "pipe"))
    cut.write_bytes(good.read_bytes()[:2000])
    crashing.write_bytes(good.read_bytes())
    os.mkfifo(pipe)
    # A stand-in for a bug in HDF5 or a decompressor: a real segfault as one file is opened.
    read = events.hits
    monkeypatch.setattr(
        events, "hits", lambda path, entry: segfault() if path == crashing else read(path, entry)
    )
    cases = [
        (crashing, None, 0, "the reader crashed"),
        (cut, None, 0, "could not be read"),
        (good, None, 99, "could not be read"),
        (good, "another fingerprint", 1, "has changed"),
        (tmp_path / "gone.root", None, 0, "is gone"),
        (pipe, None, 0, "is gone"),
    ]
    requests = [PictureRequest(str(path), known, entry) for path, known, entry, _ in cases]
    requests += [PictureRequest(str(path), fingerprint(path), 1) for path in (good, flow)]
    *reasons, of_larcv, of_flow = pictures.fetch(requests, Budget(600, 600))
    for reason, (*_, expected) in zip(reasons, cases, strict=True):
        assert expected in reason
    assert (of_larcv["hits"], of_larcv["bad_charge"]) == (made.sizes[1], 1)
    assert of_flow["bad_charge"] == 1


def test_a_file_that_hangs_the_reader_is_waited_for_once(tmp_path, monkeypatch, readers):
    flow = write_flow(tmp_path / "flow.h5", "TT")
    os.mkfifo(tmp_path / "pipe")
    with h5py.File(flow, "r+") as file:
        shape, dtype = file[HITS].shape, file[HITS].dtype
        del file[HITS]
        file.create_dataset(HITS, shape, dtype, external=[(tmp_path / "pipe", 0, 1 << 20)])
    monkeypatch.setattr(isolated, "MOST_WORKERS", 1)
    monkeypatch.setattr(isolated, "_LOOK_SECONDS", 0.05)
    requests = [PictureRequest(str(flow), None, entry) for entry in (0, 1, 0)]
    assert pictures.fetch(requests, Budget(600, 1)) == ["reading its input file hung"] * 3
    # The second has refused both of its requests.
    assert len(readers) == 2


def test_an_event_that_would_take_too_much_memory_has_no_picture(made, monkeypatch):
    monkeypatch.setattr(events, "hits", lambda *_: np.empty((1 << 28, 4)))
    answers = pictures.fetch([PictureRequest(str(made.sample), None, 0)], Budget())
    assert answers == ["its hits could not be read (MemoryError)"]


@pytest.mark.parametrize("count", [0, 2])
def test_nothing_is_read_when_the_time_is_up(count):
    requests = [PictureRequest("unread.root", None, 0)] * count
    assert pictures.fetch(requests, Budget(0)) == [pictures.NOT_ASKED] * count
    assert pictures.fetch(requests, Budget(1e-9)) == [pictures.OUT_OF_TIME] * count


def test_guilty_hits_are_marked_even_when_few_are_drawn_and_listed_even_with_no_position():
    hits = np.random.default_rng(0).uniform(0, 100, (1000, 4))
    hits[3, 0], hits[701] = np.nan, (0, 100, 0, np.inf)
    picture = shrink(hits, 20, guilty=[3, 701, 777])
    assert [row[0] for row in picture["guilty"]] == ["3", "701", "777"]
    assert picture["guilty"][0][1] == "nan" and picture["guilty"][1][1:] == ["0", "100", "0", "inf"]
    marked = points(picture)[points(picture)[:, 3] == GUILTY, :3]
    places = picture["low"] + marked / 255 * picture["span"]
    assert np.allclose(places, hits[[701, 777], :3], atol=0.5)
