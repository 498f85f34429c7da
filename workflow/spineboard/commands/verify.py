"""Check that every event is accounted for, once, against the files themselves."""

import contextlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign import lost_events, sidecar
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, look, look_at_archived
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.suggest import Commands
from spineboard.core import durable, formatting, isolated
from spineboard.core.errors import FileError
from spineboard.core.records import Summary
from spineboard.core.task import companion_path
from spineboard.formats import events, seal
from spineboard.formats.open_files import files_kept_open
from spineboard.stage.base import BadPart, Stage
from spineboard.state import product, summary
from spineboard.state.on_disk import Product
from spineboard.state.ownership import BY_HAND
from spineboard.state.stage_status import StageStatus, State, Why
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
    written: int = 0
    dropped: int = 0
    quarantined: int = 0


def _missing(made: Summary) -> list[int]:
    return [*made["dropped"], *(event["entry"] for event in made["quarantined"])]


def _check_sums(made: Summary, available: int | None, upstream: Summary | None) -> Iterator[str]:
    """The summary names each entry once, and takes up all that its input holds."""
    entries, selection, missing = made["entries"] or 0, made["selection"], _missing(made)
    if twice := [entry for entry, times in Counter(missing).items() if times > 1]:
        yield f"entries {formatting.spans(twice)} are counted twice"
    if strangers := set(missing).difference(selection or range(entries)):
        yield f"entries {formatting.spans(strangers)} are counted, but are not among the input's"
    if made["written"] + len(missing) != entries:
        yield (
            f"{entries} entries are not {made['written']} written + {len(made['dropped'])} "
            f"dropped + {len(made['quarantined'])} quarantined"
        )
    if available is not None and (
        max(selection) >= available if selection else entries != available
    ):
        yield f"it accounts for {entries} entries, but its input has {available}"
    elif upstream:
        rows = dict(enumerate(summary.written_entries(upstream)))
        for event in made["quarantined"]:
            if event["flow_row"] not in (None, row := rows.get(event["entry"])):
                yield f"entry {event['entry']} is flow row {row}, not {event['flow_row']}"


def _check_record(output: Path, made: Summary, upstream: Summary | None) -> Iterator[str]:
    """The product's own record gives the same account."""
    if (record := product.read(output)) is None:
        # Release 1.0.0 recorded no `extends`, and put no record in a ROOT file.
        if "extends" in made["publications"][-1] or events.kind(output) != "larcv":
            yield f"{output} lacks spineboard's record"
        return
    stated, lost = ([e["entry"] for e in each] for each in (record["missing"], made["quarantined"]))
    if stated != lost or record["entries"] != made["entries"]:
        yield (
            f"the output's own record says that it lacks entries [{formatting.spans(stated)}] of "
            f"{record['entries']}, not [{formatting.spans(lost)}] of {made['entries']}"
        )
    rows = [*record["dropped_upstream"], *(e["entry"] for e in record["missing_upstream"])]
    # In release 1.0.0, two single-file commands might know nothing of each other.
    if (
        upstream
        and (rows or upstream["name"] == made["name"])
        and sorted(rows) != sorted(_missing(upstream))
    ):
        yield (
            f"the output's own record says that it lacks flow rows [{formatting.spans(rows)}], "
            f"not [{formatting.spans(_missing(upstream))}]"
        )


def _check_companions(output: Path, made: Summary) -> Iterator[str]:
    for last in made["publications"][-1:]:
        for name, published in last.get("companions", {}).items():
            path = companion_path(output, name)
            if not path.is_file() or durable.adler32(path) != published:
                what = "has changed since it was published" if path.is_file() else "is missing"
                yield f"{path} {what}. Delete {output} to have both made again."


def _check_product(
    stage: Stage, standing: StageStatus, triggers: list[int] | None, upstream: Summary | None
) -> Iterator[str]:
    """The product is as published, reads back, and holds these triggers in this order."""
    made, output = standing.summary, Path(standing.place.output)
    assert made is not None
    # First, because a damaged file can crash the library that reads it.
    published = sidecar.published_checksum(standing)
    if published and published != (checksum := durable.adler32(output)):
        yield f"{output} has checksum {checksum}, but was published with {published}"
        return
    yield from _check_companions(output, made)
    entries = summary.written_entries(made)
    wanted = set(entries)
    positions = [
        at for at, e in enumerate(made["selection"] or range(made["entries"] or 0)) if e in wanted
    ]
    try:
        stage.validate(output, Path(standing.place.source), entries, positions)
    except BadPart as error:
        yield f"the output is wrong: {error}"
        return
    for at, (have, want) in enumerate(
        zip(events.trigger_ids(output) or (), triggers or (), strict=False)
    ):
        if have != want:
            yield f"event {at} of the output has trigger id {have}, not {want}"
            return
    if not made["adopted"]:
        yield from _check_record(output, made, upstream)


def _check_chain(subject: FileSet, found: FileStatus, caveats: list[str]) -> Iterator[str]:
    """Follow the triggers from the first input through each stage's product."""
    source, triggers, available = Path(found.chain[0].place.source), None, None
    if source.is_file() and not found.chain[0].has(Why.KEPT if found.archived else Why.INPUT):
        triggers, available = events.trigger_ids(source), events.count(source)
    else:
        caveats.append("its input is gone, so it was checked only against its own records")
    upstream = None
    for each in found.line:
        made = each.summary
        if made is None or made["status"] != "complete":
            caveats.append(f"it has no record of {each.place.stage}, so dropped rows are unknown")
            if not _in_order(Path(found.last.place.output), triggers):
                output = found.last.place.output
                yield f"the triggers of {output} are not its input's, each once and in order"
            triggers = available = None
            continue
        problems = list(_check_sums(made, available, upstream))
        if not problems:
            triggers = triggers and [triggers[entry] for entry in summary.written_entries(made)]
            # An intermediate may have been cleaned away.
            if each.facts.product is Product.OURS:
                problems += _check_product(subject.stage_for(each.place), each, triggers, upstream)
        if problems:
            yield from (f"{each.place.stage}: {problem}" for problem in problems)
            return
        upstream, available = made, made["written"]


def _check_opaque(each: StageStatus, caveats: list[str]) -> Iterator[str]:
    """Outputs of an unknown format are the very ones that passed, and their account adds up."""
    made, output, name = each.summary, Path(each.place.output), each.place.stage
    if not (made and each.stands):
        caveats.append(f"it has no output of {name}, and no input to make one from")
        return
    published = sidecar.published_checksum(each)
    if published and published != (checksum := durable.adler32(output)):
        yield f"{output} has checksum {checksum}, but was published with {published}"
        return
    yield from _check_companions(output, made)
    if not made["adopted"]:
        own = product.made_beside(output)
        if own is None:
            caveats.append(f"the record beside its output of {name} is gone")
        elif _missing(own) != _missing(made) or own["entries"] != made["entries"]:
            yield f"{product.path_beside(output)} gives another account of it than the state"
    yield from _check_sums(made, None, None)
    if made["adopted"]:
        caveats.append(f"its output of {name} was adopted, so only that it is unchanged is known")


def _in_order(output: Path, triggers: list[int] | None) -> bool:
    rest = iter(triggers or ())
    return triggers is None or all(found in rest for found in events.trigger_ids(output) or ())


def _was_deleted(standing: StageStatus) -> bool:
    made = standing.summary
    return bool(made and made["status"] == "complete" and standing.state is State.MISSING)


def _verdict(subject: FileSet, found: FileStatus) -> Verification:
    made, verdict = found.last.summary, Verification(found.name)
    verdict.is_shared = any(each.facts.owner not in (None, BY_HAND) for each in found.chain)
    if stale := found.stale:
        verdict.problems = [f"stale at {stage}: {change.text}" for stage, change in stale]
    elif made and found.finished:
        verdict.written = found.written if found.last.stands else made["written"]
        lost = lost_events.at_stages(found.chain)
        verdict.dropped, verdict.quarantined = len(lost.dropped), len(lost.quarantined)
        if found.last.facts.product is Product.ABSENT:
            verdict.caveats.append("it has been archived, output and all")
        elif not (
            made["adopted"]
            or sidecar.published_checksum(found.last)
            or seal.holds(found.last.place.output)
        ):
            verdict.caveats.append("its checksum was lost with the state")
        if any("accepted" in each for each in found.summaries):
            verdict.caveats.append("an output of it was accepted on a user's word")
        try:
            verdict.problems += _check_chain(subject, found, verdict.caveats)
            for each in (each for each in found.chain if not each.place.holds_record):
                problems = _check_opaque(each, verdict.caveats)
                verdict.problems += (f"{each.place.stage}: {problem}" for problem in problems)
        except (FileError, OSError) as error:
            verdict.problems.append(str(error))
    elif gone := [s for s in found.chain if _was_deleted(s) and not found.is_intermediate(s)]:
        paths = (path for each in gone for path in each.place.outputs if not Path(path).is_file())
        verdict.problems += (f"{path} is missing. The next run makes it again." for path in paths)
    elif found.next.state is State.FOREIGN:
        verdict.unfinished = "its output has no record yet; a run adopts it"
    elif found.next.is_unchecked:
        verdict.unfinished = f"its output of {found.next.place.stage} is unchecked"
    elif found.next.is_foreign and (why := reason(found.next)):
        verdict.problems.append(f"{why.stage}: {why.headline}")
    else:
        progress, reached = found.progress()
        state = "missing its input" if found.lacks_input() else progress
        verdict.unfinished = f"{state} at {reached.place.stage}"
    return verdict


def verdicts(
    subject: FileSet, progress: Callable[[int, int], None] = lambda *_: None
) -> Generator[Verification, None, None]:
    """Check each file, in order. `progress` is told how many are done, and of how many."""
    today = subject.settings_today()
    inputs = subject.files()
    files = [*inputs, *subject.archived()]

    def check(at: int) -> Verification | None:
        with files_kept_open():
            found = (look if at < len(inputs) else look_at_archived)(subject, files[at], today)
            return _verdict(subject, found) if found else None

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


def conclude(found: list[Verification], subject: FileSet | None = None) -> str:
    """Return the closing lines: the sum over the sound files, and how many others there are."""
    sound = [verdict for verdict in found if not describe(verdict)]
    written = sum(verdict.written for verdict in sound)
    dropped = sum(verdict.dropped for verdict in sound)
    lost = sum(verdict.quarantined for verdict in sound)
    lines = [
        f"Verified {len(sound):,} of {formatting.count(len(found), 'file')}: "
        f"{formatting.count(written + dropped + lost, 'event')} = {written:,} written "
        f"+ {dropped:,} dropped + {lost:,} quarantined."
    ]
    for caveat in sorted({caveat for verdict in sound for caveat in verdict.caveats}):
        names = [verdict.name for verdict in sound if caveat in verdict.caveats]
        like = ", such as" if len(names) > 1 else ","
        lines.append(
            f"Checked in part: {formatting.count(len(names), 'file')}{like} {names[0]}: {caveat}."
        )
    if unfinished := sum(bool(verdict.unfinished) for verdict in found):
        lines.append(f"Not finished: {formatting.count(unfinished, 'file')}.")
    if wrong := [verdict for verdict in found if verdict.problems]:
        lines.append(f"Wrong: {formatting.count(len(wrong), 'file')}. {_next_step(wrong, subject)}")
    return "\n".join(lines)


def _next_step(wrong: list[Verification], subject: FileSet | None) -> str:
    if any(verdict.is_shared for verdict in wrong):
        return (
            "Some products belong to another campaign, so leave them as they are. Make them "
            "again there, or give this campaign its own output paths."
        )
    step = "Delete a wrong output, or redo a stale one"
    if isinstance(subject, CampaignLayout):
        return f"{step}: {Commands(subject).snakemake(on_change='redo')}"
    return f"{step}."
