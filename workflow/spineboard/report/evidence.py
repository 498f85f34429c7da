"""One pass over the files: a short row for each, and the whole story of those that had trouble.

Each failure and each file is kept once, and referred to by its place in a list. Paths inside the
campaign are kept from its folder, and a fact that is false or unknown is left out.
"""

import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from spineboard.api import Crash, Event, FoldedBack
from spineboard.api.files import Account
from spineboard.campaign import inputs
from spineboard.campaign.file_set import FileSet
from spineboard.core import formatting
from spineboard.core.records import AttemptSummary, Failure, InFlight, Summary
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis.own_frames import own_frames
from spineboard.process.attempt import last_sign_of_life
from spineboard.quarantine import listing, reductions, views
from spineboard.quarantine.verdicts import reasons
from spineboard.report.offers import Offers
from spineboard.report.picture import MOST_GUILTY
from spineboard.report.pictures import PictureRequest
from spineboard.report.sizes import Sizes
from spineboard.state.lease import is_held
from spineboard.state.replay import caught_up
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import within
from spineboard.status.causes import reason

Item = dict[str, Any]


class ReportRows:
    """The lists that the page's script draws, and the tallies that `status` does not keep."""

    def __init__(self, subject: FileSet) -> None:
        self.offers, self._base = Offers(subject), str(subject.folder)
        self._kinds = subject.kinds
        self.failures: list[Item] = []
        self.files: list[Item] = []
        self.events: list[Item] = []
        self.folded_back: list[Item] = []
        self.crashes: list[Item] = []
        # For each of `events` that can be drawn, by its place.
        self.requests: dict[int, PictureRequest] = {}
        self.nodes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.stages: dict[str, Counter[str]] = {stage: Counter() for stage in subject.stages}
        self.sizes: defaultdict[str, Sizes] = defaultdict(Sizes)
        # Events that a stage has passed on or saved, and that no finished output holds yet.
        self.on_the_way = 0
        self._places: dict[str, int] = {}

    def add(self, account: Account) -> None:
        """Take one file into account."""
        file, chain = account.file, account.found.chain
        latest = [each.summary and caught_up(each.place, each.summary) for each in chain]
        troubled = any(_had_trouble(made, _runs(account, made)) for made in latest if made)
        on_the_way = 0
        if file.state not in ("complete", "with_losses") and (
            first := next(filter(None, latest), None)
        ):
            read = first["written"] + len(first["dropped"]) + len(first["quarantined"])
            on_the_way = max(0, read - file.written - file.dropped - file.quarantined)
        self.on_the_way += on_the_way
        item = _pick(vars(file), "name", "state", "stage", "stale", "archived", "written")
        item |= {
            "dropped": file.dropped,
            "quarantined": file.quarantined or None,
            "on_the_way": on_the_way,
            "troubled": troubled,
            "why": file.why and self._short(file.why),
            "source": within(file.source, self._base),
            "source_gone": not chain[0].facts.source_stamp,
            "stages": [
                self._stage(account, each, made, troubled or file.state == "running")
                for each, made in zip(chain, latest, strict=True)
            ],
        }
        for each, made in zip(chain, latest, strict=True):
            if made and each.place.stage == file.stage and file.state in ("failed", "waiting"):
                item |= self._stop(each, made)
            if made and Path(each.place.state) in account.summaries:
                self._tally(account, made)
        self._add_rows(account)
        self.files.append(_known(item))

    def add_excluded(self, file: inputs.InputFile) -> None:
        """List an input that is never run."""
        item = {"name": file.name, "state": "excluded", "source": within(file.path, self._base)}
        self.files.append(item | {"stages": [], "written": 0, "dropped": 0, "on_the_way": 0})

    def _short(self, message: str) -> str:
        return message.replace(f"{self._base}/", "")

    def _tally(self, account: Account, made: Summary) -> None:
        stage = self.stages[made["stage"]]
        stage["dropped"] += len(made["dropped"])
        stage["quarantined"] += len(made["quarantined"])
        if made["quarantined"]:
            self.sizes[made["stage"]].add(made)
        for attempt in made["attempts"]:
            node = self.nodes[attempt["node"]]
            node["attempts"] += 1
            if failure := attempt["failure"]:
                node["failed"] += 1
                node["blamed"] += failure["blame"] == "node"
            elif _was_killed(attempt, _runs(account, made)):
                node["killed"] += 1

    def _stage(
        self, account: Account, standing: StageStatus, made: Summary | None, whole: bool
    ) -> Item:
        place = standing.place
        item: Item = {"stage": place.stage, "standing": standing.state.value}
        item["output"] = within(place.output, self._base)
        if not made:
            return item
        counts = standing.events is not None
        if counts:
            item |= _pick(made, "entries", "written") | {"dropped": len(made["dropped"])}
        item["running"] = running = _runs(account, made)
        item["saved"] = made["status"] != "complete"
        item["gone"] = made["status"] == "complete" and not standing.stands
        item["node"] = made["attempts"][-1]["node"] if made["attempts"] else None
        if whole:
            item["folder"] = within(place.state, self._base)
            item["attempts"] = [
                self._attempt(a, standing, running, counts) for a in made["attempts"]
            ]
        return _known(item)

    def _attempt(
        self, attempt: AttemptSummary, standing: StageStatus, running: bool, counts: bool
    ) -> Item:
        folder, started = Path(standing.place.state), attempt["started"]
        ended = attempt["ended"] or last_sign_of_life(folder, attempt["number"], started)
        failure, batch = attempt["failure"], attempt["in_flight"]
        item = _pick(attempt, "number", "node", "gpu", "why", "log") | {
            "started": int(started),
            "seconds": round(max(0, ended - started), 1),
            "written": attempt["written"] if counts else None,
            "running": running and attempt["ended"] is None,
            "killed": _was_killed(attempt, running),
            "log_gone": not os.path.isfile(folder / attempt["log"]),
            "failure": self._place(failure) if failure else None,
            "batch": _describe(batch, standing.place.unit) if batch else None,
        }
        return _known(item)

    def _stop(self, standing: StageStatus, made: Summary) -> Item:
        """Return this file's own share of the cause that `status` groups it under."""
        stopped, why = made["stopped"], reason(standing)
        last = stopped or next(reversed(made["attempts"]), None)
        if not why or not last:
            return {}
        log = f"{standing.place.state}/{last['log']}"
        return {
            "headline": self._short(why.headline),
            "node": last["node"],
            "log": within(log, self._base) if last["log"] and os.path.isfile(log) else None,
            "failure": self._place(stopped["failure"]) if stopped and stopped["failure"] else None,
        }

    def _add_rows(self, account: Account) -> None:
        for event in account.quarantined:
            item, guilty = self._told(event, account)
            self.nodes[event.node]["lost"] += 1
            fingerprint = account.summaries[Path(event.state)]["source_fingerprint"]
            if self._kinds[event.stage].reads:
                request = PictureRequest(event.source, fingerprint, event.entry, guilty)
                self.requests[len(self.events)] = request
            self.events.append(item | _about_event(event))
        for event in account.folded_back:
            self.folded_back.append(self._told(event, account)[0] | _about_event(event))
        for crash in account.recovered:
            item, _ = self._told(crash, account)
            self.crashes.append(item | _pick(vars(crash), "attempt", "remedy"))
            self.stages[crash.stage]["recovered"] += 1

    def _row(self, row: Event | Crash) -> Item:
        item = _pick(vars(row), "id", "stage", "node", "versions") | {
            "file": len(self.files),
            "failure": self._place(vars(row)),
            "log": within(row.log, row.state),
            "log_gone": not os.path.isfile(row.log),
        }
        return _known(item)

    def _told(self, row: Event | Crash, account: Account) -> tuple[Item, list[int]]:
        """Describe a crash, and return its guilty hits too. None is that until the search ends."""
        item, reduced = self._row(row), reductions.load(vars(row))
        if not isinstance(row, FoldedBack):
            item["offers"] = self.offers.of_row(row, account.found, reduced)
        if not reduced:
            return item, []
        guilty = reduced["hits"] if reduced["finished"] else []
        told = _pick(reduced, "hits_after", "finished") | {"lines": views.reduction(reduced)}
        # The hits of a batch count on from entry to entry, so they are no entry's rows.
        told["rows"] = guilty[:MOST_GUILTY] if isinstance(row, Event) else []
        return item | {"reduced": told}, guilty

    def _place(self, failure: Any) -> int:
        fields = _pick(failure, *Failure.__annotations__)
        place = self._places.setdefault(json.dumps(fields), len(self.failures))
        if place == len(self.failures):
            own = own_frames(fields["python_stack"], fields["native_frames"])
            self.failures.append(fields | {"own": own})
        return place


def _runs(account: Account, made: Summary) -> bool:
    """Stages that do not read each other may run at once, so each one's lease is asked."""
    standing = account.found.at(made["stage"])
    return account.file.state == "running" and bool(standing and is_held(standing.place.state))


def _was_killed(attempt: AttemptSummary, running: bool) -> bool:
    return bool(attempt.get("killed")) or (attempt["ended"] is None and not running)


def _had_trouble(made: Summary, running: bool) -> bool:
    if made["quarantined"] or made["folded_back"] or made["stopped"]:
        return True
    return any(attempt["failure"] or _was_killed(attempt, running) for attempt in made["attempts"])


def _about_event(event: Event) -> Item:
    return _pick(vars(event), *listing.IDENTITY, "trace") | {
        "attempts": [tried["attempt"] for tried in event.settings_tried],
        "why": reasons(event.opinions, isinstance(event, FoldedBack)),
    }


def _pick(record: Any, *keys: str) -> Item:
    return {key: record[key] for key in keys}


def _known(item: Item) -> Item:
    return {key: value for key, value in item.items() if value is not None and value is not False}


def _describe(batch: InFlight, unit: Unit) -> str:
    entries, escort = batch["entries"], batch["escort"]
    pieces = []
    if entries and unit is not Unit.FILE:
        pieces.append(f"{'entry' if len(entries) == 1 else 'entries'} {formatting.spans(entries)}")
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
