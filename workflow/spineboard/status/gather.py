"""Put the files' counts together with what the controllers and the jobs have said."""

import copy
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

from spineboard.campaign import pause
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assessments
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.campaign.waits import Waits
from spineboard.config import OnChange
from spineboard.core.vocabulary import Unit
from spineboard.runs import heartbeat
from spineboard.runs import record as runs
from spineboard.runs.heartbeat import Activity, NodeRecord
from spineboard.runs.record import Retired, Submitted
from spineboard.scheduler import orphans
from spineboard.status import advice, campaign_state, cost, counts
from spineboard.status.advice import Advice
from spineboard.status.campaign_state import CampaignState, Controller, JobRow, State
from spineboard.status.cost import Cost
from spineboard.status.counts import Counts, StageTally

# A view that stays open asks Slurm no more often than this.
_ASK_SECONDS = 180


class StageProgress(TypedDict):
    """The files that need nothing more of a stage, and the events that it wrote for them."""

    done: int
    total: int
    events: int
    events_per_second: float | None


class Running(TypedDict):
    """A file in a slot. `done` of its `entries` are settled, as of its job's last word."""

    file: str
    stage: str
    job: str | None
    node: str
    gpu: str | None
    done: int
    entries: int | None
    recovering: bool


class Status(Counts):
    """docs/reference.md describes each field."""

    state: State
    headline: str
    stopped_because: str | None
    next: str | None
    stale_next: str | None
    controller: Controller
    excluded: int
    stages: dict[str, StageProgress]
    events_per_second: float | None
    seconds_left: float | None
    cost: Cost
    jobs: list[JobRow]
    running: list[Running]
    retired: list[Retired]
    warnings: list[str]


class Observation(NamedTuple):
    """The status, and as data what its `headline` and each cause's `next` put into words."""

    status: Status
    state: CampaignState
    advice: list[Advice]


def _jobs(
    live: Sequence[NodeRecord], submitted: Iterable[Submitted], ended: set[str]
) -> list[JobRow]:
    """A job's own word is newer than the controller's, which asks Slurm only now and then."""
    jobs: dict[object, JobRow] = {}
    for node in live:
        jobs[node["job"] or id(node)] = JobRow(
            id=node["job"],
            stage=node["stage"],
            state="running",
            nodes=node["nodes"],
            seconds=round(time.time() - node["began"], 1),
        )
    for job in submitted:
        if job["id"] not in jobs and job["id"] not in ended:
            jobs[job["id"]] = JobRow(
                id=job["id"],
                stage=job["stage"],
                state="running" if job["running"] else "queued",
                nodes=job["nodes"],
                seconds=None,
            )
    return list(jobs.values())


def _running(live: Sequence[NodeRecord]) -> list[Running]:
    return [
        Running(
            file=file["file"],
            stage=node["stage"],
            job=node["job"],
            node=node["node"],
            gpu=file["gpu"],
            done=file["done"],
            entries=file["entries"],
            recovering=file["recovering"],
        )
        for node in live
        for file in node["running"]
    ]


def _marks(records: Iterable[NodeRecord]) -> dict[str, list[float]]:
    """Return, by stage, the jobs' own running totals for files that they have left."""
    marks: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0, 0])
    for node in records:
        mark = marks[node["stage"]]
        mark[0] += node["finished"]
        mark[1] += node["begun"]
        mark[2] += node["size"]
        mark[3] += node["events"]
        for file in node["running"]:
            mark[2] -= file["size"] * file["done"] / (file["entries"] or 1)
            mark[3] -= file["done"]
    return marks


class Observer:
    """`count` reads every file's state. `status` reads only what the jobs have said since."""

    def __init__(self, subject: FileSet, anywhere: bool = False) -> None:
        self._subject, self._anywhere, self._activity = subject, anywhere, Activity(subject)
        self._orphans: tuple[float, object, list[Submitted] | None] | None = None

    def count(self, files_found: Iterable[FileStatus], subject: FileSet | None = None) -> None:
        """Count the files, perhaps of a newer listing of the same campaign."""
        self._subject = subject = subject or self._subject
        excluded = {file.path for file in subject.excluded()}
        self._unmatched = (
            subject.unmatched_patterns() if isinstance(subject, CampaignLayout) else []
        )

        def each() -> Iterable[FileStatus]:
            for found in files_found:
                # One that was finished before it was excluded stays in the account.
                excluded.discard(found.file.path)
                yield found

        self._counts, self._tallies = counts.count(subject.stages, each(), Waits(subject))
        self._excluded, self._records = len(excluded), self._activity.read()
        self._marks, self._fresh = _marks(self._records), True

    def _tallies_now(self) -> dict[str, StageTally]:
        marks, tallies = _marks(self._records), {}
        for stage, tally in self._tallies.items():
            pairs = zip(marks[stage], self._marks[stage], strict=True)
            finished, begun, size, events = (now - then for now, then in pairs)
            tallies[stage] = replace(
                tally,
                done=min(self._counts["total"], tally.done + int(finished)),
                events=tally.events + max(0, int(events)),
                settled=tally.settled + int(events),
                to_begin=max(0, tally.to_begin - int(begun)),
                size_left=max(0, tally.size_left - size),
            )
        return tallies

    def _left_in_the_queue(self, seen: Sequence[runs.RecordedRun]) -> list[Submitted] | None:
        known = [record["jobs"] for record, alive in seen if not alive]
        asked, about, _ = self._orphans or (0, None, None)
        if about != known or time.time() - asked > _ASK_SECONDS:
            self._orphans = time.time(), known, orphans.in_queue(seen)
        assert self._orphans
        return self._orphans[2]

    def status(self) -> Status:
        """Return the status, ready for JSON."""
        return self.observe().status

    def observe(self) -> Observation:
        """Return the status with its advice."""
        if not self._fresh:
            self._records = self._activity.read()
        self._fresh = False
        subject, counted, tallies = self._subject, self._counts, self._tallies_now()
        commands, seen = Commands(subject, self._anywhere), runs.read(subject)
        is_paused, steering = pause.is_paused(subject.folder), [run for run, alive in seen if alive]
        controller: Controller = "paused" if is_paused else "running" if steering else "none"
        counted = counted | {"causes": [copy.copy(cause) for cause in counted["causes"]]}
        is_held_up = any(tally.has_other_settings for tally in tallies.values())
        advised = advice.advise(counted["causes"], commands, controller, is_held_up)
        if losses := counted["losses"]:
            show = commands.spineboard("quarantine", "show", losses["example"])
            counted["losses"] = losses | {"command": show}

        live = list(filter(heartbeat.is_alive, self._records))
        spent = cost.spending(self._records, set(map(id, live)))
        costs, seconds_left = cost.total(spent, tallies)
        finished = campaign_state.finished(counted)
        left = [] if finished else self._left_in_the_queue(seen)
        submitted = [*(job for run in steering for job in run["jobs"]), *(left or ())]
        jobs = _jobs(live, submitted, {node["job"] or "" for node in self._records})
        found = (
            finished
            or (
                campaign_state.paused(pause.mark(subject.folder), jobs, commands)
                if is_paused
                else None
            )
            or campaign_state.going(counted, jobs, bool(steering), seconds_left, commands)
            or campaign_state.stopped(counted, seen, advised, commands)
        )
        counting = {stage for stage, kind in subject.kinds.items() if kind.unit is not Unit.FILE}
        rates = {
            stage: round(sum(node["events_per_second"] for node in each.live), 2)
            for stage, each in spent.items()
            if each.live and stage in counting
        }
        stages = {
            stage: StageProgress(
                done=tally.done,
                total=counted["total"],
                events=tally.events if stage in counting else 0,
                events_per_second=rates.get(stage),
            )
            for stage, tally in tallies.items()
        }
        warnings = list(self._unmatched)
        if unseen := " ".join(commands.unseen):
            warnings.append(
                f"the last run had `--config {unseen}`, which this status does not take into "
                "account. Put that in config.yaml"
            )
        if left is None:
            warnings.append(
                "Slurm did not answer, so a killed controller's queued jobs are not shown"
            )
        retired = {(each["node"], each["gpu"]): each for run, _ in seen for each in run["retired"]}
        status = Status(
            **counted,
            state=found.state,
            headline=found.headline,
            stopped_because=found.because.text if found.because else None,
            next=found.next,
            stale_next=str(advice.for_stale(commands)) if counted["stale"] else None,
            controller=controller,
            excluded=self._excluded,
            stages=stages,
            # The furthest stage that is at work sets the pace of the campaign.
            events_per_second=next((rates[s] for s in reversed(stages) if rates.get(s)), None),
            seconds_left=None if found.state in ("paused", "stopped") else seconds_left,
            cost=costs,
            jobs=jobs,
            running=_running(live),
            retired=list(retired.values()),
            warnings=warnings,
        )
        return Observation(status, found, advised)


def observe(
    file_set: FileSet, files_found: Iterable[FileStatus], anywhere: bool = False
) -> Observation:
    """Like `collect`, for a caller that shows the steps and their commands apart."""
    observer = Observer(file_set, anywhere)
    observer.count(files_found)
    return observer.observe()


def collect(
    subject: FileSet,
    on_change: OnChange | None = None,
    files_found: Iterable[FileStatus] | None = None,
    anywhere: bool = False,
) -> Status:
    """Return the status. With `anywhere`, its commands first go to the campaign's folder."""
    observer = Observer(subject, anywhere)
    observer.count(assessments(subject, on_change) if files_found is None else files_found)
    return observer.status()
