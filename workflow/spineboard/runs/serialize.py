"""A subject as JSON, so that jobs get its settings as they were when their run began."""

from pathlib import Path

from spineboard import config
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.standalone import StandaloneState
from spineboard.config import FILE_NAME
from spineboard.core.records import Record


def pack(subject: FileSet) -> Record:
    """Return all that it takes to make the subject again."""
    if isinstance(subject, StandaloneState):
        return {"folder": str(subject.folder), "changes": subject.changes}
    assert isinstance(subject, CampaignLayout)
    values = subject.config.model_dump(mode="json", exclude_unset=True)
    return {"folder": str(subject.folder), "config": values}


def unpack(values: Record) -> FileSet:
    """Undo `pack`."""
    if "config" in values:
        return CampaignLayout(config.parse(values["config"], Path(values["folder"], FILE_NAME)))
    return StandaloneState(Path(values["folder"])).changed(values["changes"])
