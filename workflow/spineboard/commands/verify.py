"""Check that every event is accounted for, once, against the files themselves."""

import contextlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import lost_events, sidecar
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assess, assess_archived
from spineboard.campaign.suggest import Commands
from spineboard.core import durable, formatting, isolated
from spineboard.core.errors import FileError
from spineboard.core.records import Summary
from spineboard.core.task import companion_path
from spineboard.formats import events
from spineboard.formats.open_files import files_kept_open
from spineboard.formats.record import is_sealed
from spineboard.stage.base import BadPart, Stage
from spineboard.state import product, upgrade
from spineboard.state.on_disk import Product
from spineboard.state.ownership import BY_HAND
from spineboard.state.stage_status import StageStatus, State, Why
from spineboard.state.summary import written_entries
from spineboard.status.causes import reason


@dataclass
class Verification:
    """One file's result. It is sound if it has no problems and is not unfinished."""

    name: str
    problems: list[str] = field(default_factory=list)
    unfinished: str | None = None
    # What there was no longer anything to check against.
    caveats: list[str] = field(default_factory=list)
    # Whether a product of it belongs to another campaign, so that nobody is told to delete it.
    is_shared: bool = False
    reuses: bool = False
    written: int = 0
    dropped: int = 0
    quarantined: int = 0


def _missing(account: Summary) -> list[int]:
    return [*account["dropped"], *(event["entry"] for event in account["quarantined"])]


def _check_sums(account: Summary, available: int | None, upstream: Summary | None) -> Iterator[str]:
    """The summary names each entry once, and takes up all that its input holds."""
    entries, selection, missing = account["entries"] or 0, account["selection"], _missing(account)
    if twice := [entry for entry, times in Counter(missing).items() if times > 1]:
        yield f"entries {formatting.spans(twice)} are counted twice"
    if strangers := set(missing).difference(selection or range(entries)):
        yield f"entries {formatting.spans(strangers)} are counted, but are not among the input's"
    if account["written"] + len(missing) != entries:
        yield (
            f"{entries} entries are not {account['written']} written + {len(account['dropped'])} "
            f"dropped + {len(account['quarantined'])} quarantined"
        )
    if available is None:
        fits_input = True
    else:
        fits_input = max(selection) < available if selection else entries == available
    if not fits_input:
        yield f"it accounts for {entries} entries, but its input has {available}"
    elif upstream:
        rows = dict(enumerate(written_entries(upstream)))
        for event in account["quarantined"]:
            if event["flow_row"] not in (None, row := rows.get(event["entry"])):
                yield f"entry {event['entry']} is flow row {row}, not {event['flow_row']}"


def _check_record(output: Path, account: Summary, upstream: Summary | None) -> Iterator[str]:
    """The product's own record gives the same account."""
    if (record := product.read(output)) is None:
        if not upgrade.predates_record(account, output):
            yield f"{output} lacks spineboard's record"
        return
    stated = [event["entry"] for event in record["missing"]]
    lost = [event["entry"] for event in account["quarantined"]]
    if stated != lost or record["entries"] != account["entries"]:
        yield (
            f"the output's own record says that it lacks entries [{formatting.spans(stated)}] of "
            f"{record['entries']}, not [{formatting.spans(lost)}] of {account['entries']}"
        )
    rows = [*record["dropped_upstream"], *(e["entry"] for e in record["missing_upstream"])]
    if not upstream or (not rows and upgrade.may_be_unlinked(account, upstream)):
        return
    if sorted(rows) != sorted(_missing(upstream)):
        yield (
            f"the output's own record says that it lacks flow rows [{formatting.spans(rows)}], "
            f"not [{formatting.spans(_missing(upstream))}]"
        )


def _check_checksums(step: StageStatus, account: Summary) -> Iterator[str]:
    """The output, and the files that were published with it, are as they were then."""
    output, published = Path(step.paths.output), sidecar.published_checksum(step)
    if published and published != (checksum := durable.adler32(output)):
        yield f"{output} has checksum {checksum}, but was published with {published}"
        return
    for last in account["publications"][-1:]:
        for name, published in last.get("companions", {}).items():
            path = companion_path(output, name)
            if not path.is_file() or durable.adler32(path) != published:
                what = "has changed since it was published" if path.is_file() else "is missing"
                yield f"{path} {what}. Delete {output} to have both made again."


def _check_product(
    stage: Stage, step: StageStatus, triggers: list[int] | None, upstream: Summary | None
) -> Iterator[str]:
    """The product is as published, reads back, and holds these triggers in this order."""
    account, output = step.summary, Path(step.paths.output)
    assert account is not None
    # First, because a damaged file can crash the library that reads it.
    if problems := list(_check_checksums(step, account)):
        yield from problems
        return
    entries = written_entries(account)
    wanted = set(entries)
    selected = account["selection"] or range(account["entries"] or 0)
    positions = [at for at, entry in enumerate(selected) if entry in wanted]
    try:
        stage.validate(output, Path(step.paths.source), entries, positions)
    except BadPart as error:
        yield f"the output is wrong: {error}"
        return
    pairs = zip(events.trigger_ids(output) or (), triggers or (), strict=False)
    for at, (have, want) in enumerate(pairs):
        if have != want:
            yield f"event {at} of the output has trigger id {have}, not {want}"
            return
    if not account["adopted"]:
        yield from _check_record(output, account, upstream)


def _check_chain(file_set: FileSet, file: FileStatus, caveats: list[str]) -> Iterator[str]:
    """Follow the triggers from the first input through each stage's product."""
    source, triggers, available = Path(file.chain[0].paths.source), None, None
    if source.is_file() and not file.chain[0].has(Why.KEPT if file.archived else Why.INPUT):
        triggers, available = events.trigger_ids(source), events.count(source)
    else:
        caveats.append("its input is gone, so it was checked only against its own records")
    upstream = None
    for step in file.main_steps:
        account = step.summary
        if account is None or account["status"] != "complete":
            caveats.append(f"it has no record of {step.paths.stage}, so dropped rows are unknown")
            if not _in_order(Path(file.last.paths.output), triggers):
                output = file.last.paths.output
                yield f"the triggers of {output} are not its input's, each once and in order"
            triggers = available = None
            continue
        problems = list(_check_sums(account, available, upstream))
        if not problems:
            triggers = triggers and [triggers[entry] for entry in written_entries(account)]
            # An intermediate may have been cleaned away.
            if step.facts.product is Product.OURS:
                problems += _check_product(file_set.stage_for(step.paths), step, triggers, upstream)
        if problems:
            yield from (f"{step.paths.stage}: {problem}" for problem in problems)
            return
        upstream, available = account, account["written"]


def _check_opaque(step: StageStatus, caveats: list[str]) -> Iterator[str]:
    """Outputs of an unknown format are the very ones that passed, and their account adds up."""
    account, output, name = step.summary, Path(step.paths.output), step.paths.stage
    if not (account and step.has_product):
        caveats.append(f"it has no output of {name}, and no input to make one from")
        return
    if problems := list(_check_checksums(step, account)):
        yield from problems
        return
    if not account["adopted"]:
        own = product.summary_beside(output)
        if own is None:
            caveats.append(f"the record beside its output of {name} is gone")
        elif _missing(own) != _missing(account) or own["entries"] != account["entries"]:
            yield f"{product.path_beside(output)} gives another account of it than the state"
    yield from _check_sums(account, None, None)
    if account["adopted"]:
        caveats.append(f"its output of {name} was adopted, so only that it is unchanged is known")


def _in_order(output: Path, triggers: list[int] | None) -> bool:
    rest = iter(triggers or ())
    return triggers is None or all(trigger in rest for trigger in events.trigger_ids(output) or ())


def _was_deleted(step: StageStatus) -> bool:
    account = step.summary
    return bool(account and account["status"] == "complete" and step.state is State.MISSING)


def _check_finished(
    file_set: FileSet, file: FileStatus, account: Summary, verdict: Verification
) -> None:
    verdict.written = file.written if file.last.has_product else account["written"]
    lost = lost_events.at_stages(file.chain)
    verdict.dropped, verdict.quarantined = len(lost.dropped), len(lost.quarantined)
    if file.last.facts.product is Product.ABSENT:
        verdict.caveats.append("it has been archived, output and all")
    elif not (
        account["adopted"]
        or sidecar.published_checksum(file.last)
        or is_sealed(file.last.paths.output)
    ):
        verdict.caveats.append("its checksum was lost with the state")
    if any("accepted" in step or "unshown" in step for step in file.summaries):
        verdict.caveats.append("an output of it was accepted on a user's word")
    try:
        verdict.problems += _check_chain(file_set, file, verdict.caveats)
        for step in file.chain:
            if not step.paths.holds_record:
                problems = _check_opaque(step, verdict.caveats)
                verdict.problems += (f"{step.paths.stage}: {problem}" for problem in problems)
    except (FileError, OSError) as error:
        verdict.problems.append(str(error))


def _verdict(file_set: FileSet, file: FileStatus) -> Verification:
    account, verdict = file.last.summary, Verification(file.name)
    verdict.is_shared = any(step.facts.owner not in (None, BY_HAND) for step in file.chain)
    verdict.reuses = any(step.paths.reused for step in file.chain)
    if stale := file.stale:
        verdict.problems = [f"stale at {stage}: {change.text}" for stage, change in stale]
    elif account and file.finished:
        _check_finished(file_set, file, account, verdict)
    elif gone := [s for s in file.chain if _was_deleted(s) and not file.is_intermediate(s)]:
        paths = (path for step in gone for path in step.paths.outputs if not Path(path).is_file())
        verdict.problems += (f"{path} is missing. The next run makes it again." for path in paths)
    elif file.next.state is State.FOREIGN:
        verdict.unfinished = "its output has no record yet; a run adopts it"
    elif file.next.is_unchecked:
        verdict.unfinished = f"its output of {file.next.paths.stage} is unchecked"
    elif file.next.is_foreign and (why := reason(file.next)):
        verdict.problems.append(f"{why.stage}: {why.headline}")
    else:
        progress, reached = file.progress()
        state = "missing its input" if file.lacks_input() else progress
        verdict.unfinished = f"{state} at {reached.paths.stage}"
    return verdict


def verdicts(
    file_set: FileSet, progress: Callable[[int, int], None] = lambda *_: None
) -> Generator[Verification, None, None]:
    """Check each file, in order. `progress` gets how many are done, and of how many."""
    today = file_set.settings_today()
    inputs = file_set.files()
    files = [*inputs, *file_set.archived()]

    def check(at: int) -> Verification | None:
        with files_kept_open():
            file = (assess if at < len(inputs) else assess_archived)(file_set, files[at], today)
            return _verdict(file_set, file) if file else None

    with contextlib.closing(isolated.results(check, range(len(files)))) as results:
        for at, result in enumerate(results):
            progress(at + 1, len(files))
            if isinstance(result, isolated.Died):
                problem = f"reading its input or its products ended the process ({result.how})"
                yield Verification(files[at].name, [problem])
            elif result:
                yield result


def describe(verdict: Verification) -> list[str]:
    """Return a line for each thing wrong with a file."""
    unfinished = [f"not finished ({verdict.unfinished})"] if verdict.unfinished else []
    return [f"{verdict.name}: {text}" for text in verdict.problems + unfinished]


def conclude(results: list[Verification], file_set: FileSet) -> str:
    """Return the closing lines: the sum over the sound files, and how many others there are."""
    sound = [verdict for verdict in results if not describe(verdict)]
    written = sum(verdict.written for verdict in sound)
    dropped = sum(verdict.dropped for verdict in sound)
    lost = sum(verdict.quarantined for verdict in sound)
    lines = [
        f"Verified {len(sound):,} of {formatting.count(len(results), 'file')}: "
        f"{formatting.count(written + dropped + lost, 'event')} = {written:,} written "
        f"+ {dropped:,} dropped + {lost:,} quarantined."
    ]
    for caveat in sorted({caveat for verdict in sound for caveat in verdict.caveats}):
        names = [verdict.name for verdict in sound if caveat in verdict.caveats]
        like = ", such as" if len(names) > 1 else ","
        lines.append(
            f"Checked in part: {formatting.count(len(names), 'file')}{like} {names[0]}: {caveat}."
        )
    if unfinished := sum(bool(verdict.unfinished) for verdict in results):
        lines.append(f"Not finished: {formatting.count(unfinished, 'file')}.")
    if wrong := [verdict for verdict in results if verdict.problems]:
        lines.append(
            f"Wrong: {formatting.count(len(wrong), 'file')}. {_next_step(wrong, file_set)}"
        )
    return "\n".join(lines)


def _next_step(wrong: list[Verification], file_set: FileSet) -> str:
    if any(verdict.is_shared for verdict in wrong):
        return (
            "Some products belong to another campaign, so leave them as they are. Make them "
            "again there, or give this campaign its own output paths."
        )
    own = ", unless it is reused" if any(verdict.reuses for verdict in wrong) else ""
    return f"Delete a wrong output{own}. For stale ones, {Commands(file_set).for_stale()}"
