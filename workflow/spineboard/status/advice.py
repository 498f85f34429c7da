"""What to do next about each cause, as steps with commands that can be pasted."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spineboard.campaign.suggest import Commands, Step, sentence
from spineboard.status.causes import NOT_ADOPTED, Cause

# With more files than this, a command that names each is not worth reading.
_MOST_NAMED = 10
_TRIED_EVENTS = "8"
# What to do before the files are run again.
_FIRST = {
    "input": "make the input again",
    "missing input": "restore the input",
    "memory": "give the tool more memory, with a larger GPU or a lower `parallel` in the config",
    "storage": "free space or repair the storage",
    "no good event": "add a healthy file to lend an escort and run all files; or fix the tool",
    "crash": "fix the tool",
    "set-up": "fix the set-up",
}


class Advice(NamedTuple):
    """A cause, and the steps that its `next` puts into words."""

    cause: Cause
    steps: list[Step]


def _repair(cause: Cause, commands: Commands) -> Step | None:
    """Return what must be done before the files are run again, if anything."""
    if remedy := cause["next"]:
        if cause["headline"].startswith(NOT_ADOPTED) and cause["count"] > 1:
            return Step(f"{remedy}, and do likewise for the other files")
        return Step(remedy[0].lower() + remedy[1:].rstrip("."))
    match cause["cause"]:
        case "set-up" if commands.is_campaign:
            # Only a trial loads the weights, and so finds all that a job does.
            check = commands.spineboard("check", "--try", _TRIED_EVENTS)
            return Step("fix what ", check, " finds, on a node like the job's")
        case "loss limit":
            signature = cause["signature"] or ""
            listing = commands.spineboard("quarantine", "list", "--signature", signature)
            return Step("fix the tool (see ", listing, ")")
        case "crash" if cause["log"]:
            return Step("fix the tool (see ", commands.spineboard("diagnose", cause["log"]), ")")
    return Step(_FIRST[cause["cause"]]) if cause["cause"] in _FIRST else None


def _alternative(cause: Cause, commands: Commands) -> Step | None:
    """Return the way to do without a repair, if there is one."""
    if cause["cause"] == "missing input" and commands.is_campaign:
        return Step("To do without it, add it to `exclude` in the config", is_alternative=True)
    if cause["cause"] != "loss limit":
        return None
    if not commands.is_campaign:
        how = "raise `--max-lost-fraction`"
    elif len(cause["files"]) > _MOST_NAMED:
        how = "raise `recovery.max_lost_fraction` in the config"
    else:
        entry = f"{{files: {json.dumps(cause['files'], ensure_ascii=False)}, max_lost_fraction: 1}}"
        how = f"add `{entry}` to the config's list `recovery.raised_limits`"
    return Step(f"To accept the losses instead, {how}", is_alternative=True)


def needs_retry_failed(cause: Cause) -> bool:
    """Say whether a run would leave the cause's files alone, unless it is told to retry them."""
    return bool(cause.get("held_until")) and cause["cause"] != "missing input"


def _rerun_command(cause: Cause, commands: Commands, shares_signature: bool) -> str:
    """Return the command that runs just this cause's files."""
    config = {}
    if cause["cause"] not in ("missing input", "stale"):
        config["only"] = cause["id"] if shares_signature else cause["signature"] or cause["id"]
    elif len(cause["files"]) <= _MOST_NAMED:
        # These leave nothing on record by which a run could find them.
        config["only"] = json.dumps(cause["files"], ensure_ascii=False)
    if cause["cause"] == "stale":
        config["on_change"] = "redo"
    elif needs_retry_failed(cause):
        config["retry_failed"] = "true"
    return commands.snakemake(**config)


def for_stale(commands: Commands) -> Step:
    """Return the instruction for all the stale files."""
    if not commands.is_campaign:
        return Step("undo the change, or run the same command with `--on-change redo`")
    return Step("undo the change, or make them again with ", commands.snakemake(on_change="redo"))


def _steps(cause: Cause, commands: Commands, controller: str, held_up: bool) -> list[Step]:
    command = cause["command"]
    if cause["cause"] == "stale":
        if not command:
            return [for_stale(commands)]
        return [Step("undo the change, or else make the files again with ", command)]
    repair = _repair(cause, commands)
    if not command:
        flag = " with `--retry-failed`" if needs_retry_failed(cause) else ""
        steps = [repair, Step(f"run the same command{flag}")]
    elif not repair and controller == "running":
        return [Step("nothing: a run takes them up again by itself")]
    elif not repair and controller == "paused":
        return [Step(command=commands.spineboard("resume"))]
    else:
        steps = [Step("see to the stale files") if held_up else None, repair, Step(command=command)]
    return [step for step in (*steps, _alternative(cause, commands)) if step]


def advise(
    causes: Sequence[Cause], commands: Commands, controller: str = "none", held_up: bool = False
) -> list[Advice]:
    """Fill in each cause's `next` and `command`. `held_up` says that stale files stop any run."""
    signatures = Counter(cause["signature"] for cause in causes)
    advice = []
    for cause in causes:
        if commands.is_campaign:
            cause["command"] = _rerun_command(cause, commands, signatures[cause["signature"]] > 1)
        steps = _steps(cause, commands, controller, held_up)
        cause["next"] = sentence(steps)
        advice.append(Advice(cause, steps))
    return advice
