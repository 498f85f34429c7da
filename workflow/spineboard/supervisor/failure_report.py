"""Turns a failed attempt into a `Failure`, and a convicted event into a `QuarantinedEvent`."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from spineboard.core import formatting
from spineboard.core.errors import FileError
from spineboard.core.fingerprint import quick_fingerprint, same, token
from spineboard.core.records import AttemptSummary, Failure, Opinion, QuarantinedEvent, Summary
from spineboard.core.task import Task, Upstream
from spineboard.core.vocabulary import SitePattern, Unit
from spineboard.diagnosis import diagnose, problem_fault, shorten, sign
from spineboard.formats import events
from spineboard.process import gpu_driver, storage
from spineboard.process.attempt import Attempt, Ending
from spineboard.state import product
from spineboard.state.summary import read_summary, written_entries
from spineboard.supervisor.file_state import FileState


def describe_failure(attempt: Attempt, ending: Ending, patterns: Sequence[SitePattern]) -> Failure:
    """Diagnose an attempt whose work is unfinished, even if the tool saw nothing wrong.

    The machine is asked too, since a tool may not say that its disk is full or its GPU dead.
    """
    failure = _read_log(attempt, ending, patterns)
    if failure["blame"] in ("storage", "node", "scheduler"):
        return failure
    if shortage := ending.shortage or _shortage(attempt, ending, failure):
        return _blame_machine(failure, "storage_fault", "storage", shortage)
    if (gpu := _assigned_gpu(attempt)) and (cause := gpu_driver.fault(gpu)):
        headline = f"The driver of GPU {gpu} does not work: {cause}"
        return _blame_machine(failure, "node_fault", "node", headline)
    return failure


def _blame_machine(failure: Failure, kind: str, blame: str, headline: str) -> Failure:
    # Where it struck, and what the tool made of it, are chance.
    signature = token("s", f"{kind}\nas the machine says")
    return failure | {"kind": kind, "blame": blame, "headline": headline, "signature": signature}


def _shortage(attempt: Attempt, ending: Ending, failure: Failure) -> str | None:
    temporary = storage.temporary_folders(attempt.tool)
    if any(step["t"] == "batch" and step["workers"] for step in attempt.steps):
        # Loader workers are what fills it, and the file can be finished without them.
        temporary.remove(storage.SHARED_MEMORY)
    if shortage := storage.exhausted(attempt.folder, temporary):
        return shortage
    # A bus error is how a mapped file shows that it found no room.
    unexplained = failure["signal"] in (None, "SIGBUS") and not failure["python_stack"]
    if unexplained and not ending.stalled:
        return storage.nearly_exhausted([attempt.folder, *temporary])
    return None


def _assigned_gpu(attempt: Attempt) -> str | None:
    """Return the slot's GPU, or outside a job the first that the tool sees, if it uses one."""
    if attempt.gpu or not (attempt.tool and attempt.tool.wants_gpu):
        return attempt.gpu
    return next(iter(gpu_driver.visible_gpus({**os.environ, **attempt.tool.env})), None)


def _read_log(attempt: Attempt, ending: Ending, patterns: Sequence[SitePattern]) -> Failure:
    # Before its first batch a tool may already read ahead, so only a start is certain.
    started = attempt.started or None
    failure = diagnose(
        attempt.log, ending.status, patterns, stalled=ending.stalled, started=started
    ).failure
    if failure["kind"] == "none":
        fault = problem_fault(ending.problem or "the tool ended before its work was done")
        failure |= {"kind": "native_crash", "headline": fault.message, "signature": sign(fault)}
        failure["wording"] = fault.wording
    if failure["blame"] in ("none", "event"):
        # A start that fails for no known reason is tried again before anything is blamed.
        failure["blame"] = "event" if attempt.started else "none"
    return failure


def describe_crash(attempt: AttemptSummary, failure: Failure, unit: Unit) -> str:
    """Say in a clause where and how an attempt failed."""
    batch = attempt["in_flight"]
    if unit is Unit.FILE:
        where = "as it ran" if batch else "as it started"
    elif batch is None:
        where = "outside any batch"
    elif entries := batch["entries"] or batch["escort"]:
        where = f"on {formatting.entries(entries)}"
    else:
        where = "on borrowed events"
    cause = f"{failure['kind']}: {shorten(failure['headline'], 160)}"
    return f"attempt {attempt['number']} failed {where} ({cause})"


def describe_event(
    state: FileState, position: int, opinions: Sequence[Opinion]
) -> QuarantinedEvent:
    """Gather what an expert needs to know about a convicted event."""
    timeline, task, stage = state.timeline, state.task, state.stage
    entry = timeline.entry(position)
    failed, escorted = [], []
    for attempt in timeline.current_attempts:
        batch = attempt["in_flight"]
        if batch and entry in batch["entries"]:
            failed.append(attempt)
            if batch["escort"] or "borrowed" in batch:
                escorted.append(attempt)
    # Alone, a sparse event crashes for another reason too, so the last escorted trial says more.
    decisive = (escorted or failed)[-1]
    rows = timeline.source["rows"]
    flow_row = entry if "flow" in stage.reads else rows[entry] if rows else None
    known = {"flow_row": flow_row, **_identify(task.source, entry)}
    if not stage.reads:
        known = _trace(task, entry, state.history.ledger.total or 0)
        flow_row = known["flow_row"]
    identity = f"{task.name}\0{stage.name}\0{position if flow_row is None else flow_row}"
    event = {
        "id": token("q", identity),
        "entry": entry,
        **known,
        **(decisive["failure"] or {}),
        "attempts": [attempt["number"] for attempt in failed],
        "provenance": timeline.tool_provenance,
        "node": decisive["node"],
        "log": decisive["log"],
        "time": round(time.time(), 3),
        "opinions": list(opinions),
    }
    return cast(QuarantinedEvent, event)


def _identify(path: Path, entry: int) -> dict[str, int | None]:
    """The event has crashed one program already."""
    with contextlib.suppress(FileError):
        return events.guarded(events.identify, path, entry)
    return dict.fromkeys(events.IDENTITY)


def _has_entries(path: Path, count: int) -> bool:
    with contextlib.suppress(FileError):
        return events.guarded(events.count, path) == count
    return False


def _summary_of(upstream: Upstream, fingerprint: str | None) -> Summary | None:
    """Return the summary of an earlier stage's product, if that is the one which was read."""
    saved = product.producer(upstream.output, upstream.state) or read_summary(upstream.state)
    if not (saved and saved["status"] == "complete" and saved["publications"]):
        return None
    return saved if same(saved["publications"][-1]["fingerprint"], fingerprint) else None


def _trace(task: Task, entry: int, entries: int) -> dict[str, int | None]:
    """Follow an added stage's entry back to its trigger and `flow_row`. None stands for unknown.

    A step back is taken only where the counts agree, and the events are then taken to be in order.
    """
    identity: dict[str, int | None] = {
        "flow_row": None,
        **dict.fromkeys(events.IDENTITY),
    }
    if not any(named.paths == (str(task.source),) for named in task.io.inputs):
        return identity
    path, used, producers = task.source, quick_fingerprint(task.source), list(task.lineage)
    while True:
        if path.is_file() and same(quick_fingerprint(path), used) and _has_entries(path, entries):
            known = _identify(path, entry)
            identity |= {key: value for key, value in known.items() if identity[key] is None}
            if events.kind(path) == "flow":
                return identity | {"flow_row": entry}
        if not producers:
            return identity
        upstream = producers.pop(0)
        earlier = _summary_of(upstream, used)
        if earlier is None or earlier["written"] != entries:
            return identity
        entry, entries = written_entries(earlier)[entry], earlier["entries"] or 0
        path, used = upstream.source, earlier["source_fingerprint"] or ""
