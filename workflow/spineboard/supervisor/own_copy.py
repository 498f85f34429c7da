"""Give a campaign its own copy of a reused product, so that events can be folded into it.

The old campaign is only read. The copy is journalled as an output whose journal was lost, and from
then on it is like any other. If the old campaign later recovers events that the copy lacks:

1. Its product is copied again, if that has all the events of this one.
2. Otherwise the parts that hold those events are taken, if it still has them.
3. Any that are left are tried again here.
"""

import contextlib
import glob
import shutil
from collections import defaultdict
from pathlib import Path

from spineboard.core import durable
from spineboard.core.fingerprint import same
from spineboard.core.journal_records import ImportedRecord
from spineboard.core.records import Summary
from spineboard.core.task import ReusedProduct, companion_path
from spineboard.policy.facts import OUTPUT
from spineboard.process.attempt import PARTS
from spineboard.state import product, reused, tracked_files
from spineboard.state.journal import Journal
from spineboard.state.replay import Timeline
from spineboard.supervisor import publish, resume
from spineboard.supervisor.file_state import FileState


def bring_in(state: FileState, old: ReusedProduct, own: Summary | None) -> set[int]:
    """Take what the old product has, and `own` lacks. Return the entries to try again here."""
    if own is None or reused.has_all_and_more(old.summary, own):
        _copy_product(state, old, own)
        return set()
    resume.restore(state, own)
    wanted, ledger = reused.recovered_since(old.summary, own), state.history.ledger
    if OUTPUT not in ledger.parts:
        for part in _parts(state, old):
            entries = set(map(state.timeline.entry, part["positions"]))
            if entries <= wanted and _copy_part(state, old, part):
                state.record(part)
    return wanted


def _copy(state: FileState, source: Path | str, target: Path) -> None:
    with durable.replacing(target) as copy:
        shutil.copyfile(source, copy)
        state.lease.check()


def _copy_product(state: FileState, old: ReusedProduct, own: Summary | None) -> None:
    output, summary = state.task.output, old.summary.copy()
    state.log.info(f"copying {old.paths.output}, which is left as it is")
    if own is None:
        publish.refuse_foreign_files(state)
    last = summary["publications"][-1]
    further = {file["path"] for file in tracked_files.further_outputs(summary).values()}
    copies = dict(zip(old.paths.outputs, map(Path, state.paths.outputs), strict=True))
    for name in last.get("companions", {}).keys() - further:
        if (path := companion_path(old.paths.output, name)).is_file():
            copies[str(path)] = companion_path(output, name)
    if own:
        # By these, what was made from the earlier copy is known to lack events.
        summary["publications"] = [*own["publications"], last | {"extends": None}]
        still_lost = {event["entry"] for event in summary["quarantined"]}
        recovered = [event for event in own["quarantined"] if event["entry"] not in still_lost]
        summary["folded_back"] = own["folded_back"] + recovered
    summary["output"] = str(output)
    # The product comes last, so that none lies there without its record.
    state.save(summary)
    if not state.stage.holds_record:
        product.write_beside(output, summary)
    for source, target in reversed(copies.items()):
        _copy(state, source, target)
    resume.restore(state, summary)
    parts = _parts(state, old)
    positions = sorted(position for part in parts for position in part["positions"])
    is_whole = positions == sorted(state.history.ledger.written)
    if is_whole and all(_copy_part(state, old, part) for part in parts):
        for part in parts:
            state.record(part | {"made_with": []})
    state.save()


def _parts(state: FileState, old: ReusedProduct) -> list[ImportedRecord]:
    """Return the parts that the old product was joined from, if they have been kept."""
    assert old.paths.reused
    records = Journal(Path(old.paths.reused.state)).records
    published = [index for index, record in enumerate(records) if record["t"] == "published"]
    if not published:
        return []
    # What came later is work on the next version.
    timeline = Timeline(state.stage.unit, records[: published[-1] + 1])
    ledger, standing = timeline.history.ledger, old.summary["publications"][-1]
    is_of_it = same(timeline.publications[-1]["fingerprint"], standing["fingerprint"])
    if not is_of_it or OUTPUT in ledger.parts:
        return []
    positions = defaultdict(list)
    for position, (name, _) in sorted(ledger.written.items()):
        positions[name].append(position)
    return [
        ImportedRecord(
            t="imported",
            part=name,
            positions=held,
            adler32=ledger.checksums.get(name),
            made_with=timeline.made_with_of(name),
        )
        for name, held in positions.items()
    ]


def _copy_part(state: FileState, old: ReusedProduct, part: ImportedRecord) -> bool:
    """Copy a part with the files that go with it, and say whether it is as it was written."""
    assert old.paths.reused
    folder, name = Path(old.paths.reused.state, PARTS), part["part"]
    with contextlib.suppress(FileNotFoundError, PermissionError):
        for path in folder / name, *folder.glob(f"{glob.escape(name)}.*"):
            _copy(state, path, state.part_path(path.name))
        return durable.adler32(state.part_path(name)) == part["adler32"]
    return False
