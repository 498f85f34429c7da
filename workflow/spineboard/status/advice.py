"""One instruction for each cause, with commands that can be pasted."""

import json
from collections import Counter
from collections.abc import Sequence

from spineboard.campaign.suggest import Commands
from spineboard.status.causes import NOT_ADOPTED, Cause

# With more files than this, a command that names each is not worth reading.
_MOST_NAMED = 10
_TRIED_EVENTS = "8"
# What to do before the files are run again.
_FIRST = {
    "input": "make the input again",
    "missing input": "restore the input",
    "memory": "give the tool more memory, with a larger GPU or a lower `parallel` in the config",
    "stale": "undo the change, or else make the files again",
    "storage": "free space or mend the storage",
    "no good event": "add a healthy file to lend an escort and run all files; or fix the tool",
}


def _raise_the_limit(cause: Cause, commands: Commands) -> str:
    if not commands.is_campaign:
        return "To accept the losses instead, raise `--max-lost-fraction`"
    if cause["files"][_MOST_NAMED:]:
        return "To accept the losses instead, raise `recovery.max_lost_fraction` in the config"
    entry = f"{{files: {json.dumps(cause['files'], ensure_ascii=False)}, max_lost_fraction: 1}}"
    where = "the config's list `recovery.raised_limits`"
    return f"To accept the losses instead, add `{entry}` to {where}"


def _first(cause: Cause, commands: Commands) -> str:
    own = commands.spineboard
    match cause["cause"]:
        case _ if cause["headline"].startswith(NOT_ADOPTED) and cause["count"] > 1:
            return f"{cause['next']}, and do likewise for the other files"
        case _ if cause["next"]:
            return cause["next"][0].lower() + cause["next"][1:].rstrip(".")
        case "set-up" if not commands.is_campaign:
            return "mend the set-up"
        case "set-up":
            # Only a trial loads the weights, and so finds all that a job does.
            check = own("check", "--try", _TRIED_EVENTS)
            return f"mend what `{check}` finds, on a node like the job's"
        case "loss limit":
            shown = own("quarantine", "list", "--signature", cause["signature"] or "")
            return f"fix the tool (see `{shown}`)"
        case "crash" if cause["log"]:
            return f"fix the tool (see `{own('diagnose', cause['log'])}`)"
        case "crash":
            return "fix the tool"
    return _FIRST.get(cause["cause"], "")


def _choices(cause: Cause, shared_signature: bool) -> dict[str, str]:
    """Return the `--config` keys of the run that takes just this cause's files."""
    choices = {"only": cause["id"] if shared_signature else cause["signature"] or cause["id"]}
    if cause["cause"] in ("missing input", "stale"):
        # These leave nothing on record by which a run could find them.
        names = cause["files"]
        choices = {"only": json.dumps(names, ensure_ascii=False)} if not names[_MOST_NAMED:] else {}
    if cause["cause"] == "stale":
        choices["on_change"] = "redo"
    elif cause.get("held_until") and cause["cause"] != "missing input":
        choices["retry_failed"] = "true"
    return choices


def for_stale(commands: Commands) -> str:
    """Return the instruction for all the stale files."""
    if not commands.is_campaign:
        return "undo the change, or run the same command with `--on-change redo`"
    return f"undo the change, or make them again with `{commands.snakemake(on_change='redo')}`"


def advise(
    causes: Sequence[Cause], commands: Commands, controller: str = "none", held_up: bool = False
) -> None:
    """Fill in each cause's `next` and `command`. `held_up` says that stale files stop any run."""
    signatures = Counter(cause["signature"] for cause in causes)
    for cause in causes:
        first = _first(cause, commands)
        if not commands.is_campaign:
            again = f"{first}, then run the same command" if first else "run the same command"
            if cause.get("held_until") and cause["cause"] != "missing input":
                again += " with `--retry-failed`"
            if cause["cause"] == "loss limit":
                again += f". {_raise_the_limit(cause, commands)}"
            cause["next"] = for_stale(commands) if cause["cause"] == "stale" else again
            continue
        shared = signatures[cause["signature"]] > 1
        command = cause["command"] = commands.snakemake(**_choices(cause, shared))
        if not first and controller == "running":
            cause["next"] = "nothing: a run takes them up again by itself"
        elif not first and controller == "paused":
            cause["next"] = f"`{commands.spineboard('resume')}`"
        elif cause["cause"] == "stale":
            cause["next"] = f"{first} with `{command}`"
        else:
            steps = ["see to the stale files" if held_up else "", first, f"`{command}`"]
            cause["next"] = ", then ".join(filter(None, steps))
            if cause["cause"] == "missing input":
                cause["next"] += ". To do without it, add it to `exclude` in the config"
            elif cause["cause"] == "loss limit":
                cause["next"] += f". {_raise_the_limit(cause, commands)}"
