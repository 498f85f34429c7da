"""`--executor spineboard` on a real Slurm, with a workflow of one small rule."""

import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

from kit import campaign as kit
from kit.flaky_slurm import NO_CONTROLLER, NO_DATABASE, TIMED_OUT, FlakyClients, failure, served
from kit.wrapper import wait_for

pytestmark = [pytest.mark.needs_slurm, pytest.mark.slow, pytest.mark.xdist_group("slurm_wide")]

FLAGS = ("--executor=spineboard", "-j1", "--spineboard-init-seconds-before-status-checks=1")
SNAKEFILE = """
rule one:
    output: "done"
    log: "log"
    resources: slurm_account="dune", qos={qos!r}, constraint="cpu", runtime=20
    shell: {command!r}
"""
LISTENER = """
import os, pathlib
from spineboard.node import stop_request
stop = stop_request.stop_on_signals()
pathlib.Path("pid").write_text(str(os.getpid()))
stop.wait()
pathlib.Path("heard").write_text(stop.why)
pathlib.Path("done").touch()
"""


@pytest.fixture
def flaky(tmp_path):
    return FlakyClients(tmp_path / "clients")


def workflow(folder, command, qos="shared"):
    (folder / "Snakefile").write_text(SNAKEFILE.format(command=command, qos=qos))


def run(folder, flaky, *flags, status=0):
    env = flaky.env(os.environ)
    return kit.snakemake(folder, *FLAGS, *flags, env=env, status=status, agree=False)


def test_a_job_with_no_retries_outlasts_an_outage_of_every_client(tmp_path, flaky):
    workflow(tmp_path, "echo $SPINEBOARD_DEADLINE >>runs; touch done")
    flaky.next("sbatch", NO_CONTROLLER, served(TIMED_OUT))
    flaky.next("sacct", NO_DATABASE)
    flaky.next("squeue", TIMED_OUT)
    flaky.next("srun", failure("srun: error: Unable to confirm allocation: Socket timed out"))
    text = run(tmp_path, flaky, "--retries=0")
    assert flaky.steps_left() == 0 and len(flaky.calls("sbatch")) == 2
    assert text.count("Waiting for sbatch, which costs no retry") == 1

    [name] = set(re.findall(r"--job-name (\S+)", "".join(flaky.calls("sbatch"))))
    shown = ["sacct", "-nXP", "--format=Start", f"--name={name}"]
    [start] = subprocess.check_output(shown, env=os.environ | {"SLURM_TIME_FORMAT": "%s"}).split()
    assert (tmp_path / "runs").read_text() == f"{int(start) + 20 * 60}\n"


def test_a_job_that_cannot_ask_for_its_deadline_counts_from_its_start(tmp_path, flaky):
    workflow(tmp_path, "echo $SPINEBOARD_DEADLINE >>runs; exit 1")
    only_in_a_job = f'[ -z "$SLURM_JOB_ID" ] || {{ {TIMED_OUT}; }}; real "$@"'
    flaky.next("squeue", *[only_in_a_job] * 200)
    before = int(time.time())
    run(tmp_path, flaky, status=1)
    # A command that failed is not taken for a failure of srun.
    [deadline] = (tmp_path / "runs").read_text().split()
    assert before <= int(deadline) - 20 * 60 <= time.time()


def test_a_refusal_is_shown_once_and_not_repeated(tmp_path, flaky):
    workflow(tmp_path, "touch done", qos="no-such")
    text = run(tmp_path, flaky, "--retries=8", status=1)
    assert "Invalid qos" in text and len(flaky.calls("sbatch")) == 1


def test_an_earlier_submission_s_log_is_not_taken_for_this_one_s(tmp_path, flaky):
    workflow(tmp_path, "touch done")
    (tmp_path / "log").write_text("the job's time limit is near\n")
    flaky.next("sbatch", 'real "$@" --wrap=false')
    text = run(tmp_path, flaky, status=1)
    assert re.search(r"Slurm job \d+ \(\S+\) failed", text) and "Its log ends" not in text


def test_patience_ends(tmp_path, flaky):
    workflow(tmp_path, "touch done")
    flaky.next("sbatch", *[NO_CONTROLLER] * 20)
    text = run(tmp_path, flaky, "--spineboard-patience-minutes=0.02", status=1)
    assert "Gave up waiting for sbatch" in text and "Traceback" not in text
    # What a job that is still queued needs, though the controller has tidied up.
    assert (tmp_path / ".snakemake/slurm_logs/rule_one").is_dir()


@pytest.mark.parametrize("number", [signal.SIGURG, signal.SIGTERM])
def test_a_signal_to_the_step_s_task_alone_reaches_the_rule(tmp_path, number):
    """That is how Slurm signals under proctrack/cgroup, which the local Slurm cannot use."""
    (tmp_path / "listen.py").write_text(LISTENER)
    workflow(tmp_path, f"exec {sys.executable} listen.py")
    pid = tmp_path / "pid"
    with kit.start_snakemake(tmp_path, *FLAGS) as controller:
        try:
            wait_for(lambda: pid.exists() and pid.read_text(), "the rule")
            line = psutil.Process(int(pid.read_text())).parents()
            task = next(each for each in line if each.parent().name() == "slurmstepd")
            task.send_signal(number)
            status = controller.wait(240)
        finally:
            controller.send_signal(signal.SIGINT)
    assert (tmp_path / "heard").read_text() == f"asked to stop by {number.name}"
    assert status == 0 or number is signal.SIGTERM
