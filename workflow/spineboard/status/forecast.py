"""What the rest of a campaign will cost and take, from the jobs that are like those to come.

It is pure. docs/unattended.md gives the method.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict

from spineboard.runs.heartbeat import NodeRecord
from spineboard.scheduler.throughput import ENOUGH_FILES
from spineboard.site import Pace, Price
from spineboard.status.cost import Spending, bytes_done
from spineboard.status.counts import StageTally

# The jobs were not Slurm's; they finished few files; a pilot's had too few to fill a node.
Caveat = Literal["local", "few_files", "slots_unfilled"]


class StageForecast(TypedDict):
    """The files that a stage has yet to finish. A figure is None until it has been measured."""

    files: int
    node_hours: float | None
    disk_bytes: int | None


class Forecast(TypedDict):
    """The work that is left. A sum is None while any stage's figure is."""

    node_hours: float | None
    disk_bytes: int | None
    # The stale products whose places the new ones will take.
    replaced_bytes: int
    stages: dict[str, StageForecast]
    caveats: list[Caveat]


class _Outlook(NamedTuple):
    """A stage's work to come: its charge, and its time with the nodes that it has or had."""

    node_hours: float
    seconds: float
    caveats: list[Caveat]


def _added_up(jobs: Sequence[Sequence[NodeRecord]]) -> Spending:
    spent = Spending()
    for nodes in jobs:
        spent.add_job(nodes)
    return spent


def _like_those_to_come(spent: Spending, tally: StageTally) -> Spending:
    """Leave out the jobs that would mislead."""
    since = tally.current_since
    if since == math.inf and not tally.has_other_settings:
        since = 0
    # A retry runs only events that crash, and earlier jobs had other settings.
    jobs = [
        nodes
        for nodes in spent.jobs
        if not nodes[0].get("retry") and any(n["seen"] >= since or not n["ended"] for n in nodes)
    ]
    # One machine's pace says nothing of another's. Work that has gone to Slurm stays there.
    on_slurm = any(nodes[0]["job"] for nodes in ([spent.live] if spent.live else jobs))
    jobs = [nodes for nodes in jobs if bool(nodes[0]["job"]) == on_slurm]
    # A pilot is biased, so it counts only until other jobs have done as much.
    pilots = _added_up([nodes for nodes in jobs if nodes[0].get("pilot")])
    others = _added_up([nodes for nodes in jobs if not nodes[0].get("pilot")])
    return pilots if pilots.size > others.size else others


def _usual_nodes(spent: Spending) -> float:
    """Return how many nodes were at work, on average, while any was."""
    covered, until = 0.0, 0.0
    for began, seen in sorted(spent.spans):
        covered += max(0, seen - max(began, until))
        until = max(until, seen)
    return max(1, sum(spent.seconds.values()) / covered) if covered else 1


def _pace(spent: Spending, crash_seconds: float) -> Pace:
    work = spent.seconds["batches"] + spent.seconds["redone"] + crash_seconds
    return Pace(per_file=spent.seconds["around"] / spent.begun, per_unit=work / spent.size)


def _as_so_far(spent: Spending, tally: StageTally, size_left: float) -> tuple[float, float]:
    """Return the node's seconds of the rest, and their charge, if jobs go on as they have."""
    seconds, latest = spent.seconds, spent.jobs[-1][0]
    pace = _pace(spent, seconds["crashes"])
    # Jobs to come will idle, and take time to start, in the same proportion as those so far.
    busy = pace.seconds(spent.begun, spent.size)
    node_seconds = pace.seconds(tally.to_begin, size_left) * (1 + seconds["idle"] / (busy or 1))
    node_seconds *= spent.lifetime / max(spent.lifetime - seconds["start"], busy, 1)
    if spent.live:
        return node_seconds, Price(latest["rate"]).node_hours(node_seconds - spent.prepaid)
    return node_seconds, Price(latest["rate"], latest["least_seconds"]).node_hours(node_seconds)


def _crashes_to_come(
    pilot: Spending, tally: StageTally, size_left: float, lossy: Collection[str]
) -> float:
    """A pilot has more than its share of the files that crash, so those are reckoned apart."""
    seconds, size, of_lossy = pilot.seconds["crashes"], pilot.size, 0.0
    if tally.lossy_done and size > tally.lossy_size_done:
        booked = (node["crashes"].items() for nodes in pilot.jobs for node in nodes)
        spent = sum(own for by_file in booked for name, own in by_file if name in lossy)
        of_lossy = spent / tally.lossy_done * tally.lossy_left
        seconds, size = max(0, seconds - spent), size - tally.lossy_size_done
        size_left = max(0, size_left - tally.lossy_size_left)
    return of_lossy + seconds / size * size_left


def _after_pilot(
    pilot: Spending, tally: StageTally, size_left: float, lossy: Collection[str]
) -> tuple[float, float]:
    """Return the same from a pilot, much of whose cost is paid once for each job, however long."""
    latest, nodes = pilot.jobs[-1][0], sum(map(len, pilot.jobs))
    overhead = (pilot.seconds["start"] + pilot.seconds["idle"]) / nodes
    busy = _pace(pilot, 0).seconds(tally.to_begin, size_left)
    busy += _crashes_to_come(pilot, tally, size_left, lossy)
    size = latest["files_per_job"]
    packs = max(1, math.ceil(tally.to_begin / size)) if size else 1
    # Work that outlasts the wall time takes more jobs.
    wall = (latest["deadline"] or math.inf) - latest["began"]
    each = busy / packs + overhead * max(1, busy / packs / wall)
    return packs * each, packs * Price(latest["rate"], latest["least_seconds"]).node_hours(each)


def _outlook(
    spent: Spending, tally: StageTally, size_left: float, lossy: Collection[str]
) -> _Outlook | None:
    """Return None while too little has been done to measure the stage."""
    basis = _like_those_to_come(spent, tally)
    if basis.size <= 0 or not basis.begun:
        return None
    latest = basis.jobs[-1][0]
    caveats: list[Caveat] = [] if latest["job"] else ["local"]
    if basis.finished < ENOUGH_FILES:
        caveats.append("few_files")
    if latest.get("pilot"):
        node_seconds, charge = _after_pilot(basis, tally, size_left, lossy)
        at_once = min(latest["slots"], latest["files_per_job"] or math.inf, tally.to_begin)
        if max(node["begun"] for nodes in basis.jobs for node in nodes) < at_once:
            caveats.append("slots_unfilled")
    else:
        node_seconds, charge = _as_so_far(basis, tally, size_left)
    # No more slots help a single file.
    running = (file["size"] - bytes_done(file) for node in spent.live for file in node["running"])
    largest = max([tally.largest_left, *running])
    slowest_file = _pace(basis, basis.seconds["crashes"]).seconds(0, largest) * latest["slots"]
    nodes = len(spent.live) or _usual_nodes(basis)
    return _Outlook(charge, max(node_seconds / nodes, slowest_file), caveats)


def of_the_rest(
    spending: Mapping[str, Spending], tallies: Mapping[str, StageTally], lossy: Collection[str] = ()
) -> tuple[Forecast | None, float | None]:
    """Return the forecast if any work is left, and its seconds if they can be told.

    `lossy` names the files that a pilot prefers for their losses.
    """
    stages: dict[str, StageForecast] = {}
    outlooks: dict[str, _Outlook] = {}
    for stage, tally in tallies.items():
        running = [file for node in spending[stage].live for file in node["running"]]
        size_left = max(0, tally.size_left - sum(map(bytes_done, running)))
        if not (tally.to_begin or size_left or running):
            continue
        own = StageForecast(files=tally.to_begin + len(running), node_hours=None, disk_bytes=None)
        if outlook := _outlook(spending[stage], tally, size_left, lossy):
            outlooks[stage], own["node_hours"] = outlook, round(outlook.node_hours, 6)
        if disk := tally.footprint:
            own["disk_bytes"] = round(disk.per_file * tally.to_begin + disk.per_byte * size_left)
        stages[stage] = own
    if not stages:
        return None, 0

    sizes = [own["disk_bytes"] for own in stages.values()]
    forecast = Forecast(
        node_hours=None,
        disk_bytes=None if None in sizes else sum(filter(None, sizes)),
        replaced_bytes=sum(tally.replaced_bytes for tally in tallies.values()),
        stages=stages,
        caveats=list(dict.fromkeys(c for outlook in outlooks.values() for c in outlook.caveats)),
    )
    if len(outlooks) < len(stages):
        return forecast, None
    forecast["node_hours"] = round(sum(outlook.node_hours for outlook in outlooks.values()), 6)
    # Stages that have jobs now go on side by side, and the others follow.
    now = [outlook.seconds for stage, outlook in outlooks.items() if spending[stage].live]
    later = [outlook.seconds for stage, outlook in outlooks.items() if not spending[stage].live]
    return forecast, round(max(now, default=0) + sum(later), 1)
