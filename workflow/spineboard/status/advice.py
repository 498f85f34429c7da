"""What to do next about each cause, as steps with commands that can be pasted."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spineboard.campaign.suggest import Commands, Step, sentence
from spineboard.core.errors import FileError, InputError, SetupError, StorageFault
from spineboard.status.causes import Cause

# With more files than this, a command that names each is not worth reading.
_MOST_NAMED = 10
_TRIED_EVENTS = "8"
# What to do before the files are run again.
_FIRST = {
    "input": InputError.repair,
    "missing input": "restore the input",
    "memory": "give the tool more memory, with a larger GPU or a lower `parallel` in the config",
    "storage": StorageFault.repair,
    "no good event": "add a healthy file to lend an escort and run all files; or fix the tool",
    "crash": FileError.repair,
    "set-up": SetupError.repair,
}


class Advice(NamedTuple):
    """A cause with its `next` and `command` filled in, and the steps that `next` spells out."""

    cause: Cause
    steps: list[Step]


def _repair(cause: Cause, commands: Commands) -> Step | None:
    """Return what must be done before the files are run again, if anything."""
    if remedy := cause["next"]:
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


def _selection(cause: Cause, shares_signature: bool) -> dict[str, str]:
    """Return the `--config` keys of a run that takes just this cause's files."""
    config = {}
    if cause["cause"] not in ("missing input", "stale"):
        config["only"] = cause["id"] if shares_signature else cause["signature"] or cause["id"]
    elif len(cause["files"]) <= _MOST_NAMED:
        # These leave nothing on record by which a run could find them.
        config["only"] = json.dumps(cause["files"], ensure_ascii=False)
    if needs_retry_failed(cause):
        config["retry_failed"] = "true"
    return config


def _steps(
    cause: Cause, rerun: Step, commands: Commands, controller: str, held_up: bool
) -> list[Step]:
    if cause["cause"] == "stale":
        return [rerun]
    repair = _repair(cause, commands)
    steps = [repair, rerun, _alternative(cause, commands)]
    if commands.is_campaign:
        if not repair and controller == "running":
            return [Step("nothing: a run takes them up again by itself")]
        if not repair and controller == "paused":
            return [Step(command=commands.spineboard("resume"))]
        if held_up:
            steps.insert(0, Step("see to the stale files"))
    return [step for step in steps if step]


def advise(
    causes: Sequence[Cause], commands: Commands, controller: str = "none", held_up: bool = False
) -> list[Advice]:
    """Return the advice for each cause. `held_up` says that stale files stop any run."""
    signatures = Counter(cause["signature"] for cause in causes)
    advice = []
    for cause in causes:
        selection = _selection(cause, shares_signature=signatures[cause["signature"]] > 1)
        if cause["cause"] == "stale":
            rerun = commands.for_stale(**selection)
        elif commands.is_campaign:
            rerun = Step(command=commands.snakemake(**selection))
        elif needs_retry_failed(cause):
            rerun = Step("run the same command with `--retry-failed`")
        else:
            rerun = Step("run the same command")
        steps = _steps(cause, rerun, commands, controller, held_up)
        advice.append(Advice(cause | {"next": sentence(steps), "command": rerun.command}, steps))
    return advice
