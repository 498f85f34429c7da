"""What `check` learns from the campaign's state: the work that is left, and what has changed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import drift, status
from spineboard.campaign.layout import Campaign
from spineboard.core.errors import SetupError
from spineboard.core.task import Task
from spineboard.stage.probe import Probe
from spineboard.stages import STAGES
from spineboard.supervisor.ledger_of_settings import campaign_provenance
from spineboard.supervisor.resume import differences

_CHOICES = (
    "Undo that, or run `snakemake --config on_change=keep` to leave those files, "
    "or `on_change=redo` to make them again."
)


@dataclass
class Findings:
    """`problems` would stop files, and `notes` would not. `sample` holds sound inputs."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: int = 0
    to_do: dict[str, int] = field(default_factory=dict)
    sample: list[Path] = field(default_factory=list)


def plan(campaign: Campaign, findings: Findings) -> dict[str, list[Task]]:
    """Return the tasks that a run would do."""
    tasks: dict[str, list[Task]] = {stage: [] for stage in campaign.stages}
    try:
        files = campaign.files()
    except SetupError as error:
        findings.problems.append(str(error))
        return tasks
    if not files:
        findings.problems.append(
            f"no input matches {', '.join(campaign.config.inputs)}. Mend `inputs`."
        )
    findings.files = len(files)
    for found in (status.standing(campaign, file) for file in files):
        if not found.finished and found.note != "unchecked":
            for stage in campaign.stages[campaign.stages.index(found.stage) :]:
                tasks[stage].append(found.tasks[stage])
    return tasks


def _changes(campaign: Campaign, probes: dict[str, Probe]) -> Iterator[str]:
    for stage, probe in probes.items():
        before, now = campaign_provenance(campaign.state_root, stage), probe.provenance
        if not (before and now):
            continue
        # Some libraries tell their version only once the model is built.
        if found := differences(before, now | {"versions": before["versions"] | now["versions"]}):
            yield f"{STAGES[stage].block}: since the earlier files were made, {'; '.join(found)}."


def check_changes(campaign: Campaign, probes: dict[str, Probe], findings: Findings) -> None:
    changes, choice = list(_changes(campaign, probes)), campaign.config.on_change
    if choice != "stop":
        findings.notes += [f"{text} `on_change: {choice}` allows that." for text in changes]
    elif changes:
        findings.problems += [f"{text} {_CHOICES}" for text in changes]
    elif not findings.problems:
        # A run also stops at a new command or image that makes no difference seen here.
        try:
            drift.refuse(campaign)
        except SetupError as error:
            findings.problems.append(str(error))
