"""One file's row, and all else that one look at it tells."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from spineboard.campaign import lost_events
from spineboard.campaign.file_status import FileStatus, Progress
from spineboard.core.records import Summary
from spineboard.quarantine import listing
from spineboard.quarantine.rows import Crash, Event, FoldedBack
from spineboard.state.stage_status import StageStatus


@dataclass(frozen=True)
class File:
    """Where one input stands. The counts are over all its stages, and have an event once."""

    name: str
    state: Progress
    # The stage that it has reached, and its standing at each.
    stage: str
    stages: dict[str, str] = field(hash=False)
    # Why it is stale, or why its last run stopped.
    why: str | None
    stale: bool
    archived: bool
    written: int
    dropped: int
    quarantined: int
    folded_back: int
    recovered: int
    source: str
    # Of the last built-in stage, which is SPINE in a campaign. Added stages do not change it.
    output: str


class Account(NamedTuple):
    """A file and its rows, all as of one moment. `summaries` are keyed by their state folders."""

    file: File
    quarantined: list[Event]
    folded_back: list[FoldedBack]
    recovered: list[Crash]
    summaries: dict[Path, Summary]
    found: FileStatus


def account(found: FileStatus, seen: set[str]) -> Account:
    """Describe a file. A state folder that several files share counts for the first of them."""
    unseen = {each.place.state for each in found.chain} - seen
    summaries = dict(listing.accounts([found], seen))
    lost = [Event(**row) for each in summaries.items() for row in listing.events_of(*each)]
    back = [
        FoldedBack(**row) for each in summaries.items() for row in listing.folded_back_of(*each)
    ]
    crashes = [Crash(**row) for each in summaries.items() for row in listing.crashes_of(*each)]
    missing = lost_events.at_stages(s for s in found.chain if s.place.state in unseen)
    (state, reached), last = found.progress(), found.last
    file = File(
        name=found.name,
        state=state,
        stage=reached.place.stage,
        stages={each.place.stage: each.state.value for each in found.chain},
        why=_why(found, reached) if state in ("waiting", "failed") else None,
        stale=bool(found.stale),
        archived=found.archived,
        written=found.written,
        dropped=len(missing.dropped),
        quarantined=len(missing.quarantined),
        folded_back=len(back),
        recovered=len(crashes),
        source=found.chain[0].place.source,
        output=last.place.output,
    )
    return Account(file, lost, back, crashes, summaries, found)


def _why(found: FileStatus, reached: StageStatus) -> str | None:
    if stale := found.stale:
        return "; ".join(change.text for _, change in stale)
    if found.lacks_input():
        return f"{reached.missing_input} does not exist."
    stopped = reached.summary["stopped"] if reached.summary else None
    return stopped["message"] if stopped else None
