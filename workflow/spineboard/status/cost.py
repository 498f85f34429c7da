"""What the jobs have cost, and what the rest will cost and take. It is pure.

docs/unattended.md gives the method.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypedDict

from spineboard.node.time_accounting import RunningFile
from spineboard.runs.heartbeat import NodeRecord
from spineboard.site import HOUR, Pace, Price
from spineboard.status.counts import StageTally

# Each kind of waste, and its name in words.
WASTE = {"crashes": "crashes", "redone": "redone work", "idle": "idle slots"}


class Cost(TypedDict):
    """A campaign's node-hours, as charged. The forecast is the total, once it can be made."""

    node_hours: float
    gpu_hours: float
    wasted_hours: float
    wasted: dict[str, float]
    forecast_node_hours: float | None
    # False if some work was done by jobs that left no record.
    complete: bool


class Outlook(NamedTuple):
    """A stage's work to come: its charge, and its time with the nodes that it has or had."""

    node_hours: float
    seconds: float


@dataclass
class Spending:
    """One stage's jobs, added up. Plain seconds are a node's, and `charged` ones are priced."""

    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    charged: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    gpu_seconds: float = 0
    # What running jobs will be charged for even if they end now.
    prepaid: float = 0
    # How long the jobs lasted, or may last.
    lifetime: float = 0
    begun: int = 0
    finished: int = 0
    events: int = 0
    size: float = 0
    # The same, less the files that were running when each node was last seen.
    settled_events: int = 0
    settled_size: float = 0
    live: list[NodeRecord] = field(default_factory=list)
    latest: NodeRecord | None = None
    spans: list[tuple[float, float]] = field(default_factory=list)

    def add_job(self, nodes: Sequence[NodeRecord]) -> None:
        first = self.latest = nodes[0]
        began, seen = min(n["began"] for n in nodes), max(n["seen"] for n in nodes)
        live = [node for node in nodes if not node["ended"]]
        # Slurm charges for every node until the last one ends.
        wall = (seen - began) * first["nodes"]
        unused = max(0, first["least_seconds"] * first["nodes"] - wall)
        spent: dict[str, float] = defaultdict(float)
        for node in nodes:
            for use, seconds in node["seconds"].items():
                spent[use] += seconds
            # The batch that a dead node had open is lost.
            spent["redone" if node["ended"] else "batches"] += spent.pop("open", 0)
            self.begun += node["begun"]
            self.events += node["events"]
            self.size += node["size"]
            self.finished += node["finished"]
            self.settled_events += node["events"] - sum(file["done"] for file in node["running"])
            self.settled_size += node["size"] - sum(map(_bytes_done, node["running"]))
        spent["idle"] = max(0, wall - sum(spent.values()))
        for name, seconds in spent.items():
            self.seconds[name] += seconds
            self.charged[name] += first["rate"] * seconds
        self.charged["prepaid" if live else "idle"] += first["rate"] * unused
        self.prepaid += unused if live else 0
        self.gpu_seconds += first["gpus"] * wall
        end = max(seen, first["deadline"] or 0) if live else seen
        self.lifetime += (end - began) * first["nodes"]
        self.live += live
        self.spans.append((began, seen))

    def updated(self, tally: StageTally, then: "Spending") -> StageTally:
        """Add to a tally what the jobs have done since it was counted, when they had `then`."""
        events = self.settled_events - then.settled_events
        return replace(
            tally,
            done=tally.done + self.finished - then.finished,
            events=tally.events + max(0, events),
            settled=tally.settled + events,
            to_begin=max(0, tally.to_begin - (self.begun - then.begun)),
            size_left=max(0, tally.size_left - (self.settled_size - then.settled_size)),
        )

    def _usual_nodes(self) -> float:
        """Return how many nodes were at work, on average, while any was."""
        covered, until = 0.0, 0.0
        for began, seen in sorted(self.spans):
            covered += max(0, seen - max(began, until))
            until = max(until, seen)
        return max(1, sum(self.seconds.values()) / covered) if covered else 1

    def outlook(self, tally: StageTally) -> Outlook | None:
        """Return None while there is work left, and too little has been done to measure it."""
        running = [file for node in self.live for file in node["running"]]
        size_left = max(0, tally.size_left - sum(map(_bytes_done, running)))
        if not (tally.to_begin or size_left or running):
            return Outlook(0, 0)
        seconds, latest = self.seconds, self.latest
        if not latest or self.size <= 0 or not self.begun:
            return None
        pace = Pace(
            per_file=seconds["around"] / self.begun,
            per_unit=(seconds["batches"] + seconds["crashes"] + seconds["redone"]) / self.size,
        )
        # Jobs to come will idle, and take time to start, in the same proportion as those so far.
        busy = pace.seconds(self.begun, self.size)
        node_seconds = pace.seconds(tally.to_begin, size_left) * (1 + seconds["idle"] / (busy or 1))
        node_seconds *= self.lifetime / max(self.lifetime - seconds["start"], busy, 1)
        if self.live:
            charge = Price(latest["rate"]).node_hours(node_seconds - self.prepaid)
        else:
            charge = Price(latest["rate"], latest["least_seconds"]).node_hours(node_seconds)
        # No more slots help a single file.
        largest = max([tally.largest_left, *(file["size"] - _bytes_done(file) for file in running)])
        slowest_file = pace.seconds(0, largest) * latest["slots"]
        nodes = len(self.live) or self._usual_nodes()
        return Outlook(charge, max(node_seconds / nodes, slowest_file))


def _bytes_done(file: RunningFile) -> float:
    return file["size"] * file["done"] / (file["entries"] or 1)


def spending(records: Iterable[NodeRecord]) -> dict[str, Spending]:
    """Add the records up by stage. A node that has not `ended` is taken to be at work."""
    jobs: dict[object, list[NodeRecord]] = defaultdict(list)
    for record in records:
        jobs[(record["run"], record["job"]) if record["job"] else id(record)].append(record)
    stages: dict[str, Spending] = defaultdict(Spending)
    for nodes in jobs.values():
        stages[nodes[0]["stage"]].add_job(nodes)
    return stages


def _done_twice(spent: Spending, tally: StageTally) -> float:
    """Return the charge for batches whose events were lost or made again later."""
    kept = tally.settled + sum(file["done"] for node in spent.live for file in node["running"])
    return spent.charged["batches"] * max(0, 1 - kept / spent.events) if spent.events > 0 else 0


def total(
    stages: Mapping[str, Spending], tallies: Mapping[str, StageTally]
) -> tuple[Cost, float | None]:
    """Return the cost, and the seconds of work that are left if they can be told."""
    wasted = dict.fromkeys(WASTE, 0.0)
    used, complete = 0.0, True
    for stage, tally in tallies.items():
        spent = stages[stage]
        used += sum(spent.charged.values()) / HOUR
        for use in WASTE:
            wasted[use] += spent.charged[use]
        wasted["redone"] += _done_twice(spent, tally)
        first_job = min((began for began, _ in spent.spans), default=float("inf"))
        if tally.first_attempt + 1 < first_job:
            complete = False
    outlooks = {stage: stages[stage].outlook(tally) for stage, tally in tallies.items()}
    known = {stage: outlook for stage, outlook in outlooks.items() if outlook}
    forecast = seconds = None
    if len(known) == len(outlooks):
        forecast = round(used + sum(outlook.node_hours for outlook in known.values()), 6)
        # Stages that have jobs now go on side by side, and the others follow.
        now = [outlook.seconds for stage, outlook in known.items() if stages[stage].live]
        later = [outlook.seconds for stage, outlook in known.items() if not stages[stage].live]
        seconds = round(max(now, default=0) + sum(later), 1)
    cost = Cost(
        node_hours=round(used, 6),
        gpu_hours=round(sum(spent.gpu_seconds for spent in stages.values()) / HOUR, 6),
        wasted_hours=round(sum(wasted.values()) / HOUR, 6),
        wasted={use: round(wasted[use] / HOUR, 6) for use in WASTE},
        forecast_node_hours=forecast,
        complete=complete,
    )
    return cost, seconds
