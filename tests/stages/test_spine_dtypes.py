"""A part's first event must not decide how much is kept of the later ones."""

from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from spine.data import RecoParticle
from spine.io.write import HDF5Writer

from kit.compare import unlike_types
from spineboard.config import Spine
from spineboard.formats.spine_hdf5 import read_fields
from spineboard.stages.spine.shim.dtypes import fields_worked_out_once, widened
from spineboard.stages.spine.shim.parts import PartWriter
from spineboard.stages.spine.stage import SpineStage


def particle(**fields):
    return SimpleNamespace(as_dict=lambda _lite: fields)


def test_sum_that_was_typed_by_an_event_with_no_particle_keeps_its_fraction():
    fields = [("id", np.int64), ("depositions_g4_sum", int), ("ids", h5py.vlen_dtype(np.int32))]
    whole = particle(id=0, depositions_g4_sum=114.0, ids=np.array([1]))
    assert widened(fields, [[], [whole]], lite=False) is None
    other = particle(id=1, depositions_g4_sum=114.53, ids=np.array([1 << 40]))
    kept, total, ids = widened(fields, [[], [whole, other]], lite=False)
    assert kept == fields[0]
    assert np.dtype(total[1]).type(114.53) == 114.53
    assert h5py.check_vlen_dtype(ids[1]) == np.int64


def event(position):
    """Even events give SPINE's writer double precision, and odd ones single."""
    kind = np.float32 if position % 2 else np.float64
    found = RecoParticle()
    vars(found).update(length=kind(position + 0.1), crt_times=np.full(2, 0.1, kind))
    arrays = {"total": kind(0.1), "values": np.full(2, 0.1, kind)}
    return {"index": position, "particles": [found], **arrays}


def batch(positions):
    events = list(map(event, positions))
    return {key: [one[key] for one in events] for key in events[0]}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "batches",
    [[[1, 2], [3], [0]], [[2], [1], [4]], [[1, 2], [4]], [[0], [], [1], [2], [3, 4]]],
    ids=["first is late", "first is late and narrow", "first is lost", "later part is narrow"],
)
def test_merged_parts_have_a_bare_runs_types_and_digits(tmp_path, version, batches):
    block, places = {"provider": "hdf5", "format_version": version}, {}
    cfg = {"io": {"writer": block}}
    parts = PartWriter(cfg, None, str(tmp_path / "part"), lambda *_: None)
    for keep in batches:
        if not keep:
            parts.seal()
            continue
        parts.expect(keep, len(keep))
        parts(batch(keep))
        parts.confirm({}, [])
        first = sum(part == Path(parts.path) for part, *_ in places.values())
        places |= {p: (Path(parts.path), row, row + 1) for row, p in enumerate(keep, first)}
    parts.seal()
    stage = SpineStage(Spine(config="unused"), tmp_path, tmp_path)
    stage.merge([places[p] for p in sorted(places)], merged := tmp_path / "merged.h5")
    with HDF5Writer(str(bare := tmp_path / "bare.h5"), format_version=version) as writer:
        writer(batch(sorted(places)), cfg)
    assert unlike_types(merged, bare) == []
    for ours, theirs in zip(read_fields(merged), read_fields(bare), strict=True):
        np.testing.assert_equal(ours, theirs)


def test_an_objects_fields_are_worked_out_once_a_batch_and_afresh_afterwards():
    class Counted:
        calls = 0

        def as_dict(self, lite):
            self.calls += 1
            return {"calls": self.calls}

    class Child(Counted):
        pass

    objects = [Counted(), Child()]
    with fields_worked_out_once([[objects]]):
        assert [each.as_dict(False)["calls"] for each in objects * 2] == [1, 1, 1, 1]
    assert [each.as_dict(False)["calls"] for each in objects] == [2, 2]
    assert "as_dict" not in vars(Child)
