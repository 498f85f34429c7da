"""A subject as JSON, so that jobs get its settings as they were when their run began."""

from pathlib import Path

from spineboard import config
from spineboard.campaign.bare_state import BareState
from spineboard.campaign.layout import Campaign
from spineboard.campaign.subject import Subject
from spineboard.config import FILE_NAME
from spineboard.core.records import Record


def pack(subject: Subject) -> Record:
    """Return all that it takes to make the subject again."""
    if isinstance(subject, BareState):
        return {"folder": str(subject.folder), "changes": subject.changes}
    assert isinstance(subject, Campaign)
    values = subject.config.model_dump(mode="json", exclude_unset=True)
    return {"folder": str(subject.folder), "config": values}


def unpack(values: Record) -> Subject:
    """Undo `pack`."""
    if "config" in values:
        return Campaign(config.parse(values["config"], Path(values["folder"], FILE_NAME)))
    return BareState(Path(values["folder"])).changed(values["changes"])
