"""Count a campaign's files and events. It only reads, so it is safe while jobs run."""

from collections.abc import Hashable, Iterable
from typing import TypedDict, get_args

from spineboard.campaign.assess import Assessment, Progress, assessments
from spineboard.campaign.status_causes import REDO, Cause, Causes, Stale, describe_cause
from spineboard.campaign.subject import Subject
from spineboard.config import OnChange
from spineboard.core import words
from spineboard.core.errors import FileError, TryAgain
from spineboard.core.messages import printable
from spineboard.core.records import Provenance, Summary
from spineboard.store import summary
from spineboard.supervisor.standing import State, Why

FORMAT = 1
_MOST_SHOWN = 8
_MOST_STALE = 100
_SOME = ("empty", "adopted", "kept", "archived", "unchecked", "stale", "missing_input")


class Origin(TypedDict):
    """One provenance, and how many finished files hold events made with it."""

    provenance: Provenance
    files: int
    example: str


class Status(TypedDict):
    """`files` counts each file once. `of_which` counts some of them again."""

    format: int
    total: int
    files: dict[Progress, int]
    of_which: dict[str, int]
    # Unfinished files, by the stage that they have reached.
    unfinished: dict[str, int]
    # `written` is in finished outputs, and `checkpointed` in the parts of unfinished ones.
    events: dict[str, int]
    stale: list[Stale]
    causes: list[Cause]
    provenance: dict[str, list[Origin]]
    mixed_provenance: bool


def _count_provenance(kinds: dict[Hashable, Origin], name: str, made: Summary) -> None:
    keys = {summary.essence(provenance): provenance for provenance in made["provenance"]}
    for key, provenance in keys.items():
        if key not in kinds:
            kinds[key] = Origin(provenance=provenance, files=0, example=name)
        kinds[key]["files"] += 1


def collect(subject: Subject, on_change: OnChange | None = None) -> Status:
    """Return the status, ready for JSON."""
    return count(subject.stages, assessments(subject, on_change))


def count(stages: Iterable[str], files_found: Iterable[Assessment]) -> Status:
    """Add the files up."""
    files: dict[Progress, int] = dict.fromkeys(get_args(Progress), 0)
    of_which, unfinished = dict.fromkeys(_SOME, 0), dict.fromkeys(stages, 0)
    events = dict.fromkeys(("written", "dropped", "quarantined", "checkpointed"), 0)
    origins: dict[str, dict[Hashable, Origin]] = {stage: {} for stage in unfinished}
    stale: list[Stale] = []
    causes, counted = Causes(), set()
    for found in files_found:
        progress, reached = found.progress()
        files[progress] += 1
        for each in found.chain:
            made = each.summary
            # Outside a campaign, several outputs may come from one intermediate.
            if made and (made["dropped"] or made["quarantined"]) and each.place not in counted:
                counted.add(each.place)
                events["dropped"] += len(made["dropped"])
                events["quarantined"] += len(made["quarantined"])
        if (made := found.last.summary) and found.last.stands:
            events["written"] += made["written"]
        elif made and made["status"] != "complete":
            events["checkpointed"] += made["written"]
        if made and progress in ("complete", "with_losses"):
            of_which["empty"] += progress == "complete" and not made["written"]
            of_which["adopted"] += made["adopted"]
            of_which["kept"] += bool(found.changes(Why.KEPT))
            of_which["archived"] += found.archived
            for result in found.summaries:
                _count_provenance(origins[result["stage"]], found.name, result)
            continue
        unfinished[reached.place.stage] += 1
        if progress == "running":
            continue
        if changes := found.stale:
            of_which["stale"] += 1
            stale += [Stale(file=found.name, stage=stage, why=c.text) for stage, c in changes]
            if progress == "failed":
                causes.add(reached)
        elif found.lacks_input():
            of_which["missing_input"] += 1
            causes.add_missing(reached.place)
        else:
            of_which["unchecked"] += reached.state is State.FOREIGN
            causes.add(reached)
    return Status(
        format=FORMAT,
        total=sum(files.values()),
        files=files,
        of_which=of_which,
        unfinished=unfinished,
        events=events,
        stale=stale,
        causes=causes.groups(),
        provenance={stage: list(kinds.values()) for stage, kinds in origins.items()},
        mixed_provenance=any(len(kinds) > 1 for kinds in origins.values()),
    )


def exit_status(status: Status) -> int:
    """Return 0 for a finished campaign, 3 if a file has failed or is stale, and else 75."""
    if status["files"]["failed"] or status["stale"]:
        return FileError.exit_status
    unfinished = any(status["unfinished"].values()) or has_no_inputs(status)
    return TryAgain.exit_status if unfinished else 0


def has_no_inputs(status: Status) -> bool:
    """With no inputs yet, or a mistyped glob, nobody can say that the campaign is finished."""
    return status["total"] == status["of_which"]["archived"]


def render(status: Status) -> str:
    """Return the status as a few lines of plain text."""
    files, some, events = status["files"], status["of_which"], status["events"]
    whole = {
        "stale": some["stale"],
        "no longer among the inputs": some["archived"],
        "kept from other settings": some["kept"],
    }
    notes = {
        "complete": {"empty": some["empty"], "adopted": some["adopted"]},
        "waiting": {
            "with an output that the next run will check": some["unchecked"],
        },
        "failed": {"missing input": some["missing_input"]},
    }
    none = "(no file matches `inputs`) " if has_no_inputs(status) else ""
    rows = [("Files", status["total"], none + _aside(whole))]
    rows += [(f"  {s.replace('_', ' ')}", n, _aside(notes.get(s, {}))) for s, n in files.items()]
    written, dropped, lost = events["written"], events["dropped"], events["quarantined"]
    rows += [
        ("Events", written + dropped + lost, ""),
        ("  written", written, _aside({"more in unfinished files": events["checkpointed"]})),
        ("  dropped", dropped, "(on purpose, by the tool)" if dropped else ""),
        ("  quarantined", lost, "(see `spineboard quarantine list`)" if lost else ""),
    ]
    width = max(len(f"{number:,}") for _, number, _ in rows)
    lines = [f"{name:15}{number:>{width},}  {note}".rstrip() for name, number, note in rows]
    for stage, kinds in status["provenance"].items():
        if len(kinds) > 1:
            lines += ["", f"The {stage} stage's outputs were made in {len(kinds)} ways:"]
            lines += [_describe(kind) for kind in kinds[:_MOST_SHOWN]]
    if status["stale"]:
        lines += ["", *_describe_stale(status)]
    for cause in status["causes"][:_MOST_SHOWN]:
        lines += ["", *describe_cause(cause)]
    if (more := len(status["causes"]) - _MOST_SHOWN) > 0:
        lines += ["", f"{words.count(more, 'more cause')}: see `spineboard status --format json`."]
    return "\n".join(map(printable, lines))


def _describe_stale(status: Status) -> list[str]:
    rows = status["stale"]
    lines = [f"{words.count(status['of_which']['stale'], 'file')} stale:"]
    lines += [f"  {row['file']} [{row['stage']}]: {row['why']}" for row in rows[:_MOST_STALE]]
    if rows[_MOST_STALE:]:
        lines += ["  ... `spineboard status --format json` names them all."]
    return [*lines, f"  next:  {REDO}"]


def _aside(counts: dict[str, int]) -> str:
    text = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    return text and f"({text})"


def _describe(kind: Origin) -> str:
    provenance = kind["provenance"]
    facts = [f"{name} {version}" for name, version in provenance["versions"].items()]
    facts += [f"config {provenance['config_hash'][:8]}"]
    facts += [f"weights {digest[:8]}" for digest in provenance["weights"].values()]
    return f"  {words.count(kind['files'], 'file')}, such as {kind['example']}: {', '.join(facts)}"
