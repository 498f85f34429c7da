"""Group the files that stopped by why they stopped."""

import re
import shlex
from typing import Literal, TypedDict

from spineboard.core import words
from spineboard.core.records import Stopped, Summary
from spineboard.core.task import Task

_RUN_AGAIN = "run the same `snakemake` command"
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
    "input": f"make the file again, then {_RUN_AGAIN}",
    "missing input": f"restore the file or take it out of `inputs`, then {_RUN_AGAIN}",
    "memory": f"give the job more memory, then {_RUN_AGAIN}",
    "node": _RUN_AGAIN,
    "storage": f"free space or mend the storage, then {_RUN_AGAIN}",
    "time": _RUN_AGAIN,
    "killed": _RUN_AGAIN,
    "loss limit": "`spineboard quarantine list`, fix the tool or raise `recovery.max_lost_events`, "
    f"then {_RUN_AGAIN}",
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


def _cause(stopped: Stopped) -> str:
    if stopped["failure"] and stopped["failure"]["kind"] in ("gpu_oom", "host_oom"):
        return "loss limit" if stopped["blame"] == "loss_limit" else "memory"
    return _BY_BLAME.get(stopped["blame"], "crash")


def _gist(message: str, task: Task) -> str:
    """Return a message without what differs from file to file."""
    for own in (task.source, task.output, task.state):
        message = message.replace(str(own), "")
    return re.sub(r"\d+", "", message.removeprefix(task.name))


class Causes:
    """Add the files one by one."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, ...], Cause] = {}

    def _join(
        self,
        task: Task,
        state: Literal["failed", "waiting"],
        stage: str,
        cause: str,
        headline: str,
        key: str = "",
    ) -> Cause:
        if (group := self._groups.get((state, stage, cause, key))) is None:
            group = self._groups[state, stage, cause, key] = Cause(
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
        group["count"] += 1
        group["files"].append(task.name)
        return group

    def add_missing(self, stage: str, task: Task) -> None:
        """Add a file whose input is gone."""
        self._join(task, "failed", stage, "missing input", f"{task.source} does not exist.")

    def add(self, task: Task, result: Summary) -> None:
        """Add an unfinished file that no process holds."""
        stage, stopped = result["stage"], result["stopped"]
        if result["status"] == "complete":
            return
        if stopped:
            failure, node, log = stopped["failure"], stopped["node"], stopped["log"]
            headline = failure["headline"] if failure else stopped["message"]
            key = failure["signature"] if failure else _gist(headline, task)
            failed = result["status"] == "failed"
            cause = _cause(stopped)
            group = self._join(task, "failed" if failed else "waiting", stage, cause, headline, key)
            group["signature"] = failure["signature"] if failure else None
        else:
            group = self._join(task, "waiting", stage, "killed", "The job ended without warning.")
            last = result["attempts"][-1] if result["attempts"] else None
            node, log = (last["node"], last["log"]) if last else ("", None)
        if node:
            group["nodes"][node] = group["nodes"].get(node, 0) + 1
        if log and not group["log"]:
            group["log"] = str(task.state / log)
            if group["cause"] == "crash":
                command = shlex.join(["spineboard", "diagnose", str(task.state / log)])
                group["next"] = f"`{command}`, fix the tool, then {_RUN_AGAIN}"

    def groups(self) -> list[Cause]:
        """Return the failed groups first, and the largest first among them."""
        return sorted(self._groups.values(), key=lambda g: (g["state"], -g["count"]))


def describe_cause(group: Cause) -> list[str]:
    """Return a few lines about one group."""
    verb = "failed" if group["state"] == "failed" else "interrupted"
    nodes = sorted(group["nodes"].items(), key=lambda item: -item[1])
    shown = [f"{node} ({count})" for node, count in nodes[:_MOST_NODES]]
    rows = {
        "why": group["headline"],
        "file": group["files"][0] + f" and {group['count'] - 1:,} more" * (group["count"] > 1),
        "nodes": ", ".join(shown + ["..."] * (len(nodes) > _MOST_NODES)),
        "log": group["log"],
        "next": group["next"],
    }
    title = f"{words.count(group['count'], 'file')} {verb} at {group['stage']}: {group['cause']}"
    return [title, *(f"  {name + ':':7}{_plain(text)}" for name, text in rows.items() if text)]


def _plain(text: str) -> str:
    """Keep a log's control characters away from the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)
