"""Run quarantined events again after a fix. The supervisor folds back those that pass."""

import os
import threading
from collections import Counter
from collections.abc import Sequence

from spineboard.campaign import repair
from spineboard.campaign.file_set import Changes, FileSet
from spineboard.campaign.file_status import FileStatus, look
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.config.tools import lacks_secrets
from spineboard.core.errors import FileError, InputError, SetupError, SpineboardError
from spineboard.quarantine import submit
from spineboard.quarantine.outcomes import lags
from spineboard.quarantine.requests import RetryRequest, checksum
from spineboard.state.stage_status import StageStatus, Why


def check_source(
    commands: Commands, found: FileStatus, standing: StageStatus, remade: bool = False
) -> None:
    """Refuse an input other than the one whose entries the state counts, unless `remade`."""
    place = standing.place
    if gone := standing.missing_input:
        remedy = "Put it back."
        can_remake = found.line[0].facts.source_stamp and not found.archived
        if can_remake and any(gone == each.place.output for each in found.line[:-1]):
            # One that is made again is another input, so what came from the old one must go.
            made = f"delete {place.output} and " if os.path.lexists(place.output) else ""
            redo = {"on_change": "redo"} if place.follows_makers else {}
            run = f"run `{commands.snakemake(only=found.name, **redo)}`"
            again = run if commands.is_campaign else "run each stage's command again"
            remedy = f"If no copy is left to put back, {made}{again}. That makes both anew."
        use = f"{place.stage} reads it" if place.follows_makers else "it holds the events"
        raise InputError(f"{gone} is gone, and {use}. {remedy}")
    if (changes := standing.has(Why.INPUT)) and not remade:
        why = (
            f"{place.source} has changed since {place.output} was made from it, so its entries "
            "may be other events"
        )
        if place.follows_makers:
            why = f"{place.output} is stale: {'; '.join(change.text for change in changes)}"
        raise InputError(f"{why}. Put the old input back, or delete the output to make it again.")


def _has_work(subject: FileSet, request: RetryRequest, stage: str) -> bool:
    """Say whether a stage has anything to run for the request, as things stand."""
    chain = (found := look(subject, request.found.file, {})).chain
    at = next((n for n, each in enumerate(chain) if each.place.stage == stage), None)
    if at is None or stage not in request.before or not (made := chain[at].summary):
        return False
    asked = {(event["id"], event["time"]) for event in request.events}
    untried = any((event["id"], event["time"]) in asked for event in made["quarantined"])
    if chain[at].place.follows_makers:
        if work := found.is_ready(stage) and (untried or chain[at] in found.needed()):
            check_source(Commands(subject), found, chain[at])
        return work
    before = chain[at - 1] if at else None
    old = before and request.before.get(before.place.stage)
    if before and old and not before.stands:
        return False
    remade = bool(before and old and checksum(before) != old["adler32"])
    onward = [each.place.stage for each in found.line[at:]]
    begun = not chain[at].stands and any(event["stage"] in onward for event in request.events)
    if (
        work := untried
        or begun
        or bool(chain[at].has(Why.FOLD_BACK))
        or (remade and lags(chain[at]))
    ):
        check_source(Commands(subject), found, chain[at], remade)
    return work


def run(
    subject: FileSet,
    changes: Changes,
    requests: Sequence[RetryRequest],
    profile: str | None,
    stop: threading.Event,
) -> list[SpineboardError]:
    """Take the requests through each stage in turn, and return what went wrong.

    So no job of a later stage is queued for rows that still fail at an earlier one.
    """
    if isinstance(subject, CampaignLayout):
        repair.restore_lenders(subject)
    elif any(lacks_secrets(made["tool"]) for each in requests for made in each.found.summaries):
        raise SetupError(
            "these files ran with an `env` or a `prelude`, whose values the state does not keep. "
            "Retry them in their campaign's folder."
        )
    subject = subject.changed(changes)
    errors: list[SpineboardError] = []
    for request in requests:
        request.save()
    asked = [(event["id"], event["time"]) for request in requests for event in request.events]
    for stage in subject.stages:
        # Files with like settings share their jobs, which know each by its name at this stage.
        groups: dict[tuple[str, int], list[InputFile]] = {}
        seen: Counter[str] = Counter()
        for request in requests:
            try:
                if _has_work(subject, request, stage) and (own := request.found.at(stage)):
                    tool = subject.stage_for(own.place)
                    key = f"{tool.settings.model_dump_json()} {tool.base} {tool.root}"
                    file = request.found.file._replace(name=own.place.name)
                    seen[file.name] += 1
                    groups.setdefault((key, seen[file.name]), []).append(file)
            except FileError as error:
                errors.append(error)
        for files in groups.values():
            if stop.is_set():
                break
            if profile:
                errors += submit.under(profile, subject, stage, files, asked, stop)
            else:
                errors += submit.here(subject, stage, files, asked, stop)
    return errors
