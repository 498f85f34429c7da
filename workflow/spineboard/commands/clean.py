"""Free what finished files no longer need."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign.backlog import needs_repair
from spineboard.campaign.file_status import FileStatus, assess, assessments
from spineboard.campaign.layout import CampaignLayout
from spineboard.core.records import Summary
from spineboard.formats import catalogue
from spineboard.process.attempt import PARTS
from spineboard.quarantine.reductions import PREFIX
from spineboard.stages.spine.stage import RESOLVED_CONFIG
from spineboard.state import journal, lease, summary
from spineboard.state.on_disk import Product, relocated
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import write_summary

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


def _spare_state(folder: Path, record: Summary) -> list[Path]:
    kept = {summary.NAME, lease.NAME, *(event["log"] for event in record["folded_back"])}
    kept |= {attempt["log"] for attempt in record["attempts"] if attempt["failure"]}
    if any(attempt["failure"] for attempt in record["attempts"]):
        # `export` and `reduce` run a recovered crash under the config that it had.
        kept.add(RESOLVED_CONFIG)
    own = (p for p in folder.glob("*") if not _is_folder(p) or _OWN_FOLDER.fullmatch(p.name))
    # The journal goes first, so that it never points at what is gone.
    spare = [path for path in own if path.name not in kept and not path.name.startswith(PREFIX)]
    return sorted(spare, key=lambda path: (path.name != journal.NAME, path))


def _is_intermediate(file: FileStatus, step: StageStatus) -> bool:
    """What an added stage reads is kept, since making it again would make SPINE's output stale."""
    readers = (later for later in file.chain if later.paths.follows_upstream)
    read = [step for later in readers for step in file.reads(later)]
    return file.is_intermediate(step) and step not in read


def _spare(file: FileStatus, intermediates: bool) -> Iterator[Path]:
    for step in file.chain:
        if (record := step.summary) and record["status"] == "complete" and not step.facts.owner:
            yield from _spare_state(Path(step.paths.state), record)
            # Without the campaign's input, an intermediate could not be made again.
            ours = step.facts.product is Product.OURS and not record["adopted"]
            ours &= not step.paths.reused
            if (
                intermediates
                and ours
                and _is_intermediate(file, step)
                and os.path.isfile(file.chain[0].paths.source)
            ):
                yield Path(step.paths.output)
                yield from map(Path, catalogue.ours(step.paths.output))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _size(path: Path) -> int:
    return sum(map(_size, path.iterdir())) if _is_folder(path) else path.lstat().st_size


def _remove(campaign: CampaignLayout, file: FileStatus, paths: list[Path]) -> bool:
    """Remove the paths, unless a job has the file or has changed it since the first look."""
    with lease.holding([step.paths.state for step in file.chain if step.summary]) as held:
        now = held and assess(campaign, file.file, {}).chain
        if not now or [step.facts for step in now] != [step.facts for step in file.chain]:
            return False
        for owner in held:
            owner.check()
        for step in now:
            # What was rebuilt from the journal must not go with it.
            if needs_repair(step):
                write_summary(Path(step.paths.state), relocated(step.facts))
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
    cleaned, total = Cleaned(), len(campaign.files()) + len(campaign.archived())
    for seen, file in enumerate(assessments(campaign)):
        progress(seen, total)
        if file.stale:
            cleaned.changed += 1
        elif not file.finished:
            cleaned.unfinished += 1
        elif file.lost_events:
            cleaned.with_losses += 1
        elif paths := list(_spare(file, intermediates)):
            size = sum(map(_size, paths))
            if dry_run or _remove(campaign, file, paths):
                cleaned.paths += paths
                cleaned.size += size
                cleaned.files += 1
            else:
                cleaned.unfinished += 1
    return cleaned
