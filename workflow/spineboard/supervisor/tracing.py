"""Follow an entry of an added stage back to its trigger and its flow row, if that can be done.

A step back is taken only where the counts agree, and the events are then taken to be in order.
"""

import contextlib
from pathlib import Path

from spineboard.core.errors import FileError
from spineboard.core.fingerprint import glance, same
from spineboard.core.records import Record, Summary
from spineboard.core.task import Maker, Task
from spineboard.formats import events
from spineboard.store import summary
from spineboard.supervisor import product


def _holds(path: Path, count: int) -> bool:
    with contextlib.suppress(FileError):
        return events.count(path) == count
    return False


def _account(maker: Maker, used: str | None) -> Summary | None:
    """Return the summary of the product with this fingerprint."""
    if made := product.maker(maker.output, maker.state) or summary.read(maker.state):
        published = [publication["fingerprint"] for publication in made["publications"][-1:]]
        return (
            made if made["status"] == "complete" and any(same(p, used) for p in published) else None
        )
    return None


def trace(task: Task, entry: int, entries: int) -> Record:
    """Return the entry's `flow_row` and identity, with None for whatever is unknown."""
    found: Record = {"flow_row": None, **dict.fromkeys(events.identify(task.source, entry))}
    if not any(each.paths == (str(task.source),) for each in task.links.inputs):
        return found
    path, used, makers = task.source, glance(task.source), list(task.makers)
    while True:
        if path.is_file() and same(glance(path), used) and _holds(path, entries):
            known = events.identify(path, entry)
            found |= {key: value for key, value in known.items() if found[key] is None}
            if events.kind(path) == "flow":
                return found | {"flow_row": entry}
        made = _account(maker := makers.pop(0), used) if makers else None
        if made is None or made["written"] != entries:
            return found
        entry, entries = summary.written_entries(made)[entry], made["entries"] or 0
        path, used = maker.source, made["source_fingerprint"] or ""
