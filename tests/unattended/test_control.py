"""What `status` and `log` say while a run goes on, and how a run is paused or interrupted."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from kit import campaign as kit
from kit.agreement import command
from kit.wrapper import wait_for
from spineboard.campaign import pause
from spineboard.supervisor import progress

pytestmark = pytest.mark.slow

# Planning waits until somebody has written to the pipe `list.txt`.
SLOW_PLAN = """
from spineboard.campaign import on_change
on_change.plan = lambda *args, plan=on_change.plan: [Path("list.txt").read_text(), plan(*args)][1]
"""


def start_command(campaign, *words, **options):
    argv = [sys.executable, "-m", "spineboard", *words]
    options = {"stdout": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(argv, cwd=campaign.folder, **options)


def test_a_running_file_shows_its_progress_and_its_log_as_they_come(make):
    paths = {"log": "logs/{name}.log", "timing": "logs/{name}.time"}
    campaign = make({"a[bold]": 5}, spine=paths)
    assert campaign.status()["stopped_because"] == "it has not been started"
    controller = campaign.start(held=["a[bold]"])
    wait_for(lambda: [f for f in campaign.status()["running"] if f["done"]], "progress")
    found = campaign.status()
    assert (found["state"], found["controller"], found["next"]) == ("running", "running", None)
    assert [(f["file"], f["done"], f["entries"]) for f in found["running"]] == [("a[bold]", 1, 5)]
    assert found["seconds_left"] > 0
    assert found["cost"]["forecast_node_hours"] > found["cost"]["node_hours"] > 0
    assert "infer: running, 1 of 5 on " in campaign.command("status", "in/a[bold].h5", status=75)
    log = campaign.folder / "results/logs/a[bold].log"
    assert log.read_text().count("event of") == 2

    live = {"env": campaign.env | {"TTY_COMPATIBLE": "1", "TERM": "xterm"}}
    with (
        start_command(campaign, "log", "a[bold]", "--follow") as follower,
        start_command(campaign, "status", "--watch", **live) as view,
        start_command(campaign, "status", "--watch") as lines,
    ):
        assert follower.stdout.readline().startswith("==> infer, attempt 1")
        assert "Running: 0 of 1 file finished" in lines.stdout.readline()
        assert any("a[bold] [infer]" in line and "1 of 5" in line for line in view.stdout)
        campaign.mend("a[bold]")
        assert follower.stdout.read().count("event of") == 5
        assert "Finished: 1 file" in view.stdout.read() and "Finished" in lines.stdout.read()
    assert (follower.returncode, view.returncode, lines.returncode, controller.wait()) == (0,) * 4
    assert log.read_text().count("event of") == 5
    timing = log.with_suffix(".time").read_text()
    program, percent, kb = re.fullmatch(r"(\S+) (\d+)% (\d+) \d+:\d\d\.\d\d\n", timing).groups()
    assert program == sys.executable and int(percent) > 0 and int(kb) > 10_000


def ignore_sigint():
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def test_a_pause_loses_nothing_and_starts_nothing_until_resume(make):
    campaign = make({"a": 40, "b": 3}, spine={"files_per_job": 2, "parallel": 1})
    campaign.fault("a", "Path('slow').touch(); time.sleep(0.5)")
    # As a shell starts a background job.
    controller = campaign.start(held=[], preexec_fn=ignore_sigint)
    wait_for((campaign.folder / "slow").exists, "the first file")
    assert "Nothing starts until `spineboard resume`" in campaign.command("pause")
    said = controller.communicate()[0]
    assert "Paused" in said and "Traceback" not in said
    found = campaign.status()
    assert (found["state"], found["controller"], found["jobs"]) == ("paused", "paused", [])
    assert [(c["cause"], c["next"]) for c in found["causes"]] == [("paused", "`spineboard resume`")]
    done = campaign.events()
    assert 0 < found["events"]["checkpointed"] == len(done) < 40

    assert "is paused" in campaign.run(status=75) and "is paused" in campaign.run("-n")
    assert campaign.events() == done and campaign.told() == []
    campaign.mend("a")
    start = campaign.command("resume").splitlines()[-1]
    assert "has not been started since it was resumed" in campaign.status()["headline"]
    assert campaign.paste(start)[0] == 0
    assert sorted(campaign.events()) == ["a"] * 40 + ["b"] * 3


def test_ctrl_c_says_what_it_did_and_is_not_taken_for_a_kill(make):
    campaign = make({"a": 40})
    campaign.fault("a", "Path('slow').touch(); time.sleep(0.5)")
    controller = campaign.start(held=[])
    wait_for((campaign.folder / "slow").exists, "the first file")
    os.killpg(controller.pid, signal.SIGINT)
    said = controller.communicate()[0]
    assert "Interrupted: " in said and "finished work is kept. `snakemake` continues" in said
    found = campaign.status()
    assert found["stopped_because"] == "its controller was interrupted"
    assert [cause["cause"] for cause in found["causes"]] == ["asked to stop"]
    assert "without warning" not in said and campaign.told() == []


def test_a_killed_job_counts_up_to_its_last_sign_of_life(make):
    campaign = make({"a": 3}, spine={"log": "logs/{name}.log"})
    controller = campaign.start(held=["a"])
    wait_for(lambda: campaign.status()["running"], "the job's word")
    os.killpg(controller.pid, signal.SIGKILL)
    controller.wait()
    wait_for(lambda: campaign.status()["state"] == "stopped", "the job to die")
    found, [killed] = campaign.status(), campaign.status("a")["stages"][0]["attempts"]
    assert found["stopped_because"].startswith("its controller on ")
    assert (killed["outcome"], killed["written"]) == ("killed", 1)
    assert found["causes"][0]["log"] == killed["log"]
    campaign.mend("a")
    assert campaign.status()["cost"] == found["cost"] and found["cost"]["wasted"]["redone"] > 0
    campaign.run_here()
    first, second = campaign.status("a")["stages"][0]["attempts"]
    assert (first["outcome"], first["seconds"]) == ("killed", killed["seconds"])
    assert second["outcome"] == "ended"
    shown, kept = campaign.command("log", "a"), (campaign.folder / "results/logs/a.log").read_text()
    assert re.findall(r"==> infer, attempt (\d)", shown) == ["1", "2"]
    assert shown.count("event of") == kept.count("event of") == len(campaign.events())


def test_a_user_s_own_handlers_leave_the_closing_summary(make):
    campaign = make({"a": 2})
    with (campaign.folder / "Snakefile").open("a") as snakefile:
        snakefile.write('onsuccess:\n    print("my own success")\n')
    said = campaign.run()
    assert "my own success" in said and "Finished: 1 file, no event lost." in said


def test_only_some_files_are_run(make):
    names = ["0050017", "50017", "b1", "b2", "c", "d"]
    campaign = make(dict.fromkeys(names, 1), spine={"files_per_job": 6, "parallel": 1})
    assert "2 of 6 files to do: 2 to infer" in campaign.run("-n", "--config", "only=[b]*")
    assert "Did you mean 'b1'?" in campaign.run("-n", "--config", "only=b11", status=2)
    campaign.run("--config", "only=0050017")
    assert campaign.finished() == {"0050017"}
    campaign.run("results/c.MLRECO_SPINE.hdf5")
    assert campaign.finished() == {"0050017", "c"}
    found = campaign.status()
    assert found["stopped_because"] == "the last run was for only some of the files or stages"
    assert found["next"] == "snakemake" and campaign.told() == []


def test_a_narrowed_run_hands_on_no_stale_product(make):
    campaign = make({"a": 2, "b": 2})
    campaign.run_here()
    kit.edit(campaign.folder, spine={"args": ["-n", "1"]})
    with (campaign.folder / "Snakefile").open("a") as snakefile:
        snakefile.write('rule mine:\n    input: wiring.products()\n    output: touch("mine")\n')
    said = campaign.run("mine", "--config", "only=a", "on_change=redo", status=1)
    assert "b.MLRECO_SPINE.hdf5 was not finished" in said
    assert not (campaign.folder / "mine").exists()


def test_convert_reports_its_rows_as_they_pass(tmp_path, monkeypatch):
    folder = kit.make(tmp_path, {"a": "TTTTTT"})
    monkeypatch.setattr(progress, "PROGRESS_SECONDS", 0)
    tool = kit.load(folder).config.flow2supera.command
    words = ["convert", "-c", "fsd_data", "-s", "flow/a.FLOW.hdf5", "-o", "a.root"]
    status, _, said = command(folder, *words, "--flow2supera", tool)
    assert status == 0 and "[convert]: 3 of 6 entries done" in said


def test_a_pause_reaches_a_run_whatever_the_config_now_says(make):
    campaign = make({"a": 40})
    campaign.fault("a", "Path('slow').touch(); time.sleep(0.5)")
    controller = campaign.start("--config", "output_dir=elsewhere", held=[])
    wait_for((campaign.folder / "slow").exists, "the first file")
    found = campaign.status()
    assert "`--config output_dir=elsewhere`" in found["warnings"][0]
    assert found["next"] == "snakemake"
    kit.edit(campaign.folder, brake_aftr=3)
    assert "Paused." in campaign.command("pause")
    assert "Paused" in controller.communicate()[0] and controller.returncode == 75
    assert len(campaign.events()) < 40


@pytest.mark.parametrize("by_pause", [True, False])
def test_a_run_that_is_stopped_as_it_plans_ends_with_one_line(make, by_pause):
    campaign = make({"a": 1})

    os.mkfifo(campaign.folder / "list.txt")
    with (campaign.folder / "Snakefile").open("a") as snakefile:
        snakefile.write(SLOW_PLAN)
    controller = campaign.start(held=[])
    with (campaign.folder / "list.txt").open("w"):
        if by_pause:
            campaign.command("pause")
            time.sleep(2 * pause.LOOK_SECONDS)
        else:
            controller.send_signal(signal.SIGINT)
            controller.wait()
    said = controller.communicate()[0]
    assert controller.returncode == 75 and "Traceback" not in said, said
    assert campaign.finished() == set() and campaign.told() == []
