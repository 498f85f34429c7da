"""One pass over the state: troubled files, crash groups, nodes and sizes.

Each failure and each file is kept once, and referred to by its place in a list.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spineboard.core import words
from spineboard.core.records import AttemptSummary, Failure, InFlight, QuarantinedEvent, Summary
from spineboard.core.vocabulary import Unit
from spineboard.quarantine import listing
from spineboard.quarantine.verdicts import reasons
from spineboard.report.pictures import Subject
from spineboard.report.sizes import Sizes
from spineboard.stages import STAGES

Item = dict[str, Any]


@dataclass
class Group:
    """The failures with one signature. `recovered` counts crashes, and `stopped` files."""

    failure: int
    events: list[int] = field(default_factory=list)
    recovered: int = 0
    stopped: int = 0
    files: set[int] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)


class Evidence:
    """Grows with the trouble in a campaign, not with its healthy files."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.files: list[Item] = []
        self.events: list[Item] = []
        self.requests: list[Subject] = []
        self.groups: dict[str, Group] = {}
        self.nodes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.sizes: defaultdict[str, Sizes] = defaultdict(Sizes)
        self.folded_back = 0
        self._places: dict[str, int] = {}

    def add(self, folder: Path, file: Summary) -> None:
        """Take one file at one stage into account."""
        attempts = file["attempts"]
        failures = [(a["failure"], a["node"]) for a in attempts if a["failure"]]
        for attempt in attempts:
            self.nodes[attempt["node"]]["attempts"] += 1
        self.folded_back += len(file["folded_back"])
        if not (failures or file["quarantined"] or file["stopped"]):
            return

        for event in file["quarantined"]:
            self._add_event(file, event)
        if file["quarantined"]:
            self.sizes[file["stage"]].add(file)
        for failure, node in failures:
            self._group(failure, node)
            self.nodes[node].update(failed=1, blamed=int(failure["blame"] == "node"))
        for crash in listing.crashes_of(folder, file):
            self.groups[crash["signature"]].recovered += 1
        stopped = file["stopped"]
        if stopped and stopped["failure"] and file["status"] != "complete":
            self._group(stopped["failure"], stopped["node"]).stopped += 1
        self.files.append(
            {
                "name": file["name"],
                "stage": file["stage"],
                "status": file["status"],
                "folder": str(folder),
                "source": file["source"],
                "output": file["output"],
                "entries": file["entries"],
                "written": file["written"],
                "dropped": len(file["dropped"]),
                "message": stopped and stopped["message"],
                "failure": self._place(stopped["failure"])
                if stopped and stopped["failure"]
                else None,
                "attempts": [self._attempt(attempt, file["stage"]) for attempt in attempts],
            }
        )

    def _add_event(self, file: Summary, event: QuarantinedEvent) -> None:
        self._group(event, event["node"]).events.append(len(self.events))
        self.nodes[event["node"]]["lost"] += 1
        self.requests.append(Subject(file["source"], file["source_fingerprint"], event["entry"]))
        self.events.append(
            _pick(event, "id", *listing.IDENTITY, "attempts", "node", "log")
            | {
                "file": len(self.files),
                "failure": self._place(event),
                "versions": event["provenance"]["versions"],
                "why": reasons(event.get("opinions", [])),
            }
        )

    def _attempt(self, attempt: AttemptSummary, stage: str) -> Item:
        failure, batch = attempt["failure"], attempt["in_flight"]
        kept = _pick(attempt, "number", "started", "ended", "node", "gpu", "why", "written", "log")
        return kept | {
            "failure": self._place(failure) if failure else None,
            "batch": _describe(batch, stage) if batch else None,
        }

    def _group(self, failure: Failure, node: str) -> Group:
        """Return the failure's group, which now includes the file being added."""
        group = self.groups.get(failure["signature"])
        if group is None:
            group = self.groups[failure["signature"]] = Group(self._place(failure))
        group.files.add(len(self.files))
        group.nodes.add(node)
        return group

    def _place(self, failure: Failure) -> int:
        fields: Any = _pick(failure, *Failure.__annotations__)
        place = self._places.setdefault(json.dumps(fields), len(self.failures))
        if place == len(self.failures):
            self.failures.append(fields)
        return place


def _pick(record: Any, *keys: str) -> Item:
    return {key: record[key] for key in keys}


def _describe(batch: InFlight, stage: str) -> str:
    entries, escort = batch["entries"], batch["escort"]
    noun = "entry" if len(entries) == 1 else "entries"
    pieces = [f"{noun} {words.spans(entries)}"] * bool(entries)
    # A tool that runs ranges has no batches: it names the row that it had reached.
    if STAGES[stage].unit is Unit.RANGE:
        return "".join(pieces)
    pieces += [f"escort {words.spans(escort)}"] * bool(escort)
    if borrowed := batch.get("borrowed"):
        pieces.append(f"escort borrowed from {', '.join(borrowed)}")
    elif len(entries) + len(escort) == 1:
        pieces.append("alone")
    pieces += [words.count(batch["workers"], "loader worker")]
    pieces += ["first in a fresh process"] * batch["first_in_process"]
    return "; ".join(pieces)
