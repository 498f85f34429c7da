"""The data of the page's lists: a short row for each file, and all about those that had trouble.

Each failure and each file is kept once, and referred to by its index in a list. Paths inside the
campaign are kept from its folder, and a fact that is false or unknown is left out.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from spineboard.api import Crash, Event, File
from spineboard.api.campaign import describe_file
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.suggest import Commands, Step
from spineboard.core import formatting
from spineboard.core.records import AttemptSummary, Failure, InFlight, Summary
from spineboard.core.task import within
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import own_frames
from spineboard.quarantine import advice, reductions, views
from spineboard.quarantine.listing import FileRows
from spineboard.quarantine.rows import Identity, Row, columns, failure_of
from spineboard.report.pictures import MOST_GUILTY, PictureRequest
from spineboard.report.sizes import Sizes
from spineboard.state.lease import is_held
from spineboard.state.replay import caught_up
from spineboard.state.stage_status import StageStatus
from spineboard.status import Observation
from spineboard.status.advice import advise
from spineboard.status.causes import reason, stale_causes
from spineboard.status.file_detail import attempt_outcome, attempt_row

_NODE_COUNTS = ("attempts", "failed", "blamed", "killed", "lost")

# An object of the JSON that assets/model.js reads.
Item = dict[str, Any]


class ReportRows:
    """The lists that the page's script draws, and the tallies that `status` does not keep."""

    def __init__(self, file_set: FileSet) -> None:
        self._file_set, self._base = file_set, str(file_set.folder)
        self._commands = Commands(file_set, anywhere=True)
        # For each signature, the retry of all its events, if that would run any.
        self._retries: dict[str, str] = {}
        self.failures: list[Item] = []
        self.files: list[Item] = []
        self.events: list[Item] = []
        self.folded_back: list[Item] = []
        self.crashes: list[Item] = []
        # For each of `events` that can be drawn, by its index.
        self.requests: dict[int, PictureRequest] = {}
        self.nodes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.stages: dict[str, Counter[str]] = {stage: Counter() for stage in file_set.stages}
        self.sizes: defaultdict[str, Sizes] = defaultdict(Sizes)
        self.on_the_way = 0
        self._failure_indexes: dict[str, int] = {}

    def add(self, rows: FileRows) -> None:
        """List one file, with its events and crashes."""
        file, chain = describe_file(rows), rows.status.chain
        summaries = [stage.summary and caught_up(stage.paths, stage.summary) for stage in chain]
        # Stages that do not read each other may run at once, so each one's lease is asked.
        running = [file.state == "running" and is_held(stage.paths.state) for stage in chain]
        stages = list(zip(chain, summaries, running, strict=True))
        troubled = any(own and _had_trouble(own, is_running) for _, own, is_running in stages)
        on_the_way = _on_the_way(file, next(filter(None, summaries), None))
        self.on_the_way += on_the_way
        item = _pick(file, "name", "state", "stage", "stale", "archived", "written", "dropped")
        item |= {
            "quarantined": file.quarantined or None,
            "on_the_way": on_the_way,
            "troubled": troubled,
            "why": file.why and self._short(file.why),
            "source": within(file.source, self._base),
            "source_gone": not chain[0].facts.source_stamp,
            "stages": [],
        }
        with_attempts = troubled or file.state == "running"
        for stage, summary, is_running in stages:
            item["stages"].append(self._stage(stage, summary, is_running, with_attempts))
            if summary and stage.paths.stage == file.stage and file.state in ("failed", "waiting"):
                item |= self._stop(stage, summary)
            if summary and Path(stage.paths.state) in rows.summaries:
                self._tally(summary, is_running)
        self._add_rows(rows)
        self.files.append(_known(item))

    def add_excluded(self, file: InputFile) -> None:
        """List an input that is never run."""
        item = {"name": file.name, "state": "excluded", "source": within(file.path, self._base)}
        self.files.append(item | {"stages": [], "written": 0, "dropped": 0, "on_the_way": 0})

    def as_json(self, observation: Observation) -> Item:
        """Return all that the script needs, once every file has been added."""
        return {
            "folder": self._base,
            "next": _offers(observation.state.steps),
            "retries": self._retries,
            "failures": self.failures,
            "files": self.files,
            "events": self.events,
            "folded": self.folded_back,
            "crashes": self.crashes,
            "causes": self._causes(observation),
            "nodes": self._nodes(observation),
        }

    def _causes(self, observation: Observation) -> list[Item]:
        status = observation.status
        stale = advise(stale_causes(status["stale"]), self._commands, status["controller"])
        # Outside a campaign, one name may stand for several outputs.
        unfinished = defaultdict(list)
        for index, file in enumerate(self.files):
            if file["state"] in ("failed", "waiting"):
                unfinished[file["name"]].append(index)
        items = []
        for cause, steps in [*stale, *observation.advice]:
            files = [index for name in dict.fromkeys(cause["files"]) for index in unfinished[name]]
            # A job may have taken its files up since they were listed.
            if files:
                item = {key: cause[key] for key in ("id", "state", "stage", "cause", "headline")}
                items.append(item | {"files": files, "offers": _offers(steps)})
        return items

    def _nodes(self, observation: Observation) -> list[Item]:
        """Return the nodes, the worst first."""
        retired = defaultdict(list)
        for hardware in observation.status["retired"]:
            retired[hardware["node"]].append(hardware["gpu"])
        nodes: list[Item] = [
            {"name": name, "retired": retired[name]}
            | {key: self.nodes[name][key] for key in _NODE_COUNTS}
            for name in sorted(self.nodes.keys() | retired.keys())
        ]
        nodes.sort(key=lambda n: (not n["retired"], -n["blamed"], -n["failed"], -n["killed"]))
        return nodes

    def _short(self, message: str) -> str:
        return message.replace(f"{self._base}/", "")

    def _tally(self, summary: Summary, running: bool) -> None:
        totals = self.stages[summary["stage"]]
        totals["dropped"] += len(summary["dropped"])
        totals["quarantined"] += len(summary["quarantined"])
        if summary["quarantined"]:
            self.sizes[summary["stage"]].add(summary)
        for attempt in summary["attempts"]:
            node = self.nodes[attempt["node"]]
            node.update(["attempts", attempt_outcome(attempt, running)])
            if failure := attempt["failure"]:
                node["blamed"] += failure["blame"] == "node"

    def _stage(
        self, stage: StageStatus, summary: Summary | None, running: bool, with_attempts: bool
    ) -> Item:
        paths = stage.paths
        item: Item = {"stage": paths.stage, "state": stage.state.value}
        item["output"] = within(paths.output, self._base)
        if not summary:
            return item
        if stage.events is not None:
            item |= {"entries": summary["entries"], "written": summary["written"]}
            item["dropped"] = len(summary["dropped"])
        item["running"] = running
        item["saved"] = summary["status"] != "complete"
        item["gone"] = summary["status"] == "complete" and not stage.has_product
        item["node"] = summary["attempts"][-1]["node"] if summary["attempts"] else None
        if with_attempts:
            item["attempts"] = [self._attempt(a, stage, running) for a in summary["attempts"]]
        return _known(item)

    def _attempt(self, attempt: AttemptSummary, stage: StageStatus, running: bool) -> Item:
        row, batch = attempt_row(attempt, stage.paths, running), attempt["in_flight"]
        item = {key: row[key] for key in ("number", "node", "gpu", "why", "outcome")} | {
            "started": int(row["started"]),
            "seconds": round(max(0, row["seconds"]), 1),
            "written": None if stage.events is None else row["written"],
            "failure": self._failure_index(attempt["failure"]),
            "batch": _describe_batch(batch, stage.paths.unit) if batch else None,
        }
        return _known(item | self._log(row["log"]))

    def _log(self, path: str) -> Item:
        return {"log": within(path, self._base), "log_gone": not os.path.isfile(path)}

    def _stop(self, stage: StageStatus, summary: Summary) -> Item:
        """Return this file's own share of the cause that `status` groups it under."""
        stopped, why = summary["stopped"], reason(stage)
        last = stopped or next(reversed(summary["attempts"]), None)
        if not why or not last:
            return {}
        log = f"{stage.paths.state}/{last['log']}"
        return {
            "headline": self._short(why.headline),
            "node": last["node"],
            "log": within(log, self._base) if last["log"] and os.path.isfile(log) else None,
            "failure": self._failure_index(stopped["failure"] if stopped else None),
        }

    def _add_rows(self, rows: FileRows) -> None:
        for event in rows.quarantined:
            item, guilty = self._row(event, rows)
            self.nodes[event.node]["lost"] += 1
            if self._file_set.kinds[event.stage].reads:
                fingerprint = rows.summaries[Path(event.state)]["source_fingerprint"]
                request = PictureRequest(event.source, fingerprint, event.entry, guilty)
                self.requests[len(self.events)] = request
            if retry := advice.retry_command(self._commands, event, rows.status):
                self._retries[event.signature] = retry
            self.events.append(item)
        self.folded_back += [self._row(event, rows)[0] for event in rows.folded_back]
        for crash in rows.recovered:
            self.crashes.append(self._row(crash, rows)[0])
            self.stages[crash.stage]["recovered"] += 1

    def _row(self, row: Row, rows: FileRows) -> tuple[Item, list[int]]:
        """Describe an event or a crash. Return its guilty hits too, once a search has ended."""
        reduced = reductions.load(row)
        steps = advice.next_steps(self._file_set, self._commands, row, rows.status, reduced)
        item = _pick(row, "id", "stage", "node", "versions") | {
            "file": len(self.files),
            "failure": self._failure_index(failure_of(row)),
            **self._log(row.log),
            "offers": _offers(steps),
        }
        if isinstance(row, Crash):
            item |= _pick(row, "attempt", "remedy")
        else:
            item |= _pick(row, *columns(Identity), "trace")
            item["attempts"] = [tried["attempt"] for tried in row.settings_tried]
            item["why"] = views.reasons(row)
        guilty = reduced["hits"] if reduced and reduced["finished"] else []
        if reduced:
            item["reduced"] = {
                "hits_after": reduced["hits_after"],
                "finished": reduced["finished"],
                "lines": views.reduction(reduced),
                # The hits of a batch count on from entry to entry, so they are no entry's rows.
                "rows": guilty[:MOST_GUILTY] if isinstance(row, Event) else [],
            }
        return _known(item), guilty

    def _failure_index(self, failure: Failure | None) -> int | None:
        if not failure:
            return None
        shown = {name: value for name, value in failure.items() if name != "wording"}
        key = json.dumps(shown, sort_keys=True)
        if key not in self._failure_indexes:
            self._failure_indexes[key] = len(self.failures)
            own = own_frames(failure["python_stack"], failure["native_frames"])
            self.failures.append({**shown, "own": own})
        return self._failure_indexes[key]


def _on_the_way(file: File, first: Summary | None) -> int:
    """Count the events that the file's first stage has read, and that have no final fate yet."""
    if not first or file.state in ("complete", "with_losses"):
        return 0
    read = first["written"] + len(first["dropped"]) + len(first["quarantined"])
    return max(0, read - file.written - file.dropped - file.quarantined)


def _had_trouble(summary: Summary, running: bool) -> bool:
    if summary["quarantined"] or summary["folded_back"] or summary["stopped"]:
        return True
    return any(attempt_outcome(a, running) in ("failed", "killed") for a in summary["attempts"])


def _offers(steps: Iterable[Step]) -> list[Item]:
    return [{"text": views.label(step), "command": step.command} for step in steps]


def _pick(row: object, *names: str) -> Item:
    return {name: getattr(row, name) for name in names}


def _known(item: Item) -> Item:
    return {key: value for key, value in item.items() if value is not None and value is not False}


def _describe_batch(batch: InFlight, unit: Unit) -> str:
    entries, escort = batch["entries"], batch["escort"]
    pieces = []
    if entries and unit is not Unit.FILE:
        pieces.append(formatting.entries(entries))
    # A tool that runs ranges has no batches: it names the row that it had reached.
    if unit is not Unit.BATCH:
        return "".join(pieces)
    if escort:
        pieces.append(f"escort {formatting.spans(escort)}")
    if borrowed := batch.get("borrowed"):
        pieces.append(f"escort borrowed from {', '.join(borrowed)}")
    elif len(entries) + len(escort) == 1:
        pieces.append("alone")
    pieces.append(formatting.count(batch["workers"], "loader worker"))
    if batch["first_in_process"]:
        pieces.append("first in a fresh process")
    return "; ".join(pieces)
