"""Picks a file up where its last run ended, and decides which finished work can be trusted."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

from spineboard.config import OnChange
from spineboard.core import durable
from spineboard.core.errors import FileError, SetupError
from spineboard.core.fingerprint import fingerprint, quick_fingerprint, same
from spineboard.core.host import boot_id
from spineboard.core.journal_records import (
    ChecksumsRecord,
    ProgressStep,
    PublicationRecord,
    ReadyRecord,
    RestoredRecord,
    SourceRecord,
)
from spineboard.core.records import Summary
from spineboard.core.task import companion_path, within
from spineboard.policy.facts import OUTPUT
from spineboard.process.attempt import PARTS, last_sign_of_life, read_steps
from spineboard.state import product, tracked_files, upgrade
from spineboard.state.replay import NO_SOURCE
from spineboard.state.staleness import differences
from spineboard.state.summary import blank_for, lineage, written_entries
from spineboard.state.uses import Uses
from spineboard.supervisor.file_state import FileState


def finish_interrupted_records(state: FileState) -> None:
    """Write the records that a killed supervisor did not get to."""
    timeline, task = state.timeline, state.task
    if timeline.open_order:
        steps, _ = read_steps(task.state / PARTS / timeline.open_order["progress"])
        state.record({"t": "steps", "steps": steps})
    if timeline.attempts and (last := timeline.attempts[-1])["ended"] is None:
        died = last_sign_of_life(task.state, last["number"], last["started"])
        state.record(
            {"t": "end", "failure": None, "interrupted": True, "killed": True, "time": died}
        )
    promised = timeline.open_publication
    if promised and _was_kept(promised, task.output):
        state.record(promised | {"t": "published"})


def _was_kept(promised: PublicationRecord, output: Path) -> bool:
    """The new product may be just like the old one, so its companions must have arrived too."""
    checksums = {output.name: promised["adler32"], **promised.get("companions", {})}
    paths = {companion_path(output, name): checksum for name, checksum in checksums.items()}
    return all(path.is_file() and durable.adler32(path) == paths[path] for path in paths)


def restore(state: FileState, finished: Summary) -> None:
    """Journal a finished output that the journal does not know, since that was cleaned or lost."""
    # The history of a reused product belongs only to a copy of it.
    if finished["adopted"] or ("reused" in finished and not state.task.output.is_file()):
        return
    state.timeline.products.update(version["fingerprint"] for version in finished["publications"])
    if finished["status"] != "complete":
        return
    *earlier, last = finished["publications"]
    known = state.timeline.publications
    if known and same(known[-1]["fingerprint"], last["fingerprint"]):
        return
    output, rows = state.task.output, None
    if output.is_file() and same(fingerprint(output), last["fingerprint"]):
        last = last | {"adler32": last["adler32"] or durable.adler32(output)}
        own_record = product.read(output) if state.stage.holds_record and state.upstream else None
        upstream = own_record and product.upstream_summary(own_record, blank_for(state.paths))
        rows = written_entries(upstream) if upstream else None
    selection = finished["selection"] or range(finished["entries"] or 0)
    positions = {entry: position for position, entry in enumerate(selection)}
    state.record(
        RestoredRecord(
            t="restored",
            summary=finished | {"publications": [*earlier, last]},
            rows=rows,
            total=finished["entries"],
            dropped=[positions[entry] for entry in finished["dropped"]],
            quarantined=[positions[event["entry"]] for event in finished["quarantined"]],
            adler32=last["adler32"],
            known_good=[],
        )
    )


def _flow_rows(state: FileState) -> list[int] | None:
    """Return the row behind each entry of the input, if the stage before recorded them."""
    upstream = state.upstream
    if upstream is None or upstream["entries"] is None:
        return None
    rows = written_entries(upstream)
    return rows if len(rows) == upstream["written"] else None


def _read_inputs(state: FileState, read: Callable[[str], str]) -> ChecksumsRecord:
    """Fingerprint the inputs. `read` takes either a sample or all of their bytes."""
    base = str(state.stage.base)
    inputs = tracked_files.fingerprinted(state.task.io.files(), base, read)
    by_path = {file["path"]: file["fingerprint"] for file in chain(*inputs.values())}
    main = by_path.get(within(str(state.task.source), base))
    return {"t": "checksums", "fingerprint": main, "inputs": inputs}


def _source_record(state: FileState) -> SourceRecord:
    stamp, sampled = state.stamp_of_inputs(), _read_inputs(state, quick_fingerprint)
    inputs, main, rows = sampled["inputs"], sampled["fingerprint"], _flow_rows(state)
    return NO_SOURCE | {"fingerprint": main, "inputs": inputs, "rows": rows, "stamp": stamp}


def start_over(state: FileState) -> None:
    """Forget all work on the file. A published output stays until a new one replaces it."""
    state.record(_source_record(state))


def _lacks_checksums(state: FileState) -> bool:
    return not tracked_files.are_whole(
        state.timeline.source.get("inputs", {}), str(state.stage.base)
    )


def note_checksums(state: FileState, wait: bool) -> None:
    """Journal the inputs' whole fingerprints in place of their samples, once they are read."""
    if _lacks_checksums(state) and not state.is_reading_inputs(wait):
        checksums = _read_inputs(state, fingerprint)
        if state.stamp_of_inputs() == state.source_stamp:
            state.record(checksums)


def _is_as_recorded(state: FileState) -> bool:
    source, now = state.timeline.source, state.stamp_of_inputs()
    if "stamp" in source and tuple(source["stamp"] or ()) == (now or ()):
        return True
    # A killed run never saw whether the input was written to as it read. A move is harmless.
    unchecked = state.timeline.unchecked
    if source == NO_SOURCE or (unchecked and tuple(unchecked[:2]) != (now or ())[:2]):
        return False
    if upgrade.has_only_a_sample(source):
        return same(source["fingerprint"], _read_inputs(state, quick_fingerprint)["fingerprint"])
    if "stamp" in source and _lacks_checksums(state):
        return False
    return tracked_files.are_same(source["inputs"], _read_inputs(state, fingerprint)["inputs"])


def _gained_rows(state: FileState) -> SourceRecord | None:
    """Return the `source` record of an input that a fold-back has only extended, if this is one."""
    timeline, rows = state.timeline, _flow_rows(state)
    known, old = timeline.source["fingerprint"], timeline.source["rows"]
    earlier = lineage(state.upstream)[1:] if state.upstream else []
    extended = any(same(known, version) for version in earlier) and state.history.ledger.written
    if not (extended and old and rows) or timeline.selection:
        return None
    entries = {row: entry for entry, row in enumerate(rows)}
    return _source_record(state) | {"moved": [entries[row] for row in old], "total": len(rows)}


def follow_source(state: FileState) -> None:
    """Record the inputs. Work on earlier ones is kept only across a fold-back."""
    if not _is_as_recorded(state):
        if gained := _gained_rows(state):
            state.record(gained)
        else:
            if state.history.ledger.written:
                state.log.info("the input has changed, so the whole file runs again")
            start_over(state)
    if _lacks_checksums(state):
        state.begin_reading_inputs()


def admit(state: FileState, ready: ReadyRecord, uses: Uses, on_change: OnChange) -> None:
    """Let a process go on with the file, unless that would mix its work with unlike work."""
    timeline, ledger = state.timeline, state.history.ledger
    reselected = ledger.total is not None and (
        ready["total"] != ledger.total or ready["selection"] != timeline.selection
    )
    changes = []
    if timeline.provenance and ready["provenance"]:
        changes = differences(state.stage, timeline.provenance[-1], ready["provenance"])
    before = timeline.made_with[-1] if timeline.made_with else None
    if not changes and before and not upgrade.lacks_named_files(before):
        changes = list(uses.changes(before).values())
        if not changes and before["request"] != timeline.run["request"]:
            changes = ["its command or its config changed"]
    if reselected:
        changes.append("the selected entries changed")
    if changes and ledger.written:
        what = "; ".join(changes)
        if on_change == "stop" or (reselected and timeline.published):
            raise SetupError(
                f"{state.task.name} is partly done, but {what}.",
                remedy="Undo that, or choose with `on_change` in the config or `--on-change`: "
                "`keep` leaves finished files and starts this one again, and `mix` keeps its "
                "finished events too.",
            )
        if on_change == "mix" and not reselected:
            is_dry_run = state.task.merges != "always"
            state.log.info(what if is_dry_run else f"{what}; the output will record both")
            changes = []
        else:
            state.log.info(f"{what}, so the file starts again")
    if changes:
        start_over(state)
    state.record(ready)


def inspect_open_parts(state: FileState) -> list[ProgressStep]:
    """Read back the parts that were never closed, and return the steps that settle them.

    This changes no state, so it can run while the next attempt starts.
    """
    ledger = state.history.ledger
    steps: list[ProgressStep] = []
    for name in sorted(ledger.parts.keys() - ledger.checksums.keys()):
        path, events, readable = state.part_path(name), ledger.parts[name], 0
        # After a lost node a file can read back and still hold blocks that were never written.
        if path.is_file() and state.timeline.part_boots.get(name) == boot_id():
            durable.sync(path)
            durable.sync(path.parent)
            readable = state.stage.readable(path, events)
        if readable < events:
            steps.append({"t": "lost", "part": name, "events": readable})
        if readable:
            steps.append(
                {"t": "part", "part": name, "adler32": durable.adler32(path), "torn": True}
            )
    return steps


def altered(output: Path) -> FileError:
    """Return the error for an output that is no longer as it was published."""
    cause = f"{output} has changed since it was published."
    return FileError(cause, remedy="Delete it to have it made again.")


def inspect_closed_parts(state: FileState) -> list[ProgressStep]:
    """Return the steps that give up each closed part whose checksum no longer holds."""
    steps: list[ProgressStep] = []
    for name, checksum in state.history.ledger.checksums.items():
        path = state.part_path(name)
        if path.is_file() and durable.adler32(path) == checksum:
            continue
        if name == OUTPUT:
            raise altered(path)
        steps.append({"t": "lost", "part": name, "events": 0})
    return steps
