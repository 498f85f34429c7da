"""Find what would stop a campaign, before anything is queued. It changes nothing."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import drift, status
from spineboard.campaign.layout import Campaign
from spineboard.core import words
from spineboard.core.errors import FileError, SetupError
from spineboard.core.task import Task
from spineboard.core.textfile import read_yaml
from spineboard.formats import events, flow
from spineboard.stage.base import Stage
from spineboard.stages import STAGES
from spineboard.supervisor.ledger_of_settings import campaign_provenance
from spineboard.supervisor.resume import differences
from spineboard.upkeep.check_tools import Probe, probe_tool

# Only this many inputs are opened, spread over those that are left to do.
SAMPLE = 10
_SIMULATION_KEYWORDS = ("2x2", "2x2_mpvmpr", "fsd_sim", "ndlar_beam", "ndlar_mpvmpr")
_CHOICES = (
    "Undo that, or run `snakemake --config on_change=keep` to leave those files, "
    "or `on_change=redo` to make them again."
)
_TRUTH_TREES = ("particle_", "neutrino_", "cluster3d_")


@dataclass
class Findings:
    """`problems` would stop files, and `notes` would not. `sample` holds sound inputs."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: int = 0
    to_do: dict[str, int] = field(default_factory=dict)
    sample: list[Path] = field(default_factory=list)


def _and_more(paths: list[Path]) -> str:
    return f"{paths[0]}" + f" (and {len(paths) - 1:,} more)" * (len(paths) > 1)


def _plan(campaign: Campaign, findings: Findings) -> dict[str, list[Task]]:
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


def _check_inputs(stage: Stage, sources: list[Path], findings: Findings) -> None:
    missing = [path for path in sources if not os.path.exists(path)]
    if missing:
        findings.problems.append(
            f"the input {_and_more(missing)} does not exist. Restore it, or mend `inputs`."
        )
    readable = [path for path in sources if os.access(path, os.R_OK)]
    if denied := sorted(set(sources).difference(missing, readable)):
        findings.problems.append(
            f"the input {_and_more(denied)} cannot be read. Ask for read access."
        )
    faults = []
    for path in readable[:: max(1, -(-len(readable) // SAMPLE))]:
        try:
            if stage.count(path):
                findings.sample.append(path)
        except FileError as error:
            faults.append(str(error))
    if faults:
        more = f" {len(faults) - 1} more of the sampled inputs cannot be used." * (len(faults) > 1)
        findings.problems.append(faults[0] + more)


def _nearest_existing(path: Path) -> Path:
    return next(step for step in (path, *path.parents) if os.path.lexists(step))


def _unwritable(campaign: Campaign, tasks: Iterable[Task]) -> Iterator[str]:
    folders = {campaign.state_root: "state"}
    for task in tasks:
        folders |= {task.output.parent: "output"} | ({task.log.parent: "log"} if task.log else {})
    blocked: dict[Path, set[str]] = {}
    for folder, what in folders.items():
        there = _nearest_existing(folder)
        if not (there.is_dir() and os.access(there, os.W_OK | os.X_OK)):
            blocked.setdefault(there, set()).add(what)
    for there, kinds in blocked.items():
        cause = "is not writable" if there.is_dir() else "is not a folder"
        yield (
            f"{' and '.join(sorted(kinds))} folders cannot be written: {there} {cause}. "
            "Mend its permissions, or the path in the config."
        )


def _converts_simulation(stage: Stage) -> bool:
    if (path := stage.config_path) is None:
        return stage.settings.config in _SIMULATION_KEYWORDS
    try:
        return bool(read_yaml(path)["Flow2Supera"]["DataType"][0] == "sim")
    except (LookupError, TypeError, SetupError):
        return False


def _is_data(path: Path) -> bool:
    kind = events.kind(path)
    if kind == "larcv":
        import uproot

        with path.open("rb") as stream, uproot.open(stream) as file:
            return not any(name.startswith(_TRUTH_TREES) for name in file.keys(recursive=False))
    return kind == "flow" and not flow.is_simulation(path)


def _simulation_on_data(
    stages: dict[str, Stage], trees: list[str], sample: list[Path]
) -> Iterator[str]:
    wrong = [
        name for name, stage in stages.items() if name == "convert" and _converts_simulation(stage)
    ]
    wrong += ["infer"] * any(tree.startswith(_TRUTH_TREES) for tree in trees)
    if wrong and (data := next(filter(_is_data, sample), None)):
        for name in wrong:
            yield (
                f"{STAGES[name].block}: the config {stages[name].settings.config} is for "
                f"simulation, but {data} is data, with no truth. Choose a config for data."
            )


def _changes(campaign: Campaign, probes: dict[str, Probe]) -> Iterator[str]:
    for stage, probe in probes.items():
        before, now = campaign_provenance(campaign.state_root, stage), probe.provenance
        if not (before and now):
            continue
        # Some libraries tell their version only once the model is built.
        if found := differences(before, now | {"versions": before["versions"] | now["versions"]}):
            yield f"{STAGES[stage].block}: since the earlier files were made, {'; '.join(found)}."


def _check_changes(campaign: Campaign, probes: dict[str, Probe], findings: Findings) -> None:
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


def _once_each(probes: dict[str, Probe]) -> Iterator[str]:
    """Both stages often share an image or a set-up script."""
    blocks: dict[str, list[str]] = {}
    for stage, probe in probes.items():
        for problem in probe.problems:
            blocks.setdefault(problem, []).append(STAGES[stage].block)
    return (f"{' and '.join(names)}: {problem}" for problem, names in blocks.items())


def check(campaign: Campaign) -> Findings:
    """Return one message for each thing to mend, and how much there is to do."""
    findings = Findings()
    tasks = _plan(campaign, findings)
    findings.to_do = {stage: len(planned) for stage, planned in tasks.items()}
    stages = {name: campaign.stage(name) for name in campaign.stages}
    first = campaign.stages[0]
    _check_inputs(stages[first], [task.source for task in tasks[first]], findings)
    findings.problems += _unwritable(campaign, (t for planned in tasks.values() for t in planned))
    visible = [_nearest_existing(campaign.state_root), *(p.parent for p in findings.sample[:1])]
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda stage: probe_tool(stage, visible), stages.values())
        probes = dict(zip(stages, results, strict=True))
    findings.problems += _once_each(probes)
    findings.problems += _simulation_on_data(stages, probes["infer"].trees, findings.sample)
    if campaign.state_root.is_dir():
        _check_changes(campaign, probes, findings)
    return findings


def render(findings: Findings) -> str:
    """Return the counts and the messages as plain text."""
    to_do = ", ".join(f"{count:,} to {stage}" for stage, count in findings.to_do.items())
    lines = [f"{words.count(findings.files, 'file')}: {to_do}."]
    lines += [f"note: {note}" for note in findings.notes]
    lines += [f"problem: {problem}" for problem in findings.problems]
    found = words.count(len(findings.problems), "problem") if findings.problems else "no problems"
    return "\n".join([*lines, f"Found {found}."])
