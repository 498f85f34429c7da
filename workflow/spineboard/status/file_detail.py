"""One file's whole story, across its stages."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypedDict

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, Progress, look, look_at_archived
from spineboard.campaign.inputs import InputFile
from spineboard.core import formatting
from spineboard.core.messages import printable
from spineboard.core.records import Loading
from spineboard.core.vocabulary import Unit
from spineboard.process.attempt import last_sign_of_life
from spineboard.state import lease
from spineboard.state.replay import caught_up
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import of_place
from spineboard.status import gather, text
from spineboard.status.campaign_state import describe_hold
from spineboard.status.causes import Cause
from spineboard.status.counts import FORMAT, exit_status

Outcome = Literal["running", "ended", "failed", "killed"]


class AttemptRow(TypedDict):
    """An attempt. A killed one's `seconds` run up to its last sign of life."""

    number: int
    started: float
    seconds: float
    node: str
    gpu: str | None
    why: str
    written: int
    outcome: Outcome
    headline: str | None
    entries: list[int]
    log: str


class Lost(TypedDict):
    """An event that is, or once was, quarantined."""

    id: str
    entry: int
    headline: str


class StageDetail(TypedDict):
    """The file at one stage."""

    stage: str
    standing: str
    changes: list[str]
    output: str
    # None at a stage that takes whole files, and before the tool has opened the file.
    entries: int | None
    written: int
    dropped: int
    quarantined: list[Lost]
    folded_back: list[Lost]
    adopted: bool
    # Given where loader workers may change the results.
    loading: Loading | None
    attempts: list[AttemptRow]
    running: gather.Running | None


class FileDetail(TypedDict):
    """`state` is how `status` counts the file, and `stage` the one that it has reached."""

    format: int
    name: str
    source: str
    state: Progress
    stage: str
    stages: list[StageDetail]
    cause: Cause | None
    next: str | None


def attempts(standing: StageStatus) -> list[AttemptRow]:
    """Return every attempt at one stage. The summary lags behind while one is going on."""
    place, made = standing.place, standing.summary
    known = made["attempts"] if made else []
    # During a retry, the summary still calls the file complete.
    now = caught_up(place, of_place(place))["attempts"]
    known = max(now, known, key=len)
    held, tries = lease.is_held(place.state), []
    counts = place.unit is not Unit.FILE
    for each in known:
        ended, failure = each["ended"], each["failure"]
        outcome: Outcome = "failed" if failure else "killed" if each.get("killed") else "ended"
        if ended is None:
            outcome = "running" if held else "killed"
            ended = last_sign_of_life(Path(place.state), each["number"], each["started"])
        tries.append(
            AttemptRow(
                number=each["number"],
                started=each["started"],
                seconds=round(ended - each["started"], 3),
                node=each["node"],
                gpu=each["gpu"],
                why=each["why"],
                written=each["written"],
                outcome=outcome,
                headline=failure["headline"] if failure else None,
                entries=each["in_flight"]["entries"] if each["in_flight"] and counts else [],
                log=f"{place.state}/{each['log']}",
            )
        )
    return tries


def _chapter(standing: StageStatus, running: list[gather.Running]) -> StageDetail:
    place = standing.place
    made = caught_up(place, standing.summary) if standing.summary else of_place(place)
    lost = {
        key: [Lost(id=e["id"], entry=e["entry"], headline=e["headline"]) for e in events]
        for key, events in (("now", made["quarantined"]), ("once", made["folded_back"]))
    }
    here = (each for each in running if (each["file"], each["stage"]) == (place.name, place.stage))
    return StageDetail(
        stage=place.stage,
        standing=standing.state.value,
        changes=[change.text for change in standing.changes],
        output=place.output,
        entries=None if place.unit is Unit.FILE else made["entries"],
        written=made["written"],
        dropped=len(made["dropped"]),
        quarantined=lost["now"],
        folded_back=lost["once"],
        adopted=made["adopted"],
        loading=made.get("loading"),
        attempts=attempts(standing),
        running=next(here, None),
    )


def assess(subject: FileSet, file: InputFile) -> FileStatus:
    """Look at one file, which may be archived."""
    today = subject.settings_today()
    archived = look_at_archived(subject, file, today) if file in subject.archived() else None
    return archived or look(subject, file, today)


def collect(subject: FileSet, file: InputFile) -> tuple[FileDetail, int]:
    """Return the story, and the exit status that a campaign of this one file would have."""
    found = assess(subject, file)
    status, (state, reached) = gather.collect(subject, files_found=[found]), found.progress()
    cause = next(iter(status["causes"]), None)
    step = cause["next"] if cause else status["stale_next"]
    if not step and state == "waiting" and status["controller"] != "running":
        step = status["next"] and f"`{status['next']}`"
    story = FileDetail(
        format=FORMAT,
        name=found.name,
        source=found.chain[0].place.source,
        state=state,
        stage=reached.place.stage,
        stages=[_chapter(each, status["running"]) for each in found.chain],
        cause=cause,
        next=step,
    )
    done = state in ("complete", "with_losses")
    return story, 0 if done else exit_status(status)


def describe_attempt(attempt: AttemptRow, timed: bool = True) -> str:
    """Say when and where an attempt ran."""
    where = attempt["node"] + (f" GPU {attempt['gpu']}" if attempt["gpu"] else "")
    took = f"{formatting.duration(attempt['seconds'])} " if timed else ""
    return f"attempt {attempt['number']}, {formatting.moment(attempt['started'])}, {took}on {where}"


def _ending(attempt: AttemptRow, counts_events: bool) -> str:
    wrote = f"wrote {attempt['written']:,}" if counts_events else "ran"
    match attempt["outcome"]:
        case "failed":
            on = f" on {formatting.entries(attempt['entries'])}" if attempt["entries"] else ""
            return f"{wrote}, then failed{on}: {attempt['headline']}"
        case "killed":
            return f"{wrote}, then its job ended without warning"
        case "running":
            return "going on"
    return wrote


def _lines(chapter: StageDetail) -> Iterator[str]:
    standing = {"current": "finished", "partial": "partly done", "missing": "no product"}.get(
        chapter["standing"], chapter["standing"]
    )
    if running := chapter["running"]:
        standing = f"running, {text.file_facts(running)}"
    yield f"{chapter['stage']}: {standing}{' (adopted)' if chapter['adopted'] else ''}"
    yield from (f"  but {change}" for change in chapter["changes"])
    yield f"  output   {chapter['output']}"
    if chapter["entries"] is not None and not running:
        lost = len(chapter["quarantined"])
        counts = f"{chapter['written']:,} written, {chapter['dropped']:,} dropped"
        yield f"  entries  {chapter['entries']:,}: {counts}, {lost:,} quarantined"
    if chapter["loading"]:
        yield f"  {formatting.loading(chapter['loading'])}"
    for attempt in chapter["attempts"]:
        ending = _ending(attempt, chapter["entries"] is not None)
        yield f"  {describe_attempt(attempt)} ({attempt['why']}): {ending}"
    for event in chapter["quarantined"]:
        yield f"  entry {event['entry']} is quarantined: `spineboard quarantine show {event['id']}`"
    for event in chapter["folded_back"]:
        yield f"  entry {event['entry']} was quarantined as {event['id']}, and is folded back"


def render(story: FileDetail) -> str:
    """Return the story as lines of plain text."""
    state = story["state"].replace("with_losses", "complete, with losses")
    at = "" if state.startswith("complete") else f" at {story['stage']}"
    lines = [f"{story['name']}: {state}{at}", f"  input    {story['source']}"]
    for chapter in story["stages"]:
        lines += ["", *_lines(chapter)]
    if cause := story["cause"]:
        lines += ["", f"why:   {cause['headline']}"]
        if held := describe_hold(cause):
            lines.append(f"held:  {held}")
    if story["next"]:
        lines += [*([] if cause else [""]), f"next:  {story['next']}"]
    return "\n".join(map(printable, lines))
