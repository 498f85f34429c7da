"""One file's history across its stages, for `status NAME`, and its tools' logs, for `log NAME`."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypedDict

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import Progress, assess, assess_archived
from spineboard.campaign.inputs import InputFile
from spineboard.core import formatting
from spineboard.core.messages import printable
from spineboard.core.records import AttemptSummary, Loading, QuarantinedEvent
from spineboard.core.task import StagePaths
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import without_colour
from spineboard.process.attempt import last_sign_of_life
from spineboard.runs import heartbeat, record
from spineboard.state import lease
from spineboard.state.replay import caught_up
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import blank_for
from spineboard.status import gather, text
from spineboard.status.campaign_state import describe_hold
from spineboard.status.causes import Cause
from spineboard.status.counts import FORMAT, exit_status

logger = logging.getLogger(__name__)

Outcome = Literal["running", "ended", "failed", "killed"]

_STATE_WORDS = {"current": "finished", "partial": "partly done", "missing": "no product"}
_FOLLOW_SECONDS = 1.0
_LONGEST_LINE = 1 << 20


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
    # The folder of the campaign that the product is reused from.
    reused: str | None
    # Given where loader workers may change the results.
    loading: Loading | None
    attempts: list[AttemptRow]
    running: gather.Running | None


class FileDetail(TypedDict):
    """One file's history. `state` is how `status` counts it, and `stage` is how far it is."""

    format: int
    name: str
    source: str
    state: Progress
    stage: str
    stages: list[StageDetail]
    cause: Cause | None
    next: str | None


def attempt_outcome(attempt: AttemptSummary, is_held: bool) -> Outcome:
    """Say how an attempt ended. `is_held` says that a process has the file's lease now."""
    if attempt["ended"] is None:
        return "running" if is_held else "killed"
    if attempt["failure"]:
        return "failed"
    return "killed" if attempt.get("killed") else "ended"


def attempt_row(attempt: AttemptSummary, paths: StagePaths, is_held: bool) -> AttemptRow:
    ended, failure, in_flight = attempt["ended"], attempt["failure"], attempt["in_flight"]
    if ended is None:
        ended = last_sign_of_life(Path(paths.state), attempt["number"], attempt["started"])
    return AttemptRow(
        number=attempt["number"],
        started=attempt["started"],
        seconds=round(ended - attempt["started"], 3),
        node=attempt["node"],
        gpu=attempt["gpu"],
        why=attempt["why"],
        written=attempt["written"],
        outcome=attempt_outcome(attempt, is_held),
        headline=failure["headline"] if failure else None,
        entries=in_flight["entries"] if in_flight and paths.unit is not Unit.FILE else [],
        log=str(Path(paths.state, attempt["log"])),
    )


def attempts(status: StageStatus) -> list[AttemptRow]:
    """Return every attempt at one stage. The summary lags behind while one is going on."""
    paths = status.paths
    in_summary = status.summary["attempts"] if status.summary else []
    # During a retry, the summary still calls the file complete.
    in_journal = caught_up(paths, blank_for(paths))["attempts"]
    is_held = lease.is_held(paths.state)
    return [attempt_row(a, paths, is_held) for a in max(in_journal, in_summary, key=len)]


def _lost(events: list[QuarantinedEvent]) -> list[Lost]:
    return [Lost(id=e["id"], entry=e["entry"], headline=e["headline"]) for e in events]


def _stage_detail(status: StageStatus, running: list[gather.Running]) -> StageDetail:
    paths = status.paths
    summary = caught_up(paths, status.summary) if status.summary else blank_for(paths)
    slots = (r for r in running if (r["file"], r["stage"]) == (paths.name, paths.stage))
    return StageDetail(
        stage=paths.stage,
        standing=status.state.value,
        changes=[change.text for change in status.changes],
        output=paths.output,
        entries=None if paths.unit is Unit.FILE else summary["entries"],
        written=summary["written"],
        dropped=len(summary["dropped"]),
        quarantined=_lost(summary["quarantined"]),
        folded_back=_lost(summary["folded_back"]),
        adopted=summary["adopted"],
        reused=paths.reused.campaign if paths.reused else None,
        loading=summary.get("loading"),
        attempts=attempts(status),
        running=next(slots, None),
    )


def collect(file_set: FileSet, input_file: InputFile) -> tuple[FileDetail, int]:
    """Return a file's history, and the exit status that a campaign of only that file would have."""
    today, file = file_set.settings_today(), None
    if input_file in file_set.archived():
        file = assess_archived(file_set, input_file, today)
    file = file or assess(file_set, input_file, today)
    status = gather.collect(file_set, [file])
    state, reached = file.progress()
    cause = next(iter(status["causes"]), None)
    step = cause["next"] if cause else status["stale_next"]
    if not step and state == "waiting" and status["controller"] != "running" and status["next"]:
        step = f"`{status['next']}`"
    detail = FileDetail(
        format=FORMAT,
        name=file.name,
        source=file.chain[0].paths.source,
        state=state,
        stage=reached.paths.stage,
        stages=[_stage_detail(stage, status["running"]) for stage in file.chain],
        cause=cause,
        next=step,
    )
    return detail, 0 if state in ("complete", "with_losses") else exit_status(status)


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


def _lines(stage: StageDetail) -> Iterator[str]:
    state = _STATE_WORDS.get(stage["standing"], stage["standing"])
    if running := stage["running"]:
        state = f"running, {text.file_facts(running)}"
    if stage["reused"]:
        state += f", reused from {stage['reused']}"
    yield f"{stage['stage']}: {state}{' (adopted)' if stage['adopted'] else ''}"
    yield from (f"  but {change}" for change in stage["changes"])
    yield f"  output   {stage['output']}"
    if stage["entries"] is not None and not running:
        lost = len(stage["quarantined"])
        counts = f"{stage['written']:,} written, {stage['dropped']:,} dropped"
        yield f"  entries  {stage['entries']:,}: {counts}, {lost:,} quarantined"
    if stage["loading"]:
        yield f"  {formatting.loading(stage['loading'])}"
    for attempt in stage["attempts"]:
        ending = _ending(attempt, stage["entries"] is not None)
        yield f"  {describe_attempt(attempt)} ({attempt['why']}): {ending}"
    for event in stage["quarantined"]:
        yield f"  entry {event['entry']} is quarantined: `spineboard quarantine show {event['id']}`"
    for event in stage["folded_back"]:
        yield f"  entry {event['entry']} was quarantined as {event['id']}, and is folded back"


def render(detail: FileDetail) -> str:
    state = detail["state"].replace("with_losses", "complete, with losses")
    at = "" if state.startswith("complete") else f" at {detail['stage']}"
    lines = [f"{detail['name']}: {state}{at}", f"  input    {detail['source']}"]
    for stage in detail["stages"]:
        lines += ["", *_lines(stage)]
    if cause := detail["cause"]:
        lines += ["", f"why:   {cause['headline']}"]
        if held := describe_hold(cause):
            lines.append(f"held:  {held}")
    if detail["next"]:
        if not cause:
            lines.append("")
        lines.append(f"next:  {detail['next']}")
    return "\n".join(map(printable, lines))


class _LogReader:
    """Reads attempts' logs. Each call gives what is new since the last."""

    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}

    def read(self, stage: str, attempt: AttemptRow) -> Iterator[str]:
        path = attempt["log"]
        is_new = path not in self.offsets
        if is_new:
            self.offsets[path] = 0
            where = describe_attempt(attempt, timed=attempt["outcome"] != "running")
            yield printable(f"==> {stage}, {where} ({attempt['why']}) <==")
        try:
            with open(path, "rb") as stream:
                stream.seek(self.offsets[path])
                while line := stream.readline(_LONGEST_LINE):
                    begun = not line.endswith(b"\n") and len(line) < _LONGEST_LINE
                    if begun and attempt["outcome"] == "running":
                        return
                    self.offsets[path] += len(line)
                    text = without_colour(line).decode(errors="replace").expandtabs()
                    yield from map(printable, text.rstrip("\r\n").split("\r"))
        except FileNotFoundError:
            if is_new and attempt["outcome"] != "running":
                yield "[spineboard] this log is gone. `clean` keeps only those of crashes."


def log_lines(
    file_set: FileSet, input_file: InputFile, stage: str | None, follow: bool
) -> Iterator[str]:
    """Yield lines that are safe to print. `follow` goes on while the file runs or waits."""
    reader, jobs = _LogReader(), heartbeat.Activity(file_set)

    def campaign_is_running() -> bool:
        has_controller = any(alive for _, alive in record.read(file_set))
        return has_controller or any(map(heartbeat.is_alive, jobs.read()))

    while True:
        file = assess(file_set, input_file, {})
        chosen = [step for step in file.chain if stage in (None, step.paths.stage)]
        # Asked first, so that the last lines are read after it has stopped.
        waits = any(step in file.needed() for step in chosen) and campaign_is_running()
        goes_on = waits or any(lease.is_held(step.paths.state) for step in chosen)
        for step in chosen:
            for attempt in attempts(step):
                yield from reader.read(step.paths.stage, attempt)
        if not (follow and goes_on):
            break
        time.sleep(_FOLLOW_SECONDS)
    if not reader.offsets:
        logger.warning(f"spineboard: no attempt on {file.name} is on record, so it has no log.")
