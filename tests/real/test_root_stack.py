"""Production's own path: ROOT, LArCV and SPINE 0.5.1, which CI cannot install.

SPINEBOARD_TEST_ROOT names a script that sets up the environment when bash sources it, and
SPINEBOARD_TEST_RUN_PY names SPINE's bin/run.py. Set NUMBA_CACHE_DIR in that script: with a cold
cache, each first batch takes minutes.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import yaml

from kit.compare import differences

SAMPLES = Path(__file__).resolve().parents[3] / "shared/samples"
SOURCE = SAMPLES / "larcv/sparse-69.root"
EVENTS = 69
ROOT_SEGFAULT = 129  # the exit status of ROOT's signal handler

pytestmark = [
    pytest.mark.needs_root_stack,
    pytest.mark.skipif(not SOURCE.exists(), reason=f"no sample at {SOURCE}"),
    pytest.mark.timeout(3600),
]


@pytest.fixture
def setup():
    return str(Path(os.environ["SPINEBOARD_TEST_ROOT"]).resolve())


@pytest.fixture
def spine():
    if not (run_py := os.environ.get("SPINEBOARD_TEST_RUN_PY")):
        pytest.fail("set SPINEBOARD_TEST_RUN_PY to bin/run.py of SPINE 0.5.1")
    return ["python3", str(Path(run_py).resolve())]


def write_config(folder, batch_size):
    config = yaml.safe_load((SAMPLES / "full-chain/v051_data_tiny.yaml").read_text())
    config["io"]["loader"]["batch_size"] = batch_size
    config["model"]["weight_path"] = str(SAMPLES / "full-chain/v051_tiny.ckpt")
    path = folder / f"batch-{batch_size}.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def run(*command, cwd):
    return subprocess.run(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_every_event_is_delivered_from_a_file_that_segfaults_bare_spine(tmp_path, setup, spine):
    bare_spine = ["bash", "-c", 'setup=$0 command=("$@"); set --; . "$setup"; "${command[@]}"']
    bare_spine += [setup, *spine, "--source", SOURCE]
    config = write_config(tmp_path, 16)

    bare = run(*bare_spine, "--config", config, "--output", "bare.h5", cwd=tmp_path)
    assert bare.returncode == ROOT_SEGFAULT, bare.stdout
    assert "segmentation violation" in bare.stdout

    # In a single batch the sparse events have company, and nothing crashes.
    one_batch = write_config(tmp_path, EVENTS)
    clean = run(*bare_spine, "--config", one_batch, "--output", "clean.h5", cwd=tmp_path)
    assert clean.returncode == 0, clean.stdout

    flags = ["--config", config, "--source", SOURCE, "--output", "protected.h5"]
    flags += ["--spine", shlex.join(spine), "--setup", setup, "--state", "state"]
    protected = run(sys.executable, "-m", "spineboard", "infer", *flags, cwd=tmp_path)
    assert protected.returncode == 0, protected.stdout
    with h5py.File(tmp_path / "protected.h5") as file:
        assert len(file["events"]) == EVENTS
    assert differences(tmp_path / "protected.h5", tmp_path / "clean.h5") == []


CUT = """
import sys, ROOT
from larcv import larcv
larcv.EventSparseTensor3D  # loads the dictionaries
source, first, count = ROOT.TFile(sys.argv[1]), int(sys.argv[3]), int(sys.argv[4])
target = ROOT.TFile(sys.argv[2], "RECREATE")
for name in {key.GetName() for key in source.GetListOfKeys()}:
    source.Get(name).CopyTree("", "", count, first).Write()
target.Close()
"""


def test_an_all_sparse_file_borrows_an_escort_from_another_larcv_file(tmp_path, setup, spine):
    inside = ["bash", "-c", 'setup=$0 command=("$@"); set --; . "$setup"; "${command[@]}"', setup]
    for name, first, count in [("sparse.root", 64, 5), ("lender.root", 0, 4)]:
        cut = run(*inside, "python3", "-c", CUT, SOURCE, name, str(first), str(count), cwd=tmp_path)
        assert cut.returncode == 0, cut.stdout
    joined = run(*inside, "hadd", "both.root", "sparse.root", "lender.root", cwd=tmp_path)
    assert joined.returncode == 0, joined.stdout
    config = write_config(tmp_path, 16)
    flags = ["--config", config, "--source", "both.root", "--output", "clean.h5"]
    clean = run(*inside, *spine, *flags, cwd=tmp_path)
    assert clean.returncode == 0, clean.stdout

    for name in ("lender", "sparse"):
        flags = ["--config", config, "--source", f"{name}.root", "--output", f"{name}.h5"]
        flags += ["--spine", shlex.join(spine), "--setup", setup, "--state", "state"]
        protected = run(sys.executable, "-m", "spineboard", "infer", *flags, cwd=tmp_path)
        assert protected.returncode == 0, protected.stdout
    assert "native_crash" in protected.stdout and "borrows an escort" in protected.stdout
    assert differences(tmp_path / "sparse.h5", tmp_path / "clean.h5", without=range(5, 9)) == []
