"""Count a campaign's files and events. It only reads, so it is safe while jobs run."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypedDict, get_args

from spineboard.campaign.backlog import is_complete
from spineboard.campaign.layout import Campaign, File
from spineboard.campaign.status_causes import Cause, Causes, describe_cause
from spineboard.core import words
from spineboard.core.errors import FileError, TryAgain
from spineboard.core.records import Provenance, Summary
from spineboard.core.task import Task
from spineboard.store import lease, summary

FORMAT = 1
_MOST_SHOWN = 8

State = Literal["complete", "with_losses", "running", "waiting", "failed"]


class MadeWith(TypedDict):
    """One provenance, and how many finished files hold events made with it."""

    provenance: Provenance
    files: int
    example: str


class Status(TypedDict):
    """`files` counts each file once. `of_which` counts some of them again."""

    format: int
    total: int
    files: dict[State, int]
    # empty and adopted files are finished, unchecked ones waiting, and missing_input ones failed.
    of_which: dict[str, int]
    # Unfinished files, by the stage that they have reached.
    unfinished: dict[str, int]
    # `written` is in finished outputs, and `checkpointed` in the parts of unfinished ones.
    events: dict[str, int]
    causes: list[Cause]
    provenance: dict[str, list[MadeWith]]
    mixed_provenance: bool


@dataclass
class Standing:
    """Where one file stands. `stage` is the last one for a finished file."""

    campaign: Campaign
    file: File
    summaries: dict[str, Summary]
    stage: str
    state: State = "waiting"
    note: Literal["unchecked", "missing_input"] | None = None

    @property
    def finished(self) -> bool:
        return self.state in ("complete", "with_losses")

    @cached_property
    def tasks(self) -> dict[str, Task]:
        """Made only when asked for, since they cost more than reading the summaries."""
        return {stage: self.campaign.task(self.file, stage) for stage in self.campaign.stages}

    def has_output(self, stage: str) -> bool:
        return os.path.isfile(self.campaign.output(self.file, stage))


def _awaits_fold_back(summaries: dict[str, Summary]) -> bool:
    """Say whether the LArCV file holds recovered rows that SPINE has not seen."""
    convert, infer = summaries.get("convert"), summaries["infer"]
    if not (convert and convert["folded_back"]) or infer["selection"] or infer["entries"] is None:
        return False
    return convert["written"] > infer["entries"]


def standing(campaign: Campaign, file: File) -> Standing:
    """Find where a file stands, from its summaries, its leases and its outputs."""
    states = {stage: campaign.state(file, stage) for stage in campaign.stages}
    summaries = {stage: found for stage, state in states.items() if (found := summary.read(state))}
    first, last = campaign.stages[0], campaign.stages[-1]
    result = Standing(campaign, file, summaries, last)
    finished = (
        is_complete(summaries.get(last))
        and result.has_output(last)
        and not _awaits_fold_back(summaries)
    )
    if finished and not any(found["quarantined"] for found in summaries.values()):
        result.state = "complete"
        return result
    for stage, state in states.items():
        if os.path.isdir(state) and lease.is_held(Path(state)):
            return replace(result, state="running", stage=stage)
    if finished:
        return replace(result, state="with_losses")
    made = [stage for stage in states if result.has_output(stage)]
    failed = [stage for stage, found in summaries.items() if found["status"] == "failed"]
    # An output that adoption refused holds the file at its stage.
    result.stage = next((stage for stage in failed if stage in made), last if made else first)
    if not made and not os.path.exists(file.path):
        result.state, result.note = "failed", "missing_input"
    elif result.stage in failed:
        result.state = "failed"
    elif last in made and last not in summaries:
        result.note = "unchecked"
    return result


def _count_events(events: dict[str, int], found: Standing) -> None:
    for result in found.summaries.values():
        events["dropped"] += len(result["dropped"])
        events["quarantined"] += len(result["quarantined"])
    if result_of_infer := found.summaries.get("infer"):
        if result_of_infer["status"] != "complete":
            events["checkpointed"] += result_of_infer["written"]
        elif found.finished or found.has_output("infer"):
            events["written"] += result_of_infer["written"]


def _count_provenance(kinds: dict[Hashable, MadeWith], result: Summary) -> None:
    # Weights may move without being a change.
    keys = {
        (frozenset(p["versions"].items()), p["config_hash"], frozenset(p["weights"].values())): p
        for p in result["provenance"]
        if p
    }
    for key, provenance in keys.items():
        if key not in kinds:
            kinds[key] = MadeWith(provenance=provenance, files=0, example=result["name"])
        kinds[key]["files"] += 1


def collect(campaign: Campaign) -> Status:
    """Return the campaign's status, ready for JSON."""
    files: dict[State, int] = dict.fromkeys(get_args(State), 0)
    of_which = dict.fromkeys(("empty", "adopted", "unchecked", "missing_input"), 0)
    unfinished = dict.fromkeys(campaign.stages, 0)
    events = dict.fromkeys(("written", "dropped", "quarantined", "checkpointed"), 0)
    made_with: dict[str, dict[Hashable, MadeWith]] = {stage: {} for stage in campaign.stages}
    causes = Causes()
    for file in campaign.files():
        found = standing(campaign, file)
        files[found.state] += 1
        _count_events(events, found)
        result = found.summaries.get(found.stage)
        if found.finished and result:
            of_which["empty"] += found.state == "complete" and not result["written"]
            of_which["adopted"] += result["adopted"]
            for stage, made in found.summaries.items():
                _count_provenance(made_with[stage], made)
            continue
        unfinished[found.stage] += 1
        if found.note:
            of_which[found.note] += 1
        if found.note == "missing_input":
            causes.add_missing(found.stage, found.tasks[found.stage])
        elif result and found.state != "running":
            causes.add(found.tasks[found.stage], result)
    return Status(
        format=FORMAT,
        total=sum(files.values()),
        files=files,
        of_which=of_which,
        unfinished=unfinished,
        events=events,
        causes=causes.groups(),
        provenance={stage: list(kinds.values()) for stage, kinds in made_with.items()},
        mixed_provenance=any(len(kinds) > 1 for kinds in made_with.values()),
    )


def exit_status(status: Status) -> int:
    """Return 0 for a finished campaign, 3 if a file has failed, and 75 while work remains."""
    if status["files"]["failed"]:
        return FileError.exit_status
    # With no inputs yet, or a mistyped glob, nothing has been finished.
    return TryAgain.exit_status if any(status["unfinished"].values()) or not status["total"] else 0


def render(status: Status) -> str:
    """Return the status as a few lines of plain text."""
    files, some, events = status["files"], status["of_which"], status["events"]
    notes = {
        "complete": {"empty": some["empty"], "adopted": some["adopted"]},
        "waiting": {"with an output that the next run will check": some["unchecked"]},
        "failed": {"missing input": some["missing_input"]},
    }
    rows = [("Files", status["total"], "" if status["total"] else "(no file matches `inputs`)")]
    rows += [(f"  {s.replace('_', ' ')}", n, _aside(notes.get(s, {}))) for s, n in files.items()]
    rows += [
        ("Events", events["written"] + events["dropped"] + events["quarantined"], ""),
        (
            "  written",
            events["written"],
            _aside({"more in unfinished files": events["checkpointed"]}),
        ),
        ("  dropped", events["dropped"], "(on purpose, by flow2supera)" * bool(events["dropped"])),
        (
            "  quarantined",
            events["quarantined"],
            "(see `spineboard quarantine list`)" * bool(events["quarantined"]),
        ),
    ]
    width = max(len(f"{number:,}") for _, number, _ in rows)
    lines = [f"{name:15}{number:>{width},}  {note}".rstrip() for name, number, note in rows]
    for stage, kinds in status["provenance"].items():
        if len(kinds) > 1:
            lines += ["", f"The {stage} stage's outputs were made in {len(kinds)} ways:"]
            lines += [_describe(kind) for kind in kinds[:_MOST_SHOWN]]
    for cause in status["causes"][:_MOST_SHOWN]:
        lines += ["", *describe_cause(cause)]
    if (more := len(status["causes"]) - _MOST_SHOWN) > 0:
        lines += ["", f"{words.count(more, 'more cause')}: see `spineboard status --format json`."]
    return "\n".join(lines)


def _aside(counts: dict[str, int]) -> str:
    text = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    return text and f"({text})"


def _describe(kind: MadeWith) -> str:
    provenance = kind["provenance"]
    facts = [f"{name} {version}" for name, version in provenance["versions"].items()]
    facts += [f"config {provenance['config_hash'][:8]}"]
    facts += [f"weights {digest[:8]}" for digest in provenance["weights"].values()]
    return f"  {words.count(kind['files'], 'file')}, such as {kind['example']}: {', '.join(facts)}"
