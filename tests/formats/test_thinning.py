"""Hits leave SPINE's HDF5 with their labels, as SPINE's own reader sees it."""

import numpy as np
import pytest
from spine.data import ObjectList
from spine.data.out import RecoParticle
from spine.io.read import HDF5Reader

from kit.guilty_hits import tracks, write_input
from spineboard.formats import events
from spineboard.formats.spine_hdf5.thinning import Thinner

pytestmark = pytest.mark.slow


def labelled(size, seed):
    voxels = tracks(size, seed)
    # A true deposit that left no hit.
    unseen = np.array([[1, 1, 1, 9]], np.float32)
    return {
        "voxels": voxels,
        "by_row": 2 * voxels[:, 3],
        "by_place": np.vstack([voxels[::-2], unseen]),
        "shuffled": voxels[::-1],
        "unrelated": np.ones((3, 2), np.float32),
        "particles": ObjectList([RecoParticle(index=np.arange(size))], RecoParticle()),
    }


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_labels_go_with_their_hits_or_are_named(tmp_path, version, share):
    before = [labelled(40, 0), labelled(25, 1)]
    path = write_input(tmp_path / "in.h5", before, format_version=version)
    hits = [event["voxels"].astype(float) for event in before]
    thinner = Thinner(path, hits)
    assert sorted(thinner.cut) == ["by_place", "by_row", "shuffled", "voxels"]
    assert sorted(thinner.left_whole) == ["particles", "unrelated"]

    masks = [np.random.default_rng(0).random(len(own)) < share for own in hits]
    thinner.thin(path, masks)
    assert events.trigger_ids(path) == [0, 1]
    reader = HDF5Reader(str(path))
    for entry, (old, mask) in enumerate(zip(before, masks, strict=True)):
        new = reader[entry]
        np.testing.assert_array_equal(new["voxels"], old["voxels"][mask])
        np.testing.assert_array_equal(new["by_row"], old["by_row"][mask])
        np.testing.assert_array_equal(new["shuffled"], old["voxels"][mask][::-1])
        np.testing.assert_array_equal(new["by_place"], old["by_place"][[*mask[::-2], True]])
        np.testing.assert_array_equal(new["unrelated"], old["unrelated"])
