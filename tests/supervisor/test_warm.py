"""One SPINE process going from file to file."""

import h5py
import pytest
import yaml

from kit.compare import differences
from kit.spine import Faults, Rule, make_input, write_config
from spineboard.config import Spine
from spineboard.core.task import standalone
from spineboard.formats import spine_hdf5
from spineboard.stages.spine.stage import SpineStage
from spineboard.supervisor.options import Options
from spineboard.supervisor.supervisor import Supervisor

pytestmark = pytest.mark.slow

PATTERNS = ["T" * 100, "T" * 96 + "LELE", "T"]


@pytest.fixture
def pack(tmp_path, monkeypatch):
    def run(patterns, rules=(), fixed="all"):
        faults = Faults(tmp_path / "faults", rules=rules, fixed=fixed)
        for name, value in faults.env.items():
            monkeypatch.setenv(name, value)
        tasks = [
            standalone(
                "infer", make_input(tmp_path / f"{n}.h5", p), tmp_path / f"{n}.out", tmp_path
            )
            for n, p in enumerate(patterns)
        ]
        stage = SpineStage(Spine(config=str(write_config(tmp_path / "c.yaml"))), tmp_path, tmp_path)
        results = {}
        with Supervisor(stage, Options()) as supervisor:
            supervisor.run_all(tasks, results.__setitem__)
        return faults, [(task, results[task]) for task in tasks]

    return run


def test_model_is_loaded_once_and_each_file_has_its_own_provenance(pack, clean):
    faults, results = pack(PATTERNS)
    assert faults.launches == 1
    for pattern, (task, _) in zip(PATTERNS, results, strict=True):
        assert differences(task.output, clean(pattern)) == []
        assert spine_hdf5.read_record(task.output)["source"] == str(task.source)
        with h5py.File(task.output) as file:
            io = yaml.safe_load(file["info"].attrs["cfg"])["io"]
        assert io["loader"]["dataset"]["file_keys"] == [str(task.source)]
        assert io["writer"]["file_name"] == str(task.output)


def test_crash_of_a_warm_process_makes_no_suspect(pack, clean):
    faults, results = pack(PATTERNS, [Rule("segfault", nth_batch=9, times=1)])
    assert faults.launches == 2
    assert [len(batch.events) for batch in faults.batches if len(batch.events) < 4] == [1]
    assert differences(results[1][0].output, clean(PATTERNS[1])) == []


def test_process_that_has_grown_is_replaced(pack):
    faults, results = pack(["T"] * 3, [Rule("leak", nth_batch=2, megabytes=700)])
    assert faults.launches == 2
    assert [result["attempts"][0]["warm"] for _, result in results] == [False, True, False]


def test_remedy_that_every_file_needs_is_remembered(pack):
    rule = Rule("raise", "worker", text="CUDA error: initialization error")
    faults, results = pack(["T" * 40] * 3, [rule])
    assert [len(result["attempts"]) for _, result in results] == [2, 1, 1]
    assert faults.launches == 2
