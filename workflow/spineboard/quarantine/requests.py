"""Which events a retry was asked for, and what their files were like before it.

A request is stored in the file's state folder until its result has been told. So after a kill
the same command finds the file again, even if its events have left the quarantine by then.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assessments
from spineboard.campaign.suggest import Commands
from spineboard.core import durable, stored
from spineboard.core.errors import FileError, Interrupted, SetupError, SpineboardError
from spineboard.quarantine import listing
from spineboard.quarantine.filters import Filter
from spineboard.quarantine.listing import Row
from spineboard.state.on_disk import Product
from spineboard.state.stage_status import StageStatus, State, why_read_only

NAME = "retry.json"
_KEPT = ("id", "file", "stage", *listing.IDENTITY, "signature", "time", "source", "output")


class Before(TypedDict):
    """One stage's output as the retry found it. `archived` is the file behind a symlink."""

    adler32: str | None
    archived: str | None


class StoredRequest(TypedDict):
    """`before` names the stages that the retry may run."""

    format: int
    events: list[Row]
    before: dict[str, Before]


@dataclass(frozen=True)
class RetryRequest:
    """One file's retry. `found` is the file as it stood when this command began."""

    found: FileStatus
    events: list[Row]
    before: dict[str, Before]

    def save(self) -> None:
        """Store the request."""
        stored.save(_paths(self.found)[-1], {"events": self.events, "before": self.before})

    def forget(self) -> None:
        """Remove the stored request, once its result has been told."""
        for path in _paths(self.found):
            path.unlink(missing_ok=True)


def _paths(found: FileStatus) -> list[Path]:
    return [Path(each.place.state, NAME) for each in found.chain if each.summary]


def _earlier(found: FileStatus) -> StoredRequest | None:
    """A damaged request loses only the list of what changed: the standings tell what is left."""
    return next(filter(None, (stored.load_cache(p, StoredRequest) for p in _paths(found))), None)


@dataclass(frozen=True)
class Choice:
    """What the user asked for. With no ids, it is every event that passes the filters."""

    ids: Sequence[str] = ()
    file: str | None = None
    stage: str | None = None
    signature: str | None = None


def checksum(standing: StageStatus) -> str:
    """Return a standing product's adler32."""
    known = standing.summary["publications"][-1:] if standing.summary else []
    return next((p["adler32"] for p in known), None) or durable.adler32(Path(standing.place.output))


def _before(standing: StageStatus) -> Before:
    output = Path(standing.place.output)
    archived = str(output.resolve()) if output.is_symlink() else None
    return Before(adler32=checksum(standing) if output.is_file() else None, archived=archived)


def can_retry(found: FileStatus, standing: StageStatus) -> bool:
    """An intermediate that is gone can be made again. An archived output cannot."""
    if standing.facts.owner:
        return False
    if standing.facts.product is not Product.ABSENT:
        return standing.stands
    if not found.is_intermediate(standing):
        return False
    made, last = standing.summary, found.last
    return bool(made and made["status"] == "complete" and last.facts.product is Product.OURS)


def _not_finished(commands: Commands, found: FileStatus, standing: StageStatus) -> SpineboardError:
    """Return the error for a file that has no output to fold events into."""
    place = standing.place
    if standing.facts.owner:
        return FileError(f"{place.output} is left as it is: {why_read_only(standing.facts)}.")
    again = f"the campaign, or the `{place.stage}` command with `--retry-failed`"
    if commands.is_campaign:
        again = f"`{commands.snakemake(only=found.name, retry_failed='true')}`"
    kind = Interrupted if standing.state is State.PARTIAL else FileError
    return kind(
        f"{place.output} is not finished, so nothing can be folded into it. "
        f"Run {again}: that tries a held file's events too."
    )


def choose(
    subject: FileSet, choice: Choice
) -> tuple[list[RetryRequest], list[str], list[SpineboardError]]:
    """Return the requests, which are not stored yet, remarks, and why some files cannot run."""
    files, filtered = [], Filter(subject, choice.file, choice.stage, choice.signature)
    commands = Commands(subject)
    failed: list[tuple[FileStatus, StageStatus]] = []
    for found in assessments(subject):
        accounts = list(listing.accounts([found]))
        rows = [row for each in accounts for row in listing.events_of(*each)]
        past = [row for each in accounts for row in listing.folded_back_of(*each)]
        if rows or past:
            files.append((found, rows, past))
        failed += ((found, each) for each in found.chain if each.state is State.FAILED)
    known = [row for _, rows, past in files for row in rows + past]
    ids = {listing.with_id(known, wanted)[0]["id"] for wanted in choice.ids}

    def chosen(rows: list[Row]) -> list[Row]:
        return [row for row in filtered(rows) if not ids or row["id"] in ids]

    requests, notes = [], []
    refused: dict[str, SpineboardError] = {}
    for found, rows, past in files:
        earlier = _earlier(found)
        unfinished = {event["id"]: event for event in earlier["events"]} if earlier else {}
        standing = {each.place.stage: each for each in found.chain if can_retry(found, each)}
        events = []
        for row in chosen(rows):
            if row["stage"] in standing:
                events.append({key: row[key] for key in _KEPT})
            elif row["id"] not in unfinished:
                own = listing.standing_of(found, row)
                refused[row["output"]] = _not_finished(commands, found, own)
        if ids:
            done = {row["id"] for row in chosen(past)} - {row["id"] for row in rows}
            notes += [f"{id_} was folded back already." for id_ in sorted(done - set(unfinished))]
        if events or chosen(list(unfinished.values())):
            before = {stage: _before(each) for stage, each in standing.items()}
            unfinished |= {event["id"]: event for event in events}
            before |= earlier["before"] if earlier else {}
            requests.append(RetryRequest(found, list(unfinished.values()), before))
    # A file can be held with no event quarantined, and then there is no row to choose it by.
    for found, each in () if requests or ids else failed:
        stopped = each.summary and each.summary["stopped"]
        failure, place = stopped and stopped["failure"], each.place
        row = {
            "file": place.name,
            "stage": place.stage,
            "source": place.source,
            "output": place.output,
        }
        if filtered([row | {"signature": failure["signature"] if failure else ""}]):
            refused[place.output] = _not_finished(commands, found, each)
    if choice.signature and not (requests or notes or refused):
        raise SetupError(
            f"no quarantined event has the signature '{choice.signature}'. "
            "See `spineboard quarantine list`."
        )
    return requests, notes, list(refused.values())
