"""Find what would stop a campaign, before anything is queued. It changes nothing."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spineboard.campaign.layout import Campaign
from spineboard.core import words
from spineboard.core.errors import FileError
from spineboard.core.messages import printable
from spineboard.core.task import Task
from spineboard.formats import truth
from spineboard.stage.base import Stage
from spineboard.stage.probe import Probe
from spineboard.stages import STAGES
from spineboard.upkeep.check_folders import cache_problem, nearest_existing, why_unwritable
from spineboard.upkeep.check_state import Findings, check_changes, plan

# Only this many inputs are opened, spread over those that are left to do.
SAMPLE = 10


def _and_more(paths: list[Path]) -> str:
    return f"{paths[0]} (and {len(paths) - 1:,} more)" if paths[1:] else str(paths[0])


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
    if faults[1:]:
        faults[0] += f" {len(faults) - 1} more of the sampled inputs cannot be used."
    findings.problems += faults[:1]


def _unwritable(campaign: Campaign, tasks: Iterable[Task]) -> Iterator[str]:
    folders = {campaign.config.folder / ".snakemake": "Snakemake's", campaign.state_root: "state"}
    for task in tasks:
        folders |= {task.output.parent: "output"} | ({task.log.parent: "log"} if task.log else {})
    places: dict[Path, set[str]] = {}
    for folder, what in folders.items():
        places.setdefault(nearest_existing(folder), set()).add(what)
    for there, kinds in places.items():
        if cause := why_unwritable(there):
            yield (
                f"{' and '.join(sorted(kinds))} folders cannot be written: {cause}. "
                "Mend that, or the path in the config."
            )
    if problem := cache_problem():
        yield problem


def _simulation_on_data(
    stages: dict[str, Stage], probes: dict[str, Probe], sample: list[Path]
) -> Iterator[str]:
    needy = [stages[name] for name, probe in probes.items() if probe.needs_truth]
    if needy and (data := next(filter(truth.is_data, sample), None)):
        for stage in needy:
            yield (
                f"{stage.block}: the config {stage.settings.config} is for "
                f"simulation, but {data} is data, with no truth. Choose a config for data."
            )


def _once_each(probes: dict[str, Probe]) -> Iterator[str]:
    """Stages often share an image or a set-up script."""
    blocks: dict[str, list[str]] = {}
    for stage, probe in probes.items():
        for problem in probe.problems:
            blocks.setdefault(problem, []).append(STAGES[stage].block)
    return (f"{' and '.join(names)}: {problem}" for problem, names in blocks.items())


def check(campaign: Campaign) -> Findings:
    """Return one message for each thing to mend, and how much there is to do."""
    findings = Findings()
    tasks = plan(campaign, findings)
    findings.to_do = {stage: len(planned) for stage, planned in tasks.items()}
    stages = {name: campaign.stage(name) for name in campaign.stages}
    first = campaign.stages[0]
    _check_inputs(stages[first], [task.source for task in tasks[first]], findings)
    findings.problems += _unwritable(campaign, (t for planned in tasks.values() for t in planned))
    visible = [nearest_existing(campaign.state_root), *(p.parent for p in findings.sample[:1])]
    samples = {first: next(iter(findings.sample), None)}
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda name: stages[name].probe(visible, samples.get(name)), stages)
        probes = dict(zip(stages, results, strict=True))
    findings.problems += _once_each(probes)
    findings.problems += _simulation_on_data(stages, probes, findings.sample)
    for name, probe in probes.items():
        findings.notes += [f"{stages[name].block}: {note}" for note in probe.notes]
    if campaign.state_root.is_dir():
        check_changes(campaign, probes, findings)
    return findings


def render(findings: Findings) -> str:
    """Return the counts and the messages as plain text."""
    to_do = ", ".join(f"{count:,} to {stage}" for stage, count in findings.to_do.items())
    lines = [f"{words.count(findings.files, 'file')}: {to_do}."]
    lines += [f"note: {note}" for note in findings.notes]
    lines += [f"problem: {problem}" for problem in findings.problems]
    found = words.count(len(findings.problems), "problem") if findings.problems else "no problems"
    return "\n".join([*map(printable, lines), f"Found {found}."])
