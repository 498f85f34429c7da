"""Narrow a run to some of the campaign's files."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from spineboard.campaign import names
from spineboard.campaign.file_status import look
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.core import formatting
from spineboard.core.errors import SetupError
from spineboard.scheduler.plan import PlannedWork
from spineboard.status.causes import reason


def unfinished(work: PlannedWork) -> set[InputFile]:
    """Return every file that the work is about."""
    return {*work.held, *work.to_check}.union(*work.files.values())


def named(campaign: CampaignLayout, work: PlannedWork, texts: Sequence[str]) -> set[InputFile]:
    """Return the files that `only` names, or that stopped for a cause that it names."""
    patterns = names.Patterns(texts, campaign.folder)
    chosen = set(names.matching(campaign, patterns))
    others, unused = set(patterns.unused), set(patterns.unused)
    for file in unfinished(work) if others else ():
        for why in filter(None, map(reason, look(campaign, file, {}).chain)):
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
        for place in campaign.places(file)
        for path in place.outputs
        if path in paths
    }
    return set(owners.values()) if len(owners) == len(paths) else None


def narrowed(work: PlannedWork, chosen: Collection[InputFile]) -> PlannedWork:
    """Return the part of the work that is for these files."""
    return replace(
        work,
        files={stage: [f for f in files if f in chosen] for stage, files in work.files.items()},
        to_check=[file for file in work.to_check if file in chosen],
        held=[file for file in work.held if file in chosen],
        sizes={file: size for file, size in work.sizes.items() if file in chosen},
    )


def describe(work: PlannedWork, total: int, every_stage: bool) -> str:
    """Say how many files a run will do."""
    running = set().union(*work.files.values())
    stages = ", ".join(f"{len(files):,} to {stage}" for stage, files in work.files.items() if files)
    text = f"{len(running):,} of {formatting.count(total, 'file')} to do"
    text += f": {stages}." if stages and every_stage else "."
    if any(
        len(running.intersection(group)) > 1
        for groups in work.one_first.values()
        for group in groups
    ):
        text += " Of those that were held for a fault that may have passed, one goes first."
    if work.to_check:
        text += f" {formatting.count(len(work.to_check), 'existing output')} to check."
    if held := len(set(work.held) - running):
        text += f" {formatting.count(held, 'file')} cannot run: see `spineboard status`."
    return text
