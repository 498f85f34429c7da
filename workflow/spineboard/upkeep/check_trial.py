"""Run a few events through every stage, away from the campaign's outputs and state."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from spineboard.campaign.layout import Campaign
from spineboard.core import task, words
from spineboard.formats import events
from spineboard.stage.base import Stage
from spineboard.store import summary
from spineboard.supervisor.files import Supervisor


def _supervise(campaign: Campaign, stage: Stage, source: Path, output: Path) -> list[str]:
    """Return the entries that were lost, each with its cause."""
    trial = task.standalone(stage.name, source, output, stage.root, stage.root)
    try:
        with Supervisor(stage, campaign.options(campaign=False)) as supervisor:
            result = supervisor.run(trial)
    finally:
        # Readers of the campaign's state would take it for one of the campaign's files.
        (trial.state / summary.NAME).unlink(missing_ok=True)
    return [f"entry {event['entry']} ({event['headline']})" for event in result["quarantined"]]


def try_events(campaign: Campaign, start: str, source: Path, number: int) -> Iterator[str]:
    """Yield a line for each step, and raise unless the file's first events get through.

    `source` is an input of the stage `start`. The scratch folder stays if they do not.
    """
    # Every container can see this place, and it is on the file system that the jobs will use.
    campaign.state_root.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="trial-", dir=campaign.state_root))
    number = min(number, events.count(source))
    yield f"Trying the first {words.count(number, 'event')} of {source}"
    for name in campaign.stages[campaign.stages.index(start) :]:
        stage, lost = campaign.stage(name), []
        stage.root = scratch
        if name == start:
            stage.settings = stage.limited_to(number)
        if (output := stage.try_alone(source, number, scratch)) is None:
            output = scratch / f"trial{stage.ending}"
            lost = _supervise(campaign, stage, source, output)
        line = f"{name}: {words.count(events.count(output), 'event')} written"
        yield f"{line}; a run would quarantine {', '.join(lost)}" if lost else line
        source = output
    shutil.rmtree(scratch)
