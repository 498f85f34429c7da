"""What the submission policy says of a job that it does not submit. Nothing here runs a job."""

import pytest

from kit import campaign as kit
from spineboard.node.stop_request import StopRequest
from spineboard.runs.folder import Pack, Run
from spineboard.runs.heartbeat import Heartbeat
from spineboard.runs.queue import QueueEntry, QueueState, WorkQueue
from spineboard.scheduler import submission
from spineboard.scheduler.advice import Done, PendingJob, Queued, Submit
from spineboard.scheduler.controller import Controller, Engine
from spineboard.scheduler.takeover import Takeover
from spineboard.worker.claims import Claims

RESOURCES = {"files_per_job": "auto", "cpus_per_task": 2, "runtime": 60}


@pytest.fixture
def run(tmp_path):
    """Two files, in one pack for each stage."""
    campaign = kit.load(kit.make(tmp_path, {"a": "T", "b": "T"}))
    controller = Controller(campaign, Run(tmp_path / "run"), "stop")
    engine = Engine(dict.fromkeys(campaign.stages, RESOURCES), is_local=False, is_steered=True)
    controller.make_plan(controller.find_work(), engine)
    controller.begin()
    return controller.run


def pending(run, pack, queued=None):
    return PendingJob(run.receipt(pack), RESOURCES, queued)


def test_a_job_that_waits_says_why_once(run, capsys):
    policy = submission.SubmissionPolicy(run)
    jobs = [pending(run, "convert-0001"), pending(run, "infer-0001")]
    for _ in range(2):
        assert policy.advise(jobs) == [Submit(1, []), None]
    said = capsys.readouterr().err
    assert said == "infer-0001 is not submitted yet: none of its files is ready.\n"


def test_a_job_that_another_covers_says_so(run, capsys):
    run.write_pack(Pack("convert-0002", "convert", [], shared=True))
    WorkQueue(run)["convert-0002"].open()
    jobs = [pending(run, "convert-0001"), pending(run, "convert-0002", Queued(20, 1.0))]
    assert submission.SubmissionPolicy(run).advise(jobs) == [None, None]
    assert "the stage's other jobs will do the work" in capsys.readouterr().err


def test_a_job_whose_inputs_no_job_will_make_is_not_said_to_be_done_by_others(run, monkeypatch):
    monkeypatch.setattr(submission, "ABANDONED_SECONDS", -1)
    advice = submission.SubmissionPolicy(run).advise([pending(run, "infer-0001")])
    assert advice == [Done("no job is left to make its inputs")]


def test_a_job_whose_files_others_have_done_ends(run):
    queue = WorkQueue(run)["convert-0001"]
    queue.open()
    for number in range(2):
        queue.move(number, QueueEntry(QueueState.DONE, "convert-0002"))
    advice = submission.SubmissionPolicy(run).advise([pending(run, "convert-0001")])
    assert advice == [Done("other jobs have taken its files")]


def test_a_lost_job_s_files_are_freed_though_another_job_now_has_its_node(run):
    WorkQueue(run)["convert-0001"].open()
    Claims(run, "convert-0001").take()
    for pack, taken in ("convert-0001", [0]), ("convert-0002", []):
        with Heartbeat(run, pack, 1, StopRequest()):
            [queue] = WorkQueue(run).refresh(["convert-0001"])
            Takeover(run).update([queue])
        assert queue.numbers(QueueState.TAKEN) == taken
