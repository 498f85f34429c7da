"""Snakemake's Slurm executor, made to outlast outages and to take the scheduler's advice.

The official one takes a failed sbatch for a failed job, loses its jobs when a status query
fails, and waits for ever on a job that was cancelled, preempted or forgotten.

Every start of Snakemake imports this module, so it imports nothing heavy.
"""

import os
import re
import secrets
import shlex
import threading
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import snakemake_executor_plugin_slurm as official
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from spineboard.core.errors import SpineboardError
from spineboard.scheduler.advice import Advice, Done, PendingJob, Queued, Submit, Withdraw
from spineboard.scheduler.slurm import COMPLETED, Submission, Submitter
from spineboard.smk import internals, job_script

if TYPE_CHECKING:
    from spineboard.runs.record import Submitted
    from spineboard.scheduler.submission import SubmissionPolicy
    from spineboard.smk.run_monitor import RunMonitor

# Snakemake makes the executor, so a run has no other way to reach it.
POLICIES: list["SubmissionPolicy"] = []
MONITORS: list["RunMonitor"] = []

# While no job ends, the time between polls grows by this factor, up to this many first intervals.
BACK_OFF, LONGEST_INTERVAL = 1.5, 6
_LONGEST_NAME_PART = 40
_TAIL_BYTES = 1000


@dataclass
class ExecutorSettings(official.ExecutorSettings):  # type: ignore[misc]
    """The official executor's settings, spelt `--spineboard-*`, and one more."""

    # Longer than a day of maintenance.
    patience_minutes: float = field(
        default=36 * 60,
        metadata={
            "help": "How long to wait for a Slurm that does not answer, or for room under a "
            "submit limit while none of the run's own jobs is queued."
        },
    )


@dataclass(eq=False)
class _Followed:
    """A job of Snakemake's, from its start to its end. In between it may have many submissions."""

    info: Any
    # A job with no policy is of a rule of the user's, and is submitted once.
    policy: "SubmissionPolicy | None"
    submission: Submission | None = None
    # The folder of Slurm's logs, and the job's own log as it was before this submission.
    logs: Path = Path()
    log_stamp: tuple[int, int] | None = None
    is_new: bool = False
    has_run: bool = False

    @property
    def job(self) -> Any:
        """Snakemake's job."""
        return self.info.job

    def pending(self) -> PendingJob:
        """Describe it to its policy."""
        queued = None
        if self.submission:
            began = self.submission.began
            queued = Queued(self.submission.nodes, began and time.monotonic() - began)
        return PendingJob(str(self.job.output[0]), dict(self.job.resources.items()), queued)

    def stamp_log(self) -> tuple[int, int] | None:
        """Return what tells the job's own log from that of an earlier submission."""
        try:
            status = os.stat(self.job.log[0])
        except (OSError, IndexError):
            return None
        return status.st_ino, status.st_mtime_ns

    def last_log_line(self) -> str:
        """Return the last line of the job's own log, unless an earlier submission left it."""
        if self.stamp_log() == self.log_stamp:
            return ""
        try:
            with open(self.job.log[0], "rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
                line = log.read().decode(errors="replace").splitlines()[-1]
        except (OSError, IndexError):
            return ""
        return "".join(filter(str.isprintable, line))


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", text)[:_LONGEST_NAME_PART]


def _submissions(jobs: list[_Followed]) -> list[Submission]:
    return [followed.submission for followed in jobs if followed.submission]


def _show_to_monitors(jobs: list[_Followed]) -> None:
    in_slurm: list[Submitted] = [
        {
            "id": sent.id,
            "name": sent.name,
            "stage": followed.job.name,
            "nodes": sent.nodes,
            "running": sent.began is not None,
        }
        for followed in jobs
        if (sent := followed.submission) and sent.id
    ]
    for monitor in MONITORS:
        monitor.note_jobs(in_slurm)


def _note_failure(message: str, kind: str, turned_down: bool = False) -> None:
    for monitor in MONITORS:
        monitor.note_failure(message, kind, turned_down)


class Executor(official.Executor):  # type: ignore[misc]
    """The executor of `executor: spineboard`.

    Snakemake's own thread only hands jobs over, in `run_job`. All else happens in the polling
    thread, in `check_active_jobs`, so an outage of Slurm never holds up Snakemake:

    1. Ask Slurm about the submissions, if a poll is due, and report those that have ended.
    2. Ask the policies which jobs to submit, withdraw or end.
    3. Send the new submissions.
    """

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class starts the polling thread before its `__post_init__`.
        self._settings = settings = workflow.executor_settings
        use_accounting = settings.status_command != "squeue"
        self._slurm = Submitter(logger, 60 * settings.patience_minutes, use_accounting)
        self._interval: float = settings.init_seconds_before_status_checks
        self._next_poll = time.monotonic() + self._interval
        self._woken = threading.Event()
        super().__init__(workflow, logger)

    def __post_init__(self, test_mode: bool = False) -> None:
        super().__post_init__(test_mode)
        # Both need all of a run's jobs to have one name.
        if self.array_jobs or self._settings.efficiency_report:
            self.logger.warning("This executor makes no job arrays and no efficiency report.")
            self._settings.efficiency_report = False

    def additional_general_args(self) -> str:
        return ""

    def get_python_executable(self) -> str:
        return shlex.quote(super().get_python_executable())

    def run_jobs(self, jobs: list[Any]) -> None:
        for job in jobs:
            self.run_job_pre(job)
            self.run_job(job)
        self._woken.set()

    def run_job(self, job: Any) -> None:
        """Hand the job to the polling thread, which submits it."""
        output = str(job.output[0]) if job.output else ""
        policy = next((policy for policy in POLICIES if policy.owns(output)), None)
        info = SubmittedJobInfo(job, aux={})
        followed = info.aux["followed"] = _Followed(info, policy)
        if policy or self._prepare(followed, Submit(1, ())):
            self.report_job_submission(info)

    def _name(self, job: Any) -> str:
        """As in `run7.infer-0003.9f2c1a`: the folder, the rule with its wildcards, and a token."""
        what = "-".join(filter(None, (job.name, internals.wildcard_text(job))))
        parts = (self._settings.jobname_prefix, Path.cwd().name, what, secrets.token_hex(3))
        return ".".join(_plain(part) for part in parts if part)

    def _prepare(self, followed: _Followed, order: Submit) -> bool:
        """Give the job a new submission, or else fail it and return False."""
        job = followed.job
        kind, name = "group" if job.is_group() else "rule", self._name(job)
        logs = self.slurm_logdir / f"{kind}_{job.name}" / _plain(internals.wildcard_text(job))
        exclude = internals.excluded_nodes(self).union(order.exclude)
        try:
            logs.mkdir(parents=True, exist_ok=True)
            script = job_script.write(job, self.format_job_exec(job), logs, order.nodes)
            sbatch = internals.sbatch_command(self, job, name, logs, order.nodes, exclude)
            # Any controller removes empty log folders as it ends, and a job needs its own.
            with (logs / "sbatch.log").open("a", errors="surrogateescape") as record:
                record.write(f"{sbatch}\n")
        except (WorkflowError, OSError) as error:
            self._refuse(followed, f"The job cannot be submitted: {error} ", kind=str(error))
            return False
        if " --clusters " in sbatch:
            self._slurm.elsewhere = ["--clusters=all"]
        followed.info.external_jobid = None
        followed.submission = Submission(name, sbatch, script, nodes=order.nodes)
        followed.logs, followed.log_stamp, followed.is_new = logs, followed.stamp_log(), True
        return True

    def _refuse(self, followed: _Followed, message: str, kind: str) -> None:
        # Every retry would be refused alike.
        internals.forbid_retries(followed.job)
        _note_failure(message, kind, turned_down=True)
        self.report_job_error(followed.info, msg=message)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        try:
            jobs = self._take_turn([info.aux["followed"] for info in active_jobs])
        except SpineboardError as error:
            _note_failure(str(error), kind=error.blame)
            raise WorkflowError(str(error)) from None
        for followed in jobs:
            yield followed.info

    def _take_turn(self, jobs: list[_Followed]) -> list[_Followed]:
        """Do the three steps, and return the jobs that are still going."""
        is_due, before = time.monotonic() >= self._next_poll, _submissions(jobs)
        if is_due:
            self._slurm.poll(before)
        jobs = list(filter(self._report, jobs))
        # `wait` is false once Snakemake is shutting down.
        if self.wait:
            jobs = self._follow_advice(jobs)
        submissions = _submissions(jobs)
        # While one is in doubt Slurm is likely down, and more requests would not help it.
        if self.wait and not any(submission.in_doubt for submission in submissions):
            self._slurm.send(_submissions([job for job in jobs if is_due or job.is_new]))
        for followed in jobs:
            followed.is_new = False
        jobs = list(filter(self._report, jobs))
        if is_due:
            self._plan_next_poll(is_quiet=bool(before) and before == _submissions(jobs))
        _show_to_monitors(jobs)
        if jobs and (why := self._slurm.out_of_patience(submissions)):
            _note_failure(why, kind="out of patience")
            raise WorkflowError(f"{why}. Jobs in the queue go on, and the same command continues.")
        return jobs

    def _plan_next_poll(self, is_quiet: bool) -> None:
        first = self._settings.init_seconds_before_status_checks
        longer = min(BACK_OFF * self._interval, LONGEST_INTERVAL * first)
        self._interval = longer if is_quiet else first
        self._next_poll = time.monotonic() + self._interval

    def _follow_advice(self, jobs: list[_Followed]) -> list[_Followed]:
        """Return the jobs that are still going."""
        ended = set()
        for policy in POLICIES:
            if own := [followed for followed in jobs if followed.policy is policy]:
                advice = policy.advise([followed.pending() for followed in own])
                pairs = zip(own, advice, strict=True)
                ended |= {followed for followed, what in pairs if not self._follow(followed, what)}
        return [followed for followed in jobs if followed not in ended]

    def _follow(self, followed: _Followed, advice: Advice) -> bool:
        """Do as a job's policy says, and return whether the job is still going."""
        submission = followed.submission
        match advice:
            case Submit():
                return self._prepare(followed, advice)
            case Done(why):
                if not followed.has_run:
                    pack = os.path.basename(followed.job.output[0])
                    self.logger.warning(
                        f"Job {followed.job.jobid} ({pack}) is not submitted: {why}."
                    )
                self.report_job_success(followed.info)
                return False
            case Withdraw(why) if submission and submission.id:
                if not submission.withdrawn:
                    self.logger.info(f"Cancelling Slurm job {submission.id} if queued: {why}.")
                self._slurm.withdraw(submission)
            case Withdraw() if submission and not submission.in_doubt:
                followed.submission = None
        return True

    def _report(self, followed: _Followed) -> bool:
        """Let Snakemake know what is new about a job, and return whether it is still going."""
        info, submission = followed.info, followed.submission
        if submission is None:
            return True
        log = followed.logs / f"{submission.id}.log"
        size = f" It asks for {submission.nodes} nodes." if submission.nodes > 1 else ""
        if submission.id and not info.external_jobid:
            info.external_jobid = submission.id
            self.logger.info(
                f"Job {info.job.jobid} has been submitted with SLURM jobid {submission.id} "
                f"(log: {log}).{size}"
            )
        if submission.refusal:
            message = f"Slurm refused the job: {submission.refusal}\n{submission.sbatch}\n"
            if size:
                message += f"{size.lstrip()} The top of the profile sets the most.\n"
            self._refuse(followed, message, kind=submission.refusal)
            return False
        if not submission.ended:
            return True
        followed.submission, followed.has_run = None, True
        if submission.withdrawn and submission.ended.state == "CANCELLED":
            return True
        return self._report_end(followed, submission, log)

    def _report_end(self, followed: _Followed, submission: Submission, log: Path) -> bool:
        assert submission.ended and submission.id
        policy, ended = followed.policy, submission.ended
        failed = ended.state != COMPLETED
        # With no node to name, Slurm says "None assigned". Of several it does not say which.
        if ended.state == "NODE_FAIL" and re.fullmatch(r"[\w.-]+", ended.nodes):
            internals.excluded_nodes(self).add(ended.nodes)
        ending = "ended with none of its files finished"
        if failed:
            ending = submission.ending(
                bool(policy and policy.takeover.ran_out_of_time(submission.id))
            )
        message = f"Slurm job {submission.id} ({submission.name}) {ending}. "
        if last_log_line := followed.last_log_line():
            message += f"Its log ends: {last_log_line}\n"
        if policy and not policy.costs_a_retry(str(followed.job.output[0]), failed):
            if failed:
                self.logger.warning(message.strip())
            return True
        if failed or policy:
            _note_failure(message, kind=ending)
            self.report_job_error(followed.info, msg=message, aux_logs=[str(log)])
        else:
            self.report_job_success(followed.info)
        return False

    async def sleep(self) -> None:
        self._woken.wait(max(0.0, self._next_poll - time.monotonic()))
        self._woken.clear()

    def shutdown(self) -> None:
        self.wait = False
        self._woken.set()
        super().shutdown()

    def cancel(self) -> None:
        # The list of jobs is whole only once the polling thread has ended.
        self.shutdown()
        self.cancel_jobs(self.active_jobs)

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        self._slurm.cancel(_submissions([info.aux["followed"] for info in active_jobs]))
