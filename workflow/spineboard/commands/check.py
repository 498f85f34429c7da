"""Find what would stop a campaign, before anything is queued. It changes nothing."""

import math
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import backlog, on_change, sidecar
from spineboard.campaign.backlog import Backlog
from spineboard.campaign.file_status import assess
from spineboard.campaign.layout import CampaignLayout
from spineboard.commands import old_paths
from spineboard.core import formatting, isolated
from spineboard.core.errors import FileError, SetupError
from spineboard.core.messages import printable
from spineboard.core.task import Task
from spineboard.formats import events, larcv
from spineboard.formats.events import Kind
from spineboard.stage.base import Stage
from spineboard.stage.probe import Probe

# Only this many inputs are opened, spread over those that are left to do.
SAMPLE = 10
CACHE_VARIABLE = "XDG_CACHE_HOME"
_POLL_SECONDS = 0.25
_FORMATS = {"flow": "flow files", "larcv": "LArCV files", "spine": "SPINE's HDF5 files"}


@dataclass
class CheckResult:
    """What `check` found. Problems would stop files, and notes would not."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # How many of the problems stop only the files whose inputs they are about.
    of_inputs: int = 0
    advice: str = ""
    files: int = 0
    # For each stage, the number of files that it has left, and some sound inputs of those.
    to_do: dict[str, int] = field(default_factory=dict)
    samples: dict[str, list[Path]] = field(default_factory=dict)


def _tasks(campaign: CampaignLayout, left: Backlog | None) -> dict[str, list[Task]]:
    """Return the tasks that a run would do, and those that wait for a sound input."""
    if left is None:
        return {stage: [] for stage in campaign.stages}
    stale = {name for names in left.stale.values() for name in names}
    work = {stage: dict.fromkeys(files) for stage, files in left.work.items()}
    for file in left.held:
        if file.name not in stale:
            for step in assess(campaign, file, {}).needed():
                work[step.paths.stage][file] = None
    return {stage: [campaign.task(file, stage) for file in files] for stage, files in work.items()}


def _and_more(paths: list[Path]) -> str:
    return f"{paths[0]} (and {len(paths) - 1:,} more)" if len(paths) > 1 else str(paths[0])


def _sample(stage: Stage, paths: list[Path]) -> tuple[list[Path], list[str]]:
    """Open a few inputs. Return those that have events, and what is wrong with others."""

    def count(path: Path) -> int | str:
        try:
            return stage.count(path)
        except FileError as error:
            return str(error)

    chosen = paths[:: math.ceil(len(paths) / SAMPLE) or 1]
    sound, faults = [], []
    for path, result in zip(chosen, isolated.results(count, chosen), strict=True):
        if isinstance(result, isolated.Died):
            faults.append(f"reading {path} ended the process ({result.how}). Copy it again.")
        elif isinstance(result, str):
            faults.append(result)
        elif result:
            sound.append(path)
    return sound, faults


def _missing(paths: list[Path], key: str) -> str:
    return f"the input {_and_more(paths)} does not exist. Restore it, or fix `{key}`."


def _input_problems(
    campaign: CampaignLayout, tasks: dict[str, list[Task]], samples: dict[str, list[Path]]
) -> Iterator[str]:
    """Yield one problem for each kind of fault in the inputs, and fill in `samples`."""
    first = campaign.stages[0]
    sources = [task.source for task in tasks[first]]
    if missing := [path for path in sources if not os.path.exists(path)]:
        yield _missing(missing, "inputs")
    readable = [path for path in sources if os.access(path, os.R_OK)]
    if denied := sorted(set(sources).difference(missing, readable)):
        yield f"the input {_and_more(denied)} cannot be read. Ask for read access."
    samples[first], faults = _sample(campaign.stage(first), readable)
    if len(faults) > 1:
        yield f"{faults[0]} {len(faults) - 1} more of the sampled inputs cannot be used."
    else:
        yield from faults

    # A later stage's inputs count only if the run will not make them.
    coming = {(stage, task.name) for stage, planned in tasks.items() for task in planned}
    absent: dict[str, list[Path]] = {}
    for stage in campaign.stages[1:]:
        if stage in campaign.main_stages:
            [earlier] = campaign.reads[stage]
            ready = [task.source for task in tasks[stage] if (earlier, task.name) not in coming]
            samples[stage] = _sample(campaign.stage(stage), ready)[0]
            continue
        samples[stage] = []
        for task in tasks[stage]:
            for source in task.io.inputs:
                if (source.stage, task.name) not in coming and (path := source.find()[1]):
                    absent.setdefault(f"stages.{stage}.inputs.{source.key}", []).append(Path(path))
    yield from (_missing(paths, key) for key, paths in absent.items())


def _nearest_existing(path: Path) -> Path:
    """Return the path, or the closest folder above it that exists."""
    return next(step for step in (path, *path.parents) if os.path.lexists(step))


def _why_unwritable(there: Path) -> str | None:
    """Write a nameless file, since permissions say nothing of a quota or a read-only mount."""
    if not os.path.isdir(there):
        return f"{there} is not a folder"
    try:
        with tempfile.TemporaryFile(dir=there, buffering=0) as stream:
            stream.write(b"\n")
    except OSError as error:
        return f"{there} is not writable ({error.strerror})"
    return None


def cache_problem() -> str | None:
    """Snakemake makes its cache before it reads the Snakefile, so no workflow can move it."""
    root = os.environ.get(CACHE_VARIABLE, "").strip() or os.path.expanduser("~/.cache")
    cache = Path(root, "snakemake/snakemake/source-cache/snakemake-runtime-cache").absolute()
    if cause := _why_unwritable(_nearest_existing(cache)):
        return (
            f"Snakemake cannot make its cache in {root}: {cause}. Name a folder that jobs can "
            f"write too, as in `export {CACHE_VARIABLE}=$SCRATCH/cache`."
        )
    return None


def _unwritable(campaign: CampaignLayout, tasks: Iterable[Task]) -> Iterator[str]:
    folders = {campaign.config.folder / ".snakemake": "Snakemake's", campaign.state_root: "state"}
    for task in tasks:
        further = (Path(path) for _, path in task.io.outputs)
        folders |= {path.parent: "output" for path in (task.output, *further)}
        if task.log:
            folders[task.log.parent] = "log"
    purposes: dict[Path, set[str]] = {}
    for folder, what in folders.items():
        purposes.setdefault(_nearest_existing(folder), set()).add(what)
    for existing, kinds in purposes.items():
        if cause := _why_unwritable(existing):
            yield (
                f"{' and '.join(sorted(kinds))} folders cannot be written: {cause}. "
                "Fix that, or the path in the config."
            )
    if problem := cache_problem():
        yield problem


def _unfit_for_input(
    stage: Stage, probe: Probe, gets: Kind | None, own: list[Path], every: list[Path]
) -> str | None:
    """`gets` is the format of the stage before. The samples of `every` stage show what is data."""
    config = f"{stage.block}: the config {stage.settings.config}"
    if probe.needs_truth and (data := next(filter(events.is_data, every), None)):
        return (
            f"{config} is for simulation, but {data} is data, with no truth. "
            "Choose a config for data."
        )
    given = [gets] if gets else map(events.kind, own)
    for kind in given:
        if probe.reads and probe.reads != kind:
            return (
                f"{config} reads {_FORMATS[probe.reads]}, but would be given {_FORMATS[kind]}. "
                "Choose another config."
            )
    if not probe.trees:
        return None
    for path in own:
        has = larcv.products(path)
        if lacks := [name for name in probe.trees if name not in has]:
            return (
                f"{config} reads {', '.join(lacks)}, but {path} has only {', '.join(has)}. "
                "Choose another config."
            )
    return None


def _check_config(campaign: CampaignLayout, findings: CheckResult) -> None:
    findings.files = len(campaign.files())
    if not findings.files:
        patterns = ", ".join(campaign.config.inputs)
        findings.problems.append(f"no input matches {patterns}. Fix `inputs`.")
    findings.notes += [f"{warning}." for warning in campaign.unmatched_patterns()]
    if notify := campaign.config.notify:
        program = shlex.split(notify.command)[0]
        if not shutil.which(campaign.folder / program if "/" in program else program):
            findings.problems.append(
                f"the command `{program}` cannot be found or run. Fix `notify.command`."
            )


def _probe(
    campaign: CampaignLayout, samples: dict[str, list[Path]], progress: Callable[[int, int], None]
) -> dict[str, Probe]:
    """Start every stage's tool at once, and return what each says about its set-up."""

    def ask(stage: Stage) -> Probe:
        sample = next(iter(samples[stage.name]), None)
        visible = [_nearest_existing(campaign.state_root), *([sample.parent] if sample else [])]
        return stage.probe(visible, sample)

    with ThreadPoolExecutor() as pool:
        asked = {name: pool.submit(ask, campaign.stage(name)) for name in campaign.stages}
        while (answers := wait(asked.values(), _POLL_SECONDS)).not_done:
            progress(len(answers.done), len(asked))
    return {name: answer.result() for name, answer in asked.items()}


def _check_tools(campaign: CampaignLayout, probes: dict[str, Probe], findings: CheckResult) -> None:
    # Stages often share an image or a set-up script, whose problem is then said once.
    blocks: dict[str, list[str]] = {}
    for name, probe in probes.items():
        for problem in probe.problems:
            blocks.setdefault(problem, []).append(campaign.kinds[name].block)
    findings.problems += (f"{' and '.join(names)}: {problem}" for problem, names in blocks.items())
    every = [path for paths in findings.samples.values() for path in paths]
    earlier = dict(zip(campaign.main_stages[1:], campaign.main_stages, strict=False))
    for name, probe in probes.items():
        stage = campaign.stage(name)
        gets = campaign.stage(earlier[name]).writes if name in earlier else None
        if unfit := _unfit_for_input(stage, probe, gets, findings.samples[name], every):
            findings.problems.append(unfit)
        findings.notes += [f"{stage.block}: {note}" for note in probe.notes]


def _check_changes(
    campaign: CampaignLayout, left: Backlog, probes: dict[str, Probe], findings: CheckResult
) -> None:
    """Say what a run would refuse, or what `on_change` lets pass."""
    probed = {stage: probe.provenance for stage, probe in probes.items()}
    changes = on_change.stale_files(left.stale)
    changes = changes or list(on_change.unlike_launches(campaign, left, probed))
    if left.on_change != "stop":
        findings.notes += [f"{text} `on_change: {left.on_change}` allows that." for text in changes]
    elif changes:
        findings.problems += changes
        findings.advice = on_change.choices(campaign)


def check(campaign: CampaignLayout, progress: Callable[[int, int], None]) -> CheckResult:
    """Return one message for each thing to fix, and how much there is to do.

    1. Plan as a run would, and check the config.
    2. Look at the inputs, and at the folders to be written.
    3. Start each tool. `progress` gets how many have answered, and of how many.
    4. Compare what the tools say with the inputs, and with the work done so far.
    """
    findings, left = CheckResult(), None
    try:
        probed = on_change.ask_tools(campaign, campaign.config.on_change)
        left = backlog.find(campaign, retry_failed=True, probed=probed)
    except SetupError as error:
        findings.problems.append(str(error))
    else:
        _check_config(campaign, findings)
        findings.notes += [*left.describe_reuse(campaign), *old_paths.left_in(campaign)]
    tasks = _tasks(campaign, left)
    findings.to_do = {stage: len(planned) for stage, planned in tasks.items()}

    of_inputs = list(_input_problems(campaign, tasks, findings.samples))
    findings.of_inputs = len(of_inputs)
    findings.problems += of_inputs
    findings.problems += _unwritable(campaign, (t for planned in tasks.values() for t in planned))

    probes = _probe(campaign, findings.samples, progress)
    _check_tools(campaign, probes, findings)
    if findings.files and "catalogue" in campaign.config.model_fields_set:
        source = campaign.files()[0].source
        findings.notes += sidecar.objections(
            campaign.config.catalogue, campaign.main_stages[-1], source
        )
    if left and (campaign.state_root.is_dir() or campaign.reuse):
        _check_changes(campaign, left, probes, findings)
    return findings


def render(findings: CheckResult) -> str:
    """Return the counts and the messages as plain text."""
    to_do = ", ".join(f"{count:,} to {stage}" for stage, count in findings.to_do.items())
    lines = [f"{formatting.count(findings.files, 'file')}: {to_do}."]
    lines += [f"note: {note}" for note in findings.notes]
    lines += [f"problem: {problem}" for problem in findings.problems]
    lines += findings.advice.splitlines()
    number = len(findings.problems)
    total = formatting.count(number, "problem") if number else "no problems"
    return "\n".join([*map(printable, lines), f"Found {total}."])
