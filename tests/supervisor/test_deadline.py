"""A job commits before its deadline with no signal, and says what stopped it."""

import os
import signal
import subprocess
import threading
import time

import pytest

from kit.hooked import Hooked
from kit.state import summaries
from kit.wrapper import SPINEBOARD, wait_for
from spineboard.node import stop_request

# Events are slow until the file `quick` exists.
SLOW = 'Path("began").touch(); time.sleep(0 if Path("quick").exists() else 0.3)'


@pytest.fixture
def handlers():
    before = {number: signal.getsignal(number) for number in stop_request._SIGNALS}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(("length", "margin"), [(10, 5), (60, 20), (1200, 100), (14400, 180)])
def test_the_margin_suits_the_jobs_length(length, margin):
    assert stop_request.margin(length) == pytest.approx(margin)


@pytest.mark.parametrize(
    ("times", "stops"),
    [
        ({"SLURM_JOB_START_TIME": -7200, "SLURM_JOB_END_TIME": 100}, True),
        ({"SLURM_JOB_START_TIME": -7200, "SPINEBOARD_DEADLINE": 100}, True),
        ({"SLURM_JOB_END_TIME": 7200, "SPINEBOARD_DEADLINE": 0.1}, False),
        ({"SLURM_JOB_END_TIME": -5}, False),
        ({"SLURM_JOB_END_TIME": 1e18}, False),
    ],
)
def test_the_deadline_is_read_from_the_environment(handlers, monkeypatch, times, stops):
    for name, offset in times.items():
        monkeypatch.setenv(name, f"{time.time() + offset:.1f}")
    assert stop_request.stop_on_signals().wait(60 if stops else 0.2) == stops


def test_a_deadline_that_is_no_number_is_named(handlers, monkeypatch, caplog):
    monkeypatch.setenv("SPINEBOARD_DEADLINE", "noon")
    assert not stop_request.stop_on_signals().is_set()
    assert "SPINEBOARD_DEADLINE is ignored" in caplog.text


@pytest.mark.slow
def test_a_job_commits_before_its_deadline(tmp_path, handlers, monkeypatch):
    campaign = Hooked(tmp_path, {"a": "T" * 100}, each_event=SLOW)
    stop = stop_request.StopRequest()

    # The deadline comes once work is under way, however slow the machine.
    def first_event():
        wait_for((tmp_path / "began").exists, "the first event")
        monkeypatch.setenv("SLURM_JOB_END_TIME", str(time.time() + 1))
        stop_request._stop_before_deadline(stop)

    thread = threading.Thread(target=first_event)
    thread.start()
    job = campaign.submit(stop=stop)
    thread.join()
    made = campaign.summary("a")
    assert "time limit" in str(job.again) and "time limit" in made["stopped"]["message"]
    assert made["status"] == "interrupted" and 0 < made["written"] < 100
    (tmp_path / "quick").touch()
    assert campaign.submit().finished == {"a"}
    assert sum(attempt["written"] for attempt in campaign.summary("a")["attempts"]) == 100


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["SIGUSR1", "time limit"])
def test_the_standalone_command_says_what_stopped_it(tmp_path, cause):
    campaign = Hooked(tmp_path, {"a": "T" * 100}, each_event=SLOW)
    argv = [*SPINEBOARD, "infer", "-c", "c.yaml", "-s", "in/a.h5", "-o", "a.out", "--state", "s"]
    times = {"SLURM_JOB_START_TIME": "1", "SLURM_JOB_END_TIME": str(int(time.time()) + 170)}
    env = os.environ | (times if cause == "time limit" else {})
    with subprocess.Popen([*argv, "--spine", campaign.command], cwd=tmp_path, env=env) as process:
        if cause == "SIGUSR1":
            wait_for((tmp_path / "began").exists, "the first event")
            process.send_signal(signal.SIGUSR1)
    [(_, made)] = summaries(tmp_path / "s")
    assert process.returncode == 75 and cause in made["stopped"]["message"]
