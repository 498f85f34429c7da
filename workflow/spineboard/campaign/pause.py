"""The mark by which a campaign is paused. Controllers and jobs look for it every second."""

import getpass
import os
import time

from typing_extensions import TypedDict

from spineboard.campaign.subject import Subject
from spineboard.core import durable
from spineboard.store import stored

LOOK_SECONDS = 1.0
WHY = "the campaign is paused"
_NAME = "paused.json"


class Mark(TypedDict):
    """Who paused the campaign, and when."""

    format: int
    user: str
    time: float


def is_paused(subject: Subject) -> bool:
    """Say whether the mark is there, readable or not."""
    return os.path.exists(subject.records / _NAME)


def mark(subject: Subject) -> Mark | None:
    """Return the mark, if it can be read."""
    return stored.load_cache(subject.records / _NAME, Mark)


def pause(subject: Subject) -> None:
    """Set the mark."""
    stored.save(subject.records / _NAME, {"user": getpass.getuser(), "time": time.time()})


def resume(subject: Subject) -> None:
    """Remove the mark."""
    (subject.records / _NAME).unlink(missing_ok=True)
    durable.sync(subject.records)
