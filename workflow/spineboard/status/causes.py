"""Group the files that stopped by why they stopped."""

import os
from collections import defaultdict
from typing import Literal, NamedTuple, TypedDict

from spineboard.campaign.inputs import InputFile
from spineboard.campaign.waits import Fault, Waits
from spineboard.core.fingerprint import token
from spineboard.core.records import Stopped, Until
from spineboard.state import upgrade
from spineboard.state.replay import caught_up
from spineboard.state.stage_status import StageStatus, State

_BY_BLAME = {
    "setup": "set-up",
    "input_file": "input",
    "node": "node",
    "storage": "storage",
    "loss_limit": "loss limit",
}
_BY_CODE = {"time_limit": "time", "paused": "paused"}


class Cause(TypedDict):
    """Files that stopped alike. Any run takes them up again, unless they are `held_until`."""

    id: str
    state: Literal["failed", "waiting"]
    stage: str
    cause: str
    headline: str
    signature: str | None
    count: int
    files: list[str]
    nodes: dict[str, int]
    log: str | None
    # What they wait for, and when a pause ends.
    held_until: Until | None
    next_try: float | None
    # One instruction, and the command in it that runs just these files again.
    next: str
    command: str | None


class Stale(TypedDict):
    """One way in which a file's product is not what would be made today."""

    file: str
    stage: str
    why: str
    # What like changes of other files have too.
    group: str


class Reason(NamedTuple):
    """Why one file stopped. `remedy` is the error's own advice, where that says more than ours."""

    stage: str
    cause: str
    headline: str
    # What files that stopped alike have in common.
    key: str = ""
    signature: str | None = None
    remedy: str = ""
    # Whether the remedy is for this file alone.
    names_file: bool = False

    @property
    def id(self) -> str:
        """A name for the group, which stays the same from run to run."""
        return token("k", f"{self.stage} {self.cause} {self.key}")


def _category(stopped: Stopped) -> str:
    if stopped["failure"] and stopped["failure"]["kind"] in ("gpu_oom", "host_oom"):
        return "loss limit" if stopped["blame"] == "loss_limit" else "memory"
    if stopped.get("lacks_escort"):
        return "no good event"
    if stopped.get("unchecked"):
        return "unchecked"
    if stopped["blame"] == "scheduler":
        return _BY_CODE.get(stopped.get("code", ""), "asked to stop")
    return _BY_BLAME.get(stopped["blame"], "crash")


def reason(status: StageStatus) -> Reason | None:
    """Say why the last run left the file at this stage, even if that has been fixed since."""
    paths, summary = status.paths, status.summary
    if not summary or not summary["stopped"]:
        if status.state is not State.PARTIAL:
            return None
        return Reason(paths.stage, "killed", "The job ended without warning.")
    stopped = upgrade.stop(summary["stopped"], paths, summary["adopted"])
    category, cause, key = _category(stopped), stopped["cause"], stopped["key"]
    if failure := stopped["failure"]:
        headline, signature = failure["headline"], failure["signature"]
        if category == "loss limit":
            headline = f"{cause.removesuffix('.')}: {headline}"
        return Reason(paths.stage, category, headline, signature, signature)
    if stopped.get("code") == "not_adopted":
        remedy = f"move or delete {paths.output}"
        if paths.reused:
            remedy = "have it made here, by a run with `--config on_change=redo`"
        if stopped.get("unchecked"):
            remedy += " (or, if it is right, run `spineboard accept NAME`)"
        headline = f"The existing output was not adopted. {cause}"
        return Reason(paths.stage, category, headline, key, remedy=remedy, names_file=True)
    return Reason(paths.stage, category, cause, key, remedy=stopped["remedy"])


def _group(state: Literal["failed", "waiting"], why: Reason) -> Cause:
    return Cause(
        id=why.id,
        state=state,
        stage=why.stage,
        cause=why.cause,
        headline=why.headline,
        signature=why.signature,
        count=0,
        files=[],
        nodes={},
        log=None,
        held_until=None,
        next_try=None,
        next=why.remedy,
        command=None,
    )


def stale_causes(rows: list[Stale]) -> list[Cause]:
    """Group stale files by their stage and their reason. `advice.advise` completes them."""
    groups: dict[str, Cause] = {}
    for row in rows:
        why = Reason(row["stage"], "stale", row["why"], row["group"])
        group = groups.setdefault(why.id, _group("waiting", why))
        group["count"] += 1
        group["files"].append(row["file"])
    return list(groups.values())


class Causes:
    """Groups stopped files by their reason. `advice.advise` completes the groups."""

    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._groups: dict[tuple[str, Reason, Until | None], Cause] = {}
        # The groups that share each pause, which ends when the last of their files' does.
        self._pauses: dict[Fault, dict[str, Cause]] = defaultdict(dict)

    def _join(
        self, name: str, state: Literal["failed", "waiting"], why: Reason, until: Until | None
    ) -> Cause:
        key = state, why._replace(headline="", remedy=""), until
        if key not in self._groups:
            self._groups[key] = _group(state, why) | {"held_until": until}
        group = self._groups[key]
        group["count"] += 1
        group["files"].append(name)
        if why.names_file and group["count"] == 2:
            group["next"] += ", and do likewise for the other files"
        return group

    def add_missing(self, status: StageStatus) -> None:
        """Add a file whose input is gone."""
        paths, remedy = status.paths, ""
        is_optional = all(source.optional for source, _ in status.facts.missing)
        if is_optional and os.path.isfile(paths.output):
            remedy = f"restore the input (or, to do without, delete {paths.output})"
        headline = f"{status.missing_input} does not exist."
        why = Reason(paths.stage, "missing input", headline, remedy=remedy)
        self._join(paths.name, "failed", why, "change")

    def add(self, file: InputFile, status: StageStatus) -> None:
        """Add an unfinished file that no process holds, if a run has left it so."""
        paths, summary, why = status.paths, status.summary, reason(status)
        if not summary or not why or status.state in (State.MISSING, State.FOREIGN):
            return
        failed, wait = status.state is State.FAILED, self._waits.of(file, status)
        until = wait.until if wait else None
        group = self._join(paths.name, "failed" if failed else "waiting", why, until)
        if wait and wait.next_try:
            sharing = self._pauses[self._waits.fault_of(status)]
            sharing[f"{group['state']} {group['id']}"] = group
            ends = max(wait.next_try, *(other["next_try"] or 0 for other in sharing.values()))
            for other in sharing.values():
                other["next_try"] = ends
        last = summary["stopped"] or next(reversed(caught_up(paths, summary)["attempts"]), None)
        if last and last["node"]:
            group["nodes"][last["node"]] = group["nodes"].get(last["node"], 0) + 1
        if last and last["log"] and not group["log"]:
            group["log"] = f"{paths.state}/{last['log']}"

    def groups(self) -> list[Cause]:
        """Return the failed groups first, and the largest first among them."""
        return sorted(self._groups.values(), key=lambda g: (g["state"], -g["count"]))
