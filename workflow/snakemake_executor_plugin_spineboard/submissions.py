"""Get each job into Slurm once, and follow it to its end, whether or not Slurm answers."""

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from snakemake_executor_plugin_spineboard import clients
from snakemake_executor_plugin_spineboard.clients import JobState, Outage, QueueFull, Refusal

# A job that neither the queue nor accounting knows at this many polls in a row is lost.
POLLS_TO_LOSE = 3
# A busy Slurm may act on a request after its client has given up, so one look is not enough.
POLLS_TO_DOUBT = 2
# Accounting that missed a job's end calls it running for ever, so the queue is asked this often.
POLLS_TO_AUDIT = 10
COMPLETED = "COMPLETED"
_ENDINGS = {
    "TIMEOUT": "reached its time limit",
    "PREEMPTED": "was preempted",
    "CANCELLED": "was cancelled",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "lost its node",
    "OUT_OF_MEMORY": "ran out of memory",
    "DEADLINE": "could not start before its --deadline",
    "REVOKED": "was revoked",
    "SPECIAL_EXIT": "failed",
    "FAILED": "failed",
    "LOST": "is known to neither squeue nor sacct",
}
# What a job says when it stops by itself. SIGURG is the warning that the profiles ask for.
_OUT_OF_TIME = re.compile("time limit|SIGURG")


def _has_ended(job: JobState) -> bool:
    return job.state == COMPLETED or job.state in _ENDINGS


@dataclass(eq=False)
class Submission:
    """One submission of a job. Slurm is asked for it by its name, which no other has."""

    name: str
    sbatch: str
    script: str
    id: str | None = None
    # An sbatch got no answer, so the job may be in the queue.
    in_doubt: bool = False
    polls_unseen: int = 0
    nodes: int = 1
    # When it was first seen running, by the monotonic clock.
    began: float | None = None
    withdrawn: bool = False
    ended: JobState | None = None
    refusal: str | None = None

    def ending(self, last_words: str) -> str:
        """Say how the job ended. Slurm calls it FAILED if it stopped itself, for any reason."""
        assert self.ended
        if self.ended.preempted:
            return _ENDINGS["PREEMPTED"]
        if self.ended.state == "FAILED" and _OUT_OF_TIME.search(last_words):
            return "stopped ahead of its time limit"
        return _ENDINGS[self.ended.state]


class Slurm:
    """The controller's dealings with Slurm. `send` and `poll` update the submissions."""

    def __init__(self, logger: Any, patience_seconds: float, use_accounting: bool) -> None:
        self._logger, self._patience = logger, patience_seconds
        self._use_accounting, self._polls = use_accounting, 0
        # The flag that reaches other clusters, once a job is sent to one.
        self.elsewhere: list[str] = []
        # What is being waited for: since when, and Slurm's latest reason.
        self._waits: dict[str, tuple[float, str]] = {}

    def _wait(self, what: str, reason: object) -> None:
        if what not in self._waits:
            self._logger.warning(f"Waiting for {what}, which costs no retry: {reason}")
        self._waits[what] = self._waits.get(what, (time.monotonic(),))[0], str(reason)

    def _resume(self, what: str) -> None:
        if self._waits.pop(what, None):
            self._logger.info(f"No longer waiting for {what}.")

    def out_of_patience(self, submissions: Sequence[Submission]) -> str | None:
        """Say why the run should stop, if it has waited too long with no job that Slurm shows."""
        # Jobs in the queue are progress, and will make room for others.
        if any(s.id for s in submissions) and "an answer about jobs" not in self._waits:
            self._waits = {what: (time.monotonic(), why) for what, (_, why) in self._waits.items()}
        for what, (since, reason) in self._waits.items():
            if (waited := time.monotonic() - since) > self._patience:
                return f"Gave up waiting for {what} after {waited / 60:.0f} minutes: {reason}"
        return None

    def send(self, submissions: Sequence[Submission]) -> None:
        """Submit those that are surely not in the queue, until one meets an outage."""
        full: set[str] = set()
        for submission in submissions:
            if submission.id or submission.in_doubt:
                continue
            # A limit holds for one account and QOS, so other jobs may still get in.
            kind = " ".join(re.findall(r" (?:-A |-p |--qos=)\S+", submission.sbatch))
            if kind in full:
                continue
            try:
                submission.id = clients.submit(submission.sbatch, submission.script)
            except Outage as reason:
                submission.in_doubt, submission.polls_unseen = True, 0
                self._wait("sbatch", reason)
                return
            except QueueFull as reason:
                full.add(kind)
                self._wait("room in the queue", reason)
            except Refusal as reason:
                submission.refusal = str(reason)
            self._resume("sbatch")
        if submissions and not full:
            self._resume("room in the queue")

    def _look(self, sent: Sequence[Submission]) -> tuple[dict[str, dict[str, JobState]], bool]:
        """Return the jobs by name and id, and whether a job that is absent is surely unknown."""
        found: dict[str, dict[str, JobState]] = {submission.name: {} for submission in sent}
        outages: list[Outage] = []
        try:
            for seen in clients.accounting(list(found)) if self._use_accounting else ():
                found.get(seen.name, {})[seen.id] = seen
        except Outage as reason:
            outages.append(reason)
        # NERSC prefers sacct. The queue is asked only where it may know better.
        self._polls += 1
        unsure = [
            submission.name
            for submission in sent
            if submission.polls_unseen
            or not self._polls % POLLS_TO_AUDIT
            or not (jobs := found[submission.name])
            or any(job.state in _ENDINGS for job in jobs.values())
        ]
        try:
            queued = clients.queue(unsure, ["--me", *self.elsewhere])
        except Outage as reason:
            outages.append(reason)
        else:
            for name in unsure:
                found[name] = {id: job for id, job in found[name].items() if _has_ended(job)}
            for seen in queued:
                found.get(seen.name, {})[seen.id] = seen
        if outages and not all(found.values()):
            self._wait("an answer about jobs", outages[-1])
        else:
            self._resume("an answer about jobs")
        return found, not outages

    def poll(self, submissions: Sequence[Submission]) -> None:
        """Learn which submissions have ended, and which of those in doubt went through."""
        sent = [submission for submission in submissions if submission.id or submission.in_doubt]
        found, sure = self._look(sent)
        for submission in sent:
            jobs = found[submission.name]
            if jobs and submission.in_doubt:
                # Slurm keeps a request that it turned down as a failed job of the same name.
                first = min(jobs.values(), key=lambda job: (job.state in _ENDINGS, int(job.id)))
                submission.id, submission.in_doubt = first.id, False
                self._resume("sbatch")
            if seen := jobs.pop(submission.id or "", None):
                submission.polls_unseen = 0
                if _has_ended(seen):
                    submission.ended = seen
                elif seen.state != "PENDING" and submission.began is None:
                    submission.began, submission.withdrawn = time.monotonic(), False
            elif sure:
                submission.polls_unseen += 1
                if submission.in_doubt:
                    submission.in_doubt = submission.polls_unseen < POLLS_TO_DOUBT
                elif submission.id and submission.polls_unseen >= POLLS_TO_LOSE:
                    submission.ended = JobState(submission.id, submission.name, "LOST", "")
            # A request that was given up for lost has been served after all.
            if twins := [id for id, job in jobs.items() if job.state in ("PENDING", "RUNNING")]:
                with contextlib.suppress(Outage, Refusal):
                    clients.cancel([*self.elsewhere, *twins])

    def withdraw(self, submission: Submission) -> None:
        """Cancel a job unless it has started. If Slurm does not answer, it stays."""
        assert submission.id
        submission.withdrawn = True
        with contextlib.suppress(Outage, Refusal):
            clients.cancel([*self.elsewhere, "--state=PENDING", submission.id])

    def cancel(self, submissions: Sequence[Submission]) -> None:
        """Cancel whatever is, or may be, in the queue."""
        ids = [submission.id for submission in submissions if submission.id]
        requests = [[f"--name={s.name}"] for s in submissions if s.in_doubt]
        try:
            for request in filter(None, [ids, *requests]):
                clients.cancel([*self.elsewhere, *request])
        except (Outage, Refusal) as reason:
            self._logger.warning(f"Could not cancel this run's jobs ({reason}). Use scancel.")
