"""A warm process on the older SPINE versions, whose drivers differ from the newest."""

import os
import shlex
from pathlib import Path

import pytest
import yaml

from kit import full_chain
from kit.compare import differences
from spineboard.config import Spine
from spineboard.core.task import standalone
from spineboard.formats.spine_hdf5 import Slice, merge
from spineboard.stages.spine.stage import SpineStage
from spineboard.supervisor.supervisor import Supervisor

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).resolve().parents[3] / "shared/samples"


def run_pack(folder, settings, sources):
    folder.mkdir()
    tasks = [standalone("infer", s, folder / f"{n}.h5", folder) for n, s in enumerate(sources)]
    results = {}
    with Supervisor(SpineStage(settings, folder, folder)) as supervisor:
        supervisor.run_all(tasks, results.__setitem__)
    assert all(isinstance(result, dict) for result in results.values()), results
    return [results[task] for task in tasks]


def assert_warm_equals_cold(tmp_path, settings, first, second):
    results = run_pack(tmp_path / "warm", settings, [first, second])
    [cold] = run_pack(tmp_path / "cold", settings, [second])
    assert [(a["warm"], a["failure"]) for a in results[1]["attempts"]] == [(True, None)]
    assert differences(results[1]["output"], cold["output"]) == []
    return results


@pytest.mark.extended
@pytest.mark.needs_sparse
def test_spine_0_15_5(tmp_path):
    prefix = Path(os.environ["SPINEBOARD_TEST_SPARSE"]).resolve()
    first = full_chain.build(prefix, tmp_path, "TMLT" + "L1EL" + "MTETTMTT")
    settings = Spine(
        command=shlex.quote(str(prefix / "bin/spine")),
        config=str(full_chain.write_config(tmp_path, 4)),
        env=full_chain.ENVIRONMENT,
    )
    merge([Slice(first, 8, 16)], second := tmp_path / "second.h5")
    crashed = assert_warm_equals_cold(tmp_path, settings, first, second)[0]
    assert crashed["written"] == 16
    assert "inkowski" in crashed["attempts"][0]["failure"]["headline"]


@pytest.mark.needs_root_stack
@pytest.mark.skipif(not SAMPLES.exists(), reason=f"no samples at {SAMPLES}")
@pytest.mark.timeout(3600)
def test_spine_0_5_1(tmp_path):
    config = yaml.safe_load((SAMPLES / "full-chain/v051_data_tiny.yaml").read_text())
    config["io"]["loader"]["batch_size"] = 16
    config["model"]["weight_path"] = str(SAMPLES / "full-chain/v051_tiny.ckpt")
    (tmp_path / "spine.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    settings = Spine(
        command=shlex.join(["python3", os.environ["SPINEBOARD_TEST_RUN_PY"]]),
        config=str(tmp_path / "spine.yaml"),
        setup=os.environ["SPINEBOARD_TEST_ROOT"],
    )
    first, second = SAMPLES / "larcv/sparse-69.root", SAMPLES / "larcv/mix.root"
    assert assert_warm_equals_cold(tmp_path, settings, first, second)[0]["written"] == 69
