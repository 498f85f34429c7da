"""Tell whether one file's events are another's, by their triggers."""

from pathlib import Path
from typing import NamedTuple

from spineboard.formats import events, flow, larcv
from spineboard.formats.unreadable import reading


class Trigger(NamedTuple):
    """An event's trigger. An id alone is a row's number, which every file has."""

    id: int
    # Versions of flow2supera work a flow row's time out in two ways.
    seconds: frozenset[int]


def _of_spine(path: Path) -> tuple[list[int], list[int]] | None:
    from spineboard.formats.spine_hdf5.files import opened

    with reading(path), opened(path) as file:
        for name in events.SPINE_TRIGGERS:
            if name in file and len(file[name]) == len(file["events"]):
                rows = file[name][:]
                has_time = "time_s" in rows.dtype.names
                return (rows["id"].tolist(), rows["time_s"].tolist()) if has_time else None
    return None


def triggers(path: Path) -> list[Trigger] | None:
    """Return each event's trigger, or None if the file does not hold their ids and times."""
    if not events.count(path):
        return []
    if (kind := events.kind(path)) == "flow":
        times = flow.trigger_seconds(path)
        return times and list(map(Trigger, flow.trigger_ids(path), times))  # type: ignore[return-value]
    found = larcv.trigger_times(path) if kind == "larcv" else _of_spine(path)
    return found and [Trigger(id, frozenset([time])) for id, time in zip(*found, strict=True)]


def are_same(one: Trigger, other: Trigger) -> bool:
    """Say whether two files give the same trigger."""
    return one.id == other.id and not one.seconds.isdisjoint(other.seconds)
