"""What an operator reads first: a verdict, and the counts behind it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from spineboard.campaign.status import State
from spineboard.campaign.status_causes import Cause, Causes
from spineboard.core import words
from spineboard.core.records import Summary
from spineboard.core.task import Task
from spineboard.store import lease


class Headline(NamedTuple):
    tone: Literal["good", "loss", "bad", "busy", "idle"]
    text: str


@dataclass
class Overview:
    """The counts of `spineboard status`."""

    files: dict[State, int]
    events: dict[str, int]
    causes: list[Cause]
    mixed_provenance: bool = False

    @property
    def total(self) -> int:
        return sum(self.files.values())

    @property
    def finished(self) -> int:
        return self.files["complete"] + self.files["with_losses"]

    def verdict(self) -> Headline:
        """Say in one line whether someone has to act."""
        progress = f"{self.finished:,} of {words.count(self.total, 'file')} finished"
        if failed := self.files["failed"]:
            return Headline("bad", f"Needs attention: {words.count(failed, 'file')} failed")
        if self.files["running"]:
            return Headline("busy", f"In progress: {progress}")
        if self.files["waiting"] or not self.total:
            return Headline("idle", f"Waiting: {progress}, and none is running")
        if lost := self.events["quarantined"]:
            return Headline("loss", f"Finished, with {words.count(lost, 'event')} quarantined")
        return Headline("good", "Finished, with no event lost")


def of_state(found: Sequence[tuple[Path, Summary]]) -> Overview:
    """Count the files of standalone wrappers. One that went through both stages counts once."""
    by_output = {file["output"]: file for _, file in found}
    sources = {file["source"] for _, file in found}
    files: dict[State, int] = dict.fromkeys(get_args(State), 0)
    events = dict.fromkeys(("written", "dropped", "quarantined", "checkpointed"), 0)
    causes = Causes()
    for folder, file in found:
        events["dropped"] += len(file["dropped"])
        events["quarantined"] += len(file["quarantined"])
        if file["output"] in sources:
            continue
        state = _state(folder, file, filter(None, [file, by_output.get(file["source"])]))
        files[state] += 1
        events["written" if file["status"] == "complete" else "checkpointed"] += file["written"]
        if state != "running":
            causes.add(Task(file["name"], Path(file["source"]), Path(file["output"]), folder), file)
    groups = causes.groups()
    for group in groups:
        group["next"] = group["next"].replace("same `snakemake` command", "same command")
    return Overview(files, events, groups)


def _state(folder: Path, file: Summary, stages: Iterable[Summary]) -> State:
    if file["status"] == "complete":
        return "with_losses" if any(stage["quarantined"] for stage in stages) else "complete"
    if lease.is_held(folder):
        return "running"
    return "failed" if file["status"] == "failed" else "waiting"
