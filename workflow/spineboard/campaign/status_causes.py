"""Group the files that stopped by why they stopped."""

import re
import shlex
from typing import Literal, TypedDict

from spineboard.core import words
from spineboard.core.records import Stopped
from spineboard.supervisor.facts import Place
from spineboard.supervisor.standing import Standing, State

_RUN_AGAIN = "run the same `snakemake` command"
REDO = "undo the change, or add `--config on_change=redo` to the `snakemake` command"
_MOST_NODES = 5
_BY_BLAME = {
    "setup": "set-up",
    "input_file": "input",
    "node": "node",
    "storage": "storage",
    "scheduler": "time",
    "loss_limit": "loss limit",
}
_NEXT = {
    "set-up": f"`spineboard check`, mend what it finds, then {_RUN_AGAIN}",
    "input": f"make the file again, then {_RUN_AGAIN}; "
    "`--config retry_failed=true` tries it as it is",
    "missing input": f"restore the file or take it out of `inputs`, then {_RUN_AGAIN}",
    "memory": f"give the job more memory, then {_RUN_AGAIN}",
    "stale": REDO,
    "node": _RUN_AGAIN,
    "storage": f"free space or mend the storage, then {_RUN_AGAIN}",
    "time": _RUN_AGAIN,
    "killed": _RUN_AGAIN,
    "loss limit": "`spineboard quarantine list`, fix the tool or raise `recovery.max_lost_events`, "
    f"then {_RUN_AGAIN}",
    "no good event": f"{_RUN_AGAIN} once another file has finished, to lend an escort; if none "
    "can, read the log, and add a healthy file or fix the tool",
    "crash": f"read the log, fix the tool, then {_RUN_AGAIN}",
}


class Cause(TypedDict):
    """Files that stopped alike. `waiting` ones need only the same command again."""

    state: Literal["failed", "waiting"]
    stage: str
    cause: str
    headline: str
    signature: str | None
    count: int
    files: list[str]
    nodes: dict[str, int]
    log: str | None
    next: str


class Stale(TypedDict):
    """One way in which a file's product is not what would be made today."""

    file: str
    stage: str
    why: str


def stale_causes(rows: list[Stale]) -> list[Cause]:
    """Group stale files by their stage and their reason."""
    groups: dict[tuple[str, str], Cause] = {}
    for row in rows:
        key = row["stage"], row["why"].replace(row["file"], "")
        group = groups.setdefault(key, _group("waiting", row["stage"], "stale", row["why"]))
        group["count"] += 1
        group["files"].append(row["file"])
    return list(groups.values())


def _group(state: Literal["failed", "waiting"], stage: str, cause: str, headline: str) -> Cause:
    return Cause(
        state=state,
        stage=stage,
        cause=cause,
        headline=headline,
        signature=None,
        count=0,
        files=[],
        nodes={},
        log=None,
        next=_NEXT[cause],
    )


def _cause(stopped: Stopped) -> str:
    if stopped["failure"] and stopped["failure"]["kind"] in ("gpu_oom", "host_oom"):
        return "loss limit" if stopped["blame"] == "loss_limit" else "memory"
    if stopped.get("lacks_escort"):
        return "no good event"
    return _BY_BLAME.get(stopped["blame"], "crash")


def _gist(message: str, place: Place) -> str:
    """Return a message without what differs from file to file."""
    for own in (place.source, place.output, place.state):
        message = message.replace(own, "")
    return re.sub(r"\d+", "", message.removeprefix(place.name))


class Causes:
    """Add the files one by one."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, ...], Cause] = {}

    def _join(
        self,
        place: Place,
        state: Literal["failed", "waiting"],
        stage: str,
        cause: str,
        headline: str,
        key: str = "",
    ) -> Cause:
        group = self._groups.setdefault(
            (state, stage, cause, key), _group(state, stage, cause, headline)
        )
        group["count"] += 1
        group["files"].append(place.name)
        return group

    def add_missing(self, place: Place) -> None:
        """Add a file whose input is gone."""
        self._join(place, "failed", place.stage, "missing input", f"{place.source} does not exist.")

    def add(self, standing: Standing) -> None:
        """Add an unfinished file that no process holds, if a run has left it so."""
        place, result = standing.place, standing.summary
        if result is None or standing.state in (State.MISSING, State.FOREIGN):
            return
        stage, stopped = place.stage, result["stopped"]
        if standing.stands and not stopped:
            return
        if stopped:
            failure, node, log = stopped["failure"], stopped["node"], stopped["log"]
            headline = failure["headline"] if failure else stopped["message"]
            key = failure["signature"] if failure else _gist(headline, place)
            failed = standing.state is State.FAILED
            cause = _cause(stopped)
            group = self._join(
                place, "failed" if failed else "waiting", stage, cause, headline, key
            )
            group["signature"] = failure["signature"] if failure else None
        else:
            group = self._join(place, "waiting", stage, "killed", "The job ended without warning.")
            last = result["attempts"][-1] if result["attempts"] else None
            node, log = (last["node"], last["log"]) if last else ("", None)
        if node:
            group["nodes"][node] = group["nodes"].get(node, 0) + 1
        if log and not group["log"]:
            group["log"] = f"{place.state}/{log}"
            if group["cause"] == "crash":
                command = shlex.join(["spineboard", "diagnose", f"{place.state}/{log}"])
                group["next"] = f"`{command}`, fix the tool, then {_RUN_AGAIN}"

    def groups(self) -> list[Cause]:
        """Return the failed groups first, and the largest first among them."""
        return sorted(self._groups.values(), key=lambda g: (g["state"], -g["count"]))


def describe_cause(group: Cause) -> list[str]:
    """Return a few lines about one group."""
    verb = "failed" if group["state"] == "failed" else "interrupted"
    nodes = sorted(group["nodes"].items(), key=lambda item: -item[1])
    rows = {
        "why": group["headline"],
        "file": words.some(group["files"], 1),
        "nodes": words.some([f"{node} ({count})" for node, count in nodes], _MOST_NODES),
        "log": group["log"],
        "next": group["next"],
    }
    title = f"{words.count(group['count'], 'file')} {verb} at {group['stage']}: {group['cause']}"
    return [title, *(f"  {name + ':':7}{text}" for name, text in rows.items() if text)]
