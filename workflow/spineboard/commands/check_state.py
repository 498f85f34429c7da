"""What `check` learns from the campaign's state: the work that is left, and what has changed."""

from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import backlog, on_change
from spineboard.campaign.backlog import Backlog
from spineboard.campaign.file_status import look
from spineboard.campaign.layout import CampaignLayout
from spineboard.core.errors import SetupError
from spineboard.core.task import Task
from spineboard.stage.probe import Probe


@dataclass
class StateCheck:
    """`problems` would stop files, and `notes` would not. `samples` are sound inputs."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # How many of the problems are only those of some inputs.
    of_inputs: int = 0
    advice: str = ""
    files: int = 0
    to_do: dict[str, int] = field(default_factory=dict)
    samples: dict[str, list[Path]] = field(default_factory=dict)
    left: Backlog | None = None


def plan(campaign: CampaignLayout, findings: StateCheck) -> dict[str, list[Task]]:
    """Return the tasks that a run would do, and those that wait for a sound input."""
    try:
        left = findings.left = backlog.find(campaign, retry_failed=True)
    except SetupError as error:
        findings.problems.append(str(error))
        return {stage: [] for stage in campaign.stages}
    findings.files = len(campaign.files())
    if not findings.files:
        findings.problems.append(
            f"no input matches {', '.join(campaign.config.inputs)}. Mend `inputs`."
        )
    stale = {name for names in left.stale.values() for name in names}
    work = {stage: dict.fromkeys(files) for stage, files in left.work.items()}
    for file in (file for file in left.held if file.name not in stale):
        for each in look(campaign, file, {}).needed():
            work[each.place.stage][file] = None
    return {stage: [campaign.task(file, stage) for file in files] for stage, files in work.items()}


def check_changes(campaign: CampaignLayout, probes: dict[str, Probe], findings: StateCheck) -> None:
    """Say what a run would refuse, or what `on_change` lets pass."""
    if (left := findings.left) is None:
        return
    probed = {stage: probe.provenance for stage, probe in probes.items()}
    changes = on_change.stale_files(left) or list(on_change.unlike_launches(campaign, left, probed))
    if left.on_change != "stop":
        findings.notes += [f"{text} `on_change: {left.on_change}` allows that." for text in changes]
    elif changes:
        findings.problems += changes
        findings.advice = on_change.choices(campaign)
