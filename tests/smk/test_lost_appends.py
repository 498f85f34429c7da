"""The controller and its jobs keep one queue, though hosts overwrite each other's appends.

The adviser and the pool are real. Slurm and the jobs are stand-ins, and so is the file system's
fault: a record is blanked after the controller has read it.
"""

import os
import re
from pathlib import Path

import pytest

from snakemake_executor_plugin_spineboard.advice import Done, PendingJob, Submit
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.runs.folder import Run
from spineboard.runs.queue_state import WorkerId
from spineboard.runs.work_queue import WorkQueue
from spineboard.scheduler.feeder import QueueFeeder
from spineboard.scheduler.plan import BY_WORK, PlannedWork, RunPlan
from spineboard.scheduler.submission import SubmissionPolicy

STAGES = ("convert", "infer")
CONFIG = "inputs: [in]\nflow2supera: {config: x}\nspine: {config: c.yaml}"


@pytest.fixture
def stock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text("{}")
    Path("config.yaml").write_text(CONFIG)
    campaign, run = CampaignLayout.load(), Run.new()
    run.begin(campaign, "stop", {})
    sizes = {InputFile(name, f"/in/{name}.h5"): 1 for name in "abc"}
    work = PlannedWork({key: list(sizes) for key in STAGES}, sizes=sizes)
    plan = RunPlan(
        work, dict.fromkeys(STAGES, BY_WORK), {key: [range(3)] for key in STAGES}, STAGES
    )
    return QueueFeeder(campaign, run, plan, dict.fromkeys(STAGES, True))


def run_to_the_end(stock, after_each_poll=lambda _: None):
    """Return how many files each pack's receipt lists."""
    adviser, run, left = SubmissionPolicy(stock), stock.run, list(stock.packs)
    for poll in range(12):
        cases = [PendingJob(run.receipt(pack), {"runtime": 60}, None) for pack in left]
        advised = list(zip(left, adviser.advise(cases), strict=True))
        after_each_poll(poll)
        for pack, advice in advised:
            if isinstance(advice, Done):
                left.remove(pack)
            elif isinstance(advice, Submit):
                pool, stage, job = WorkQueue(run), stock.packs[pack], f"{pack} {poll}"
                while (file := pool.take(stage, pack, WorkerId(job, "node"))) is not None:
                    pool.tell(["done", stage, file, None])
                assert not adviser.has_failed(run.receipt(pack), job, False)
    return [len(run.finished(pack) or ()) for pack in stock.packs]


@pytest.mark.parametrize(
    ("poll", "lost"),
    [(0, '"open","convert"'), (0, '"open"'), (1, '"open","infer"'), (1, '"done"'), (1, '"')],
)
def test_a_record_that_is_overwritten_is_written_again(stock, poll, lost):
    def overwrite(now):
        if now == poll:
            text = stock.pool.path.read_text()
            assert lost in text
            stock.pool.path.write_text(re.sub(rf"\[{lost}.*", lambda m: "\0" * len(m[0]), text))

    assert run_to_the_end(stock, overwrite) == [3, 3]


def test_a_pack_whose_opening_never_arrives_is_not_taken_for_finished(stock, monkeypatch):
    write, losses = os.write, iter([True] * 3)

    def lossy(descriptor, data):
        return len(data) if b'"open"' in data and next(losses, False) else write(descriptor, data)

    monkeypatch.setattr("os.write", lossy)
    assert run_to_the_end(stock) == [3, 3]
