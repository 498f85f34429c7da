"""The record of a reduction, which is kept in its file's state after every trial."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.diagnosis.recognise import former_signature
from spineboard.state import summary

PREFIX = "reduction-"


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
    # Of the crash that was reduced. A finished result also holds for a retry that fails alike.
    signature: str
    time: float
    # What tells that a later crash is of the same hits: see `origin`.
    origin: NotRequired[list[str]]
    finished: bool
    hits_before: int
    hits_after: int
    # Rows of `formats.events.hits`. Those of a batch count on from entry to entry.
    hits: list[int]
    trials: int
    # How often an input had to pass to be called harmless: more than once if the crash is flaky.
    repeats: int
    # Whether the same hits have both crashed and passed.
    flaky: NotRequired[bool]
    other_signatures: list[Met]
    # What a resumed search needs: a hash of each trial's hits, and whether they gave the crash.
    log: list[tuple[str, bool]]


def path_of(row: Mapping[str, Any]) -> Path:
    """Return where the record of a listed event or crash is kept."""
    return Path(row["state"], f"{PREFIX}{row['id']}.json")


def _next_of(row: Mapping[str, Any]) -> Path:
    """A search that follows a finished one is kept apart until it ends."""
    return path_of(row).with_suffix(".next.json")


def load(row: Mapping[str, Any], path: Path | None = None) -> Reduction | None:
    """Return the reduction of a row with a `state`, `id`, `signature` and `time`, if it has one."""
    found = stored.load_cache(path or path_of(row), Reduction)
    if not found or found["id"] != row["id"]:
        return None
    if found["signature"] not in (row["signature"], former_signature(row)):
        return None
    if found["time"] == row["time"]:
        return found
    return found if found["finished"] and {*found.get("origin", [])} & {*origin(row)} else None


def origin(row: Mapping[str, Any]) -> list[str]:
    """Return marks of which a retry keeps at least one. A file made from another input keeps none.

    A row that is folded back changes the next stage's input, but only extends its output.
    """
    made = summary.read(row["state"])
    events = made["quarantined"] + made["folded_back"] if made else []
    if not made or not any(event["time"] == row["time"] for event in events):
        return []
    marks = [f"input {made['source_fingerprint']}"] if made["source_fingerprint"] else []
    whole = [each for each in made["publications"] if not each.get("extends")]
    if whole and made["status"] == "complete":
        marks.append(f"output {whole[-1]['fingerprint']} at {whole[-1]['time']}")
    return marks


def latest(row: Mapping[str, Any]) -> Reduction | None:
    """Return the search to go on from."""
    return load(row, _next_of(row)) or load(row)


def save(row: Mapping[str, Any], record: Reduction) -> None:
    """Keep a search. A finished one gives way only to another that is finished, and says more."""
    old = load(row)
    if old and old["finished"] and not record["finished"]:
        stored.save(_next_of(row), record)
        return
    same = old and old["finished"] and old["hits"] == record["hits"]
    if not (old and same and old["repeats"] > record["repeats"]):
        stored.save(path_of(row), record)
    _next_of(row).unlink(missing_ok=True)


def forget_unfinished(row: Mapping[str, Any]) -> None:
    """Remove the trials of a search that has come to nothing."""
    _next_of(row).unlink(missing_ok=True)
    if (old := load(row)) and not old["finished"]:
        path_of(row).unlink()
