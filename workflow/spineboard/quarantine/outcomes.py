"""Read from the state what a retry did, wherever it ran."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, look
from spineboard.core.errors import SpineboardError, TryAgain
from spineboard.core.records import QuarantinedEvent
from spineboard.quarantine.listing import Row
from spineboard.quarantine.requests import RetryRequest, checksum
from spineboard.state.on_disk import Product
from spineboard.state.stage_status import StageStatus, Why

FOLDED_BACK, STILL_FAILS, UNFINISHED = "folded back", "still fails", "unfinished"


@dataclass
class RetryResult:
    """What became of each event, and the outputs whose checksums changed."""

    events: list[Row] = field(default_factory=list)
    changed: list[Row] = field(default_factory=list)
    # The requests that need nothing more.
    settled: list[RetryRequest] = field(default_factory=list)

    def exit_status(self, errors: Sequence[SpineboardError]) -> int:
        """An event that still fails is a loss like any other, and no failure of the command."""
        if errors:
            return min(error.exit_status for error in errors)
        unfinished = any(event["outcome"].endswith(UNFINISHED) for event in self.events)
        return TryAgain.exit_status if unfinished else 0


def lags(standing: StageStatus) -> bool:
    """Say whether a product has yet to be made from its input as that is now."""
    return not standing.stands or bool(standing.has(Why.FOLD_BACK, Why.INPUT))


def _same(lost: QuarantinedEvent, event: Row) -> bool:
    """An id changes when its file runs again whole with other entries. Its trigger does not."""
    now = dict(lost)
    trigger = ("trigger_id", "trigger_time_s", "trigger_time_ns", "size")
    alike = event["trigger_id"] is not None and all(now[key] == event[key] for key in trigger)
    return now["id"] == event["id"] or (alike and event["flow_row"] is None)


def _same_event(later: QuarantinedEvent, event: Row) -> bool:
    key = "trigger_id" if event["flow_row"] is None else "flow_row"
    return event[key] is not None and dict(later)[key] == event[key]


def _outcome(
    subject: FileSet, request: RetryRequest, found: FileStatus, event: Row
) -> tuple[str, str | None]:
    own = found.at(event["stage"])
    if own is None or own.summary is None or not own.stands:
        return UNFINISHED, None
    for again in (lost for lost in own.summary["quarantined"] if _same(lost, event)):
        return UNFINISHED if again["time"] == event["time"] else STILL_FAILS, again["signature"]
    for later in found.chain[found.chain.index(own) + 1 :]:
        if own not in found.with_makers(later.place.stage):
            continue
        if later.place.stage in request.before and lags(later):
            behind = f"{FOLDED_BACK}, but {later.place.stage} is {UNFINISHED}"
            return behind if later.place.follows_makers else UNFINISHED, None
        for crash in later.summary["quarantined"] if later.summary else ():
            if _same_event(crash, event):
                tool = subject.kinds[later.place.stage].tool
                passed = "converted" if own is found.line[0] and own is not found.last else "passed"
                return f"{passed}, then quarantined by {tool} as {crash['id']}", crash["signature"]
    recovered = event["id"] in (back["id"] for back in own.summary["folded_back"])
    if own.place.follows_makers and not recovered and (lost := own.summary["quarantined"]):  # noqa: SIM102
        if event["flow_row"] is event["trigger_id"] is None:
            return "untraced: its file ran again whole, and lost events", lost[0]["signature"]
    return "dropped on purpose" if event["entry"] in own.summary["dropped"] else FOLDED_BACK, None


def conclude(subject: FileSet, requests: Sequence[RetryRequest]) -> RetryResult:
    """Tell what became of the requests, and finish the sidecars."""
    result = RetryResult()
    for request in requests:
        found, settled = look(subject, request.found.file, {}), True
        subject.write_sidecars(found.chain)
        for event in request.events:
            outcome, signature = _outcome(subject, request, found, event)
            row = {key: event[key] for key in ("id", "file", "stage", "entry")}
            result.events.append(row | {"outcome": outcome, "signature": signature})
            settled &= not outcome.endswith(UNFINISHED)
        for each in found.chain:
            before = request.before.get(each.place.stage)
            if not (before and each.summary and each.facts.product is Product.OURS):
                continue
            if (adler32 := checksum(each)) != before["adler32"]:
                result.changed.append(
                    {
                        "output": each.place.output,
                        "old_adler32": before["adler32"],
                        "new_adler32": adler32,
                        "events": each.events,
                        "stale_copy": before["archived"],
                    }
                )
        if settled:
            result.settled.append(request)
    return result
