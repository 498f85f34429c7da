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
from spineboard.stage.base import BadPart
from spineboard.stages.spine.stage import SpineStage
from spineboard.state.journal import Journal
from spineboard.supervisor.supervisor import Supervisor

QUICK = Path(kit.__file__).parent / "quick_spine"
pytestmark = pytest.mark.slow


def make_task(folder, name):
    import h5py

    with h5py.File(folder / f"{name}.h5", "w") as file:
        file["info"], file["index"] = 0, range(5)
        rows = [(file["index"].regionref[row : row + 1],) for row in range(5)]
        file.create_dataset("events", (5,), [("index", h5py.regionref_dtype)])[:] = rows
    return standalone("infer", folder / f"{name}.h5", folder / f"{name}.out", folder)


def stage_of(folder, spine=QUICK, env=None, **config):
    io = {"reader": {"name": "hdf5"}, "writer": {"name": "hdf5"}}
    (folder / "c.yaml").write_text(yaml.safe_dump({"base": {"seed": 0}, "io": io, **config}))
    command = shlex.join([sys.executable, str(spine / "run.py")])
    return SpineStage(Spine(command=command, config="c.yaml", env=env or {}), folder, folder)


def supervisor_of(*args, **kwargs):
    return Supervisor(stage_of(*args, **kwargs))


def altered(folder, file, old, new):
    """Return a copy of the stand-in, as release 9.1.0, with one change."""
    spine = shutil.copytree(QUICK, folder / "future")
    (spine / "spine/version.py").write_text("__version__ = '9.1.0'")
    text = (spine / file).read_text()
    assert old in text
    (spine / file).write_text(text.replace(old, new))
    return spine


def ready_step(task):
    return next(record for record in Journal(task.state).records if record["t"] == "ready")


def test_unsupported_release_is_a_set_up_error_that_names_it(tmp_path):
    spine = altered(tmp_path, "spine/driver.py", "initialize_log", "start_log")
    with (
        supervisor_of(tmp_path, spine) as supervisor,
        pytest.raises(SetupError, match=r"SPINE 9\.1\.0 is not supported: .*initialize_log"),
    ):
        supervisor.run(make_task(tmp_path, "a"))


@pytest.mark.parametrize(
    ("file", "old", "new", "lacks"),
    [
        ("driver.py", "entry=None", "place=None", "Driver.process(entry, iteration)"),
        ("io/core/write/hdf5.py", "register_key", "add_key", "HDF5Writer.get_data_type or"),
        ("driver.py", "self.writer(data, self.cfg)", "pass", "does not use the writer"),
        ("driver.py", "self.entry_index", "self.entries", "has no attribute 'entry_index'"),
    ],
)
def test_check_names_a_release_that_lacks_what_the_shim_needs(tmp_path, file, old, new, lacks):
    [problem] = stage_of(tmp_path, altered(tmp_path, f"spine/{file}", old, new)).probe().problems
    assert problem.startswith("SPINE 9.1.0 is not supported") and lacks in problem


def test_release_that_takes_its_config_with_no_flag_is_checked_and_run(tmp_path):
    spine = altered(tmp_path, "run.py", '"-c", "--config", required=True', '"config", nargs="?"')
    assert stage_of(tmp_path, spine).probe().problems == []
    with supervisor_of(tmp_path, spine) as supervisor:
        assert supervisor.run(make_task(tmp_path, "a"))["written"] == 5


# Only entry 3 reaches the compiled function, with two types of argument.
WITH_NUMBA = """
import numba

@numba.njit(cache=True)
def twice(x):
    return 2 * x

def reach(entry):
    assert entry != 3 or (twice(1), twice(0.25)) == (2, 0.5)
"""


def test_damaged_numba_cache_of_the_users_costs_no_attempt(tmp_path):
    line = 'data = {"index": entry}'
    spine = altered(tmp_path, "spine/driver.py", line, f"reach(entry); {line}")
    with (spine / "spine/driver.py").open("a") as stream:
        stream.write(WITH_NUMBA)
    cache = tmp_path / "cache"

    def attempts(name):
        with supervisor_of(tmp_path, spine, {"NUMBA_CACHE_DIR": str(cache)}) as supervisor:
            result = supervisor.run(make_task(tmp_path, name))
        return [(attempt["written"], attempt["failure"]) for attempt in result["attempts"]]

    assert attempts("cold") == [(5, None)]
    [index], (first, second) = cache.rglob("*.nbi"), sorted(cache.rglob("*.nbc"))
    made = index.stat().st_mtime_ns
    assert attempts("warm") == [(5, None)]
    assert index.stat().st_mtime_ns == made
    # As two processes leave it that save at once.
    shutil.copyfile(first, second)
    assert attempts("crossed") == [(5, None)]
    index.write_bytes(b"")
    assert attempts("empty") == [(5, None)]
    assert index.stat().st_size


def test_only_the_meaning_of_the_config_is_a_change(tmp_path):
    stage = stage_of(tmp_path)

    def request(text):
        (tmp_path / "c.yaml").write_text(text)
        return stage.request()

    text = "base:\n  log_dir: %TMPDIR%/logs\npost: {cut: 1}\n"
    assert request(text) == request(f"# why\n{text.replace('{cut: 1}', '{ cut:  1 }  # so')}")
    assert request(text) != request(text.replace("1", "2"))


def test_output_with_one_event_missing_and_one_twice_is_refused(tmp_path):
    task, stage = make_task(tmp_path, "a"), stage_of(tmp_path)
    entries = list(range(5))
    stage.validate(task.source, task.source, entries, entries)
    stage.merge([(task.source, 0, 2), (task.source, 3, 5), (task.source, 4, 5)], task.output)
    with pytest.raises(BadPart, match=r"event 2 .* has index 3, not 2"):
        stage.validate(task.output, task.source, entries, entries)


def test_batch_whose_writer_skips_an_event_is_not_done(tmp_path):
    task = make_task(tmp_path, "a")
    with supervisor_of(tmp_path, unwritten=2) as supervisor:
        [event] = supervisor.run(task)["quarantined"]
    assert event["entry"] == 2
    assert "wrote 0 events of a batch of 1" in event["headline"]
    assert spine_hdf5.read_scalars(task.output, "index") == [0, 1, 3, 4]


def test_includes_are_reported_and_an_edit_ends_the_fork_server(tmp_path):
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
