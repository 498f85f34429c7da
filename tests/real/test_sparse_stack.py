"""A borrowed escort against the real crash: SPINE 0.15.5 and MinkowskiEngine on a sparse batch."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from kit import full_chain
from kit.compare import differences

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.needs_sparse]

# At four events a batch, the last holds low-energy points, one voxel and an empty event.
PATTERN = "TMLT" + "MTET" + "L1E"
BATCH_SIZE = 4


def run(*command, cwd):
    env = os.environ | full_chain.ENVIRONMENT
    return subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_a_file_of_only_sparse_events_borrows_an_escort(tmp_path):
    prefix = Path(os.environ["SPINEBOARD_TEST_SPARSE"]).resolve()
    spine = prefix / "bin/spine"
    source = full_chain.build(prefix, tmp_path, PATTERN)
    config = full_chain.write_config(tmp_path, BATCH_SIZE)

    # In a single batch the sparse events have company, and nothing crashes.
    one_batch = full_chain.write_config(tmp_path, len(PATTERN))
    clean = run(spine, "-c", one_batch, "-s", source, "-o", "clean.h5", cwd=tmp_path)
    assert clean.returncode == 0, clean.stdout
    with h5py.File(tmp_path / "clean.h5") as file:
        assert len(file["events"]) == len(PATTERN)
        assert len(file["reco_particles"]) > 0

    flags = ["--config", config, "--source", source, "--output", "protected.h5"]
    flags += ["--spine", spine, "--state", "state"]
    protected = run(sys.executable, "-m", "spineboard", "infer", *flags, cwd=tmp_path)
    assert protected.returncode == 0, protected.stdout
    assert differences(tmp_path / "protected.h5", tmp_path / "clean.h5") == []

    # A file of the last batch alone has no good event, so it borrows one from the first file.
    shutil.copyfile(source, tmp_path / "sparse.h5")
    with h5py.File(tmp_path / "sparse.h5", "r+") as file:
        last = file["events"][8:]
        file["events"].resize(len(last), axis=0)
        file["events"][:] = last
    flags[2:6] = ["--source", "sparse.h5", "--output", "borrower.h5"]
    borrower = run(sys.executable, "-m", "spineboard", "infer", *flags, cwd=tmp_path)
    assert borrower.returncode == 0 and "borrows an escort" in borrower.stdout, borrower.stdout
    found = differences(tmp_path / "borrower.h5", tmp_path / "clean.h5", without=range(8))
    # Its events have other places in their file, and nothing else is different.
    assert [
        line for line in found if not re.match(r"event \d+: \w*(index|source_file)", line)
    ] == []
