"""Put the files' counts together with the records of the controllers and the jobs."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

from spineboard.campaign import pause
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assessments
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.campaign.waits import Waits
from spineboard.core.errors import TryAgain
from spineboard.core.vocabulary import Unit
from spineboard.runs import heartbeat
from spineboard.runs import record as runs
from spineboard.runs.heartbeat import Activity, NodeRecord
from spineboard.runs.record import RecordedRun, Retired, Submitted
from spineboard.scheduler import orphans
from spineboard.scheduler.sample import Sample
from spineboard.status import advice, campaign_state, cost, forecast
from spineboard.status import counts as counting
from spineboard.status.advice import Advice
from spineboard.status.campaign_state import CampaignState, Controller, JobRow, State
from spineboard.status.cost import Cost
from spineboard.status.counts import Census, Counts, StageTally
from spineboard.status.forecast import Forecast

# A view that stays open asks Slurm no more often than this.
_ASK_SECONDS = 180


class StageProgress(TypedDict):
    """The files that need nothing more of a stage, and the events that it wrote for them."""

    done: int
    total: int
    # Those whose products are another campaign's.
    reused: int
    events: int
    events_per_second: float | None


class Running(TypedDict):
    """A file in a slot. `done` of its `entries` are settled, as of its job's last record."""

    file: str
    stage: str
    job: str | None
    node: str
    gpu: str | None
    done: int
    entries: int | None
    recovering: bool


class Status(Counts):
    """All that `spineboard status` shows. docs/reference.md describes each field."""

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
    forecast: Forecast | None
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
    """A job's own record is newer than the controller's, which asks Slurm only now and then."""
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


class Observer:
    """Works out a campaign's status, and keeps it up to date for `status --watch`.

    1. `count` reads every file's state. That is slow in a large campaign.
    2. `refresh` reads only the jobs' heartbeats. What they did since the count is added to it.
    3. `observe` adds the controllers' records, the cost, the state line and the advice.

    With `anywhere`, the commands that it suggests first go to the campaign's folder.
    """

    def __init__(self, file_set: FileSet, anywhere: bool = False) -> None:
        self._file_set, self._anywhere, self._activity = file_set, anywhere, Activity(file_set)
        # Slurm's last answer on the jobs of dead controllers, which jobs it was about, and when.
        self._orphans: list[Submitted] | None = None
        self._asked_about: list[list[Submitted]] | None = None
        self._asked_at = 0.0

    def count(self, files: Iterable[FileStatus], file_set: FileSet | None = None) -> None:
        """Count the files, perhaps of a newer listing of the same campaign."""
        self._file_set = file_set = file_set or self._file_set
        self._excluded = {file.path for file in file_set.excluded()}
        self._unmatched = (
            file_set.unmatched_patterns() if isinstance(file_set, CampaignLayout) else []
        )
        self._lossy = Sample(file_set).lossy
        census = Census(file_set.stages, Waits(file_set), self._lossy)
        for file in files:
            # One that was finished before it was excluded stays in the account.
            self._excluded.discard(file.file.path)
            census.add(file)
        self._counts, self._tallies = census.counts(), census.tallies(file_set.config)
        self._unfinished_names = census.unfinished_names
        self.refresh()
        self._spent_at_count = self._spent

    def refresh(self) -> None:
        """Read the jobs' heartbeats again."""
        # A node that has fallen silent has ended too.
        self._records = [r | {"ended": not heartbeat.is_alive(r)} for r in self._activity.read()]
        self._spent = cost.spending(self._records)

    def _orphaned_jobs(self, recorded: Sequence[RecordedRun]) -> list[Submitted] | None:
        """Return the jobs that dead controllers left with Slurm, or None if it does not answer."""
        known = [record["jobs"] for record, alive in recorded if not alive]
        if known != self._asked_about or time.time() - self._asked_at > _ASK_SECONDS:
            self._asked_about, self._asked_at = known, time.time()
            self._orphans = orphans.in_queue(recorded)
        return self._orphans

    def _stages(
        self, tallies: Mapping[str, StageTally], live: Sequence[NodeRecord]
    ) -> dict[str, StageProgress]:
        kinds, stages = self._file_set.kinds, {}
        for stage, tally in tallies.items():
            has_events = stage in kinds and kinds[stage].unit is not Unit.FILE
            rates = [node["events_per_second"] for node in live if node["stage"] == stage]
            stages[stage] = StageProgress(
                done=min(tally.done, self._counts["total"]),
                total=self._counts["total"],
                reused=tally.reused,
                events=tally.events if has_events else 0,
                events_per_second=round(sum(rates), 2) if rates and has_events else None,
            )
        return stages

    def _warnings(self, commands: Commands, slurm_answered: bool) -> list[str]:
        warnings = list(self._unmatched)
        if unseen := " ".join(commands.unseen):
            warnings.append(
                f"the last run had `--config {unseen}`, which this status does not take into "
                "account. Put that in config.yaml"
            )
        if not slurm_answered:
            warnings.append(
                "Slurm did not answer, so a killed controller's queued jobs are not shown"
            )
        return warnings

    def observe(self) -> Observation:
        """Return the status, ready for JSON, with its advice."""
        folder, counts = self._file_set.folder, self._counts.copy()
        tallies = {
            stage: self._spent[stage].updated(tally, self._spent_at_count[stage])
            for stage, tally in self._tallies.items()
        }
        commands, recorded = Commands(self._file_set, self._anywhere), runs.read(self._file_set)
        live_runs = [run for run, alive in recorded if alive]
        controller: Controller = "running" if live_runs else "none"
        if pause.is_paused(folder):
            controller = "paused"

        is_held_up = any(tally.has_other_settings for tally in tallies.values())
        advised = advice.advise(counts["causes"], commands, controller, is_held_up)
        counts["causes"] = [cause for cause, _ in advised]
        if losses := counts["losses"]:
            show = commands.spineboard("quarantine", "show", losses["example"])
            counts["losses"] = losses | {"command": show}

        live = [node for node in self._records if not node["ended"]]
        rest, seconds_left = forecast.of_the_rest(self._spent, tallies, self._lossy)
        costs = cost.total(self._spent, tallies, rest["node_hours"] if rest else 0)
        state = campaign_state.finished(counts)
        orphaned = [] if state else self._orphaned_jobs(recorded)
        submitted = [job for run in live_runs for job in run["jobs"]] + (orphaned or [])
        jobs = _jobs(live, submitted, {node["job"] or "" for node in self._records})
        if not state and controller == "paused":
            state = campaign_state.paused(pause.mark(folder), jobs, commands)
        state = (
            state
            or campaign_state.going(counts, jobs, bool(live_runs), seconds_left, commands)
            or campaign_state.pilot(counts, recorded, self._unfinished_names, commands)
            or campaign_state.stopped(counts, recorded, advised, commands)
        )

        stages = self._stages(tallies, live)
        rates = [stage["events_per_second"] for stage in stages.values()]
        retired = {(r["node"], r["gpu"]): r for run, _ in recorded for r in run["retired"]}
        status = Status(
            **counts,
            state=state.state,
            headline=state.headline,
            stopped_because=state.because.text if state.because else None,
            next=state.next,
            stale_next=str(commands.for_stale()) if counts["stale"] else None,
            controller=controller,
            excluded=len(self._excluded),
            stages=stages,
            # The furthest stage that is at work sets the pace of the campaign.
            events_per_second=next(filter(None, reversed(rates)), None),
            seconds_left=None if state.state in ("paused", "stopped", "pilot") else seconds_left,
            cost=costs,
            forecast=rest,
            jobs=jobs,
            running=_running(live),
            retired=list(retired.values()),
            warnings=self._warnings(commands, slurm_answered=orphaned is not None),
        )
        return Observation(status, state, advised)


def observe(
    file_set: FileSet, files: Iterable[FileStatus] | None = None, anywhere: bool = False
) -> Observation:
    """Work out the status of a campaign once, or that of some of its files."""
    observer = Observer(file_set, anywhere)
    observer.count(assessments(file_set) if files is None else files)
    return observer.observe()


def exit_status(status: Status) -> int:
    """Return the exit status of `spineboard status`. A pilot leaves stale files on purpose."""
    if status["state"] == "pilot" and not status["files"]["failed"]:
        return TryAgain.exit_status
    return counting.exit_status(status)


def collect(file_set: FileSet, files: Iterable[FileStatus] | None = None) -> Status:
    """Return the status alone."""
    return observe(file_set, files).status
