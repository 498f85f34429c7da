"""Run quarantined events again after a fix. The supervisor folds back those that pass."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from spineboard.config import OnChange
from spineboard.core.errors import FileError, SpineboardError, TryAgain
from spineboard.core.fingerprint import fingerprint
from spineboard.core.records import QuarantinedEvent, Summary
from spineboard.core.task import Task
from spineboard.quarantine.listing import Row, behind
from spineboard.quarantine.requests import Request
from spineboard.quarantine.tools import Tools
from spineboard.stage.base import Stage
from spineboard.supervisor.files import Outcome, Supervisor

logger = logging.getLogger(__name__)

STAGES = ("convert", "infer")
FOLDED_BACK, STILL_FAILS, UNFINISHED = "folded back", "still fails", "unfinished"


def _untried(request: Request, stage: str) -> set[str]:
    """Return the chosen events that have neither passed nor been convicted again since."""
    made, asked = request.summary(stage), {(e["id"], e["time"]) for e in request.events}
    return (
        {e["id"] for e in made["quarantined"] if (e["id"], e["time"]) in asked} if made else set()
    )


def has_work(request: Request, stage: str) -> bool:
    """Say whether a stage has anything to run for the request, as things stand."""
    if stage == "infer" and behind(request.summary("infer"), request.summary("convert")):
        return True
    made = request.summary(stage)
    if made and made["status"] != "complete":
        return any(event["stage"] == stage for event in request.events)
    return bool(_untried(request, stage))


def check_source(source: Path, made: Summary, upstream: Summary | None = None) -> None:
    """Refuse an input that is not the one whose entries the state counts."""
    if not source.is_file():
        raise FileError(f"{source} is gone, and it holds the events. Put it back.")
    alike = {made["source_fingerprint"]}
    versions = {old["fingerprint"] for old in upstream["publications"]} if upstream else set()
    if fingerprint(source) not in (versions if alike & versions else alike):
        raise FileError(
            f"{source} has changed since {made['output']} was made from it, so its entries may "
            "be other events. Put the old input back, or delete the output to make it again."
        )


@dataclass
class Runner:
    """Runs requests here, one stage at a time. `errors` tells of the files that it gave up on."""

    tools: Tools
    stop: threading.Event = field(default_factory=threading.Event)
    errors: list[SpineboardError] = field(default_factory=list)

    def run(self, requests: Sequence[Request], stage: str) -> None:
        """Run the stage's chosen events, and the rows that the stage before folded back."""
        self._run([request for request in requests if has_work(request, stage)], stage, "mix")

    def _run(self, requests: Sequence[Request], name: str, on_change: OnChange) -> None:
        groups: dict[str, tuple[Stage, dict[Task, Request]]] = {}
        for request in requests:
            if (made := request.summary(name)) is None:
                continue
            folder, converted = request.folders[name], name == "infer"
            task = self.tools.task(
                folder, made, request.folders.get("convert") if converted else None
            )
            try:
                check_source(task.source, made, request.summary("convert") if converted else None)
            except FileError as error:
                self.errors.append(error)
                continue
            stage = self.tools.stage(folder, made)
            # Files with like settings share one warm process.
            key = f"{stage.settings.model_dump_json()} {stage.base} {stage.root}"
            groups.setdefault(key, (stage, {}))[1][task] = request
        for stage, files in groups.values():
            finished = self._supervise(stage, files, on_change)
            if name == "infer" and on_change == "mix":
                stuck = [r for r in finished if behind(r.summary(name), r.summary("convert"))]
                for request in stuck:
                    logger.info(
                        f"{request.events[0]['file']}: SPINE's state does not say which flow row "
                        "each of its events came from, so the whole file runs again"
                    )
                self._run(stuck, name, "redo")

    def _supervise(
        self, stage: Stage, files: dict[Task, Request], on_change: OnChange
    ) -> list[Request]:
        options = self.tools.options()
        # The file was published with its losses, so they must not hold it now.
        lost = [
            len(request.events) + len(made["quarantined"])
            for request in files.values()
            if (made := request.summary(stage.name))
        ]
        limit = {"max_lost_events": max(options.recovery.max_lost_events, *lost)}
        recovery = options.recovery.model_copy(update=limit)
        options = replace(options, recovery=recovery, on_change=on_change, stop=self.stop)
        finished = []

        def report(task: Task, outcome: Outcome) -> None:
            if isinstance(outcome, SpineboardError):
                self.errors.append(outcome)
                return
            request = files[task]
            upstream = request.summary("convert") if stage.name == "infer" else None
            self.tools.write_sidecars(outcome, upstream)
            finished.append(request)

        ids = {id_ for request in files.values() for id_ in _untried(request, stage.name)}
        with Supervisor(stage, options) as supervisor:
            supervisor.run_all((task for task in files if not self.stop.is_set()), report, ids)
        return finished


def run(requests: Sequence[Request], tools: Tools, stop: threading.Event) -> list[SpineboardError]:
    """Run the requests on this machine, and return what went wrong."""
    runner = Runner(tools, stop)
    for request in requests:
        request.save()
    for stage in STAGES:
        runner.run(requests, stage)
    return runner.errors


@dataclass
class Result:
    """What became of each event, and the outputs whose checksums changed."""

    events: list[Row] = field(default_factory=list)
    changed: list[Row] = field(default_factory=list)
    # The requests that need nothing more.
    settled: list[Request] = field(default_factory=list)

    def exit_status(self, errors: Sequence[SpineboardError]) -> int:
        """An event that still fails is a loss like any other, and no failure of the command."""
        if errors:
            return min(error.exit_status for error in errors)
        unfinished = any(event["outcome"] == UNFINISHED for event in self.events)
        return TryAgain.exit_status if unfinished else 0


def _same(lost: QuarantinedEvent, event: Row) -> bool:
    """An id changes when its file runs again whole with other entries. Its trigger does not."""
    now = dict(lost)
    trigger = ("trigger_id", "trigger_time_s", "trigger_time_ns", "size")
    alike = event["trigger_id"] is not None and all(now[key] == event[key] for key in trigger)
    return now["id"] == event["id"] or (alike and event["flow_row"] is None)


def _fate(request: Request, event: Row) -> Row:
    made, inferred = request.summary(event["stage"]), request.summary("infer")
    row = {key: event[key] for key in ("id", "file", "stage", "entry")}
    again = [lost for lost in made["quarantined"] if _same(lost, event)] if made else []
    if made is None or made["status"] != "complete":
        return row | {"outcome": UNFINISHED, "signature": None}
    if event["stage"] == "convert" and not again:
        if behind(inferred, made):
            return row | {"outcome": UNFINISHED, "signature": None}
        downstream = inferred["quarantined"] if inferred else []
        if crash := next((e for e in downstream if e["flow_row"] == event["entry"]), None):
            outcome = f"converted, then quarantined by SPINE as {crash['id']}"
            return row | {"outcome": outcome, "signature": crash["signature"]}
        if event["entry"] in made["dropped"]:
            return row | {"outcome": "dropped on purpose", "signature": None}
    if not again:
        return row | {"outcome": FOLDED_BACK, "signature": None}
    outcome = UNFINISHED if again[0]["time"] == event["time"] else STILL_FAILS
    return row | {"outcome": outcome, "signature": again[0]["signature"]}


def conclude(requests: Sequence[Request], tools: Tools) -> Result:
    """Read from the state what the retry did, wherever it ran, and finish the sidecars."""
    result = Result()
    for request in requests:
        fates = [_fate(request, event) for event in request.events]
        result.events += fates
        changes, upstream = [], None
        for stage, before in request.before.items():
            made = request.summary(stage)
            if made and made["publications"]:
                tools.write_sidecars(made, upstream)
                if (adler32 := made["publications"][-1]["adler32"]) != before.adler32:
                    changes.append(
                        {
                            "output": made["output"],
                            "old_adler32": before.adler32,
                            "new_adler32": adler32,
                            "events": made["written"],
                            "stale_copy": before.archived,
                        }
                    )
            upstream = made
        result.changed += changes
        if all(fate["outcome"] != UNFINISHED for fate in fates):
            result.settled.append(request)
    return result
