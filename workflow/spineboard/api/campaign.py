"""Read a campaign, or the state that single-file commands have left. Nothing here writes."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard import status
from spineboard.api.files import Account, File, account
from spineboard.campaign import layout
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import assessments
from spineboard.campaign.standalone import StandaloneState, recorded
from spineboard.campaign.suggest import Commands
from spineboard.config import FILE_NAME
from spineboard.core import formatting
from spineboard.core.errors import FileError, SetupError
from spineboard.formats import events
from spineboard.quarantine import listing, veto
from spineboard.quarantine.filters import Filter
from spineboard.quarantine.retry import check_source
from spineboard.quarantine.rows import Crash, Event, FoldedBack, Vetoed
from spineboard.state import summary

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

logger = logging.getLogger(__name__)

_Id = str | Event | Crash | Vetoed
_Name = str | os.PathLike[str] | None


def open_campaign(folder: str | os.PathLike[str] = ".") -> "Campaign":
    """Open a campaign's folder, or the state folder that `infer` or `convert` used."""
    path = Path(folder).expanduser().absolute()
    if (path / FILE_NAME).exists():
        # A wrong config is told now, and not at the first question.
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
    for folder in summary.folders(path.absolute()):
        if (made := recorded(folder)) and not os.path.isabs(made["name"]):
            home = Path(made["base"])
            return Campaign(home) if (home / FILE_NAME).exists() else Campaign(path, bare=True)
    return Campaign(path, bare=True)


def _is_state(path: Path) -> bool:
    """A folder that merely lies above some state would pass for the whole of a campaign."""
    for folder in summary.folders(path):
        if made := recorded(folder):
            return Path(folder).is_relative_to(path / made["stage"])
    return False


class Campaign:
    """Each call looks afresh, so it is safe, and up to date, while jobs run."""

    def __init__(self, folder: Path, bare: bool = False) -> None:
        """Use `open_campaign`. `bare` says that the folder holds state, and no config."""
        self.folder, self.bare = folder.absolute(), bare

    def __repr__(self) -> str:
        return f"open_campaign({str(self.folder)!r})"

    def status(self) -> status.Status:
        """Return what `spineboard status --format json` prints."""
        return status.collect(self.subject())

    def files(self) -> list[File]:
        """Return a row for each file that `status` counts."""
        return [each.file for each in accounts(self.subject())]

    def quarantined(
        self, *, file: _Name = None, stage: str | None = None, signature: str | None = None
    ) -> list[Event]:
        """Return the quarantined events, with the largest group of one signature first.

        `file` is a name, part of one, a glob or a path, and `signature` may be the start of one.
        """
        subject = self.subject(inputs_may_be_gone=True)
        chosen = Filter(subject, file, stage, signature)
        return [Event(**row) for row in chosen(listing.events(subject))]

    def folded_back(
        self, *, file: _Name = None, stage: str | None = None, signature: str | None = None
    ) -> list[FoldedBack]:
        """Return the events that were quarantined once, and passed a retry."""
        subject = self.subject(inputs_may_be_gone=True)
        chosen = Filter(subject, file, stage, signature)
        return [FoldedBack(**row) for row in chosen(listing.folded_back(subject))]

    def recovered(
        self, *, file: _Name = None, stage: str | None = None, signature: str | None = None
    ) -> list[Crash]:
        """Return the crashes of finished files that cost no event."""
        subject = self.subject(inputs_may_be_gone=True)
        chosen = Filter(subject, file, stage, signature)
        return [Crash(**row) for row in chosen(listing.recovered_crashes(subject))]

    def find(self, id: _Id) -> Event | Crash:
        """Return the event or the recovered crash that has this id, or the only one to start so."""
        return _typed(listing.find(self.subject(inputs_may_be_gone=True), _text(id)))

    def veto(self) -> list[Vetoed]:
        """Return the triggers that the outputs lack. It warns while any file is unfinished."""
        found = veto.read(self.subject())
        if not found.files:
            raise SetupError("no file matches `inputs`, and none has been run. Check the config.")
        if found.unfinished:
            left = formatting.count(found.unfinished, "file")
            logger.warning(f"spineboard: the list is not final: {left} to go.")
        return [Vetoed(**row) for row in found.rows]

    def hits(self, id: _Id, entry: int | None = None) -> "NDArray[np.float64]":
        """Return an event's hits as its stage read them: a row of x, y, z and charge for each.

        `entry` names another event of the same input, such as one of a recovered crash's batch.
        """
        subject = self.subject(inputs_may_be_gone=True)
        row = _typed(listing.find(subject, _text(id)))
        # Even in a file that we can read, such a stage may count its entries in its own way.
        if not subject.kinds[row.stage].reads:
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
        found = listing.file_of(subject, vars(row))
        check_source(Commands(subject), found, listing.standing_of(found, vars(row)))
        source = Path(row.source)
        count = events.count(source)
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

    def subject(self, inputs_may_be_gone: bool = False) -> FileSet:
        """Return the files and their stages as they are now. This is for spineboard's own use."""
        if self.bare:
            return StandaloneState(self.folder)
        campaign = layout.CampaignLayout.load(self.folder / FILE_NAME)
        campaign.inputs_may_be_gone = inputs_may_be_gone
        return campaign


def accounts(subject: FileSet) -> Iterator[Account]:
    """Look at each file once."""
    seen: set[str] = set()
    return (account(found, seen) for found in assessments(subject))


def _text(id: _Id) -> str:
    return id if isinstance(id, str) else id.id


def _typed(row: listing.Row) -> Event | Crash:
    if "attempt" in row:
        return Crash(**row)
    return FoldedBack(**row) if "folded_back" in row else Event(**row)
