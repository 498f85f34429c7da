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

    def _sbatch(self, job: Any, name: str, logs: Path) -> str:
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
        avoided = filter(None, [job.resources.get("avoided_node")])
        excluded = set(map(shlex.quote, self._failed_nodes.union(avoided)))
        command = get_submit_command(job, values, self._settings, excluded)
        return f"{command}{set_gres_string(job)}"

    def run_jobs(self, jobs: list[Any]) -> None:
        for job in jobs:
            self.run_job_pre(job)
            self.run_job(job)
        self._woken.set()

    def run_job(self, job: Any) -> None:
        """Hand the job to the polling thread, which submits it."""
        if job.resources.get("nothing_to_do"):
            self._spare(job)
            return
        kind = "group" if job.is_group() else "rule"
        logs = self.slurm_logdir / f"{kind}_{job.name}" / _plain(get_job_wildcards(job))
        name = self._name(job)
        try:
            logs.mkdir(parents=True, exist_ok=True)
            text = script.write(job, self.format_job_exec(job), logs)
            submission = Submission(name, self._sbatch(job, name, logs), text)
            # Any controller removes empty log folders as it ends, and a job needs its own.
            with (logs / "sbatch.log").open("a", errors="surrogateescape") as record:
                record.write(f"{submission.sbatch}\n")
        except (WorkflowError, OSError) as error:
            self._refuse(SubmittedJobInfo(job), f"The job cannot be submitted: {error} ")
            return
        if " --clusters " in submission.sbatch:
            self._slurm.elsewhere = ["--clusters=all"]
        aux = {"submission": submission, "logs": logs, "stamp": _log_stamp(job), "new": True}
        self.report_job_submission(SubmittedJobInfo(job, aux=aux))

    def _spare(self, job: Any) -> None:
        """Leave empty outputs in place of a job whose rule has found that it would do nothing."""
        self.logger.warning(f"Job {job.jobid} is not submitted: {job.resources.nothing_to_do}.")
        for path in map(Path, job.output):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        self.report_job_success(SubmittedJobInfo(job))

    def _refuse(self, info: Any, message: str) -> None:
        # Every retry would be refused alike.
        info.job.attempt = info.job.restart_times + 1
        self.report_job_error(info, msg=message)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        submissions = [info.aux["submission"] for info in active_jobs]
        new = [info.aux["submission"] for info in active_jobs if info.aux.pop("new", False)]
        due = time.monotonic() >= self._next_poll
        if due:
            self._slurm.poll(submissions)
        # While one is in doubt Slurm is likely down, and more requests would not help it.
        if self.wait and not any(submission.in_doubt for submission in submissions):
            self._slurm.send(submissions if due else new)
        going = [info for info in active_jobs if self._report(info)]
        if due:
            first = self._settings.init_seconds_before_status_checks
            longer = min(BACK_OFF * self._interval, LONGEST_INTERVAL * first)
            self._interval = longer if going and len(going) == len(active_jobs) else first
            self._next_poll = time.monotonic() + self._interval
        if going and (why := self._slurm.out_of_patience(submissions)):
            raise WorkflowError(f"{why}. Jobs in the queue go on, and the same command continues.")
        for info in going:
            yield info

    def _report(self, info: Any) -> bool:
        """Tell Snakemake what is new about a job, and return whether it is still going."""
        submission: Submission = info.aux["submission"]
        log = info.aux["logs"] / f"{submission.id}.log"
        if submission.id and not info.external_jobid:
            info.external_jobid = submission.id
            self.logger.info(
                f"Job {info.job.jobid} has been submitted with SLURM jobid {submission.id} "
                f"(log: {log})."
            )
        if submission.refusal:
            self._refuse(
                info, f"Slurm refused the job: {submission.refusal}\n{submission.sbatch}\n"
            )
        elif not submission.ended:
            return True
        elif submission.ended.state == COMPLETED:
            self.report_job_success(info)
        else:
            # With no node to name, Slurm says "None assigned".
            if submission.ended.state == "NODE_FAIL" and re.fullmatch(
                r"\S+", submission.ended.nodes
            ):
                self._failed_nodes.add(submission.ended.nodes)
            said = _last_words(info.job, info.aux["stamp"])
            message = f"Slurm job {submission.id} ({submission.name}) {submission.ending(said)}. "
            if said:
                message += f"Its log ends: {said}\n"
            self.report_job_error(info, msg=message, aux_logs=[str(log)])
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
        self._slurm.cancel([info.aux["submission"] for info in active_jobs])
