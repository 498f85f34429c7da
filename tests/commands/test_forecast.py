"""What `check --try` expects a campaign to cost."""

import os
import re
from unittest import mock

import pytest

from kit.agreement import command
from kit.faults import Faults, SimulatedGpu
from kit.spine import make_input, write_config
from spineboard.commands.trial import StageLoad, TrialCost
from spineboard.node.per_gpu import MOST, Memory, expected
from spineboard.site import Pace

ROOMY = {"host": Memory(64, 2), "GPU": Memory(40, 0.6)}


@pytest.mark.parametrize(
    ("model_share", "memories", "chosen"),
    [
        (0.15 / 0.40, ROOMY, (3, None)),
        (0.97, ROOMY, (1, None)),
        (0.01, ROOMY, (MOST, None)),
        (0.01, ROOMY | {"GPU": Memory(40, 14)}, (2, "GPU")),
        (0.01, ROOMY | {"host": Memory(64, 30)}, (1, "host")),
    ],
)
def test_processes_are_added_while_they_would_pay_and_fit(model_share, memories, chosen):
    assert expected(model_share, memories) == chosen


@pytest.mark.parametrize(
    ("files", "per_gpu", "regular", "shared", "preempt"),
    [
        pytest.param(400, 1, 100, 100, 25, id="four GPUs a node"),
        pytest.param(400, 3, 40, 40, 10, id="no more than the model allows"),
        pytest.param(1, 3, 1, 0.25, 0.5, id="a whole node, and two hours at least"),
        pytest.param(1280, None, 10, 10, 5, id="128 converters a node"),
        pytest.param(32, None, 1, 0.25, 1, id="a quarter of a CPU node"),
    ],
)
def test_the_charge_for_files_of_an_hour_each(files, per_gpu, regular, shared, preempt):
    load = StageLoad(files, 1000, TrialCost(Pace(600, 3), host_memory=0, model_share=0.4), per_gpu)
    wanted = {"regular": regular, "shared": shared, "preempt": preempt}
    assert load.node_hours() == pytest.approx(wanted)


@pytest.mark.parametrize(("many", "each", "rough"), [(30, 2, False), (9, 0.2, True)])
def test_a_launch_s_start_is_not_counted_for_every_event(many, each, rough):
    cost = TrialCost.of_launches(10, many, events=11, host_memory=0)
    assert cost.pace == pytest.approx((10 - each, each))
    assert ("rough" in next(cost.describe())) == rough


@pytest.mark.slow
def test_a_trial_on_a_simulated_gpu_times_a_warm_process_and_finds_its_memory(tmp_path):
    for name in "ab":
        make_input(tmp_path / f"in/{name}.h5", "T" * 20)
    write_config(tmp_path / "spine.yaml", batch_size=1, workers=0)
    (tmp_path / "config.yaml").write_text(
        "inputs: [in]\nspine: {config: spine.yaml, per_gpu: auto}"
    )
    gpu = SimulatedGpu(batch=14, size=40)
    faults = Faults(tmp_path / "faults", gpu=gpu, seconds_per_batch=0.2)
    with mock.patch.dict(os.environ, faults.env | {"CUDA_VISIBLE_DEVICES": "0"}):
        status, said, _ = command(tmp_path, "check", "--try", 2)
    assert not status and (faults.launches, len(faults.batches)) == (1, 4)
    assert float(re.search(r"([\d.]+) s an event \(rough", said)[1]) >= 0.05
    assert "15.46 GB of the GPU's" in said and "counted with 2 files at once" in said
    assert "about 2 files at once on each GPU: more would leave too little GPU memory" in said
    assert re.search(r"(?m)^infer +2 +40 +0.00 +0.00 +0.50$", said)
    assert "`preempt` charges a job for 2 hours at least" in said
