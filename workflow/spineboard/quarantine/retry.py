"""Run quarantined events again after a fix. The supervisor folds back those that pass.

1. `choose` makes a request for each file that has chosen events.
2. `run` stores each request in its file's state folder, and takes the files through the stages.
3. `outcomes.conclude` reads from the state what became of the events.
4. A request is removed once its result has been printed. So after a kill the same command finds
   the file again, even if its events have left the quarantine by then.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.campaign import repair
from spineboard.campaign.file_set import Changes, FileSet
from spineboard.campaign.file_status import FileStatus, assess, assessments
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.config.tools import lacks_secrets
from spineboard.core import durable, stored
from spineboard.core.errors import FileError, Interrupted, SetupError, SpineboardError
from spineboard.core.fingerprint import stamp
from spineboard.node.stop_request import StopRequest
from spineboard.quarantine import listing, rows, submit
from spineboard.quarantine.advice import can_retry, check_source
from spineboard.quarantine.rows import RequestedEvent
from spineboard.state import lease, summary
from spineboard.state.stage_status import StageStatus, State, Why, why_read_only

NAME = "retry.json"


class OutputBefore(TypedDict):
    """One stage's output as the retry found it. `archived` is the file behind a symlink."""

    adler32: str | None
    archived: str | None


class _StoredRequest(TypedDict):
    format: int
    events: list[RequestedEvent]
    before: dict[str, OutputBefore]


@dataclass
class RetryRequest:
    """One file's retry."""

    # The file as it stood when this command began.
    file: FileStatus
    events: list[RequestedEvent] = field(default_factory=list)
    # Its keys are the stages that the retry may run.
    before: dict[str, OutputBefore] = field(default_factory=dict)
    # The stages that a dry run takes the whole file through.
    whole: Collection[str] = ()

    @classmethod
    def load(cls, file: FileStatus) -> "RetryRequest":
        """Return the request of an unfinished retry, or an empty one.

        A damaged one loses only the list of what changed: the state shows what is left to do.
        """
        for path in _request_paths(file):
            if earlier := stored.load_cache(path, _StoredRequest):
                return cls(file, earlier["events"], earlier["before"])
        return cls(file)

    def save(self) -> None:
        events = [vars(event) for event in self.events]
        # A dry run may have a file that has not been through any stage.
        for path in _request_paths(self.file)[-1:]:
            stored.save(path, {"events": events, "before": self.before})

    def remove(self) -> None:
        for path in _request_paths(self.file):
            path.unlink(missing_ok=True)


def _request_paths(file: FileStatus) -> list[Path]:
    return [Path(stage.paths.state, NAME) for stage in file.chain if stage.summary]


def checksum(stage: StageStatus) -> str:
    """Return the adler32 of a stage's output."""
    publications = stage.summary["publications"] if stage.summary else []
    known = publications[-1]["adler32"] if publications else None
    return known or durable.adler32(Path(stage.paths.output))


def lags(stage: StageStatus) -> bool:
    """Say whether a product has yet to be made from its input as that is now."""
    return not stage.has_product or bool(stage.has(Why.FOLD_BACK, Why.INPUT))


def _before(stage: StageStatus) -> OutputBefore:
    output = Path(stage.paths.output)
    archived = str(output.resolve()) if output.is_symlink() else None
    return OutputBefore(adler32=checksum(stage) if output.is_file() else None, archived=archived)


def _stopped_followers(file: FileStatus, retried: Collection[str]) -> dict[str, StageStatus]:
    """Return the added stages after these that have stopped, and those that wait for them.

    A fold-back gives them a new input, so they run as the finished ones do.
    """
    stopped: dict[str, StageStatus] = {}
    for step in file.chain:
        if step.has_product or step.is_foreign or not step.paths.follows_upstream:
            continue
        earlier = {before.stage for before in file.with_upstream(step.stage)[:-1]}
        has_stopped = step.state in (State.FAILED, State.PARTIAL)
        if earlier.intersection(retried if has_stopped else stopped):
            stopped[step.stage] = step
    return stopped


def _not_finished(commands: Commands, file: FileStatus, stage: StageStatus) -> SpineboardError:
    """Return the error for a file that has no output to fold events into."""
    paths = stage.paths
    if stage.facts.owner:
        return FileError(f"{paths.output} is left as it is: {why_read_only(stage.facts)}.")
    again = f"the campaign, or the `{paths.stage}` command with `--retry-failed`"
    if commands.is_campaign:
        again = f"`{commands.snakemake(only=file.name, retry_failed='true')}`"
    kind = Interrupted if stage.state is State.PARTIAL else FileError
    return kind(
        f"{paths.output} is not finished, so nothing can be folded into it. "
        f"Run {again}: that tries a held file's events too."
    )


def choose(
    file_set: FileSet,
    wanted: Sequence[str],
    chosen: listing.Filter,
    lost_before: Callable[[FileStatus], list[rows.Event]] | None = None,
) -> tuple[list[RetryRequest], list[str], list[SpineboardError]]:
    """Return the requests, the wanted ids that are folded back already, and the files' refusals.

    `wanted` are ids or their starts. With none, every event that passes the filter is taken.
    `lost_before` gives more events to choose from, which have no output to be folded into.
    """
    files, failed, of_old_campaign = [], [], set[str]()
    for file in assessments(file_set):
        own = listing.FileRows(file)
        old = lost_before(file) if lost_before else []
        of_old_campaign.update(event.id for event in old)
        if old or own.quarantined or own.folded_back:
            files.append((file, old + own.quarantined, own.folded_back))
        failed += [(file, stage) for stage in file.chain if stage.state is State.FAILED]
    known = [event for _, lost, folded in files for event in (*lost, *folded)]
    ids = {listing.with_id(known, start)[0].id for start in wanted}

    def is_chosen(event: rows.Event | RequestedEvent) -> bool:
        return chosen.takes(event) and (not ids or event.id in ids)

    commands, requests, already_folded = Commands(file_set), [], []
    refused: dict[str, SpineboardError] = {}
    for file, lost, folded in files:
        earlier = RetryRequest.load(file)
        events = {event.id: event for event in earlier.events}
        is_requested = any(map(is_chosen, earlier.events))
        stages = {stage.paths.stage: stage for stage in file.chain if can_retry(file, stage)}
        for event in filter(is_chosen, lost):
            if event.stage in stages or event.id in of_old_campaign:
                events[event.id], is_requested = rows.narrow(event, RequestedEvent), True
            elif event.id not in events:
                refused[event.output] = _not_finished(commands, file, listing.stage_of(file, event))
        if ids:
            pending = {event.id for event in lost} | events.keys()
            already_folded += sorted({event.id for event in filter(is_chosen, folded)} - pending)
        if is_requested:
            stages |= _stopped_followers(file, {event.stage for event in events.values()})
            before = {name: _before(stage) for name, stage in stages.items()} | earlier.before
            requests.append(RetryRequest(file, list(events.values()), before))

    if not requests and not ids:
        # A file can be held with no event quarantined, and then there is no row to choose it by.
        for file, stage in failed:
            if _takes_held_file(chosen, stage):
                refused[stage.paths.output] = _not_finished(commands, file, stage)
    if chosen.signature and not (requests or already_folded or refused):
        raise SetupError(
            f"no quarantined event has the signature '{chosen.signature}'. "
            "See `spineboard quarantine list`."
        )
    return requests, already_folded, list(refused.values())


def _takes_held_file(chosen: listing.Filter, stage: StageStatus) -> bool:
    paths, stopped = stage.paths, stage.summary and stage.summary["stopped"]
    signature = stopped["failure"]["signature"] if stopped and stopped["failure"] else ""
    is_named = chosen.takes_file(paths.name, paths.stage, paths.source, paths.output)
    return is_named and signature.startswith(chosen.signature)


def _has_work(file_set: FileSet, request: RetryRequest, name: str) -> bool:
    """Say whether a stage has anything to run for the request now. Refuse a wrong input."""
    file = assess(file_set, request.file.file, {})
    stage = file.at(name)
    if stage is None or name not in request.before:
        return False
    if name in request.whole:
        return file.is_ready(name)
    # An event that has failed its retry is quarantined anew, with a later time.
    asked = {(event.id, event.time) for event in request.events}
    quarantined = stage.summary["quarantined"] if stage.summary else []
    has_untried = any((lost["id"], lost["time"]) in asked for lost in quarantined)

    # Whether this retry has changed the stage's input.
    remade = False
    if stage.paths.follows_upstream:
        has_work = file.is_ready(name) and (has_untried or stage in file.needed())
    else:
        index = file.chain.index(stage)
        upstream = file.chain[index - 1] if index else None
        if upstream and upstream.paths.stage in request.before:
            if not upstream.has_product:
                return False
            remade = checksum(upstream) != request.before[upstream.paths.stage]["adler32"]
        onward = [later.paths.stage for later in file.main_steps[index:]]
        is_missed = not stage.has_product and any(event.stage in onward for event in request.events)
        is_behind = stage.needs_fold_back or (remade and lags(stage))
        has_work = has_untried or is_missed or is_behind
    if has_work:
        check_source(Commands(file_set), file, stage, remade)
    return has_work


def run(
    file_set: FileSet,
    changes: Changes,
    requests: Sequence[RetryRequest],
    profile: str | None,
    stop: StopRequest,
) -> list[SpineboardError]:
    """Take the requests through each stage in turn, and return what went wrong.

    So no job of a later stage is queued for rows that still fail at an earlier one.
    """
    if isinstance(file_set, CampaignLayout):
        repair.restore_lenders(file_set)
    summaries = (own for request in requests for own in request.file.summaries)
    if not file_set.config and any(lacks_secrets(own["tool"]) for own in summaries):
        raise SetupError(
            "these files ran with an `env` or a `prelude`, whose values the state does not keep. "
            "Retry them in their campaign's folder."
        )
    file_set = file_set.changed(changes)
    errors: list[SpineboardError] = []
    for request in requests:
        request.save()
    asked = [(event.id, event.time) for request in requests for event in request.events]
    for stage in file_set.stages:
        # Files with like settings share their jobs, which know each by its name at this stage.
        groups: dict[tuple[str, int], list[InputFile]] = {}
        seen: Counter[str] = Counter()
        for request in requests:
            try:
                if _has_work(file_set, request, stage) and (own := request.file.at(stage)):
                    tool = file_set.stage_of(request.file.file, stage)
                    key = f"{tool.settings.model_dump_json()} {tool.base} {tool.root}"
                    file = request.file.file._replace(name=own.paths.name)
                    seen[file.name] += 1
                    groups.setdefault((key, seen[file.name]), []).append(file)
            except FileError as error:
                errors.append(error)
        for files in groups.values():
            if stop.is_set():
                break
            if profile:
                errors += submit.under(profile, file_set, stage, files, asked, stop)
            else:
                errors += submit.here(file_set, stage, files, asked, stop)
    return errors


def progress(requests: Sequence[RetryRequest]) -> Callable[[], tuple[int, int]]:
    """Return a function that counts the files that have been tried, here or by a job, and all."""

    def stamps(file: FileStatus) -> list[object]:
        return [stamp(Path(stage.paths.state, summary.NAME)) for stage in file.chain]

    def is_tried(file: FileStatus, old: list[object]) -> bool:
        """Its state has been written to, and let go."""
        folders = (stage.paths.state for stage in file.chain)
        return stamps(file) != old and not any(map(lease.is_held, folders))

    waiting = [(request.file, stamps(request.file)) for request in requests]

    def count() -> tuple[int, int]:
        waiting[:] = [(file, old) for file, old in waiting if not is_tried(file, old)]
        return len(requests) - len(waiting), len(requests)

    return count
