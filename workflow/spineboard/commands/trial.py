"""`check --try`: run a few events away from the campaign, and estimate the cost of the rest."""

import contextlib
import math
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import psutil
from tabulate import tabulate

from spineboard import site
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.commands.check import CheckResult
from spineboard.core import formatting, task
from spineboard.core.errors import SpineboardError
from spineboard.core.journal_records import Usage
from spineboard.formats import events
from spineboard.node.memory_lock import Slot
from spineboard.node.per_gpu import expected, memories, throughput
from spineboard.process import gpu_driver
from spineboard.process.watchdog import YOUNG_BATCHES
from spineboard.site import Pace
from spineboard.stage.base import Stage
from spineboard.state import summary
from spineboard.supervisor.supervisor import Supervisor
from spineboard.worker.slots import CPUS_PER_SLOT

# With fewer warm batches than this, a time is called rough.
ENOUGH_BATCHES = 8
# Two launches of the same work may differ by this share.
_LAUNCH_NOISE = 0.2
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class TrialCost:
    """What a stage took, as one process alone. Its pace is by the event, and memory is in bytes."""

    pace: Pace
    host_memory: int
    # What to try for a better time, if this one is rough.
    wants: str | None = None
    gpu_memory: int = 0
    model_share: float = 1
    # What `per_gpu: auto` would come to, and the memory that allows no more.
    per_gpu: int = 1
    short_of: str | None = None

    @classmethod
    def of_launches(cls, one: float, many: float, events: int, host_memory: int) -> Self:
        """Tell start-up from events, given the seconds of a launch for one event and for many."""
        per_event = max(many - one, _LAUNCH_NOISE * one) / max(1, events - 1)
        wants = "more events, to outweigh the start" if many - one < _LAUNCH_NOISE * one else None
        return cls(Pace(max(0, one - per_event), per_event), host_memory, wants)

    def describe(self) -> Iterator[str]:
        line = f"{self.pace.per_unit:.3g} s an event"
        if self.pace.per_file:
            line += f", and {self.pace.per_file:.3g} s to start a file"
        yield f"{line} (rough, and likely too high: try {self.wants})" if self.wants else line
        on_gpu = f", and {self.gpu_memory / 1e9:.2f} GB of the GPU's" if self.gpu_memory else ""
        yield f"{self.host_memory / 1e9:.2f} GB of the host's memory{on_gpu}"
        if self.gpu_memory:
            why = f"the model takes {self.model_share:.0%} of a batch's time"
            if self.short_of:
                why = f"more would leave too little {self.short_of} memory"
            files = formatting.count(self.per_gpu, "file")
            yield f"`per_gpu: auto` would run about {files} at once on each GPU: {why}"


class StageLoad(NamedTuple):
    """The work that a campaign has for a stage. `per_gpu` is None if it runs on CPU nodes."""

    files: int
    events_per_file: float
    cost: TrialCost
    per_gpu: int | None

    def _seconds(self, part: float) -> float:
        """Return how long this part of one node would take. No more slots help a single file."""
        if self.per_gpu is None:
            in_turn = self.files / (part * site.CPUS_PER_NODE / CPUS_PER_SLOT)
        else:
            files_per_gpu = self.files / (part * site.GPUS_PER_NODE)
            at_once = min(self.per_gpu, math.ceil(files_per_gpu))
            in_turn = files_per_gpu / throughput(at_once, self.cost.model_share)
        return self.cost.pace.seconds(1, self.events_per_file) * max(1, in_turn)

    def node_hours(self) -> dict[str, float]:
        """Return Perlmutter's charge under each QOS."""
        charges, gpus = {}, 0 if self.per_gpu is None else site.GPUS_PER_NODE
        for qos, part in ("regular", 1), ("shared", site.SHARED_PART), ("preempt", 1):
            price = site.price(qos, 1, int(part * site.CPUS_PER_NODE), int(part * gpus))
            charges[qos] = price.node_hours(self._seconds(part))
        return charges


class TimedSlot(Slot):
    """A slot with a GPU to itself, which keeps what each ordinary batch took."""

    is_measured = True

    def __init__(self) -> None:
        super().__init__()
        self._warm: list[tuple[float, Usage]] = []
        self._young: list[tuple[float, Usage]] = []
        # Once the same events have been through the process, nothing is left to compile.
        self.rehearsed = False

    def end_batch(self, kind: Hashable | None, seconds_per_event: float, usage: Usage) -> None:
        warm = self.rehearsed or self._batches >= YOUNG_BATCHES
        super().end_batch(kind, seconds_per_event, usage)
        if kind:
            (self._warm if warm else self._young).append((seconds_per_event, usage))

    @property
    def has_enough(self) -> bool:
        """Whether the times are more than rough."""
        return len(self._warm) >= ENOUGH_BATCHES

    def cost(self, gpus: int) -> TrialCost | None:
        """Return the cost on a node with this many GPUs, if any batch passed."""
        measured = self._warm or self._young
        if not measured:
            return None
        times, usages = zip(*measured, strict=True)
        seconds = statistics.fmean(times)
        share = statistics.fmean([usage["model_share"] for usage in usages], times)
        fullest = max(usages, key=lambda usage: (usage["device"], usage["host"]))
        room = memories(fullest, crowd=1, gpus=gpus)
        device = int(room["GPU"].per_process) if "GPU" in room else 0
        chosen = expected(share, room) if device else (1, None)
        host = max(usage["host"] for usage in usages)
        batches = YOUNG_BATCHES + ENOUGH_BATCHES
        wants = None if self.has_enough else f"{batches} batches of events, if the file has them"
        return TrialCost(Pace(0, seconds), host, wants, device, share, *chosen)


def _measure(work: Callable[[], Path | None]) -> tuple[Path | None, float, int]:
    """Return the work's output, its seconds, and the peak memory of this process's children."""
    done, peak = threading.Event(), 0

    def watch() -> None:
        nonlocal peak
        while not done.wait(_POLL_SECONDS):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                peak = max(peak, sum(child.memory_info().rss for child in children))

    watcher, began = threading.Thread(target=watch), time.monotonic()
    watcher.start()
    try:
        return work(), time.monotonic() - began, peak
    finally:
        done.set()
        watcher.join()


def _supervise(supervisor: Supervisor, stage: Stage, source: Path, output: Path) -> list[str]:
    """Return the entries that were lost, each with its cause."""
    trial = task.standalone(stage.name, source, output, stage.root, stage.root)
    try:
        result = supervisor.run(trial)
    finally:
        # Readers of the campaign's state would take it for one of the campaign's files.
        (trial.state / summary.NAME).unlink(missing_ok=True)
    return [f"entry {event['entry']} ({event['headline']})" for event in result["quarantined"]]


def _try_supervised(
    campaign: CampaignLayout, stage: Stage, source: Path
) -> tuple[Path, list[str], TrialCost | None]:
    slot, output = TimedSlot(), stage.root / f"trial{stage.ending}"
    with Supervisor(stage, campaign.options(campaign=False, slot=slot)) as supervisor:
        lost = _supervise(supervisor, stage, source, output)
        if not (lost or slot.has_enough) and stage.warm:
            # The first batches are mostly spent compiling.
            slot.rehearsed = True
            _supervise(supervisor, stage, source, stage.root / f"timed-again{stage.ending}")
    return output, lost, slot.cost(gpus=len(gpu_driver.visible_gpus()) or 1)


def _try_alone(stage: Stage, source: Path, number: int) -> tuple[Path, list[str], TrialCost] | None:
    """Launch the tool by itself, if the stage can, and once more to time its start."""
    output, seconds, memory = _measure(lambda: stage.try_alone(source, number, stage.root))
    if output is None:
        return None
    seconds_for_one = seconds
    if number > 1:
        folder, began = Path(tempfile.mkdtemp(dir=stage.root)), time.monotonic()
        # The first event may be one that the tool drops.
        with contextlib.suppress(SpineboardError):
            stage.try_alone(source, 1, folder)
        seconds_for_one = time.monotonic() - began
    return output, [], TrialCost.of_launches(seconds_for_one, seconds, number, memory)


def _forecast(loads: dict[str, StageLoad]) -> Iterator[str]:
    rows = [
        {
            "Node-hours on Perlmutter": name,
            "files": load.files,
            "events": round(load.files * load.events_per_file),
            **load.node_hours(),
        }
        for name, load in loads.items()
    ]
    yield "\n" + tabulate(rows, headers="keys", intfmt=",", floatfmt=",.2f")
    yield "These are estimates from this machine and these events, with no crash or queue."
    yield f"`preempt` charges a job for {site.PREEMPT_HOURS} hours at least."
    for name, load in loads.items():
        if load.per_gpu and not load.cost.gpu_memory:
            yield f"{name} used no GPU here, so try it on a GPU node for figures that hold there."
        elif load.per_gpu:
            files = formatting.count(load.per_gpu, "file")
            yield f"{name} is counted with {files} at once on each GPU."


def _per_gpu(stage: Stage, cost: TrialCost) -> int | None:
    if not stage.wants_gpu:
        return None
    if stage.settings.parallel:
        return max(1, stage.settings.parallel // site.GPUS_PER_NODE)
    return cost.per_gpu if stage.per_gpu == "auto" else stage.per_gpu


def try_events(
    campaign: CampaignLayout,
    findings: CheckResult,
    start: str,
    number: int,
    progress: Callable[[int, int], None],
) -> Iterator[str]:
    """Yield a line for each step, and raise unless a file's first events get through.

    The file is a sample of the stage `start`. The scratch folder stays if they do not.
    """
    # Every container can see this place, and it is on the file system that the jobs will use.
    campaign.state_root.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="trial-", dir=campaign.state_root))
    source, loads, per_file = findings.samples[start][0], {}, 0.0
    length = events.count(source)
    number = min(number, length)
    yield "The trial's outputs, and any event that it quarantines, stay out of the campaign."
    yield f"Trying {number:,} of the {formatting.count(length, 'event')} in {source}"
    names = campaign.main_stages[campaign.main_stages.index(start) :]
    for done, name in enumerate(names):
        progress(done, len(names))
        stage = campaign.stage(name)
        stage.root = scratch
        if name == start:
            stage.settings = stage.limited_to(number)
        tried = _try_alone(stage, source, number) or _try_supervised(campaign, stage, source)
        source, lost, cost = tried
        written = events.count(source)
        line = f"{name}: {formatting.count(written, 'event')} written"
        yield f"{line}; a run would quarantine {', '.join(lost)}" if lost else line
        if samples := findings.samples[name]:
            per_file = statistics.fmean(map(events.count, samples))
        if cost:
            yield from (f"  {line}" for line in cost.describe())
            if findings.to_do[name]:
                loads[name] = StageLoad(findings.to_do[name], per_file, cost, _per_gpu(stage, cost))
        # The next stage gets only the events that this one keeps.
        per_file, number = per_file * min(1, written / max(1, number)), written
    one_file = Commands(campaign).snakemake(only=campaign.files()[0].name)
    if others := campaign.stages[len(campaign.main_stages) :]:
        yield f"A trial leaves out {', '.join(others)}. To run one file: {one_file}"
    if loads:
        yield from _forecast(loads)
    shutil.rmtree(scratch)
