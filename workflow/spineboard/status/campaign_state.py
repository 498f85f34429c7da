"""Whether a campaign is going, and if not why, and what mends it. It is pure."""

import textwrap
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from spineboard.campaign.pause import Mark
from spineboard.campaign.suggest import Commands
from spineboard.core import formatting
from spineboard.runs.record import ControllerRecord, RecordedRun
from spineboard.status import advice
from spineboard.status.causes import Cause
from spineboard.status.counts import BrakedStage, Counts, exit_status, has_no_inputs
from spineboard.supervisor.holds import Wait

State = Literal["running", "queued", "paused", "stopped", "finished"]
Controller = Literal["running", "paused", "none"]

_LONGEST = 200


class JobRow(TypedDict):
    """A job that is running or queued. `id` is Slurm's, and `seconds` its time so far."""

    id: str | None
    stage: str
    state: Literal["running", "queued"]
    nodes: int
    seconds: float | None


class CampaignState(NamedTuple):
    """`next` is the command that moves it on, if a person has to act."""

    state: State
    headline: str
    because: str | None = None
    next: str | None = None


def _short(text: str) -> str:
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
    """Describe a paused campaign."""
    by = f" by {mark['user']} at {formatting.moment(mark['time'])}" if mark else ""
    ending = f", and {formatting.count(len(jobs), 'job')} still ending" if jobs else ""
    resume = commands.spineboard("resume")
    return CampaignState("paused", f"Paused{by}{ending}. Next: `{resume}`", f"paused{by}", resume)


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
        facts = [f"{done} finished", *([formatting.count(len(running), "job")] if running else [])]
        facts += [f"{queued:,} more queued"] if queued else []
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
    start = commands.snakemake()
    return CampaignState(
        state, f"{line} No controller is left to submit more. Next: `{start}`", None, start
    )


def _of_the_run(last: ControllerRecord) -> str | None:
    """Return why the last run ended, where that says more than the files do."""
    match last["outcome"]:
        case None:
            return f"its controller on {last['node']} was killed"
        case "refused":
            return f"it refused to start at {formatting.moment(last['began'])}: {last['why']}"
        case "interrupted":
            return "its controller was interrupted"
        case "paused":
            return "it was paused, and has not been started since it was resumed"
    return last["brake"] and f"the brake tripped: {last['brake'].partition(', so')[0]}"


def stopped(counts: Counts, runs: Sequence[RecordedRun], commands: Commands) -> CampaignState:
    """Describe a campaign that is unfinished, with nothing going on."""
    last = runs[-1].record if runs else None
    of_run, start = last and _of_the_run(last), commands.snakemake()
    failed = [c for c in counts["causes"] if c["state"] == "failed" or c["held_until"]]
    brake = next(iter(counts["brakes"]), None)
    if brake:
        of_run = of_run or f"the brake tripped: {brake['why']}"
        failed.sort(
            key=lambda cause: (
                (cause["stage"], cause["held_until"]) != (brake["stage"], brake["held_until"])
            )
        )
    command, step, held = start, f"`{start}`", None
    if has_no_inputs(counts):
        because, step = "no file matches `inputs`", f"mend that in the config, then {step}"
    elif counts["stale"]:
        stale = formatting.count(counts["of_which"]["stale"], "file")
        refused = "it refused to start, with " if last and last["outcome"] == "refused" else ""
        first, *others = {row["why"]: None for row in counts["stale"]}
        because = f"{refused}{stale} stale{', among other reasons' if others else ''}: {first}"
        command = commands.snakemake(on_change="redo")
        step = advice.for_stale(commands)
    elif last and last["outcome"] == "refused":
        because, step = of_run or "", f"mend that, then {step}"
    elif last and last["turned_down"]:
        because, step = last["turned_down"], f"mend the profile, then {step}"
    elif failed and (not of_run or brake or (last and last["outcome"] == "ended")):
        worst, paused = failed[0], sum(c["count"] for c in failed if c["state"] == "waiting")
        because = of_run or f"{formatting.count(counts['files']['failed'] + paused, 'file')} failed"
        some = f"{worst['count']:,} for " if failed[1:] and not of_run else ""
        because += f" ({some}{worst['cause']}: {worst['headline'].rstrip('.')})"
        step, held = worst["next"], describe_hold(brake or worst)
        if worst["command"] and counts["files"]["waiting"] > paused:
            # The files that were never started are to run too.
            if brake or "retry_failed" in worst["command"]:
                command = commands.snakemake(retry_failed="true")
            step = step.replace(worst["command"], command)
        else:
            command = worst["command"] or start
    elif of_run:
        because = of_run
    elif last and last["why"]:
        because = f"a job failed: {last['why']}"
    elif (unchecked := counts["of_which"]["unchecked"]) == counts["files"]["waiting"] > 0:
        because = (
            f"{formatting.count(unchecked, 'file')} with outputs or inputs that no run has read yet"
        )
    elif last and not last["whole"]:
        because = "the last run was for only some of the files or stages"
    elif last or counts["causes"] or counts["files"]["waiting"] < counts["total"]:
        because = f"{formatting.count(counts['files']['waiting'], 'file')} left, and no controller"
    else:
        because = "it has not been started"
    line = f"Stopped: {_short(because)}." + (f" Held {held}." if held else "")
    if not commands.is_campaign:
        return CampaignState("stopped", line, because)
    return CampaignState("stopped", f"{line} Next: {step}", because, command)
