"""Runs that Snakemake's own flags cut short: `--until`, `--omit-from` and their like.

A pack does not fail for one file, and these flags drop `close`, the job that would.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from spineboard.campaign.assess import look
from spineboard.campaign.layout import Campaign, File
from spineboard.config import OnChange
from spineboard.core import words


def is_cut(graph: Any) -> bool:
    """Say whether Snakemake, with these settings of its graph, leaves out jobs."""
    return bool(graph.until or graph.omit_from or graph.allowed_rules or graph.batch)


def names_a_stage(graph: Any, stages: Collection[str]) -> bool:
    """Say whether it is at one of these stages that the graph is cut."""
    return not {*graph.until, *graph.omit_from, *graph.allowed_rules}.isdisjoint(stages)


def stages_asked(graph: Any, reads: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the stages that are left in the graph. `reads` has them all, in order."""
    # Each stage, with all those that it is made from.
    lineage: dict[str, set[str]] = {}
    for stage, before in reads.items():
        lineage[stage] = {stage}.union(*(lineage[each] for each in before))
    asked = [stage for stage in reads if lineage[stage].isdisjoint(graph.omit_from)]
    if graph.until:
        needed = set().union(*(lineage.get(name, ()) for name in graph.until))
        asked = [stage for stage in asked if stage in needed]
    if graph.allowed_rules:
        asked = [stage for stage in asked if stage in graph.allowed_rules]
    return asked


def shortfall(
    campaign: Campaign, files: Iterable[File], stages: Sequence[str], on_change: OnChange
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
    return f"{words.count(count, 'file')} did not finish {where}. `spineboard status` says why."
