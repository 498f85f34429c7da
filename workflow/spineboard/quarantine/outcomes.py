"""Read from the state what a retry did, wherever it ran."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assess
from spineboard.core.errors import SpineboardError, TryAgain
from spineboard.core.records import QuarantinedEvent
from spineboard.quarantine.retry import RetryRequest, checksum, lags
from spineboard.quarantine.rows import RequestedEvent
from spineboard.state.on_disk import Product

_FOLDED_BACK, _DROPPED = "folded back", "dropped on purpose"
# A dry run's words for a fold-back, and for any fate that is not final.
CURED, NO_ANSWER = "cured", "no answer"
CURED_ANEW = "cured, if its file is made again"


class RetriedEvent(NamedTuple):
    """The fate of one event. `signature` is that of its crash, if it has one now."""

    id: str
    file: str
    stage: str
    entry: int
    outcome: str
    signature: str | None


class ChangedOutput(NamedTuple):
    """An output that was published anew. `stale_copy` is the file that it was a link to."""

    output: str
    old_adler32: str | None
    new_adler32: str
    events: int | None
    stale_copy: str | None


@dataclass
class RetryResult:
    """The fate of each event, and the outputs whose checksums changed."""

    events: list[RetriedEvent] = field(default_factory=list)
    changed: list[ChangedOutput] = field(default_factory=list)
    # The requests that need nothing more.
    settled: list[RetryRequest] = field(default_factory=list)
    is_finished: bool = True

    def remove_requests(self, errors: Sequence[SpineboardError]) -> None:
        """Call it once the result is printed. After an interruption, the next run prints it all."""
        if not any(isinstance(error, TryAgain) for error in errors):
            for request in self.settled:
                request.remove()

    def exit_status(self, errors: Sequence[SpineboardError]) -> int:
        """An event that still fails is a loss like any other, and no failure of the command."""
        if errors:
            return min(error.exit_status for error in errors)
        return 0 if self.is_finished else TryAgain.exit_status


class _Fate(NamedTuple):
    text: str
    signature: str | None = None
    is_final: bool = True


def _is_same_at_stage(lost: QuarantinedEvent, event: RequestedEvent) -> bool:
    """An id changes when its file runs again whole with other entries. Its trigger does not."""
    if lost["id"] == event.id:
        return True
    if event.flow_row is not None and lost["flow_row"] is not None:
        return lost["flow_row"] == event.flow_row
    if event.trigger_id is None:
        return False
    now = lost["trigger_id"], lost["trigger_time_s"], lost["trigger_time_ns"], lost["size"]
    return now == (event.trigger_id, event.trigger_time_s, event.trigger_time_ns, event.size)


def _is_same_downstream(lost: QuarantinedEvent, event: RequestedEvent) -> bool:
    if event.flow_row is not None:
        return lost["flow_row"] == event.flow_row
    return event.trigger_id is not None and lost["trigger_id"] == event.trigger_id


def _never_arrived(file_set: FileSet, file: FileStatus, event: RequestedEvent) -> _Fate | None:
    """A whole file's run under another campaign's settings may not even come to the event."""
    *earlier, own = file.with_upstream(event.stage)
    for step in earlier:
        if not step.summary:
            continue
        for lost in step.summary["quarantined"]:
            if _is_same_downstream(lost, event):
                return _Fate(f"lost by {file_set.kinds[step.stage].tool}", lost["signature"])
        if step.paths.holds_record and event.flow_row in step.summary["dropped"]:
            return _Fate(_DROPPED)
    selection = own.summary["selection"] if own.summary else None
    return None if selection is None or event.entry in selection else _Fate(_DROPPED)


def _fate(
    file_set: FileSet, request: RetryRequest, file: FileStatus, event: RequestedEvent
) -> _Fate:
    own = file.at(event.stage)
    if own is None or own.summary is None or not own.has_product:
        return _Fate("unfinished", is_final=False)
    if event.stage in request.whole and (missed := _never_arrived(file_set, file, event)):
        return missed
    quarantined = own.summary["quarantined"]
    for lost in quarantined:
        if _is_same_at_stage(lost, event):
            was_tried = lost["time"] != event.time
            return _Fate("still fails" if was_tried else "unfinished", lost["signature"], was_tried)

    for later in file.chain[file.chain.index(own) + 1 :]:
        name = later.paths.stage
        if own not in file.with_upstream(name):
            continue
        if name in request.before and lags(later):
            behind = f"folded back, but {name} is unfinished"
            return _Fate(behind if later.paths.follows_upstream else "unfinished", is_final=False)
        lost_later = later.summary["quarantined"] if later.summary else []
        for lost in lost_later:
            if _is_same_downstream(lost, event):
                passed = (
                    "converted" if own is file.main_steps[0] and own is not file.last else "passed"
                )
                text = f"{passed}, then quarantined by {file_set.kinds[name].tool} as {lost['id']}"
                return _Fate(text, lost["signature"])

    is_folded_back = any(event.id == passed["id"] for passed in own.summary["folded_back"])
    is_untraced = event.flow_row is None and event.trigger_id is None
    if own.paths.follows_upstream and is_untraced and quarantined and not is_folded_back:
        text = "untraced: its file ran again whole, and lost events"
        return _Fate(text, quarantined[0]["signature"])
    return _Fate(_DROPPED if event.entry in own.summary["dropped"] else _FOLDED_BACK)


def _was_merged(request: RetryRequest, file: FileStatus, event: RequestedEvent) -> bool:
    """An output that stayed as it was, though the event passed, holds events of another kind."""
    own = file.at(event.stage)
    assert own is not None
    onward = [step for step in file.main_steps if own in file.with_upstream(step.stage)]
    return not any(
        checksum(step) == request.before[step.stage]["adler32"]
        for step in (own, *onward)
        if step.stage in request.before
    )


def foretell(file_set: FileSet, requests: Sequence[RetryRequest]) -> RetryResult:
    """Read what became of a dry run's requests, and word it as what would happen."""
    result = RetryResult()
    for request in requests:
        file = assess(file_set, request.file.file, {})
        for event in request.events:
            text, signature, is_final = _fate(file_set, request, file, event)
            if not is_final:
                text, signature, result.is_finished = NO_ANSWER, None, False
            elif text == _FOLDED_BACK:
                text = CURED if _was_merged(request, file, event) else CURED_ANEW
            row = RetriedEvent(event.id, event.file, event.stage, event.entry, text, signature)
            result.events.append(row)
    return result


def conclude(file_set: FileSet, requests: Sequence[RetryRequest]) -> RetryResult:
    """Read what became of the requests, and finish the sidecars."""
    result = RetryResult()
    for request in requests:
        file, is_settled = assess(file_set, request.file.file, {}), True
        file_set.write_sidecars(file.chain)
        for event in request.events:
            text, signature, is_final = _fate(file_set, request, file, event)
            row = RetriedEvent(event.id, event.file, event.stage, event.entry, text, signature)
            result.events.append(row)
            is_settled &= is_final
        for stage in file.chain:
            before = request.before.get(stage.paths.stage)
            if not (before and stage.summary and stage.facts.product is Product.OURS):
                continue
            old, new = before["adler32"], checksum(stage)
            if new != old:
                output, copy = stage.paths.output, before["archived"]
                result.changed.append(ChangedOutput(output, old, new, stage.events, copy))
        if is_settled:
            result.settled.append(request)
        result.is_finished &= is_settled
    return result
