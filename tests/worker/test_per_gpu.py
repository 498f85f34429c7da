"""`per_gpu`, with real SPINE on a simulated GPU."""

import os
from collections import Counter

import pytest
import yaml

from kit import campaign as kit
from kit.compare import differences
from kit.faults import Faults, SimulatedGpu
from kit.spine import clean_run, make_input, write_config
from kit.state import summaries
from spineboard import config
from spineboard.core.errors import SetupError
from spineboard.node import per_gpu as sharing
from spineboard.node.memory_lock import Exclusivity, MemoryLock, Slot


def make(folder, lengths, per_gpu, workers=0, **plan):
    for number, length in enumerate(lengths):
        make_input(folder / f"in/{number}.h5", "T" * length, 1000 * number)
    write_config(folder / "spine.yaml", batch_size=1, workers=workers)
    spine = {"config": "spine.yaml", "files_per_job": 9, "per_gpu": per_gpu}
    (folder / "config.yaml").write_text(yaml.safe_dump({"inputs": ["in/*.h5"], "spine": spine}))
    return Faults(folder / "faults", **plan)


def run(folder, faults, cpus=1):
    said = kit.run_here(folder, faults.env | {"CUDA_VISIBLE_DEVICES": "0"}, cpus=cpus)
    return [line for line in said if "on each GPU" in line]


def made(folder):
    return {each["name"]: each for _, each in summaries(kit.load(folder).state_root)}


@pytest.mark.slow
def test_auto_adds_a_process_divides_the_share_and_tells_the_next_job(tmp_path):
    # There is room for two, and hardly any work for the GPU.
    gpu = SimulatedGpu(model_seconds=0.001, batch=14)
    faults = make(tmp_path, [120, 50, 10], "auto", workers=2, gpu=gpu, seconds_per_batch=0.15)
    said = run(tmp_path, faults, cpus=2)
    assert "runs 2 files at once on each GPU: 2 gave" in said[0] and faults.launches == 2
    first = [batch for batch in faults.batches if batch.events[0] < 1000]
    assert [batch.events[0] for batch in first] == list(range(120))
    assert [(b.workers, b.threads) for b in (first[1], first[-5])] == [(2, 2), (1, 1)]
    clean = clean_run(tmp_path / "spine.yaml", tmp_path / "in/0.h5", tmp_path / "clean/0.hdf5")
    assert differences(clean, tmp_path / "results/0.MLRECO_SPINE.hdf5") == []

    for name in "ab":
        make_input(tmp_path / f"in/{name}.h5", "TT")
    assert "2 files at once on each GPU: as an earlier job found" in run(tmp_path, faults)[0]
    assert faults.launches == 4


@pytest.mark.slow
def test_an_event_that_needs_the_whole_gpu_gets_it_and_gives_it_back(tmp_path):
    gpu = SimulatedGpu(huge=39.5, huge_events=(60,))
    faults = make(tmp_path, [70, 150], 2, gpu=gpu, seconds_per_batch=0.1)
    run(tmp_path, faults)
    found = made(tmp_path)
    assert [(found[name]["written"], found[name]["quarantined"]) for name in "01"] == [
        (70, []),
        (150, []),
    ]
    failures = [[a["failure"]["kind"] for a in found[n]["attempts"] if a["failure"]] for n in "01"]
    assert failures == [["gpu_oom"], []] and len(found["1"]["attempts"]) == 2
    finished = Counter(batch.events[0] for batch in faults.batches if batch.finished)
    assert {finished[1000 + entry] for entry in range(150)} == {1}


def test_slots_past_the_level_finish_their_files_and_those_past_the_limit_leave():
    class Turned(sharing.Sharing):
        level = limit = 3

    gate = MemoryLock(6, sharing=(turned := Turned(3)))
    gate.layout = "010101"
    seats = [Slot(gate, number, gpu) for number, gpu in enumerate(gate.layout)]
    assert all(seat.try_enter(Exclusivity.NONE) for seat in seats)
    turned.level = 1
    assert [seat.number for seat in seats if seat.spare] == [2, 3, 4, 5]
    assert not any(seat.in_the_way() for seat in seats)
    turned.limit = 2
    assert [seat.number for seat in seats if seat.in_the_way()] == [4, 5]
    seats[4].leave()
    assert not seats[4].try_enter(Exclusivity.NONE)
    # A slot that ends makes room on its own GPU only.
    seats[0].end()
    assert seats[4].try_enter(Exclusivity.NONE) and seats[5].in_the_way()
    assert [seat.number for seat in seats[1:] if not seat.spare] == [1, 2]


@pytest.mark.parametrize(
    "granted", [{"MEM_PER_NODE": "64"}, {"MEM_PER_CPU": "2", "CPUS_ON_NODE": "32"}]
)
def test_the_host_s_room_is_what_slurm_grants(monkeypatch, granted):
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    for name, value in granted.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    usage = {"host": 5, "device": 1, "device_used": 6, "device_total": 40}
    assert sharing.memories(usage, crowd=2, gpus=4) == {"host": (16 << 20, 5), "GPU": (40, 3)}


@pytest.mark.parametrize(("typed", "read"), [("auto", "auto"), (" Auto", "auto"), (3, 3), ("3", 3)])
def test_per_gpu_reads_as_people_type_it(typed, read):
    assert config.validate(config.Spine, {"config": "c", "per_gpu": typed}, "").per_gpu == read


@pytest.mark.parametrize("typed", [0, -1, 1.5, 65, True, None, "many"])
def test_any_other_per_gpu_gets_one_clear_line(typed):
    with pytest.raises(SetupError, match=r"^config.yaml: per_gpu: give `auto`, or a number[^\n]*$"):
        config.validate(config.Spine, {"config": "c", "per_gpu": typed}, "config.yaml")
