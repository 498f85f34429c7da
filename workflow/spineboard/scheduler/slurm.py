"""The one Slurm client: all that submits a job, asks about one or cancels one.

The functions run Slurm's commands, and tell an outage from an answer. `Submitter` outlasts outages.
"""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from logging import Logger
from typing import NamedTuple

# A client that hangs counts as an outage.
CLIENT_SECONDS = 120
# Linux takes no argument above 128 kB.
_NAMES_AT_ONCE = 500
_OUTAGE = re.compile(
    r"timed out|unable to contact|connection (refused|reset|failure)|(send|receive) failure"
    r"|zero bytes were transmitted|standby mode|temporarily|try again|not connected|broken pipe"
    r"|no route to host|is unreachable|unexpected message|insane message|authentication error"
    r"|talking to the database|connect to database|persistent connection|submissions disabled"
    r"|presently disabled|inactive or drain|I/O error writing script",
    re.IGNORECASE,
)
# Slurm's text beside these is the same for a wall time that no waiting would cure.
_SUBMIT_LIMIT = re.compile(r"(Max|Grp)SubmitJob")


class Outage(Exception):
    """Slurm did not answer. What was asked may have been done all the same."""


class QueueFull(Exception):
    """A limit on the number of submitted jobs is reached."""


class Refusal(Exception):
    """Slurm said no, and would say so again."""


class JobState(NamedTuple):
    """What Slurm says of a job."""

    id: str
    name: str
    state: str
    nodes: str
    # Only the queue knows this of a job that ended itself in its grace time.
    preempted: bool = False


def _run(argv: Sequence[str], script: str = "", seconds: float | None = None) -> str:
    """Return what a client prints, or raise one of the three errors with its reason."""
    # The user's defaults could hide a job, or change how it is shown.
    own = ("SQUEUE_", "SCANCEL_", "SLURM_TIME_FORMAT")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    seconds = seconds or CLIENT_SECONDS
    try:
        done = subprocess.run(
            argv,
            input=script,
            env=env,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise Outage(f"no answer in {seconds} s") from None
    except FileNotFoundError:
        raise Refusal(f"{argv[0]} is not on PATH") from None
    except OSError as error:
        raise Outage(str(error)) from None
    if done.returncode == 0:
        return done.stdout
    reason = " ".join(done.stderr.split()) or f"exit status {done.returncode}"
    if _SUBMIT_LIMIT.search(reason):
        raise QueueFull(reason)
    if done.returncode < 0 or _OUTAGE.search(reason):
        raise Outage(reason)
    raise Refusal(reason)


def submit(sbatch: str, script: str) -> str:
    """Return the new job's id."""
    answer = _run(["sh", "-c", f"exec {sbatch}"], script)
    # A site's filter may print lines of its own.
    ids: list[str] = re.findall(r"(?m)^(\d+)(?:;\S+)?$", answer)
    if len(ids) != 1:
        raise Outage(f"its answer names no job: {answer.strip()!r}")
    return ids[0]


def _ask(
    argv: list[str], names: Sequence[str], columns: int, seconds: float | None = None
) -> list[list[str]]:
    lines = []
    for start in range(0, len(names), _NAMES_AT_ONCE):
        some = ",".join(names[start : start + _NAMES_AT_ONCE])
        lines += _run([*argv, "--name", some], seconds=seconds).split("\n")
    rows = [[cell.strip() for cell in line.split("|")] for line in lines]
    return [row for row in rows if len(row) == columns and row[0].isdecimal()]


def accounting(names: Sequence[str]) -> list[JobState]:
    """Ask sacct about the jobs of these names. A site without it knows of none."""
    argv = ["sacct", "-X", "--parsable2", "--noheader", "--clusters=all", "--starttime=now-2days"]
    try:
        rows = _ask([*argv, "--format=JobIDRaw,JobName,State,NodeList"], names, 4)
    except Refusal:
        return []
    # As in "CANCELLED by 123".
    return [JobState(id, name, state.partition(" ")[0], nodes) for id, name, state, nodes in rows]


def queue(
    names: Sequence[str], scope: Sequence[str], seconds: float | None = None
) -> list[JobState]:
    """Ask squeue, which forgets a job some minutes after its end. `scope` is more flags."""
    argv = ["squeue", "--all", "--noheader", "--states=all", *scope]
    argv.append("--Format=JobID:|,Name:|,State:|,NodeList:|,PreemptTime:")
    try:
        rows = _ask(argv, names, 5, seconds)
    except Refusal as error:
        raise Outage(str(error)) from None
    return [
        JobState(id, name, state, nodes, at[:1].isdigit()) for id, name, state, nodes, at in rows
    ]


def cancel(words: Sequence[str], seconds: float | None = None) -> None:
    """Run scancel with these flags and ids."""
    _run(["scancel", *words], seconds=seconds)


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

    def ending(self, out_of_time: bool) -> str:
        """Say how the job ended. Slurm calls it FAILED if it stopped itself, for any reason."""
        assert self.ended
        if self.ended.preempted:
            return _ENDINGS["PREEMPTED"]
        if self.ended.state == "FAILED" and out_of_time:
            return "stopped ahead of its time limit"
        return _ENDINGS[self.ended.state]


class Submitter:
    """Gets each job into Slurm once, and follows it to its end, whether or not Slurm answers.

    `send` and `poll` update the submissions that they are given.
    """

    def __init__(self, logger: Logger, patience_seconds: float, use_accounting: bool) -> None:
        self._logger, self._patience = logger, patience_seconds
        self._use_accounting, self._polls = use_accounting, 0
        # The flag that reaches other clusters, once a job is sent to one.
        self.elsewhere: list[str] = []
        # What is being waited for: since when, and Slurm's latest reason.
        self._waits: dict[str, tuple[float, str]] = {}

    def _note_wait(self, what: str, reason: object) -> None:
        if what not in self._waits:
            self._logger.warning(f"Waiting for {what}, which costs no retry: {reason}")
        self._waits[what] = self._waits.get(what, (time.monotonic(),))[0], str(reason)

    def _end_wait(self, what: str) -> None:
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
                submission.id = submit(submission.sbatch, submission.script)
            except Outage as reason:
                submission.in_doubt, submission.polls_unseen = True, 0
                self._note_wait("sbatch", reason)
                return
            except QueueFull as reason:
                full.add(kind)
                self._note_wait("room in the queue", reason)
            except Refusal as reason:
                submission.refusal = str(reason)
            self._end_wait("sbatch")
        if submissions and not full:
            self._end_wait("room in the queue")

    def _look(self, sent: Sequence[Submission]) -> tuple[dict[str, dict[str, JobState]], bool]:
        """Return the jobs by name and id, and whether a job that is absent is surely unknown."""
        by_name: dict[str, dict[str, JobState]] = {submission.name: {} for submission in sent}
        outages: list[Outage] = []
        try:
            if self._use_accounting:
                for job in accounting(list(by_name)):
                    by_name.get(job.name, {})[job.id] = job
        except Outage as reason:
            outages.append(reason)
        # NERSC prefers sacct. The queue is asked only where it may know better.
        self._polls += 1
        unsure = [
            submission.name
            for submission in sent
            if submission.polls_unseen
            or not self._polls % POLLS_TO_AUDIT
            or not (jobs := by_name[submission.name])
            or any(job.state in _ENDINGS for job in jobs.values())
        ]
        try:
            queued = queue(unsure, ["--me", *self.elsewhere])
        except Outage as reason:
            outages.append(reason)
        else:
            for name in unsure:
                by_name[name] = {id: job for id, job in by_name[name].items() if _has_ended(job)}
            for job in queued:
                by_name.get(job.name, {})[job.id] = job
        if outages and not all(by_name.values()):
            self._note_wait("an answer about jobs", outages[-1])
        else:
            self._end_wait("an answer about jobs")
        return by_name, not outages

    def poll(self, submissions: Sequence[Submission]) -> None:
        """Learn which submissions have ended, and which of those in doubt went through."""
        sent = [submission for submission in submissions if submission.id or submission.in_doubt]
        by_name, sure = self._look(sent)
        for submission in sent:
            jobs = by_name[submission.name]
            if jobs and submission.in_doubt:
                # Slurm keeps a request that it turned down as a failed job of the same name.
                first = min(jobs.values(), key=lambda job: (job.state in _ENDINGS, int(job.id)))
                submission.id, submission.in_doubt = first.id, False
                self._end_wait("sbatch")
            if job := jobs.pop(submission.id or "", None):
                submission.polls_unseen = 0
                if _has_ended(job):
                    submission.ended = job
                elif job.state != "PENDING" and submission.began is None:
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
                    cancel([*self.elsewhere, *twins])

    def withdraw(self, submission: Submission) -> None:
        """Cancel a job unless it has started. If Slurm does not answer, it stays."""
        assert submission.id
        submission.withdrawn = True
        with contextlib.suppress(Outage, Refusal):
            cancel([*self.elsewhere, "--state=PENDING", submission.id])

    def cancel(self, submissions: Sequence[Submission]) -> None:
        """Cancel whatever is, or may be, in the queue."""
        ids = [submission.id for submission in submissions if submission.id]
        requests = [[f"--name={s.name}"] for s in submissions if s.in_doubt]
        try:
            for request in filter(None, [ids, *requests]):
                cancel([*self.elsewhere, *request])
        except (Outage, Refusal) as reason:
            self._logger.warning(f"Could not cancel this run's jobs ({reason}). Use scancel.")
