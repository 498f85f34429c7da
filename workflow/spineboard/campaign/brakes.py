"""The record of a tripped brake, which later runs heed. A stage has at most one."""

from pathlib import Path

from typing_extensions import TypedDict

from spineboard.campaign.subject import Subject
from spineboard.store import stored


class Tripped(TypedDict):
    """A brake lasts while the `files` that tripped it are as they were."""

    format: int
    why: str
    blame: str
    files: list[str]
    # The failures that counted towards `brake_after`, or None if one failure ended a whole job.
    count: int | None
    # When it tripped, and when a file last failed under it.
    since: float
    time: float


def _path(subject: Subject, stage: str) -> Path:
    return subject.state_root / f"brake-{stage}.json"


def read(subject: Subject, stage: str) -> Tripped | None:
    """Return a stage's record. `Waits` says whether it still holds."""
    return stored.load_cache(_path(subject, stage), Tripped)


def write(subject: Subject, stage: str, tripped: Tripped) -> None:
    """Replace a stage's record."""
    stored.save(_path(subject, stage), tripped)


def release(subject: Subject, stage: str) -> None:
    """Remove a stage's record, if it has one."""
    _path(subject, stage).unlink(missing_ok=True)
