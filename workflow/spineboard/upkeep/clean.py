"""Free what finished files no longer need."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import status
from spineboard.campaign.layout import Campaign
from spineboard.campaign.status import Standing
from spineboard.core.records import Summary
from spineboard.store import journal, lease, summary


@dataclass
class Cleaned:
    """What was removed, or would be, and how many files were left alone for each reason."""

    paths: list[Path] = field(default_factory=list)
    size: int = 0
    files: int = 0
    with_losses: int = 0
    unfinished: int = 0
    changed: int = 0


def _spare_state(folder: Path, result: Summary, in_use: set[str]) -> list[Path]:
    kept = {summary.NAME, lease.NAME, *(event["log"] for event in result["folded_back"])}
    kept |= {attempt["log"] for attempt in result["attempts"] if attempt["failure"]}
    spare = [p for p in folder.iterdir() if p.name not in kept and str(p) not in in_use]
    # The journal goes first, so that it never points at what is gone.
    return sorted(spare, key=lambda path: (path.name != journal.NAME, path))


def _spare(found: Standing, intermediates: bool, in_use: set[str]) -> Iterator[Path]:
    for stage, result in found.summaries.items():
        if result["status"] == "complete":
            yield from _spare_state(found.tasks[stage].state, result, in_use)
    converted = found.summaries.get("convert")
    if intermediates and converted and not converted["adopted"]:
        task = found.tasks["convert"]
        # Without its flow file, a LArCV file could not be made again.
        if task.source.is_file() and os.path.lexists(task.output):
            yield task.output


def _as_published(found: Standing) -> bool:
    size = found.tasks[found.stage].output.stat().st_size
    return all(size == last["size"] for last in found.summaries[found.stage]["publications"][-1:])


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _size(path: Path) -> int:
    return sum(map(_size, path.iterdir())) if _is_folder(path) else path.lstat().st_size


def _take_leases(found: Standing, held: contextlib.ExitStack) -> bool:
    for stage in found.summaries:
        owner = lease.Lease(found.tasks[stage].state)
        if not owner.take():
            return False
        held.callback(owner.release)
    return True


def clean(campaign: Campaign, intermediates: bool = False, dry_run: bool = False) -> Cleaned:
    """Leave each finished file its summaries and the logs of its crashes.

    A file with a quarantined event at either stage keeps everything, for a retry or an export.
    """
    # The state of the file `a/b` lies inside that of the file `a`.
    names = {
        name
        for file in campaign.files()
        for name in (file.name, *map(str, Path(file.name).parents))
    }
    in_use = {
        f"{campaign.state_root}/{stage}/{name}" for stage in campaign.stages for name in names
    }
    done = Cleaned()
    for file in campaign.files():
        found = status.standing(campaign, file)
        if found.state != "complete":
            done.with_losses += found.finished
            done.unfinished += not found.finished
            continue
        if not _as_published(found):
            done.changed += 1
            continue
        if not any(_spare(found, intermediates, in_use)):
            continue
        with contextlib.ExitStack() as held:
            # A job may have changed the file since the first look.
            if not dry_run and not (
                _take_leases(found, held) and status.standing(campaign, file) == found
            ):
                done.unfinished += 1
                continue
            done.files += 1
            for path in list(_spare(found, intermediates, in_use)):
                done.paths.append(path)
                done.size += _size(path)
                if not dry_run:
                    (shutil.rmtree if _is_folder(path) else os.unlink)(path)
    return done
