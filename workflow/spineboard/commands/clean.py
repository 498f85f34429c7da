"""Free what finished files no longer need."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign.backlog import needs_mending
from spineboard.campaign.file_status import FileStatus, assessments, look
from spineboard.campaign.layout import CampaignLayout
from spineboard.core.records import Summary
from spineboard.formats import catalogue
from spineboard.process.attempt import PARTS
from spineboard.quarantine.reductions import PREFIX
from spineboard.stages.spine.stage import RESOLVED_CONFIG
from spineboard.state import journal, lease, summary
from spineboard.state.on_disk import Product, relocated
from spineboard.state.stage_status import StageStatus

# Any other folder in a file's state is the state of another file.
_OWN_FOLDER = re.compile(rf"{PARTS}|attempt-\d+")


@dataclass
class Cleaned:
    """What was removed, or would be, and how many files were left alone for each reason."""

    paths: list[Path] = field(default_factory=list)
    size: int = 0
    files: int = 0
    with_losses: int = 0
    unfinished: int = 0
    changed: int = 0


def _spare_state(folder: Path, made: Summary) -> list[Path]:
    kept = {summary.NAME, lease.NAME, *(event["log"] for event in made["folded_back"])}
    kept |= {attempt["log"] for attempt in made["attempts"] if attempt["failure"]}
    if any(attempt["failure"] for attempt in made["attempts"]):
        # `export` and `reduce` run a recovered crash under the config that it had.
        kept.add(RESOLVED_CONFIG)
    own = (p for p in folder.glob("*") if not _is_folder(p) or _OWN_FOLDER.fullmatch(p.name))
    # The journal goes first, so that it never points at what is gone.
    spare = [path for path in own if path.name not in kept and not path.name.startswith(PREFIX)]
    return sorted(spare, key=lambda path: (path.name != journal.NAME, path))


def _is_intermediate(found: FileStatus, standing: StageStatus) -> bool:
    """What an added stage reads is kept, since making it again would make the line's end stale."""
    readers = (later for later in found.chain if later.place.follows_makers)
    read = [each for later in readers for each in found.reads(later)]
    return found.is_intermediate(standing) and standing not in read


def _spare(found: FileStatus, intermediates: bool) -> Iterator[Path]:
    for each in found.chain:
        if (made := each.summary) and made["status"] == "complete" and not each.facts.owner:
            yield from _spare_state(Path(each.place.state), made)
            # Without the campaign's input, an intermediate could not be made again.
            ours = each.facts.product is Product.OURS and not made["adopted"]
            if (
                intermediates
                and ours
                and _is_intermediate(found, each)
                and os.path.isfile(found.chain[0].place.source)
            ):
                yield Path(each.place.output)
                yield from map(Path, catalogue.ours(each.place.output))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _size(path: Path) -> int:
    return sum(map(_size, path.iterdir())) if _is_folder(path) else path.lstat().st_size


def _remove(campaign: CampaignLayout, found: FileStatus, paths: list[Path]) -> bool:
    """Remove the paths, unless a job has the file or has changed it since the first look."""
    with lease.holding([each.place.state for each in found.chain if each.summary]) as held:
        now = held and look(campaign, found.file, {}).chain
        if not now or [each.facts for each in now] != [each.facts for each in found.chain]:
            return False
        for owner in held:
            owner.check()
        for each in now:
            # What was rebuilt from the journal must not go with it.
            if needs_mending(each):
                summary.write(Path(each.place.state), relocated(each.facts))
        for path in paths:
            (shutil.rmtree if _is_folder(path) else os.unlink)(path)
    return True


def clean(
    campaign: CampaignLayout,
    intermediates: bool = False,
    dry_run: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> Cleaned:
    """Leave each finished file its summaries, and the logs and reductions of its crashes.

    A file with a quarantined event at any stage keeps everything, for a retry or an export.
    """
    done, total = Cleaned(), len(campaign.files()) + len(campaign.archived())
    for seen, found in enumerate(assessments(campaign)):
        progress(seen, total)
        if found.stale:
            done.changed += 1
        elif not found.finished:
            done.unfinished += 1
        elif found.lost_events:
            done.with_losses += 1
        elif paths := list(_spare(found, intermediates)):
            size = sum(map(_size, paths))
            if dry_run or _remove(campaign, found, paths):
                done.paths += paths
                done.size += size
                done.files += 1
            else:
                done.unfinished += 1
    return done
