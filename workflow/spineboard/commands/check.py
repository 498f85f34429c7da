"""Find what would stop a campaign, before anything is queued. It changes nothing."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from spineboard.campaign import sidecar
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.commands.check_folders import (
    append_warning,
    cache_problem,
    nearest_existing,
    why_unwritable,
)
from spineboard.commands.check_state import StateCheck, check_changes, plan
from spineboard.core import formatting, isolated
from spineboard.core.errors import FileError
from spineboard.core.messages import printable
from spineboard.core.task import Task
from spineboard.formats import events, larcv, truth
from spineboard.formats.events import Kind
from spineboard.stage.base import Stage
from spineboard.stage.probe import Probe

# Only this many inputs are opened, spread over those that are left to do.
SAMPLE = 10
_LOOK_SECONDS = 0.25
_FORMATS = {"flow": "flow files", "larcv": "LArCV files", "spine": "SPINE's HDF5 files"}


def _and_more(paths: list[Path]) -> str:
    return f"{paths[0]} (and {len(paths) - 1:,} more)" if paths[1:] else str(paths[0])


def _sample(stage: Stage, paths: list[Path]) -> tuple[list[Path], list[str]]:
    """Open a few inputs. Return those that have events, and what is wrong with others."""

    def count(path: Path) -> int | str:
        try:
            return stage.count(path)
        except FileError as error:
            return str(error)

    chosen = paths[:: max(1, -(-len(paths) // SAMPLE))]
    sound, faults = [], []
    for path, result in zip(chosen, isolated.results(count, chosen), strict=True):
        if isinstance(result, isolated.Died):
            faults.append(f"reading {path} ended the process ({result.how}). Copy it again.")
        elif isinstance(result, str):
            faults.append(result)
        elif result:
            sound.append(path)
    return sound, faults


def _check_inputs(stage: Stage, sources: list[Path], findings: StateCheck) -> None:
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
    findings.samples[stage.name], faults = _sample(stage, readable)
    if faults[1:]:
        faults[0] += f" {len(faults) - 1} more of the sampled inputs cannot be used."
    findings.problems += faults[:1]


def _missing_of_added(campaign: CampaignLayout, tasks: dict[str, list[Task]]) -> Iterator[str]:
    """Say which of the added stages' inputs are neither there nor to come."""
    coming = {(stage, task.name) for stage, planned in tasks.items() for task in planned}
    missing: dict[str, list[Path]] = {}
    for stage in (stage for stage in tasks if stage not in campaign.line):
        for task in tasks[stage]:
            for each in task.links.inputs:
                if (each.stage, task.name) not in coming and (path := each.look()[1]):
                    missing.setdefault(f"stages.{stage}.inputs.{each.key}", []).append(Path(path))
    for key, paths in missing.items():
        yield f"the input {_and_more(paths)} does not exist. Restore it, or mend `{key}`."


def _unwritable(campaign: CampaignLayout, tasks: Iterable[Task]) -> Iterator[str]:
    folders = {campaign.config.folder / ".snakemake": "Snakemake's", campaign.state_root: "state"}
    for task in tasks:
        further = (Path(path) for _, path in task.links.outputs)
        folders |= {path.parent: "output" for path in (task.output, *further)}
        folders |= {task.log.parent: "log"} if task.log else {}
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


def _unfit_for_input(
    stage: Stage, probe: Probe, gets: Kind | None, own: list[Path], every: list[Path]
) -> str | None:
    """`gets` is the format of the stage before. Samples of `every` stage tell of truth."""
    config = f"{stage.block}: the config {stage.settings.config}"
    if probe.needs_truth and (data := next(filter(truth.is_data, every), None)):
        return (
            f"{config} is for simulation, but {data} is data, with no truth. "
            "Choose a config for data."
        )
    for kind in [gets] if gets else map(events.kind, own):
        if probe.reads and probe.reads != kind:
            return (
                f"{config} reads {_FORMATS[probe.reads]}, but would be given {_FORMATS[kind]}. "
                "Choose another config."
            )
    for path in own if probe.trees else ():
        has = larcv.products(path)
        if lacks := [name for name in probe.trees if name not in has]:
            return (
                f"{config} reads {', '.join(lacks)}, but {path} has only {', '.join(has)}. "
                "Choose another config."
            )
    return None


def _sample_products(stage: Stage, tasks: list[Task], upstream: list[Task]) -> list[Path]:
    """Return some of a later stage's inputs that are made already, and will not be made again."""
    coming = {task.output for task in upstream}
    return _sample(stage, [task.source for task in tasks if task.source not in coming])[0]


def _once_each(campaign: CampaignLayout, probes: dict[str, Probe]) -> Iterator[str]:
    """Stages often share an image or a set-up script."""
    blocks: dict[str, list[str]] = {}
    for stage, probe in probes.items():
        for problem in probe.problems:
            blocks.setdefault(problem, []).append(campaign.kinds[stage].block)
    return (f"{' and '.join(names)}: {problem}" for problem, names in blocks.items())


def _of_the_config(campaign: CampaignLayout, findings: StateCheck) -> None:
    findings.notes += [f"{warning}." for warning in campaign.unmatched_patterns()]
    # Without a profile, every job runs on this host.
    if Commands(campaign).profile and (warning := append_warning(campaign.folder / ".snakemake")):
        findings.notes.append(warning)
    if notify := campaign.config.notify:
        program = shlex.split(notify.command)[0]
        if not shutil.which(campaign.folder / program if "/" in program else program):
            findings.problems.append(
                f"the command `{program}` cannot be found or run. Mend `notify.command`."
            )


def check(
    campaign: CampaignLayout, progress: Callable[[int, int], None] = lambda *_: None
) -> StateCheck:
    """Return one message for each thing to mend, and how much there is to do.

    `progress` is told how many of the stages' tools have answered, and of how many.
    """
    findings = StateCheck()
    tasks = plan(campaign, findings)
    if findings.left:
        _of_the_config(campaign, findings)
    findings.to_do = {stage: len(planned) for stage, planned in tasks.items()}
    stages = {name: campaign.stage(name) for name in campaign.stages}
    first, samples = campaign.stages[0], findings.samples
    before = {later: earlier for later in campaign.line for earlier in campaign.reads[later]}
    others = len(findings.problems)
    _check_inputs(stages[first], [task.source for task in tasks[first]], findings)
    for name, earlier in before.items():
        samples[name] = _sample_products(stages[name], tasks[name], tasks[earlier])
    samples |= {name: [] for name in campaign.stages if name not in campaign.line}
    findings.problems += _missing_of_added(campaign, tasks)
    findings.of_inputs = len(findings.problems) - others
    every = [path for paths in samples.values() for path in paths]
    findings.problems += _unwritable(campaign, (t for planned in tasks.values() for t in planned))

    def ask(name: str) -> Probe:
        visible = [nearest_existing(campaign.state_root), *(p.parent for p in samples[name][:1])]
        return stages[name].probe(visible, next(iter(samples[name]), None))

    with ThreadPoolExecutor() as pool:
        asked = {name: pool.submit(ask, name) for name in stages}
        while (answers := wait(asked.values(), _LOOK_SECONDS)).not_done:
            progress(len(answers.done), len(asked))
    probes = {name: answer.result() for name, answer in asked.items()}
    findings.problems += _once_each(campaign, probes)
    for name, probe in probes.items():
        gets = stages[before[name]].writes if name in before else None
        if problem := _unfit_for_input(stages[name], probe, gets, samples[name], every):
            findings.problems.append(problem)
        findings.notes += [f"{stages[name].block}: {note}" for note in probe.notes]
    if findings.files and "catalogue" in campaign.config.model_fields_set:
        source = campaign.files()[0].source
        findings.notes += sidecar.objections(campaign.config.catalogue, campaign.line[-1], source)
    if campaign.state_root.is_dir():
        check_changes(campaign, probes, findings)
    return findings


def render(findings: StateCheck) -> str:
    """Return the counts and the messages as plain text."""
    to_do = ", ".join(f"{count:,} to {stage}" for stage, count in findings.to_do.items())
    lines = [f"{formatting.count(findings.files, 'file')}: {to_do}."]
    lines += [f"note: {note}" for note in findings.notes]
    lines += [f"problem: {problem}" for problem in findings.problems]
    lines += findings.advice.splitlines()
    found = (
        formatting.count(len(findings.problems), "problem") if findings.problems else "no problems"
    )
    return "\n".join([*map(printable, lines), f"Found {found}."])
