"""Read a campaign, or the state that single-file commands have left. Nothing here writes."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from spineboard import status
from spineboard.campaign import layout, lost_events
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, Progress, assessments
from spineboard.campaign.standalone import StandaloneState, recorded
from spineboard.campaign.suggest import Commands
from spineboard.config import FILE_NAME
from spineboard.core import formatting
from spineboard.core.errors import FileError, SetupError
from spineboard.formats import events
from spineboard.quarantine import listing
from spineboard.quarantine.advice import check_source
from spineboard.quarantine.rows import Crash, Event, FoldedBack, Vetoed
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import state_folders

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_Id = str | Event | Crash | Vetoed
_Name = str | os.PathLike[str] | None
_Row = TypeVar("_Row", bound=Event | Crash)


@dataclass(frozen=True)
class File:
    """The state of one input. The counts are over all its stages, and have an event once."""

    name: str
    state: Progress
    # The stage that it has reached, and its state at each.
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


def open_campaign(folder: str | os.PathLike[str] = ".") -> "Campaign":
    """Open a campaign's folder, or the state folder that `infer` or `convert` used."""
    path = Path(folder).expanduser().absolute()
    if (path / FILE_NAME).exists():
        # A wrong config is refused now, and not at the first question.
        layout.CampaignLayout.load(path / FILE_NAME)
        return Campaign(path)
    if _is_state(path):
        return open_state(path)
    raise SetupError(
        f"{path} holds neither a {FILE_NAME} nor state. Give the campaign's folder, or the state "
        "folder of a stage's own command: by default tmp/spineboard, beside the output."
    )


def open_state(path: Path) -> "Campaign":
    """Open a state folder. That of a campaign knows too little without its config and inputs."""
    if (path / FILE_NAME).exists():
        return Campaign(path)
    for folder in state_folders(path.absolute()):
        if (record := recorded(folder)) and not os.path.isabs(record["name"]):
            home = Path(record["base"])
            return Campaign(home) if (home / FILE_NAME).exists() else Campaign(path, bare=True)
    return Campaign(path, bare=True)


def _is_state(path: Path) -> bool:
    """A folder that merely lies above some state would pass for the whole of a campaign."""
    for folder in state_folders(path):
        if record := recorded(folder):
            return Path(folder).is_relative_to(path / record["stage"])
    return False


class Campaign:
    """A read-only view of a campaign. Each call looks afresh, so it is safe while jobs run."""

    def __init__(self, folder: Path, bare: bool = False) -> None:
        """Use `open_campaign`. `bare` says that the folder holds state, and no config."""
        self.folder, self.bare = folder.absolute(), bare

    def __repr__(self) -> str:
        return f"open_campaign({str(self.folder)!r})"

    def status(self) -> status.Status:
        """Return what `spineboard status --format json` prints."""
        return status.collect(self.file_set())

    def files(self) -> list[File]:
        """Return a row for each file that `status` counts."""
        return list(map(describe_file, listing.file_rows(assessments(self.file_set()))))

    def quarantined(
        self, *, file: _Name = None, stage: str | None = None, signature: str | None = None
    ) -> list[Event]:
        """Return the quarantined events, with the largest group of one signature first.

        `file` is a name, part of one, a glob or a path, and `signature` may be the start of one.
        """
        return self._list(listing.quarantined, file, stage, signature)

    def folded_back(
        self, *, file: _Name = None, stage: str | None = None, signature: str | None = None
    ) -> list[FoldedBack]:
        """Return the events that were quarantined once, and passed a retry."""
        return self._list(listing.folded_back, file, stage, signature)

    def recovered(
        self, *, file: _Name = None, stage: str | None = None, signature: str | None = None
    ) -> list[Crash]:
        """Return the crashes of finished files that cost no event."""
        return self._list(listing.recovered, file, stage, signature)

    def _list(self, read: Callable[[FileSet], list[_Row]], *filters: Any) -> list[_Row]:
        file_set = self.file_set(inputs_may_be_gone=True)
        chosen = listing.Filter(file_set, *filters)
        groups = listing.by_signature(read(file_set)).values()
        return [row for group in groups for row in group if chosen.takes(row)]

    def find(self, id: _Id) -> Event | Crash:
        """Return the event or the recovered crash that has this id, or the only one to start so."""
        return listing.find(self.file_set(inputs_may_be_gone=True), _text(id))[0]

    def veto(self) -> list[Vetoed]:
        """Return the triggers that the outputs lack. It warns while any file is unfinished."""
        return listing.veto(self.file_set())

    def hits(self, id: _Id, entry: int | None = None) -> "NDArray[np.float64]":
        """Return an event's hits as its stage read them: a row of x, y, z and charge for each.

        `entry` names another event of the same input, such as one of a recovered crash's batch.
        """
        file_set = self.file_set(inputs_may_be_gone=True)
        row, file = listing.find(file_set, _text(id))
        # Even in a file that we can read, such a stage may count its entries in its own way.
        if not file_set.kinds[row.stage].reads:
            raise SetupError(
                f"{row.id} is of the stage {row.stage}, whose entries only its own tool can read. "
                f"Open {row.source} with that."
            )
        if entry is None:
            if isinstance(row, Crash):
                raise SetupError(
                    f"{row.id} is a recovered crash, not an event. Choose one of the entries that "
                    f"were in flight ({formatting.spans(row.entries) or 'none'}) with `entry=`."
                )
            entry = row.entry
        check_source(Commands(file_set), file, listing.stage_of(file, row))
        source = Path(row.source)
        count = events.guarded(events.count, source)
        if not 0 <= entry < count:
            raise SetupError(
                f"{source} has {count:,} entries, so no entry {entry}. Choose another."
            )
        if (hits := events.hits(source, entry)) is None:
            raise FileError(
                f"{source} has no hits that can be read at entry {entry}. "
                f"`spineboard quarantine export {row.id} DIR` gives the event as its tool reads it."
            )
        return hits

    def file_set(self, inputs_may_be_gone: bool = False) -> FileSet:
        """Return the files and their stages as they are now. This is for spineboard's own use."""
        if self.bare:
            return StandaloneState(self.folder)
        campaign = layout.CampaignLayout.load(self.folder / FILE_NAME)
        campaign.inputs_may_be_gone = inputs_may_be_gone
        return campaign


def _text(id: _Id) -> str:
    return id if isinstance(id, str) else id.id


def describe_file(rows: listing.FileRows) -> File:
    """Return the row of a file."""
    file, missing = rows.status, lost_events.at_stages(rows.stages)
    state, reached = file.progress()
    return File(
        name=file.name,
        state=state,
        stage=reached.paths.stage,
        stages={stage.paths.stage: stage.state.value for stage in file.chain},
        why=_why(file, reached) if state in ("waiting", "failed") else None,
        stale=bool(file.stale),
        archived=file.archived,
        written=file.written,
        dropped=len(missing.dropped),
        quarantined=len(missing.quarantined),
        folded_back=len(rows.folded_back),
        recovered=len(rows.recovered),
        source=file.chain[0].paths.source,
        output=file.last.paths.output,
    )


def _why(file: FileStatus, reached: StageStatus) -> str | None:
    if stale := file.stale:
        return "; ".join(change.text for _, change in stale)
    if file.lacks_input():
        return f"{reached.missing_input} does not exist."
    stopped = reached.summary["stopped"] if reached.summary else None
    return stopped["message"] if stopped else None
