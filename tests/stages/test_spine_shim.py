"""What the shim notices, on the quick stand-in for SPINE."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import kit
from spineboard.config import Spine
from spineboard.core.errors import SetupError
from spineboard.core.task import standalone
from spineboard.formats import spine_hdf5
from spineboard.stages.spine.stage import SpineStage
from spineboard.store.journal import Journal
from spineboard.supervisor.files import Supervisor

QUICK = Path(kit.__file__).parent / "quick_spine"
pytestmark = pytest.mark.slow


def make_task(folder, name):
    import h5py

    with h5py.File(folder / f"{name}.h5", "w") as file:
        file["info"], file["index"] = 0, range(5)
        rows = [(file["index"].regionref[row : row + 1],) for row in range(5)]
        file.create_dataset("events", (5,), [("index", h5py.regionref_dtype)])[:] = rows
    return standalone("infer", folder / f"{name}.h5", folder / f"{name}.out", folder)


def supervisor_of(folder, spine=QUICK, **config):
    io = {"reader": {"name": "hdf5"}, "writer": {"name": "hdf5"}}
    (folder / "c.yaml").write_text(yaml.safe_dump({"base": {"seed": 0}, "io": io, **config}))
    settings = Spine(command=shlex.join([sys.executable, str(spine / "run.py")]), config="c.yaml")
    return Supervisor(SpineStage(settings, folder, folder))


def ready_step(task):
    return next(record for record in Journal(task.state).records if record["t"] == "ready")


def test_unsupported_release_is_a_set_up_error_that_names_it(tmp_path):
    spine = shutil.copytree(QUICK, tmp_path / "future")
    (spine / "spine/version.py").write_text("__version__ = '9.1.0'")
    driver = spine / "spine/driver.py"
    driver.write_text(driver.read_text().replace("initialize_log", "start_log"))
    with (
        supervisor_of(tmp_path, spine) as supervisor,
        pytest.raises(SetupError, match=r"SPINE 9\.1\.0 is not supported: .*initialize_log"),
    ):
        supervisor.run(make_task(tmp_path, "a"))


def test_batch_whose_writer_skips_an_event_is_not_done(tmp_path):
    task = make_task(tmp_path, "a")
    with supervisor_of(tmp_path, unwritten=2) as supervisor:
        [event] = supervisor.run(task)["quarantined"]
    assert event["entry"] == 2
    assert "wrote 0 events of a batch of 1" in event["headline"]
    assert spine_hdf5.read_scalars(task.output, "index") == [0, 1, 3, 4]


def test_includes_are_reported_and_an_edit_ends_the_keeper(tmp_path):
    inner, outer = tmp_path / "inner.yaml", tmp_path / "outer.yaml"
    inner.write_text("geo: 1")
    outer.write_text("include: [inner.yaml]")
    first, second, third = (make_task(tmp_path, name) for name in "abc")
    with supervisor_of(tmp_path, include=["outer.yaml"]) as supervisor:
        digest = SpineStage(Spine(config="c.yaml"), tmp_path, tmp_path).digest
        before = {str(path): digest(path.read_bytes()) for path in (inner, outer)}
        supervisor.run(first)
        assert [a["warm"] for a in supervisor.run(second)["attempts"]] == [True]
        inner.write_text("geo: 2")
        supervisor.run(third)
    assert ready_step(first)["includes"] == ready_step(second)["includes"] == before
    assert ready_step(third)["includes"] == before | {str(inner): digest(b"geo: 2")}
    assert ready_step(third)["provenance"] != ready_step(first)["provenance"]


def test_replaced_weights_are_loaded_again(tmp_path):
    weights = tmp_path / "weights.ckpt"
    weights.write_bytes(b"old")
    first, second = make_task(tmp_path, "a"), make_task(tmp_path, "b")
    with supervisor_of(tmp_path, model={"weight_path": str(weights)}) as supervisor:
        supervisor.run(first)
        weights.write_bytes(b"newer")
        supervisor.run(second)
    assert ready_step(first)["provenance"]["weights"] != ready_step(second)["provenance"]["weights"]
