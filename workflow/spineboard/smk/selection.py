"""Runs for a part of the campaign: for some of its files, or for some of its stages.

`--config only=...`, `sample=N` and a product's path choose files. Snakemake's `--until`,
`--omit-from` and the like choose stages. They also drop `close`, the job that would fail the run
for an unfinished file.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from spineboard.campaign import names
from spineboard.campaign.file_status import assess
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import OnChange
from spineboard.core import formatting
from spineboard.core.errors import SetupError
from spineboard.scheduler.plan import PlannedWork
from spineboard.status.causes import reason

# For each stage, the stages whose products it reads.
Reads = Mapping[str, Sequence[str]]
_MOST_NAMED = 20


def named(campaign: CampaignLayout, work: PlannedWork, texts: Sequence[str]) -> set[InputFile]:
    """Return the files that `only` names, or that stopped for a cause that it names."""
    patterns = names.Patterns(texts, campaign.folder)
    chosen = set(names.matching(campaign, patterns))
    others, unused = set(patterns.unused), set(patterns.unused)
    if others:
        for file in work.unfinished:
            for why in filter(None, map(reason, assess(campaign, file, {}).chain)):
                if keys := others & {why.id, why.signature}:
                    chosen.add(file)
                    unused -= keys
    for text in sorted(unused):
        try:
            chosen.add(names.find(campaign, text))
        except SetupError as error:
            raise SetupError(
                f"--config only: {error} Nor has any unfinished file stopped for such a cause: "
                "`spineboard status` lists the causes."
            ) from None
    return chosen


def of_targets(campaign: CampaignLayout, targets: Collection[str]) -> set[InputFile] | None:
    """Return the files whose products are asked for, unless anything else is asked for too."""
    paths = set(map(os.path.abspath, targets))
    # A rule's name is an identifier.
    if not paths or any(str(target).isidentifier() for target in targets):
        return None
    owners = {
        path: file
        for file in campaign.files()
        for place in campaign.stage_paths(file)
        for path in place.outputs
        if path in paths
    }
    return set(owners.values()) if len(owners) == len(paths) else None


def describe(work: PlannedWork, total: int, every_stage: bool) -> str:
    """Say how many files a run will do."""
    running = set().union(*work.files.values())
    stages = ", ".join(f"{len(files):,} to {stage}" for stage, files in work.files.items() if files)
    text = f"{len(running):,} of {formatting.count(total, 'file')} to do"
    text += f": {stages}." if stages and every_stage else "."
    groups = (group for of_stage in work.one_first.values() for group in of_stage)
    if any(len(running.intersection(group)) > 1 for group in groups):
        text += " Of those that were held for a fault that may have passed, one goes first."
    if work.to_check:
        text += f" {formatting.count(len(work.to_check), 'existing output')} to check."
    if held := len(set(work.held) - running):
        text += f" {formatting.count(held, 'file')} cannot run: see `spineboard status`."
    return text


def describe_sample(chosen: Sequence[InputFile], lossy: Collection[str]) -> str:
    """Say which files a pilot has."""
    text = f"A pilot of {formatting.count(len(chosen), 'file')}"
    if with_losses := sum(file.name in lossy for file in chosen):
        text += f", of which {with_losses:,} had lost events"
    return f"{text}: {formatting.some([file.name for file in chosen], _MOST_NAMED)}."


def is_cut(graph: Any) -> bool:
    """Say whether Snakemake, with these settings of its graph, leaves out jobs."""
    return bool(graph.until or graph.omit_from or graph.allowed_rules or graph.batch)


def names_a_stage(graph: Any, stages: Collection[str]) -> bool:
    """Say whether it is at one of these stages that the graph is cut."""
    # The command line leaves `allowed_rules` None.
    return not {*graph.until, *graph.omit_from, *(graph.allowed_rules or ())}.isdisjoint(stages)


def _upstream(name: str, reads: Reads) -> set[str]:
    """Return all the stages that a stage is made from. Any other name has none."""
    return set(reads.get(name, ())).union(
        *(_upstream(before, reads) for before in reads.get(name, ()))
    )


def furthest(until: Collection[str], reads: Reads) -> set[str]:
    """Leave out the stages that another implies. Snakemake starts nothing after one it is given."""
    return set(until).difference(*(_upstream(name, reads) for name in until))


def stages_asked(graph: Any, reads: Reads) -> list[str]:
    """Return the stages that are left in the graph."""
    asked = [s for s in reads if {s, *_upstream(s, reads)}.isdisjoint(graph.omit_from)]
    if graph.until:
        needed = set(graph.until).union(*(_upstream(name, reads) for name in graph.until))
        asked = [stage for stage in asked if stage in needed]
    if graph.allowed_rules:
        asked = [stage for stage in asked if stage in graph.allowed_rules]
    return asked


def shortfall(
    campaign: CampaignLayout, files: Iterable[InputFile], stages: Sequence[str], on_change: OnChange
) -> str | None:
    """Say how many of the files have not finished the stages, if any have not."""
    if not stages:
        return None
    today, redo = campaign.settings_today(on_change), on_change == "redo"
    count, behind = 0, set()
    for file in files:
        status = assess(campaign, file, today)
        if left := [stage for stage in stages if not status.is_done(stage, redo)]:
            count += 1
            behind.add(left[0])
    if not count:
        return None
    where = " or ".join(stage for stage in stages if stage in behind)
    return (
        f"{formatting.count(count, 'file')} did not finish {where}. `spineboard status` says why."
    )
