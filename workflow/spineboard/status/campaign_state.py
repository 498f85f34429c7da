"""Whether a campaign is going, and if not why, and what to do next. It is pure."""

import textwrap
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, TypedDict

from spineboard.campaign.pause import Mark
from spineboard.campaign.suggest import Commands, Step, sentence
from spineboard.core import formatting
from spineboard.runs.record import ControllerRecord, RecordedRun
from spineboard.status.advice import Advice, needs_retry_failed
from spineboard.status.causes import Cause
from spineboard.status.counts import BrakedStage, Counts, exit_status, has_no_inputs
from spineboard.supervisor.holds import Wait

State = Literal["running", "queued", "paused", "stopped", "pilot", "finished"]
Controller = Literal["running", "paused", "none"]

_LONGEST = 200


class JobRow(TypedDict):
    """A job that is running or queued. `id` is Slurm's, and `seconds` its time so far."""

    id: str | None
    stage: str
    state: Literal["running", "queued"]
    nodes: int
    seconds: float | None


class StopReason(NamedTuple):
    """Why a campaign is not going: all of it as `text`, and the same as a `title` and `detail`."""

    text: str
    title: str
    detail: str


class CampaignState(NamedTuple):
    """The first line of `status`. It has `steps` if a person must act."""

    state: State
    summary: str
    steps: Sequence[Step] = ()
    because: StopReason | None = None

    @property
    def next(self) -> str | None:
        """The command that moves the campaign on. Any command before it is for a repair."""
        return next((step.command for step in reversed(self.steps) if step.command), None)

    @property
    def headline(self) -> str:
        """The summary, and then the steps."""
        return f"{self.summary} Next: {sentence(self.steps)}" if self.steps else self.summary


def _because(title: str, detail: str | None = None) -> StopReason:
    return StopReason(f"{title}: {detail}" if detail else title, title, detail or "")


def shortened(text: str) -> str:
    """Return as much of a reason as fits in the first line of `status`."""
    line = text.strip().partition("\n")[0].rstrip(".")
    return textwrap.shorten(line, _LONGEST, placeholder=" ..") or line[:_LONGEST]


def describe_hold(held: Cause | BrakedStage) -> str | None:
    """Say how long some files or a stage are held, if they are."""
    until = held["held_until"]
    return Wait(until, held["next_try"]).describe() if until else None


def finished(counts: Counts) -> CampaignState | None:
    """Describe a campaign that has nothing left to do."""
    if exit_status(counts):
        return None
    lost = counts["events"]["quarantined"]
    losses = f"{formatting.count(lost, 'event')} quarantined" if lost else "no event lost"
    if before := counts["inherited"]:
        earlier = f"{formatting.count(before, 'event')} lost before this campaign"
        losses = f"{losses}, and {earlier}" if lost else earlier
    return CampaignState(
        "finished", f"Finished: {formatting.count(counts['total'], 'file')}, {losses}."
    )


def paused(mark: Mark | None, jobs: Sequence[JobRow], commands: Commands) -> CampaignState:
    by = f" by {mark['user']} at {formatting.moment(mark['time'])}" if mark else ""
    ending = f", and {formatting.count(len(jobs), 'job')} still ending" if jobs else ""
    resume = Step(command=commands.spineboard("resume"))
    return CampaignState("paused", f"Paused{by}{ending}.", [resume], _because(f"paused{by}"))


def going(
    counts: Counts, jobs: Sequence[JobRow], steered: bool, left: float | None, commands: Commands
) -> CampaignState | None:
    """Describe a campaign that has a job, a running file or a controller."""
    running = [job for job in jobs if job["state"] == "running"]
    files, queued = counts["files"], len(jobs) - len(running)
    finished = files["complete"] + files["with_losses"]
    done = f"{finished:,} of {formatting.count(counts['total'], 'file')}"
    state: State = "running" if running or files["running"] else "queued"
    if state == "running":
        facts = [f"{done} finished"]
        if running:
            facts.append(formatting.count(len(running), "job"))
        if queued:
            facts.append(f"{queued:,} more queued")
        if left:
            facts.append(
                f"about {formatting.duration(left)} left{' on these nodes' if queued else ''}"
            )
    elif queued:
        facts = [f"{formatting.count(queued, 'job')} waiting for nodes", f"{done} finished"]
    elif steered:
        facts = ["the controller is preparing jobs", f"{done} finished"]
    else:
        return None
    line = f"{state.capitalize()}: {', '.join(facts)}."
    if failed := files["failed"]:
        line += f" {formatting.count(failed, 'file')} failed."
    if steered or not jobs or not commands.is_campaign:
        return CampaignState(state, line)
    run = Step(command=commands.snakemake())
    return CampaignState(state, f"{line} No controller is left to submit more.", [run])


def pilot(
    counts: Counts, runs: Sequence[RecordedRun], unfinished: Collection[str], commands: Commands
) -> CampaignState | None:
    """Describe a campaign whose last run was a pilot, if its files are finished."""
    names = runs[-1].record.get("sample") if runs else None
    if not names or any(name in unfinished for name in names):
        return None
    redo = {"on_change": "redo"} if counts["stale"] else {}
    rest, failed = commands.snakemake(sample=None, only=None, **redo), counts["files"]["failed"]
    compare = commands.compare_with_reused()
    steps = [Step("see what changed with ", compare)] if compare else []
    return CampaignState(
        "pilot",
        f"Pilot done: {formatting.count(len(names), 'file')}. "
        f"The campaign has {len(unfinished):,} of {counts['total']:,} left"
        + (f", of which {failed:,} failed in other runs." if failed else "."),
        [*steps, Step("run the rest with ", rest)],
    )


def _how_the_run_ended(last: ControllerRecord | None, counts: Counts) -> StopReason | None:
    """Return why the last run ended, where that says more than the files do."""
    if last:
        match last["outcome"]:
            case None:
                return _because(f"its controller on {last['node']} was killed")
            case "refused":
                when = formatting.moment(last["began"])
                return _because(f"it refused to start at {when}", last["why"])
            case "interrupted":
                return _because("its controller was interrupted")
            case "paused":
                return _because("it was paused, and has not been started since it was resumed")
        if last["brake"]:
            return _because("the brake tripped", last["brake"])
    if counts["brakes"]:
        return _because("the brake tripped", counts["brakes"][0]["why"])
    return None


def _why_work_is_left(last: ControllerRecord | None, counts: Counts) -> StopReason:
    """Explain a stop for which neither a file nor the end of a run is to blame."""
    waiting = counts["files"]["waiting"]
    files = formatting.count(waiting, "file")
    if last and last["why"]:
        return _because("a job failed", last["why"])
    if waiting and counts["of_which"]["unchecked"] == waiting:
        return _because(f"{files} with outputs or inputs that no run has read yet")
    if last and not last["whole"]:
        return _because("the last run was for only some of the files or stages")
    if last or counts["causes"] or waiting < counts["total"]:
        return _because(f"{files} left, and no controller")
    return _because("it has not been started")


def _why_stale(counts: Counts, refused: bool) -> StopReason:
    title = f"{formatting.count(counts['of_which']['stale'], 'file')} stale"
    if refused:
        title = f"it refused to start, with {title}"
    if len({row["why"] for row in counts["stale"]}) > 1:
        title += ", among other reasons"
    return _because(title, counts["stale"][0]["why"])


def _stopped(because: StopReason, *steps: Step) -> CampaignState:
    return CampaignState("stopped", f"Stopped: {shortened(because.text)}.", steps, because)


def _stopped_by_failures(
    counts: Counts, failures: list[Advice], run_ended: StopReason | None, commands: Commands
) -> CampaignState:
    """Describe a stop by its worst cause: that which tripped the brake, or else the largest."""
    brake = counts["brakes"][0] if counts["brakes"] else None
    worst, steps = failures[0]
    for cause, its_steps in failures:
        if brake and all(cause[key] == brake[key] for key in ("stage", "held_until")):
            worst, steps = cause, its_steps
            break
    held_back = sum(cause["count"] for cause, _ in failures if cause["state"] == "waiting")
    example = f"{worst['cause']}: {worst['headline'].rstrip('.')}"
    if not run_ended and len(failures) > 1:
        example = f"{worst['count']:,} for {example}"
    failed = formatting.count(counts["files"]["failed"] + held_back, "file")
    text, title, detail = run_ended or _because(f"{failed} failed")
    because = StopReason(
        f"{text} ({example})", title, f"{detail} ({example})" if detail else example
    )

    if worst["command"] and counts["files"]["waiting"] > held_back:
        # The files that were never started are to run too.
        retries = brake or needs_retry_failed(worst)
        command = commands.snakemake(retry_failed="true") if retries else commands.snakemake()
        steps = [
            step._replace(command=command) if step.command == worst["command"] else step
            for step in steps
        ]
    state = _stopped(because, *steps)
    held = describe_hold(brake or worst)
    return state._replace(summary=f"{state.summary} Held {held}.") if held else state


def stopped(
    counts: Counts, runs: Sequence[RecordedRun], advice: Sequence[Advice], commands: Commands
) -> CampaignState:
    """Describe a campaign that is unfinished, with nothing going on."""
    last, run = runs[-1].record if runs else None, Step(command=commands.snakemake())
    run_ended, outcome = _how_the_run_ended(last, counts), last["outcome"] if last else None
    failures = [a for a in advice if a.cause["state"] == "failed" or a.cause["held_until"]]
    if has_no_inputs(counts):
        state = _stopped(_because("no file matches `inputs`"), Step("fix that in the config"), run)
    elif counts["stale"]:
        state = _stopped(_why_stale(counts, refused=outcome == "refused"), commands.for_stale())
    elif run_ended and outcome == "refused":
        state = _stopped(run_ended, Step("fix that"), run)
    elif last and last["turned_down"]:
        because = StopReason(last["turned_down"], "a job was not submitted", last["turned_down"])
        state = _stopped(because, Step("fix the profile"), run)
    elif failures and (not run_ended or counts["brakes"] or outcome == "ended"):
        state = _stopped_by_failures(counts, failures, run_ended, commands)
    else:
        state = _stopped(run_ended or _why_work_is_left(last, counts), run)
    # Files that were run one by one have no one command that moves them on.
    return state if commands.is_campaign else state._replace(steps=())
