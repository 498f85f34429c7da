"""What a running or killed attempt has done. The summary learns of it only when it ends."""

from pathlib import Path

from spineboard.core.records import Summary
from spineboard.core.task import Place
from spineboard.stage.attempt import PARTS, read_steps
from spineboard.store import summary
from spineboard.store.journal import Journal
from spineboard.supervisor.timeline import Timeline


def caught_up(place: Place, made: Summary) -> Summary:
    """Return the summary with the attempts and the count that the next run will start from."""
    if made["status"] != "running":
        return made
    folder = Path(place.state)
    timeline = Timeline(place.unit, Journal(folder).records)
    if order := timeline.open_order:
        timeline.apply({"t": "steps", "steps": read_steps(folder / PARTS / order["progress"])[0]})
    if not timeline.attempts:
        return made
    now = timeline.summarise(summary.of_place(place))
    return made | {
        "attempts": now["attempts"],
        "entries": now["entries"],
        "written": now["written"],
    }
