"""The record of a reduction, which is kept in its file's state after every trial."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from spineboard.store import stored


class Met(TypedDict):
    """Another failure that some part of the event gave, and the fewest hits that gave it."""

    signature: str
    kind: str
    headline: str
    trials: int
    fewest_hits: int


class Reduction(TypedDict):
    """The fewest hits known to give a crash. Until it is `finished`, fewer may do."""

    format: int
    id: str
    # Of the crash that was reduced. A retry that fails again is another crash.
    signature: str
    time: float
    finished: bool
    hits_before: int
    hits_after: int
    # Rows of `formats.events.hits`. Those of a batch count on from entry to entry.
    hits: list[int]
    trials: int
    # How often an input had to pass to be called harmless: more than once if the crash is flaky.
    repeats: int
    other_signatures: list[Met]
    # What a resumed search needs: a hash of each trial's hits, and whether they gave the crash.
    log: list[tuple[str, bool]]


def path_of(row: Mapping[str, Any]) -> Path:
    """Return where the record of a listed event or crash is kept."""
    return Path(row["state"], f"reduction-{row['id']}.json")


def load(row: Mapping[str, Any], path: Path | None = None) -> Reduction | None:
    """Return the reduction of a row with a `state`, `id`, `signature` and `time`, if it has one."""
    found = stored.load_cache(path or path_of(row), Reduction)
    if found and (found["id"], found["signature"]) == (row["id"], row["signature"]):
        return found if found["time"] == row["time"] else None
    return None
