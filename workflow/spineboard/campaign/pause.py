"""The mark by which a campaign is paused. Controllers and jobs look for it every second.

It lies in the campaign's folder, so that no config has to be read, or to agree, to find it.
"""

import getpass
import os
import time
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.campaign.suggest import OWN
from spineboard.core import durable, stored

LOOK_SECONDS = 1.0
WHY = "the campaign is paused"
_NAME = f"{OWN}/paused.json"


class Mark(TypedDict):
    """Who paused the campaign, and when."""

    format: int
    user: str
    time: float


def is_paused(folder: Path) -> bool:
    """Say whether the mark is there, readable or not."""
    return os.path.exists(folder / _NAME)


def mark(folder: Path) -> Mark | None:
    """Return the mark, if it can be read."""
    return stored.load_cache(folder / _NAME, Mark)


def pause(folder: Path) -> None:
    """Set the mark."""
    stored.save(folder / _NAME, {"user": getpass.getuser(), "time": time.time()})


def resume(folder: Path) -> None:
    """Remove the mark."""
    (folder / _NAME).unlink(missing_ok=True)
    durable.sync(folder / OWN)
