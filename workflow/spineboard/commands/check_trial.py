"""Run a few events through the built-in stages, away from the campaign's outputs and state."""

import contextlib
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tabulate import tabulate

from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.commands.charges import Load
from spineboard.commands.check_state import StateCheck
from spineboard.commands.trial_cost import TimedSlot, TrialCost, time_and_memory
from spineboard.core import formatting, task
from spineboard.core.errors import SpineboardError
from spineboard.formats import events
from spineboard.process import gpu_driver
from spineboard.site import GPUS_PER_NODE, PREEMPT_HOURS
from spineboard.stage.base import Stage
from spineboard.state import summary
from spineboard.supervisor.supervisor import Supervisor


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
    seat, output = TimedSlot(), stage.root / f"trial{stage.ending}"
    with Supervisor(stage, campaign.options(campaign=False, seat=seat)) as supervisor:
        lost = _supervise(supervisor, stage, source, output)
        if not (lost or seat.has_enough) and stage.warm:
            # The first batches are mostly spent compiling.
            seat.rehearsed = True
            _supervise(supervisor, stage, source, stage.root / f"timed-again{stage.ending}")
    return output, lost, seat.cost(gpus=len(gpu_driver.visible_gpus()) or 1)


def _try_alone(stage: Stage, source: Path, number: int) -> tuple[Path, list[str], TrialCost] | None:
    made: list[Path | None] = []
    seconds, host = time_and_memory(
        lambda: made.append(stage.try_alone(source, number, stage.root))
    )
    if made[0] is None:
        return None

    def one_event() -> None:
        # It may be one that the tool drops.
        with contextlib.suppress(SpineboardError):
            stage.try_alone(source, 1, Path(tempfile.mkdtemp(dir=stage.root)))

    one = time_and_memory(one_event)[0] if number > 1 else seconds
    return made[0], [], TrialCost.of_launches(one, seconds, number, host)


def _forecast(loads: dict[str, Load]) -> Iterator[str]:
    rows = [
        {"Node-hours on Perlmutter": name, "files": f"{load.files:,}"}
        | {"events": f"{round(load.files * load.events_per_file):,}"}
        | {qos: f"{hours:,.2f}" for qos, hours in load.node_hours().items()}
        for name, load in loads.items()
    ]
    alignment = ["left", *["right"] * 5]
    yield "\n" + tabulate(rows, headers="keys", disable_numparse=True, colalign=alignment)
    yield "These are estimates from this machine and these events, with no crash or queue."
    yield f"`preempt` charges a job for {PREEMPT_HOURS} hours at least."
    for name, load in loads.items():
        if load.per_gpu and not load.cost.device:
            yield f"{name} used no GPU here, so try it on a GPU node for figures that hold there."
        elif load.per_gpu:
            files = formatting.count(load.per_gpu, "file")
            yield f"{name} is counted with {files} at once on each GPU."


def _per_gpu(stage: Stage, cost: TrialCost) -> int | None:
    if not stage.wants_gpu:
        return None
    if stage.settings.parallel:
        return max(1, stage.settings.parallel // GPUS_PER_NODE)
    return cost.per_gpu if stage.per_gpu == "auto" else stage.per_gpu


def try_events(
    campaign: CampaignLayout,
    findings: StateCheck,
    start: str,
    number: int,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> Iterator[str]:
    """Yield a line for each step, and raise unless a file's first events get through.

    The file is a sample of the stage `start`. The scratch folder stays if they do not.
    """
    # Every container can see this place, and it is on the file system that the jobs will use.
    campaign.state_root.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="trial-", dir=campaign.state_root))
    source, loads, per_file = findings.samples[start][0], {}, 0.0
    number = min(number, length := events.count(source))
    yield "The trial's outputs, and any event that it quarantines, stay out of the campaign."
    yield f"Trying {number:,} of the {formatting.count(length, 'event')} in {source}"
    names = campaign.line[campaign.line.index(start) :]
    for done, name in enumerate(names):
        progress(done, len(names))
        stage = campaign.stage(name)
        stage.root = scratch
        if name == start:
            stage.settings = stage.limited_to(number)
        tried = _try_alone(stage, source, number) or _try_supervised(campaign, stage, source)
        source, lost, cost = tried
        line = f"{name}: {formatting.count(written := events.count(source), 'event')} written"
        yield f"{line}; a run would quarantine {', '.join(lost)}" if lost else line
        if samples := findings.samples[name]:
            per_file = statistics.fmean(map(events.count, samples))
        if cost:
            yield from (f"  {line}" for line in cost.describe())
        if cost and findings.to_do[name]:
            loads[name] = Load(findings.to_do[name], per_file, cost, _per_gpu(stage, cost))
        # The next stage gets only the events that this one keeps.
        per_file, number = per_file * min(1, written / max(1, number)), written
    one_file = Commands(campaign).snakemake(only=campaign.files()[0].name)
    if others := campaign.stages[len(campaign.line) :]:
        yield f"A trial leaves out {', '.join(others)}. To run one file: {one_file}"
    if loads:
        yield from _forecast(loads)
    shutil.rmtree(scratch)
