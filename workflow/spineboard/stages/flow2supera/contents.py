"""Tell whether a LArCV file holds what flow2supera should have put in it."""

from collections.abc import Sequence
from pathlib import Path

from spineboard.formats import larcv
from spineboard.formats.unreadable import Unreadable


def wrong_rows(path: Path, rows: int, ids: Sequence[int] | None) -> str | None:
    """Say how a file differs from one with that many rows and, if known, these triggers."""
    if not path.is_file():
        return "flow2supera left no output"
    try:
        count, found = larcv.count_entries(path), larcv.trigger_ids(path)
    except Unreadable as error:
        return f"the output {error.cause}"
    if count != rows:
        more = "fewer" if count < rows else "more"
        return f"the output has {more} entries than rows written ({count}, not {rows})"
    if ids is not None and found is not None and found != list(ids):
        return "the output's trigger ids are not those of its rows"
    return None


def damage(path: Path) -> str | None:
    """Say why some of a file's data does not unpack."""
    try:
        larcv.count_entries(path)
        larcv.unpack(path)
    except Unreadable as error:
        return error.cause
    return None
