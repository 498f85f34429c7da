"""What the jobs have cost. It is pure.

docs/unattended.md gives the method.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

from spineboard.node.time_accounting import RunningFile
from spineboard.runs.heartbeat import NodeRecord
from spineboard.site import HOUR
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
    # Each job's nodes, oldest first.
    jobs: list[Sequence[NodeRecord]] = field(default_factory=list)
    spans: list[tuple[float, float]] = field(default_factory=list)

    def add_job(self, nodes: Sequence[NodeRecord]) -> None:
        self.jobs.append(nodes)
        first = nodes[0]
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
            self.settled_size += node["size"] - sum(map(bytes_done, node["running"]))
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


def bytes_done(file: RunningFile) -> float:
    """Return the bytes of input that a running file's finished entries stand for."""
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
    stages: Mapping[str, Spending], tallies: Mapping[str, StageTally], to_come: float | None
) -> Cost:
    """Return the cost. `to_come` is the node-hours of the rest, if they can be told."""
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
    return Cost(
        node_hours=round(used, 6),
        gpu_hours=round(sum(spent.gpu_seconds for spent in stages.values()) / HOUR, 6),
        wasted_hours=round(sum(wasted.values()) / HOUR, 6),
        wasted={use: round(wasted[use] / HOUR, 6) for use in WASTE},
        forecast_node_hours=None if to_come is None else round(used + to_come, 6),
        complete=complete,
    )
