"""The executor's dealings with a real Slurm whose clients fail, one poll at a time."""

import logging
import os
import secrets
import shlex
import subprocess

import pytest

from kit.flaky_slurm import (
    NO_CONTROLLER,
    NO_DATABASE,
    SILENT,
    TIMED_OUT,
    FlakyClients,
    failure,
    served,
)
from kit.wrapper import wait_for
from spineboard.scheduler.slurm import (
    POLLS_TO_AUDIT,
    POLLS_TO_DOUBT,
    POLLS_TO_LOSE,
    Submission,
    Submitter,
)

pytestmark = [pytest.mark.needs_slurm, pytest.mark.xdist_group("slurm_wide")]


def output(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def queued(job):
    return output("squeue", "--noheader", "--format=%i", f"--name={job.name}").split()


@pytest.fixture
def flaky(tmp_path, monkeypatch):
    clients = FlakyClients(tmp_path / "clients")
    monkeypatch.setenv("PATH", clients.env(os.environ)["PATH"])
    return clients


@pytest.fixture
def new(flaky):
    """Make submissions, which are held unless their flags say otherwise."""
    made = []

    def make(flags="--hold", qos="shared"):
        name = f"test.{secrets.token_hex(4)}"
        sbatch = f"sbatch --parsable -J {name} -o /dev/null -A dune -C cpu -t 1 --qos={qos} {flags}"
        made.append(Submission(name, sbatch, "#!/bin/sh\n"))
        return made[-1]

    yield make
    for job in made:
        output("scancel", f"--name={job.name}")


@pytest.fixture
def slurm():
    return Submitter(logging.getLogger(__name__), patience_seconds=0, use_accounting=True)


def rounds(slurm, jobs, count=1):
    for _ in range(count):
        slurm.poll(jobs)
        slurm.send(jobs)


def test_an_sbatch_that_never_arrived_is_sent_again_and_only_then(flaky, slurm, new):
    job = new()
    flaky.next("sbatch", TIMED_OUT)
    flaky.next("squeue", NO_CONTROLLER, TIMED_OUT, NO_CONTROLLER)
    slurm.send([job])
    rounds(slurm, [job], 3 + POLLS_TO_DOUBT - 1)
    assert len(flaky.calls("sbatch")) == 1
    assert "Socket timed out" in slurm.out_of_patience([job])
    rounds(slurm, [job])
    assert queued(job) == [job.id] and not slurm.out_of_patience([job])


@pytest.mark.parametrize("answer", [TIMED_OUT, "kill -9 $$", "echo Welcome to 1 of our systems"])
def test_an_sbatch_that_went_through_unheard_is_found_by_its_name(flaky, slurm, new, answer):
    job = new()
    flaky.next("sbatch", served(answer))
    rounds(slurm, [job], 5)
    assert queued(job) == [job.id] and len(flaky.calls("sbatch")) == 1


def test_a_request_that_was_turned_down_is_not_taken_for_the_job(flaky, slurm, new):
    job = new()
    nowhere = job.sbatch.replace("--hold", "--exclude=cpu1 --wrap=true")
    assert subprocess.run(shlex.split(nowhere)).returncode
    wait_for(lambda: "FAILED" in output("sacct", "-nX", f"--name={job.name}"), "its record")
    flaky.next("sbatch", served(TIMED_OUT))
    rounds(slurm, [job], 2)
    assert queued(job) == [job.id] and not job.ended


def test_a_request_that_is_served_after_its_repeat_is_cancelled(flaky, slurm, new):
    job = new()
    flaky.next("sbatch", TIMED_OUT)
    rounds(slurm, [job], 1 + POLLS_TO_DOUBT)
    subprocess.run(shlex.split(job.sbatch), input=job.script, text=True, check=True)
    assert len(queued(job)) == 2
    rounds(slurm, [job], POLLS_TO_AUDIT)
    assert queued(job) == [job.id]


def test_a_job_in_doubt_is_cancelled_with_the_others(flaky, slurm, new):
    jobs = [new(), new()]
    flaky.next("sbatch", 'real "$@"', served(TIMED_OUT))
    slurm.send(jobs)
    assert all(map(queued, jobs))
    slurm.cancel(jobs)
    assert not any(map(queued, jobs))


def test_a_job_is_not_given_up_while_slurm_is_silent(flaky, slurm, new, monkeypatch):
    # A user's own default for squeue, which would hide the job.
    monkeypatch.setenv("SQUEUE_ACCOUNT", "dune_g")
    job, polls = new(), POLLS_TO_LOSE + 1
    slurm.send([job])
    flaky.next("sacct", *[NO_DATABASE] * polls, *[SILENT] * polls)
    flaky.next("squeue", *[NO_CONTROLLER] * polls)
    rounds(slurm, [job], polls)
    assert "an answer about jobs" in slurm.out_of_patience([job])
    rounds(slurm, [job], polls)
    assert not job.ended and not slurm.out_of_patience([job])


@pytest.mark.parametrize("down", ["sacct", "squeue"])
def test_either_of_sacct_and_squeue_is_enough_to_see_a_job_end(flaky, slurm, new, down):
    job = new(flags="")
    slurm.send([job])
    # Asked by name, sacct leaves out a job during the second in which it became eligible.
    wait_for(lambda: "COMPLETED" in output("sacct", "-nX", f"--name={job.name}"), "the job's end")
    wait_for(lambda: not queued(job), "the job to leave the queue")
    flaky.next(down, TIMED_OUT)
    slurm.poll([job])
    assert job.ended.state == "COMPLETED"


@pytest.mark.parametrize("accounting", ["", "{id}|{name}|RUNNING|cpu1"])
def test_a_job_that_the_queue_has_forgotten_is_lost(flaky, slurm, new, accounting):
    job, polls = new(), POLLS_TO_AUDIT + POLLS_TO_LOSE
    slurm.send([job])
    flaky.next("sacct", *[f"echo '{accounting.format(**vars(job))}'"] * polls)
    flaky.next("squeue", *[SILENT] * polls)
    rounds(slurm, [job], polls)
    assert job.ending("") == "is known to neither squeue nor sacct"


def test_a_submit_limit_is_waited_for_and_holds_up_no_other_qos(slurm, new):
    jobs = [*(new(qos="debug") for _ in range(6)), new()]
    slurm.send(jobs)
    assert [bool(job.id) for job in jobs] == [True] * 5 + [False, True]
    slurm.cancel(jobs[:1])
    slurm.send(jobs)
    assert jobs[5].id and not any(job.refusal for job in jobs)


def test_what_slurm_would_refuse_again_is_a_refusal(flaky, slurm, new):
    jobs = [new(), new(qos="no-such"), new("--no-such-flag")]
    flaky.next("sbatch", failure("sbatch: error: Job request does not match any supported policy"))
    slurm.send(jobs)
    assert "Invalid qos" in jobs[1].refusal
    assert jobs[0].refusal and jobs[2].refusal
