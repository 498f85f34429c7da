"""What is left of a campaign. Finding out opens no input and no product."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import sidecar
from spineboard.campaign.layout import Campaign, File
from spineboard.core.errors import SetupError
from spineboard.core.records import Summary
from spineboard.store import summary
from spineboard.store.journal import Journal


@dataclass
class Backlog:
    """`work` lists each stage's files, with those that failed in an earlier run last."""

    work: dict[str, list[File]]
    # Files with a product that spineboard did not make, and has not yet accepted.
    to_adopt: list[File] = field(default_factory=list)
    # Finished files whose job was ended before it wrote their catalogue metadata.
    to_describe: list[File] = field(default_factory=list)
    # For each stage, the names of the files that it gave up on in an earlier run.
    failed_before: dict[str, set[str]] = field(default_factory=dict)


def is_complete(found: Summary | None) -> bool:
    """Say whether a summary describes a finished product."""
    return found is not None and found["status"] == "complete"


def is_foreign(state: Path | str, found: Summary | None) -> bool:
    """Say whether an existing product awaits adoption, given its state folder and summary."""
    if is_complete(found):
        return False
    # A wrapper that was killed as it published has left only the journal's word.
    return not any(record["t"] == "publishing" for record in Journal(Path(state)).records)


def _modified(state: str) -> float:
    try:
        return os.stat(f"{state}/{summary.NAME}").st_mtime
    except FileNotFoundError:
        return 0.0


def _input_was_replaced(campaign: Campaign, file: File, inferred: Summary) -> bool:
    """Say whether a fold-back or a redo has reached the LArCV file, and not yet the output."""
    state = campaign.state(file, "convert")
    if _modified(state) <= _modified(campaign.state(file, "infer")):
        return False
    converted = summary.read(state)
    made = [version["fingerprint"] for version in converted["publications"]] if converted else []
    used = inferred["source_fingerprint"]
    return used in made and used != made[-1]


def _lacks_sidecar(campaign: Campaign, output: str, found: Summary) -> bool:
    path = sidecar.path_beside(Path(output), campaign.config.catalogue.extension)
    return not found["adopted"] and not os.path.lexists(path)


def made_otherwise(found: Summary | None, request: str) -> bool:
    """Say whether a product was finished under other settings. An adopted one's are unknown."""
    return found is not None and is_complete(found) and found["request"] not in (None, request)


def find(campaign: Campaign, redo: bool = False) -> Backlog:
    """Sort the campaign's files. With `redo`, products made under other settings are left to do."""
    stages = campaign.stages
    backlog = Backlog({s: [] for s in stages}, failed_before={s: set() for s in stages})
    dangling = []
    requests = {stage: campaign.stage(stage).request() for stage in stages} if redo else {}
    for file in campaign.files():
        outdated = [
            stage
            for stage, request in requests.items()
            if made_otherwise(summary.read(campaign.state(file, stage)), request)
        ]
        # Work back from the last stage, since a finished file needs no intermediate.
        for stage in reversed(stages):
            state = campaign.state(file, stage)
            found = summary.read(state)
            if os.path.isfile(output := campaign.output(file, stage)):
                if is_foreign(state, found):
                    backlog.to_adopt.append(file)
                    break
                stale = bool(set(outdated) & set(stages[: stages.index(stage) + 1]))
                if found and stage != stages[0]:
                    stale = stale or _input_was_replaced(campaign, file, found)
                if found and is_complete(found) and not stale:
                    if stage == stages[-1] and _lacks_sidecar(campaign, output, found):
                        backlog.to_describe.append(file)
                    break
            elif os.path.islink(output):
                dangling.append(output)
            backlog.work[stage].append(file)
            if found and found["status"] == "failed":
                backlog.failed_before[stage].add(file.name)
    # Files are moved to other storage and leave links, so an outage looks like a mass deletion.
    if len(dangling) >= campaign.config.brake_after:
        raise SetupError(
            f"{len(dangling):,} products, such as {dangling[0]}, are links to missing files. Check "
            "that their storage is mounted, or delete the links to have them made again."
        )
    failed = set().union(*backlog.failed_before.values())
    for files in backlog.work.values():
        files.sort(key=lambda file: file.name in failed)
    return backlog
