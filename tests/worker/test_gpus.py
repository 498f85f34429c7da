"""A bad GPU is retired while the others work on. The GPUs are only names here."""

import pytest
import yaml

from kit import campaign as kit
from kit.compare import differences
from kit.faults import Faults, Rule
from kit.hooked import Hooked
from kit.spine import make_input, write_config
from kit.state import summaries
from spineboard.campaign.inputs import InputFile
from spineboard.node.health import GpuHealth
from spineboard.node.memory_lock import MemoryLock, Slot
from spineboard.policy.statistics import Tally
from spineboard.runs.folder import BAD_NODES
from spineboard.supervisor.errors import OtherGpuWanted, OtherNodeWanted, UnfitNode
from spineboard.worker.gpu_assignment import GpuAssignment

ON_BAD_GPUS = """
gpu = os.environ["CUDA_VISIBLE_DEVICES"]
Path(f"launch-{{gpu}}-{{os.getpid()}}").touch()
if Path(gpu + ".bad").exists():
    {}
"""
ECC = 'raise RuntimeError("CUDA error: uncorrectable ECC error encountered")'
NO_DEVICE = "assert 0, 'The number of GPUs requested (1) exceeds the number of visible devices (0)'"


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")

    def campaign(fault, bad, names="abc", **more):
        for gpu in bad:
            (tmp_path / f"{gpu}.bad").touch()
        return Hooked(tmp_path, dict.fromkeys(names, "T"), ON_BAD_GPUS.format(fault), **more)

    return campaign


@pytest.mark.slow
@pytest.mark.parametrize("fault", [ECC, NO_DEVICE, "os.abort()"])
def test_a_gpu_that_cannot_start_is_retired_for_the_run(tmp_path, make, caplog, fault):
    campaign = make(fault, "0", brake_after=1)
    job = campaign.submit("ab")
    assert job.finished == {"a", "b"} and not campaign.run.notes(BAD_NODES)
    assert caplog.text.count("is retired") == 1 and "GPU 0 of" in caplog.text
    launches = set(tmp_path.glob("launch-0-*"))
    assert campaign.submit("c").finished == {"c"}
    assert set(tmp_path.glob("launch-0-*")) == launches


@pytest.mark.slow
def test_a_job_of_one_file_moves_to_a_gpu_that_had_no_slot(make):
    campaign = make(ECC, "0", "a")
    assert campaign.submit().finished == {"a"}
    assert [attempt["gpu"] for attempt in campaign.summary("a")["attempts"]] == ["0", "1"]


@pytest.mark.slow
def test_when_every_gpu_fails_the_node_is_bad_and_none_stays_retired(tmp_path, make):
    campaign = make(ECC, "01", "ab")
    job = campaign.submit()
    assert job.again and not job.held and len(campaign.run.notes(BAD_NODES)) == 1
    for path in tmp_path.glob("*.bad"):
        path.unlink()
    assert campaign.submit().finished == {"a", "b"}
    assert {campaign.summary(name)["attempts"][-1]["gpu"] for name in "ab"} == {"0", "1"}


@pytest.mark.slow
def test_a_broken_set_up_goes_round_the_gpus_only_once(tmp_path, make):
    campaign = make('raise ImportError("No module named torch")', "01", "abcd")
    job = campaign.submit()
    assert job.held == set("abcd") and not job.again
    assert len(list(tmp_path.glob("launch-*"))) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "why"),
    [
        pytest.param({"share": 0.3}, "far more often than the others", id="flaky"),
        pytest.param(
            {"from_batch": 44},
            "work that passed before now fails",
            id="dying",
            marks=pytest.mark.extended,
        ),
    ],
)
def test_real_spine_finishes_a_pack_beside_a_bad_gpu(tmp_path, fault, why):
    for name in "ab":
        make_input(tmp_path / f"in/{name}.h5", "T" * 40)
    write_config(tmp_path / "spine.yaml", batch_size=1, workers=0)
    spine = {"config": "spine.yaml", "files_per_job": 2}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"inputs": ["in/*.h5"], "spine": spine}))
    # The sound GPU gets through its file first, however the machine shares out its time.
    root = kit.load(tmp_path).state_root
    lag = Rule("wait", gpu="bad", until=root / "times-infer.json")
    faults = Faults(tmp_path / "faults", rules=[lag, Rule("segfault", gpu="bad", **fault)])

    said = kit.run_here(tmp_path, faults.env | {"CUDA_VISIBLE_DEVICES": "good,bad"})

    [retired] = (line for line in said if "is retired" in line)
    assert "GPU bad of" in retired and why in retired
    made = sorted((each for _, each in summaries(root)), key=lambda each: len(each["attempts"]))
    assert [(each["status"], each["written"]) for each in made] == [("complete", 40)] * 2
    undisturbed, moved = ([attempt["gpu"] for attempt in each["attempts"]] for each in made)
    assert undisturbed == ["good"] and (moved[0], moved[-1]) == ("bad", "good")
    assert differences(*tmp_path.glob("results/*.hdf5")) == []


def test_a_second_opinion_goes_to_another_gpu_and_retires_none():
    gpus, (a, b) = GpuHealth("01"), (InputFile(name, name) for name in "ab")
    queue = GpuAssignment(gpus)
    queue.add([a, b])
    assert queue.take("0") == a and queue.hand_on(a, "0", OtherGpuWanted("a"))
    assert queue.begin_round() == ["1", "0"]
    assert [queue.take(gpu) for gpu in "001"] == [b, None, a]


def test_a_gpu_comes_back_if_the_file_that_accused_it_fails_on_the_next_too():
    gpus, a = GpuHealth("012"), InputFile("a", "a")
    queue = GpuAssignment(gpus)
    assert queue.hand_on(a, "0", UnfitNode("a")) and gpus.in_use == ["1", "2"]
    assert queue.take("0") is None and queue.take("1") == a
    assert not queue.hand_on(a, "1", OtherNodeWanted("a"))
    assert gpus.in_use == ["0", "1", "2"] and not gpus.bad


def test_counts_follow_the_device_from_job_to_job(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "2,3")
    gpus = GpuHealth("01", tmp_path)
    for gpu, name, passes in (("0", "a", 1), ("0", "a", 7), ("0", "b", 2), ("1", "c", 5)):
        gpus.count(gpu, name, Tally(passes, 1))
    assert (gpus.tally("0", without="b"), gpus.tally_of_others("0")) == ((7, 1), (5, 1))
    assert gpus.others("0") == ["1"]
    gpus.retire("1", "c", "It fails.")
    gpus.note_finished("c")
    gpus.save()
    monkeypatch.setenv("SLURM_JOB_GPUS", "0,2,3")
    later = GpuHealth("012", tmp_path)
    assert [later.tally(gpu) for gpu in "012"] == [(0, 0), (9, 2), (5, 1)]
    assert later.in_use == ["0", "1"]
    monkeypatch.setenv("SLURMD_NODENAME", "another")
    assert GpuHealth("012", tmp_path).in_use == ["0", "1", "2"]


def test_a_slot_that_ends_leaves_its_room_to_a_spare_one():
    gate = MemoryLock(3)
    gate.room, seats = 1, [Slot(gate, number) for number in range(3)]
    gate.ended.append(0)
    assert [seat.spare for seat in seats[1:]] == [False, True]
