"""A pack's slots, the brake, and what a job tells the later ones of its run."""

import os
import threading
import time
from unittest import mock

import pytest

from kit import campaign as kit
from spineboard.campaign import backlog
from spineboard.core import stored
from spineboard.core.errors import BY_BLAME, SetupError, TryAgain
from spineboard.node.stop_request import StopRequest
from spineboard.process import gpu_driver
from spineboard.runs import record
from spineboard.runs.brake import Brake
from spineboard.runs.folder import BAD_NODES, Pack, PackedFile, Run
from spineboard.runs.queue import WorkQueue
from spineboard.supervisor.supervisor import Supervisor
from spineboard.worker import slots
from spineboard.worker.job import Job, refusals
from spineboard_demo.campaign import command


def convert_job(run, stop=None):
    return kit.job(run, "convert", stop=stop)


def stopped(blame="file", signature="s1", node="n1"):
    return {
        "blame": blame,
        "failure": {"signature": signature},
        "message": "it broke",
        "node": node,
    }


@pytest.mark.parametrize(
    ("failures", "brakes"),
    [
        ([stopped()] * 3, True),
        ([stopped(), stopped(signature="s2"), stopped()], False),
        ([stopped(), stopped(), None, stopped(), stopped()], False),
        ([stopped("input_file")] * 9, False),
        ([stopped("node")] * 9, False),
        ([stopped("node", node=node) for node in "abc"], True),
    ],
)
def test_the_brake_needs_a_streak_of_like_failures_across_jobs(tmp_path, failures, brakes):
    run = kit.begin(kit.make(tmp_path, {}, brake_after=3))
    for number, failure in enumerate(failures):
        brake = Brake(Run(run.folder), "infer")
        brake.failed(str(number), failure, failed_before=False) if failure else brake.passed()
    assert ("it broke" in (Brake(run, "infer").reason or "")) == brakes
    assert not Brake(run, "convert").reason and not Brake(kit.begin(tmp_path), "infer").reason


@pytest.mark.parametrize(("blame", "brakes"), [("file", False), ("setup", True)])
def test_files_held_before_brake_a_new_run_only_for_its_set_up(tmp_path, blame, brakes):
    brake = Brake(kit.begin(kit.make(tmp_path, {}, brake_after=1)), "infer")
    brake.failed("a", stopped(blame), failed_before=True)
    assert bool(brake.reason) == brakes


@pytest.mark.slow
def test_a_braked_pack_ends_and_another_try_takes_the_held_files_last(tmp_path):
    folder = kit.make(tmp_path, dict.fromkeys("abc", "TT"), brake_after=2)
    kit.edit(folder, flow2supera={"command": "no-such-converter"})
    assert "2 files in a row failed alike" in "".join(kit.run_here(folder, stages=["convert"]))
    assert backlog.find(kit.load(folder)).work["convert"] == []
    asked = backlog.find(kit.load(folder), retry_failed=True)
    assert [file.name for file in asked.work["convert"]] == list("cab")
    kit.edit(folder, flow2supera={"command": command("converter")})
    kit.run_here(folder, stages=["convert"])
    assert backlog.find(kit.load(folder)).work["convert"] == []


@pytest.mark.slow
def test_slots_work_side_by_side(tmp_path):
    # Each converter goes on only when it has seen the other one start.
    script = 'touch "seen-$$"; until [ $(ls seen-* | wc -l) -ge 2 ]; do sleep 0.1; done'
    (tmp_path / "meet.sh").write_text(f'{script}\nexec {command("converter")} "$@"\n')
    kit.make(tmp_path, dict.fromkeys("ab", "TT"), flow2supera={"command": "bash meet.sh"})
    job = convert_job(kit.begin(tmp_path))
    job.work(4)
    assert job.finished == {"a", "b"}


@pytest.mark.slow
def test_a_file_that_blames_two_nodes_is_held_and_its_pack_goes_on(tmp_path):
    ecc = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    script = f'case "$*" in */a.FLOW*) echo "{ecc}"; exit 1;; esac'
    (tmp_path / "ecc.sh").write_text(f'{script}\nexec {command("converter")} "$@"\n')
    kit.make(tmp_path, dict.fromkeys("ab", "TT"), flow2supera={"command": "bash ecc.sh"})
    run = kit.begin(tmp_path)
    with pytest.raises(TryAgain, match="2 files left"):
        convert_job(run).work(1)
    assert len(run.notes(BAD_NODES)) == 1
    again = convert_job(run)
    again.work(1)
    assert (again.finished, again.held) == ({"b"}, {"a"})


def test_a_job_that_is_asked_to_stop_wants_to_be_submitted_again(tmp_path):
    stop = StopRequest()
    stop.set()
    with pytest.raises(TryAgain, match="1 file left"):
        convert_job(kit.begin(kit.make(tmp_path, {"a": "TT"})), stop).work(1)


@pytest.mark.parametrize("kind", BY_BLAME.values())
def test_a_retry_tells_why_it_gave_up_whatever_is_to_blame(tmp_path, monkeypatch, kind):
    def stand_in(_, tasks, report, retry):
        for task in tasks:
            report(task, kind("it broke"))

    monkeypatch.setattr(Supervisor, "run_all", stand_in)
    run = kit.begin(kit.make(tmp_path, {"a": "T"}), retry=[])
    if issubclass(kind, TryAgain):
        with pytest.raises(TryAgain, match="1 file left"):
            convert_job(run).work(1)
    convert_job(run).work(1)
    assert [(type(error), str(error)) for error in refusals(run)] == [(kind, "it broke")]


def test_a_slot_that_ran_out_of_files_comes_back_for_those_that_arrive_later(tmp_path, monkeypatch):
    kit.edit(kit.make(tmp_path, dict.fromkeys("abc", "T")), flow2supera={"parallel": 2})
    run = kit.begin(tmp_path)
    a, b, c = map(PackedFile, run.campaign.files())
    for name, files in {"convert-1": [a, b], "convert-2": [c]}.items():
        run.write_pack(Pack(name, "convert", files, shared=True))
    began = {name: threading.Event() for name in "abc"}

    def stand_in(self, tasks, report, retry):
        for task in tasks:
            began[task.name].set()
            if task.name == "a":
                assert began["c"].wait(30), "one slot was left to do all the work"
            elif task.name == "b":
                began["a"].wait(30)
            report(task, SetupError("it broke"))
        WorkQueue(run)["convert-2"].open()

    monkeypatch.setattr(Supervisor, "run_all", stand_in)
    monkeypatch.setattr(Job, "_handle_outcome", lambda job, gpu, task, _: job._hold(task.name))
    monkeypatch.setattr(slots, "_REFILL_SECONDS", 0.05)
    WorkQueue(run)["convert-1"].open()
    job = Job(run, "convert-1", StopRequest())
    job.work(2)
    assert job.held == set("abc")


def test_only_a_run_that_ended_long_ago_loses_its_folder(tmp_path):
    kit.make(tmp_path, {})
    ended, written_to, steered = (kit.begin(tmp_path) for _ in range(3))
    written_to.note(BAD_NODES, "n1")
    controller = record.Recorder(steered.campaign, steered.folder.name)
    controller.begin()
    long_ago = time.time() - 31 * 86400
    for path in ended.folder.parent.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    next(written_to.folder.glob(f"{BAD_NODES}/*")).touch()
    kit.begin(tmp_path)
    controller.end("ended")
    assert [run.folder.exists() for run in (ended, written_to, steered)] == [False, True, True]


def test_idle_slots_share_one_look_at_the_brake_and_see_it_trip(tmp_path, monkeypatch):
    run = kit.begin(kit.make(tmp_path, {}, brake_after=1))
    looks = mock.Mock(wraps=stored.load_cache)
    monkeypatch.setattr("spineboard.runs.brake._LOOK_SECONDS", 600)
    monkeypatch.setattr(stored, "load_cache", looks)
    brake = Brake(run, "infer")
    assert not any(brake.reason for _ in range(100)) and looks.call_count == 1
    Brake(Run(run.folder), "infer").failed("a", stopped(), failed_before=False)
    monkeypatch.setattr("spineboard.runs.brake._LOOK_SECONDS", 0)
    assert "it broke" in brake.reason


def test_jobs_keep_the_config_that_their_run_began_with(tmp_path):
    run = kit.begin(kit.make(tmp_path, {}))
    before = kit.load(tmp_path).config
    (tmp_path / "config.yaml").write_text("half: [edited")
    assert Run(run.folder).campaign.config == before
    with pytest.raises(SetupError, match="Start snakemake again"):
        run.pack("infer-0001")


@pytest.mark.parametrize(
    ("visible", "cpus", "parallel", "files", "expected"),
    [
        ("0,1,2,3", 128, None, 200, ["0", "1", "2", "3"]),
        ("GPU-a, GPU-b", 64, 3, 200, ["GPU-a", "GPU-b", "GPU-a"]),
        ("", 256, None, 1024, [None] * 128),
        ("NoDevFiles", 256, None, 2, [None] * 2),
        ("-1", 1, None, 9, [None]),
    ],
)
def test_slots_fill_the_allocation(monkeypatch, visible, cpus, parallel, files, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert slots.choose(gpu_driver.visible_gpus(), cpus, parallel, files) == expected


def test_a_few_dead_links_are_made_again_but_many_mean_an_outage(tmp_path):
    folder = kit.make(tmp_path, dict.fromkeys("ab", "T"), brake_after=2)
    (folder / "results").mkdir()
    (folder / "results/a.MLRECO_SPINE.hdf5").symlink_to("unmounted/a")
    assert len(backlog.find(kit.load(folder)).work["infer"]) == 2
    (folder / "results/b.MLRECO_SPINE.hdf5").symlink_to("unmounted/b")
    with pytest.raises(SetupError, match="storage is mounted"):
        backlog.find(kit.load(folder))
