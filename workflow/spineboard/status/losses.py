"""Notice when a campaign has lost more than a small share of its events, and to which bug."""

from collections import Counter
from typing import TypedDict

from spineboard.campaign import lost_events
from spineboard.campaign.file_status import FileStatus
from spineboard.core import formatting
from spineboard.core.records import QuarantinedEvent

NOTABLE_SHARE = 0.01
# While files are still to come, a share says something only after this many have had losses.
_ENOUGH_FILES, _ENOUGH_EVENTS = 10, 1000


class Losses(TypedDict):
    """A notable loss: `lost` of the published files' `events`, `count` to the commonest bug."""

    lost: int
    events: int
    stage: str
    signature: str
    headline: str
    count: int
    # One of those, and the command that shows it.
    example: str
    command: str


class LossCount:
    """Adds up lost events. A held file's convictions are no losses until it is published."""

    def __init__(self) -> None:
        self._events = self._lost = self._files_with_losses = 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], QuarantinedEvent] = {}
        self._more_to_come = False

    def add(self, file: FileStatus, will_run: bool) -> None:
        """Count a file. `will_run` says that it is unfinished, and not held."""
        published = [summary for summary in file.summaries if summary["status"] == "complete"]
        if not published:
            self._more_to_come |= will_run
            return
        self._events += published[0]["entries"] or published[0]["written"]
        if not any(summary["quarantined"] for summary in published):
            return
        self._files_with_losses += 1
        complete = (
            step for step in file.chain if step.summary and step.summary["status"] == "complete"
        )
        self._lost += len(lost_events.at_stages(complete).quarantined)
        for summary in published:
            for event in summary["quarantined"]:
                key = summary["stage"], event["signature"]
                self._counts[key] += 1
                self._examples.setdefault(key, event)

    def notable(self) -> Losses | None:
        """Return the losses if they are too many to pass over. The caller fills in `command`."""
        lost = self._lost
        enough = self._files_with_losses >= _ENOUGH_FILES and self._events >= _ENOUGH_EVENTS
        if lost <= NOTABLE_SHARE * self._events or (self._more_to_come and not enough):
            return None
        [(key, count)] = self._counts.most_common(1)
        example = self._examples[key]
        return Losses(
            lost=lost,
            events=max(lost, self._events),
            stage=key[0],
            signature=key[1],
            headline=example["headline"],
            count=count,
            example=example["id"],
            command="",
        )


def describe(losses: Losses) -> list[str]:
    """Return a line each on the losses, on their commonest bug, and on what to do."""
    lost, events = losses["lost"], losses["events"]
    return [
        f"More than {NOTABLE_SHARE:.0%} of the events are lost: {lost:,} of {events:,} "
        f"({lost / events:.1%}).",
        f"  bug:   {losses['signature']} took {formatting.count(losses['count'], 'event')} "
        f"at {losses['stage']}: {losses['headline']}",
        f"  next:  `{losses['command']}`",
    ]
