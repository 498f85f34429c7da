"""A ROOT file of any layout shows whether it was written to its end."""

import numpy as np
import pytest
import uproot

from spineboard.formats import closed


@pytest.mark.parametrize("kept", [30, -10])
def test_a_root_file_that_is_cut_short_is_truncated(tmp_path, kept):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file.mktree("cafTree", {"energy": "f8"}).extend({"energy": np.arange(99.0)})
    assert closed.fault(path) is None
    path.write_bytes(path.read_bytes()[:kept])
    assert closed.fault(path).startswith("is truncated")


def test_a_text_that_starts_like_a_root_file_passes(tmp_path):
    (path := tmp_path / "a.csv").write_text("root,leaf\n")
    assert closed.fault(path) is None
