"""Which files wait for an escort, and for how long. The tool is the quick stand-in."""

import json
import shutil

import pytest

from kit import campaign as kit
from kit.agreement import agreed, command
from kit.hooked import Hooked
from kit.spine import make_input
from spineboard.campaign import backlog
from spineboard.runs.brake import Brake

pytestmark = pytest.mark.slow

CRASH = 'if name.startswith("bad"):\n    os.abort()'


def a_job_per_file(folder, names, **config):
    campaign = Hooked(folder, dict.fromkeys(names, "T"), each_event=CRASH, **config)
    for name in names:
        kit.add_pack(campaign.run, "infer", [name])
    return campaign


def test_a_job_runs_another_jobs_file_to_gain_an_escort(tmp_path):
    campaign = a_job_per_file(tmp_path, ["bad", "good", "other"])
    job = campaign.submit(["bad"])
    assert (job.finished, job.again) == ({"bad"}, None)
    assert len(campaign.summary("bad")["quarantined"]) == 1
    assert sum(campaign.summary(name) is not None for name in ("good", "other")) == 1
    assert campaign.submit(["good", "other"]).finished == {"good", "other"}
    assert [len(campaign.summary(name)["attempts"]) for name in ("good", "other")] == [1, 1]


def test_with_no_good_event_in_the_run_each_file_is_held_once(tmp_path):
    campaign = a_job_per_file(tmp_path, ["bad1", "bad2"])
    assert campaign.submit(["bad1"]).held == {"bad1"}
    made = campaign.summary("bad2")
    assert made["status"] == "failed" and not made["quarantined"]
    assert campaign.submit(["bad2"]).held == {"bad2"}
    assert campaign.summary("bad2")["attempts"] == made["attempts"]
    [cause] = agreed(tmp_path).status["causes"]
    assert (cause["cause"], cause["count"]) == ("no good event", 2)
    assert "add a healthy file" in cause["next"]


@pytest.mark.parametrize("since", ["a purge", "new settings"])
def test_a_retry_still_finds_an_escort(tmp_path, since):
    campaign = a_job_per_file(tmp_path, ["bad", "good"], catalogue={"namespace": "nd"})
    campaign.submit()
    [sidecar] = tmp_path.glob("results/bad*.json")
    assert json.loads(sidecar.read_text())["metadata"]["core.application.version"]
    if since == "a purge":
        shutil.rmtree(tmp_path / "results/tmp")
    else:
        (tmp_path / "c.yaml").write_text((tmp_path / "c.yaml").read_text() + "other: 1\n")
    code, text, said = command(tmp_path, "quarantine", "retry", "--all")
    assert code == 0 and "still fails" in text, said


def test_a_tool_that_fails_on_everything_still_brakes_the_run(tmp_path):
    campaign = a_job_per_file(tmp_path, [f"bad{n}" for n in range(4)], brake_after=2)
    job = campaign.submit()
    assert len(job.held) == 2 and Brake(campaign.run, "infer").reason
    assert sum(campaign.summary(f"bad{n}") is not None for n in range(4)) == 2


def test_a_file_that_lacked_an_escort_costs_no_launch_until_one_can_be_borrowed(tmp_path):
    campaign = Hooked(tmp_path, {"bad": "T"}, each_event=CRASH)
    kit.run_here(tmp_path, agree=False)
    attempts = campaign.summary("bad")["attempts"]
    assert backlog.find(kit.load(tmp_path)).work["infer"] == []
    make_input(tmp_path / "in/bad_too.h5", "T")
    kit.run_here(tmp_path, agree=False)
    assert campaign.summary("bad")["attempts"] == attempts
    [cause] = json.loads(command(tmp_path, "status", "--format=json")[1])["causes"]
    assert (cause["count"], cause["held_until"]) == (2, "escort")
    assert command(tmp_path, "quarantine", "retry", "--all")[0] == 3
    make_input(tmp_path / "in/good.h5", "T")
    kit.run_here(tmp_path, agree=False)
    assert command(tmp_path, "status")[0] == 0
