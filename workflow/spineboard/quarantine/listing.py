"""Quarantined events and recovered crashes as JSON-ready rows."""

import fnmatch
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assessments, look
from spineboard.core import formatting
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import token
from spineboard.core.records import (
    UNKNOWN_PROVENANCE,
    AttemptSummary,
    Failure,
    Provenance,
    QuarantinedEvent,
    Summary,
)
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis.recognise import former_signature, same_failure
from spineboard.policy import Role
from spineboard.quarantine.rows import Crash, Event, Identity, columns
from spineboard.quarantine.verdicts import verdict
from spineboard.stages import STAGES
from spineboard.state.on_disk import relocated
from spineboard.state.stage_status import StageStatus

logger = logging.getLogger(__name__)

Row = dict[str, Any]

IDENTITY, EVENT_COLUMNS, CRASH_COLUMNS = columns(Identity), columns(Event), columns(Crash)
UNTRACED = "untraced"
# Fewer characters of a signature would match, by chance, one that the user never saw.
_TELLING_START = 5


def events(subject: FileSet) -> list[Row]:
    """Return the quarantined events, with the largest group of one signature first."""
    lossy = [found for found in assessments(subject) if found.lost_events]
    if stale := [found.name for found in lossy if found.stale]:
        logger.warning(
            f"The events of {formatting.count(len(stale), 'stale file')} "
            f"({formatting.some(stale)}) are "
            "those of an earlier input or other settings. See `spineboard status`."
        )
    if before := sum(len(old["quarantined"]) for found in lossy for old in found.inherited):
        logger.warning(
            f"The inputs lack {formatting.count(before, 'more event')}, which another campaign "
            "quarantined. `spineboard quarantine veto` names them too."
        )
    warn_of_untraced(rows := _collect(lossy, events_of))
    return rows


def warn_of_untraced(rows: Iterable[Row]) -> None:
    """Say which stages have lost events whose triggers nobody can name."""
    stages = Counter(row["stage"] for row in rows if row["trace"] == UNTRACED)
    for stage, count in stages.items():
        logger.warning(
            f"{stage} has {formatting.count(count, 'untraced event')}: "
            "the entry is known, but not the "
            "trigger or the flow row, since the stage's input does not tell them."
        )


def folded_back(subject: FileSet) -> list[Row]:
    """Return the events that were quarantined once, and passed a retry."""
    return _collect(assessments(subject), folded_back_of)


def recovered_crashes(subject: FileSet) -> list[Row]:
    """Return the failed attempts of finished files that no lost event explains."""
    return _collect(assessments(subject), crashes_of)


def accounts(
    files: Iterable[FileStatus], seen: set[str] | None = None
) -> Iterator[tuple[Path, Summary]]:
    """Yield each state folder once, with its summary."""
    seen = set() if seen is None else seen
    for each in (each for found in files for each in found.chain):
        if each.summary and each.place.state not in seen:
            seen.add(each.place.state)
            yield Path(each.place.state), relocated(each.facts)


def _collect(
    files: Iterable[FileStatus], rows_of: Callable[[Path, Summary], list[Row]]
) -> list[Row]:
    rows = (row for found in accounts(files) for row in rows_of(*found))
    return [row for group in by_signature(rows).values() for row in group]


def by_signature(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Group rows, the largest group first. Each group keeps its order.

    Rows that are like one stored by 1.1.0 or before join it, under the signature that users know.
    """
    rows, groups = list(rows), dict[str, list[Row]]()
    firsts = {row["signature"]: row for row in reversed(rows)}
    headings = {signature: signature for signature in firsts}
    for signature, row in firsts.items():
        older = firsts.get(former_signature(row))
        # With no stack, the older one may be of any bug.
        if older and (older["python_stack"] or older["native_frames"]) and same_failure(older, row):
            headings[signature] = older["signature"]
    for row in rows:
        groups.setdefault(headings[row["signature"]], []).append(row)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def events_of(folder: Path, file: Summary) -> list[Row]:
    """Return one file's quarantined events at one stage."""
    return [_event_row(folder, file, event) for event in file["quarantined"]]


def folded_back_of(folder: Path, file: Summary) -> list[Row]:
    """Return one file's folded-back events at one stage."""
    return [
        _event_row(folder, file, event) | {"folded_back": True} for event in file["folded_back"]
    ]


def crashes_of(folder: Path, file: Summary) -> list[Row]:
    """Return one file's recovered crashes at one stage."""
    return list(_crash_rows(folder, file)) if file["status"] == "complete" else []


def _event_row(folder: Path, file: Summary, event: QuarantinedEvent) -> Row:
    numbers = set(event["attempts"])
    failed = [a for a in file["attempts"] if a["number"] in numbers and a["in_flight"]]
    tried = [_settings(attempt, file["stage"]) for attempt in failed]
    row = {
        **event,
        **_shared(folder, file, event["provenance"], event["log"]),
        "fails_alone": any(t["batch_size"] == 1 for t in tried),
        "settings_tried": tried,
        "verdict": verdict(event.get("opinions", [])),
        "opinions": event.get("opinions", []),
        "trace": UNTRACED if event["flow_row"] is event["trigger_id"] is None else "traced",
    }
    return {column: row[column] for column in EVENT_COLUMNS}


def _crash_rows(folder: Path, file: Summary) -> Iterator[Row]:
    explained = {
        n for event in file["quarantined"] + file["folded_back"] for n in event["attempts"]
    }
    attempts = file["attempts"]
    for at, attempt in enumerate(attempts):
        failure: Failure | None = attempt["failure"]
        if failure is None or attempt["number"] in explained:
            continue
        batch = attempt["in_flight"]
        identity = f"{file['name']}\0{file['stage']}\0attempt {attempt['number']}"
        row = {
            **failure,
            **_shared(
                folder, file, next(iter(file["provenance"]), UNKNOWN_PROVENANCE), attempt["log"]
            ),
            "id": token("c", identity),
            "attempt": attempt["number"],
            "entries": batch["entries"] + batch["escort"] if batch else [],
            "remedy": next((later["why"] for later in attempts[at + 1 :]), None),
            "settings_tried": [_settings(attempt, file["stage"])] if batch else [],
            "node": attempt["node"],
            "time": attempt["ended"],
        }
        yield {column: row[column] for column in CRASH_COLUMNS}


def _shared(folder: Path, file: Summary, provenance: Provenance, log: str) -> Row:
    return {
        **provenance,
        "file": file["name"],
        "stage": file["stage"],
        "log": str(folder / log),
        "file_status": file["status"],
        "source": file["source"],
        "output": file["output"],
        "state": str(folder),
    }


def _settings(attempt: AttemptSummary, stage: str) -> Row:
    batch, failure = attempt["in_flight"], attempt["failure"]
    assert batch is not None and failure is not None
    # A tool that runs ranges names only the row that it had reached, so their length is unknown.
    in_range = (
        (stage not in STAGES or STAGES[stage].unit is Unit.RANGE)
        and batch["role"] != Role.TRIAL
        and len(batch["entries"]) == 1
    )
    borrowed = batch.get("borrowed", {})
    size = sum(map(len, (batch["entries"], batch["escort"], *borrowed.values())))
    return {
        "attempt": attempt["number"],
        "batch_size": None if in_range else size,
        "escort": batch["escort"],
        "borrowed": borrowed,
        "workers": batch["workers"],
        "first_in_process": batch["first_in_process"],
        "signature": failure["signature"],
    }


def matching(
    rows: Iterable[Row],
    file: str | None = None,
    stage: str | None = None,
    signature: str | None = None,
) -> list[Row]:
    """Filter by part of a file's name or a glob, by stage, and by the start of a signature."""

    def named(row: Mapping[str, Any], pattern: str) -> bool:
        names = (row["file"], row["source"], row["output"])
        # A campaign's own folder must not match every file, so a part is sought in the name only.
        return pattern in row["file"] or any(
            pattern == name or fnmatch.fnmatchcase(name, text)
            for name in names
            for text in (pattern, f"*/{pattern}")
        )

    return [
        row
        for row in rows
        if (file is None or named(row, file))
        and stage in (None, row["stage"])
        and _has_signature(row, signature or "")
    ]


def _has_signature(row: Row, start: str) -> bool:
    """An event that fails a retry is signed anew, and still answers to the signature it had."""
    if row["signature"].startswith(start):
        return True
    return len(start) >= _TELLING_START and former_signature(row).startswith(start)


def with_id(rows: Iterable[Row], wanted: str) -> list[Row]:
    """Return the rows with this id, or with the only id that starts so.

    An id has several rows when one input was run to several outputs under one state root.
    """
    start = wanted.strip().lower()
    found = [row for row in rows if start and row["id"].startswith(start)]
    if not found:
        raise SetupError(f"nothing has the id '{wanted}'. See `spineboard quarantine list`.")
    if len(ids := sorted({row["id"] for row in found})) > 1:
        raise SetupError(f"'{wanted}' starts several ids ({', '.join(ids[:5])}). Give more of it.")
    return found


def file_of(subject: FileSet, row: Row) -> FileStatus:
    """Return where a row's file stands, whatever today's settings."""
    for files, archived in (subject.files(), False), (subject.archived(), True):
        for file in files:
            if any(place.state == row["state"] for place in subject.places(file)):
                return look(subject, file, {}, archived)
    raise SetupError(f"{row['file']} has just left the inputs. See `spineboard status`.")


def standing_of(found: FileStatus, row: Row) -> StageStatus:
    """Return the file's standing at the row's stage."""
    return next(each for each in found.chain if each.place.state == row["state"])


def find(subject: FileSet, wanted: str) -> Row:
    """Return a quarantined event, or else a folded-back one or a recovered crash."""

    def everything(folder: Path, file: Summary) -> list[Row]:
        return events_of(folder, file) + folded_back_of(folder, file) + crashes_of(folder, file)

    return min(
        with_id(_collect(assessments(subject), everything), wanted),
        key=lambda row: "folded_back" in row,
    )
