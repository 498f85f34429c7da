"""What `status` says of one campaign on a real Slurm, through all that can happen to it."""

import json
import os

import pytest

from kit import campaign as kit
from kit.agreement import command
from kit.cluster import NERSC, slurm
from kit.paced import Paced
from kit.unattended import NOTIFY
from kit.wrapper import wait_for

pytestmark = [pytest.mark.needs_slurm, pytest.mark.slow, pytest.mark.xdist_group("slurm")]


@pytest.fixture
def campaign(tmp_path):
    campaign = Paced(tmp_path, {"a": 300, "b": 3}, seconds=0.2, parallel=1)
    kit.edit(tmp_path, notify=NOTIFY)
    campaign.set(gpu_qos="shared")
    yield campaign
    campaign.stop()


def test_a_time_limit_a_pause_and_a_dead_controller(campaign, monkeypatch):
    folder = campaign.folder

    def status():
        return json.loads(command(folder, "status", "--format", "json")[1])

    def at_work():
        def job():
            return next(
                (f["job"] for f in status()["running"] if f["job"] not in seen and f["done"]), None
            )

        seen.append(wait_for(job, "a new job"))
        return seen[-1]

    seen = []
    campaign.start()
    first = at_work()
    found = status()
    assert (found["state"], found["controller"]) == ("running", "running")
    assert [(job["id"], job["stage"]) for job in found["jobs"]] == [(first, "infer")]
    # This brings the limit inside the warning's three minutes.
    slurm("scontrol", "update", f"JobId={first}", "TimeLimit=3")
    at_work()
    assert campaign.says(first, "stopped ahead of its time limit")

    command(folder, "pause")
    assert campaign.controllers[-1].wait() == 75
    found = status()
    assert (found["state"], found["jobs"], found["files"]["running"]) == ("paused", [], 0)
    assert campaign.start().wait() == 75 and campaign.jobs() == seen
    assert " ".join(NERSC) in command(folder, "resume")[1]

    # Another job fills the node, so that ours stays in the queue when its controller dies.
    filling = "--parsable -A dune -q regular -C gpu --gpus=4 -c 128 -t 9 -o /dev/null"
    other = slurm("sbatch", *filling.split(), "--wrap=sleep 500")
    try:
        controller = campaign.start()
        wait_for(lambda: status()["jobs"], "a queued job")
        assert status()["headline"].startswith("Queued: 1 job waiting for nodes")
        controller.kill()
        controller.wait()
        # That was a warm start's proxy, and its fork dies a moment later.
        wait_for(lambda: status()["controller"] == "none", "the controller's end", 10)
        found = status()
        assert (found["state"], found["controller"]) == ("queued", "none")
        assert found["next"] == f"snakemake {' '.join(NERSC)}"
        with monkeypatch.context() as without_slurm:
            without_slurm.setenv("PATH", os.devnull)
            found = status()
        assert found["state"] == "stopped" and "Slurm did not answer" in found["warnings"][0]
        assert "Cancelled 1 queued job" in command(folder, "pause")[1]
        command(folder, "resume")
    finally:
        slurm("scancel", other)

    controller = campaign.start()
    at_work()
    controller.kill()
    controller.wait()
    assert "No controller is left" in status()["headline"]
    wait_for(lambda: status()["state"] == "finished", "the job to finish alone")
    for _ in range(2):
        campaign.start()
        campaign.finishes()
    assert not campaign.repeats()
    assert [
        json.loads(line)["event"] for line in (folder / "told.jsonl").read_text().splitlines()
    ] == ["finished"]

    wait_for(lambda: not slurm("squeue", "-h", "-j", ",".join(seen)), "the last job to end")
    elapsed = slurm("sacct", "-nXP", "--format=ElapsedRaw", "-j", ",".join(seen)).split()
    cost = status()["cost"]
    # Slurm's clock also runs while a job starts and ends.
    assert 0.7 < 3600 * cost["gpu_hours"] / sum(map(int, elapsed)) < 1.05
    assert cost["node_hours"] == pytest.approx(cost["gpu_hours"] / 4, abs=1e-5) and cost["complete"]


def test_each_refusal_of_slurm_s_is_shown_and_told(campaign):
    (campaign.folder / "in/b.h5").write_text("damaged")
    kit.snakemake(campaign.folder, "--config", "only=b", status=1, agree=False)
    for fault in ({"gpu_account": "nosuch"}, {"gpu_account": "dune", "gpu_constraint": "nosuch"}):
        campaign.set(**fault)
        assert campaign.start().wait() == 1
    told = map(json.loads, (campaign.folder / "told.jsonl").read_text().splitlines())
    _, account, feature = (message["text"] for message in told)
    assert "Invalid account" in account and "Invalid feature" in feature
    assert "Stopped: Slurm refused" in feature and "Next: fix the profile" in feature
