"""The settings at a campaign's first run under a release that records them all.

They stand in for what older records lack, and for the settings of what was adopted before a purge.
Kept in the campaign's folder, they outlive one.
"""

from pathlib import Path

from typing_extensions import TypedDict

from spineboard.core.records import MadeWith
from spineboard.stage.base import Stage
from spineboard.store import stored
from spineboard.supervisor.uses import settings_now


class _Baseline(TypedDict):
    format: int
    settings: MadeWith


def _path(stage: Stage) -> Path:
    return stage.base / ".spineboard" / f"baseline-{stage.name}.json"


def read(stage: Stage) -> MadeWith | None:
    """Return a stage's baseline, if it has one."""
    return found["settings"] if (found := stored.load_cache(_path(stage), _Baseline)) else None


def noted_at(stage: Stage) -> float:
    """Return when a stage's baseline was taken, by the file system's clock."""
    return _path(stage).stat().st_mtime


def note(stage: Stage) -> None:
    """Take today's settings for the baseline, unless there is one."""
    if read(stage) is None:
        stored.save(_path(stage), {"settings": settings_now(stage)})
