"""A part's first event must not decide how much is kept of the later ones."""

from types import SimpleNamespace

import h5py
import numpy as np

from spineboard.stages.spine.shim.widening import widened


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
