"""The executor. Resources become sbatch's flags as in the official one, and the rest is ours.

The official one takes a failed sbatch for a failed job, loses its jobs when a status query
fails, and waits for ever on a job that was cancelled, preempted or forgotten.
"""

import os
import re
import secrets
import shlex
import threading
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as official
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import get_job_wildcards, set_gres_string
from snakemake_executor_plugin_slurm.validation import validate_slurm_extra
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from snakemake_executor_plugin_spineboard import script
from snakemake_executor_plugin_spineboard.advice import (
    ADVISERS,
    WATCHERS,
    Advice,
    Done,
    PendingJob,
    Queued,
    SlurmJob,
    Submit,
    Withdraw,
)
from snakemake_executor_plugin_spineboard.settings import PATIENCE_MINUTES
from snakemake_executor_plugin_spineboard.submissions import COMPLETED, Slurm, Submission

# While no job ends, the time between polls grows by this factor, up to this many first intervals.
BACK_OFF, LONGEST_INTERVAL = 1.5, 6
_LONGEST_NAME_PART = 40
_TAIL_BYTES = 1000


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", text)[:_LONGEST_NAME_PART]


def _log_stamp(job: Any) -> tuple[int, int] | None:
    try:
        found = os.stat(job.log[0])
    except (OSError, IndexError):
        return None
    return found.st_ino, found.st_mtime_ns


def _last_words(job: Any, before: tuple[int, int] | None) -> str:
    """Return the last line of the job's own log, unless an earlier submission left it."""
    if _log_stamp(job) == before:
        return ""
    try:
        with open(job.log[0], "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            line = log.read().decode(errors="replace").splitlines()[-1]
    except (OSError, IndexError):
        return ""
    return "".join(filter(str.isprintable, line))


def _submissions(jobs: list[Any]) -> list[Submission]:
    return [info.aux["submission"] for info in jobs if info.aux["submission"]]


def _case(info: Any) -> PendingJob:
    queued = None
    if submission := info.aux["submission"]:
        seconds = submission.began and time.monotonic() - submission.began
        queued = Queued(submission.id, submission.nodes, seconds)
    return PendingJob(str(info.job.output[0]), dict(info.job.resources.items()), queued)


def _show(jobs: list[Any]) -> None:
    standing = [
        SlurmJob(sent.id, sent.name, info.job.name, sent.nodes, sent.began is not None)
        for info in jobs
        if (sent := info.aux["submission"]) and sent.id
    ]
    for watcher in WATCHERS:
        watcher.sees(standing)


def _tell_of_failure(why: str, turned_down: bool = False) -> None:
    for watcher in WATCHERS:
        watcher.failed(why, turned_down)


class Executor(official.Executor):  # type: ignore[misc]
    """Only the polling thread talks to Slurm, so an outage never holds up the scheduler."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class starts the polling thread before its `__post_init__`.
        self._settings = settings = workflow.executor_settings
        patience = getattr(settings, "patience_minutes", PATIENCE_MINUTES)
        self._slurm = Slurm(logger, 60 * patience, settings.status_command != "squeue")
        self._interval: float = settings.init_seconds_before_status_checks
        self._next_poll = time.monotonic() + self._interval
        self._woken = threading.Event()
        super().__init__(workflow, logger)

    def __post_init__(self, test_mode: bool = False) -> None:
        super().__post_init__(test_mode)
        # This and `_failed_nodes` are the base class's, which is why its version is pinned.
        # NERSC picks the partition from the QOS, and elsewhere Slurm knows its own default.
        self._fallback_partition = ""
        # Both need all of a run's jobs to have one name.
        if self.array_jobs or self._settings.efficiency_report:
            self.logger.warning("This executor makes no job arrays and no efficiency report.")
            self._settings.efficiency_report = False

    def additional_general_args(self) -> str:
        return ""

    def get_python_executable(self) -> str:
        return shlex.quote(super().get_python_executable())

    def _name(self, job: Any) -> str:
        """As in `run7.infer-0003.9f2c1a`: the folder, the rule with its wildcards, and a token."""
        what = "-".join(filter(None, (job.name, get_job_wildcards(job))))
        parts = (self._settings.jobname_prefix, Path.cwd().name, what, secrets.token_hex(3))
        return ".".join(_plain(part) for part in parts if part)

    def _sbatch(self, job: Any, name: str, logs: Path, order: Submit) -> str:
        validate_slurm_extra(job)
        # sbatch is the judge of the account. Asking sacctmgr first would fail in an outage.
        account = re.split(r"[,\s]+", str(job.resources.get("slurm_account") or "").strip())[0]
        values = {
            "run_uuid": name,
            "slurm_logfile": f"{str(logs).replace('%', '%%')}/%j.log",
            "comment_str": f"rule_{job.name}",
            "account": f"-A {shlex.quote(account)}" if account else "",
            "partition": self.get_partition_arg(job),
            "workdir": self.workflow.workdir_init,
        }
        self._failed_nodes.update(filter(None, job.resources.get("bad_nodes", "").split(",")))
        avoided = filter(None, [job.resources.get("avoided_node"), *order.exclude])
        excluded = set(map(shlex.quote, self._failed_nodes.union(avoided)))
        command = get_submit_command(job, values, self._settings, excluded)
        gres = set_gres_string(job)
        if (nodes := order.nodes) == 1:
            return f"{command}{gres}"
        # The rule's resources are those of one node, and of two like flags the later counts.
        command = command.replace(" --nodes=1 ", " ", 1)
        each = gres.replace(" --gpus=", " --gpus-per-node=")
        return f"{command} --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 --no-kill{each}"

    def run_jobs(self, jobs: list[Any]) -> None:
        for job in jobs:
            self.run_job_pre(job)
            self.run_job(job)
        self._woken.set()

    def run_job(self, job: Any) -> None:
        """Hand the job to the polling thread, which submits it."""
        output = str(job.output[0]) if job.output else ""
        adviser = next((each for each in ADVISERS if each.owns(output)), None)
        info = SubmittedJobInfo(job, aux={"adviser": adviser, "submission": None, "ran": False})
        if not adviser and (why := job.resources.get("nothing_to_do")):
            for path in map(Path, job.output):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            self._succeed(info, why)
        elif adviser or self._prepare(info, Submit(1, ())):
            self.report_job_submission(info)

    def _prepare(self, info: Any, order: Submit) -> bool:
        """Give the job a new submission, or else fail it and return False."""
        job = info.job
        kind = "group" if job.is_group() else "rule"
        logs = self.slurm_logdir / f"{kind}_{job.name}" / _plain(get_job_wildcards(job))
        name = self._name(job)
        try:
            logs.mkdir(parents=True, exist_ok=True)
            text = script.write(job, self.format_job_exec(job), logs, order.nodes)
            submission = Submission(name, self._sbatch(job, name, logs, order), text)
            submission.nodes = order.nodes
            # Any controller removes empty log folders as it ends, and a job needs its own.
            with (logs / "sbatch.log").open("a", errors="surrogateescape") as record:
                record.write(f"{submission.sbatch}\n")
        except (WorkflowError, OSError) as error:
            self._refuse(info, f"The job cannot be submitted: {error} ")
            return False
        if " --clusters " in submission.sbatch:
            self._slurm.elsewhere = ["--clusters=all"]
        info.external_jobid = None
        info.aux |= {"submission": submission, "logs": logs, "stamp": _log_stamp(job), "new": True}
        return True

    def _succeed(self, info: Any, why_idle: str) -> None:
        if not info.aux["ran"]:
            self.logger.warning(f"Job {info.job.jobid} is not submitted: {why_idle}.")
        self.report_job_success(info)

    def _refuse(self, info: Any, message: str) -> None:
        # Every retry would be refused alike.
        info.job.attempt = info.job.restart_times + 1
        _tell_of_failure(message, turned_down=True)
        self.report_job_error(info, msg=message)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        due = time.monotonic() >= self._next_poll
        before = _submissions(active_jobs)
        if due:
            self._slurm.poll(before)
        going = [info for info in active_jobs if self._report(info)]
        for adviser in ADVISERS if self.wait else ():
            own = [info for info in going if info.aux["adviser"] is adviser]
            advice = zip(own, adviser.advise(list(map(_case, own))) if own else (), strict=True)
            over = {id(info) for info, each in advice if not self._follow(info, each)}
            going = [info for info in going if id(info) not in over]
        submissions = _submissions(going)
        new = _submissions([info for info in going if info.aux.pop("new", False)])
        # While one is in doubt Slurm is likely down, and more requests would not help it.
        if self.wait and not any(submission.in_doubt for submission in submissions):
            self._slurm.send(submissions if due else new)
        going = [info for info in going if self._report(info)]
        if due:
            first = self._settings.init_seconds_before_status_checks
            longer = min(BACK_OFF * self._interval, LONGEST_INTERVAL * first)
            self._interval = longer if before and before == _submissions(going) else first
            self._next_poll = time.monotonic() + self._interval
        _show(going)
        if going and (why := self._slurm.out_of_patience(submissions)):
            _tell_of_failure(why)
            raise WorkflowError(f"{why}. Jobs in the queue go on, and the same command continues.")
        for info in going:
            yield info

    def _follow(self, info: Any, advice: Advice) -> bool:
        """Do as a job's adviser says, and return whether the job is still going."""
        submission = info.aux["submission"]
        if isinstance(advice, Submit):
            return self._prepare(info, advice)
        if isinstance(advice, Done):
            self._succeed(info, advice.why)
            return False
        if isinstance(advice, Withdraw) and submission.id:
            if not submission.withdrawn:
                self.logger.info(f"Cancelling Slurm job {submission.id} if queued: {advice.why}.")
            self._slurm.withdraw(submission)
        elif isinstance(advice, Withdraw) and not submission.in_doubt:
            info.aux["submission"] = None
        return True

    def _report(self, info: Any) -> bool:
        """Tell Snakemake what is new about a job, and return whether it is still going."""
        submission: Submission | None = info.aux["submission"]
        if submission is None:
            return True
        log = info.aux["logs"] / f"{submission.id}.log"
        size = f" It asks for {submission.nodes} nodes." if submission.nodes > 1 else ""
        if submission.id and not info.external_jobid:
            info.external_jobid = submission.id
            self.logger.info(
                f"Job {info.job.jobid} has been submitted with SLURM jobid {submission.id} "
                f"(log: {log}).{size}"
            )
        if submission.refusal:
            hint = size and f"{size} The top of the profile sets the most.\n".lstrip()
            said = f"Slurm refused the job: {submission.refusal}\n{submission.sbatch}\n{hint}"
            self._refuse(info, said)
            return False
        if not submission.ended:
            return True
        info.aux |= {"submission": None, "ran": True}
        if submission.withdrawn and submission.ended.state == "CANCELLED":
            return True
        return self._report_end(info, submission, log)

    def _report_end(self, info: Any, submission: Submission, log: Path) -> bool:
        assert submission.ended
        adviser, failed = info.aux["adviser"], submission.ended.state != COMPLETED
        # With no node to name, Slurm says "None assigned". Of several it does not say which.
        if submission.ended.state == "NODE_FAIL" and re.fullmatch(
            r"[\w.-]+", submission.ended.nodes
        ):
            self._failed_nodes.add(submission.ended.nodes)
        said = _last_words(info.job, info.aux["stamp"])
        ending = submission.ending(said) if failed else "ended with none of its files finished"
        message = f"Slurm job {submission.id} ({submission.name}) {ending}. "
        if said:
            message += f"Its log ends: {said}\n"
        if adviser and not adviser.has_failed(str(info.job.output[0]), submission.id, failed):
            if failed:
                self.logger.warning(message.strip())
            return True
        if failed or adviser:
            _tell_of_failure(message)
            self.report_job_error(info, msg=message, aux_logs=[str(log)])
        else:
            self.report_job_success(info)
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
        self._slurm.cancel(_submissions(active_jobs))
