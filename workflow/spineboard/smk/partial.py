"""Runs that Snakemake's own flags cut short: `--until`, `--omit-from` and their like.

A pack does not fail for one file, and these flags drop `close`, the job that would.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from spineboard.campaign.file_status import look
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.config import OnChange
from spineboard.core import formatting

# For each stage, the stages whose products it reads.
Reads = Mapping[str, Sequence[str]]


def is_cut(graph: Any) -> bool:
    """Say whether Snakemake, with these settings of its graph, leaves out jobs."""
    return bool(graph.until or graph.omit_from or graph.allowed_rules or graph.batch)


def names_a_stage(graph: Any, stages: Collection[str]) -> bool:
    """Say whether it is at one of these stages that the graph is cut."""
    return not {*graph.until, *graph.omit_from, *graph.allowed_rules}.isdisjoint(stages)


def _upstream(name: str, reads: Reads) -> set[str]:
    """Return all the stages that a stage is made from. Any other name has none."""
    return {each for before in reads.get(name, ()) for each in (before, *_upstream(before, reads))}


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
    today, redo = campaign.settings_today(on_change), on_change == "redo"
    count, behind = 0, set()
    for file in files if stages else ():
        assessment = look(campaign, file, today)
        if left := [stage for stage in stages if not assessment.is_done(stage, redo)]:
            count += 1
            behind.add(left[0])
    if not count:
        return None
    where = " or ".join(stage for stage in stages if stage in behind)
    return (
        f"{formatting.count(count, 'file')} did not finish {where}. `spineboard status` says why."
    )
