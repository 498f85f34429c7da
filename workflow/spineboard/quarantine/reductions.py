"""The record of a reduction, which is kept in its file's state after every trial."""

from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.quarantine.rows import Row, failure_of
from spineboard.state.summary import read_summary
from spineboard.state.upgrade import former_signature

PREFIX = "reduction-"


class OtherFailure(TypedDict):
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
    other_signatures: list[OtherFailure]
    # What a resumed search needs: a hash of each trial's hits, and whether they gave the crash.
    log: list[tuple[str, bool]]


def path_of(row: Row) -> Path:
    """Return where the record of a listed event or crash is kept."""
    return Path(row.state, f"{PREFIX}{row.id}.json")


def _next_of(row: Row) -> Path:
    """A search that follows a finished one is kept apart until it ends."""
    return path_of(row).with_suffix(".next.json")


def load(row: Row, path: Path | None = None) -> Reduction | None:
    """Return the reduction of an event or a crash, if it has one."""
    record = stored.load_cache(path or path_of(row), Reduction)
    if not record or record["id"] != row.id:
        return None
    if record["signature"] not in (row.signature, former_signature(failure_of(row))):
        return None
    if record["time"] == row.time:
        return record
    # The row is of a later crash, as after a retry.
    if record["finished"] and set(record.get("origin", [])) & set(origin(row)):
        return record
    return None


def origin(row: Row) -> list[str]:
    """Return marks of which a retry keeps at least one. A file made from another input keeps none.

    A row that is folded back changes the next stage's input, but only extends its output.
    """
    # The summary of a reused product may lie only beside its logs.
    current = read_summary(row.state) or read_summary(Path(row.log).parent)
    events = current["quarantined"] + current["folded_back"] if current else []
    if not current or not any(event["time"] == row.time for event in events):
        return []
    marks = [f"input {current['source_fingerprint']}"] if current["source_fingerprint"] else []
    whole = [version for version in current["publications"] if not version.get("extends")]
    if whole and current["status"] == "complete":
        marks.append(f"output {whole[-1]['fingerprint']} at {whole[-1]['time']}")
    return marks


def latest(row: Row) -> Reduction | None:
    """Return the search to go on from."""
    return load(row, _next_of(row)) or load(row)


def save(row: Row, record: Reduction) -> None:
    """Keep a search. A finished one gives way only to another that is finished, and says more."""
    old = load(row)
    if old and old["finished"] and not record["finished"]:
        stored.save(_next_of(row), record)
        return
    has_same_result = old and old["finished"] and old["hits"] == record["hits"]
    if not (old and has_same_result and old["repeats"] > record["repeats"]):
        stored.save(path_of(row), record)
    _next_of(row).unlink(missing_ok=True)


def forget_unfinished(row: Row) -> None:
    """Remove the trials of a search that has come to nothing."""
    _next_of(row).unlink(missing_ok=True)
    if (old := load(row)) and not old["finished"]:
        path_of(row).unlink()
