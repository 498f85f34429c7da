"""The triggers that the outputs lack because they were quarantined.

Downstream, a spill with no reconstruction can keep its exposure, so analysts must veto it.
"""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assessments
from spineboard.core.errors import FileError
from spineboard.quarantine import listing
from spineboard.quarantine.listing import Row
from spineboard.quarantine.rows import Vetoed, columns
from spineboard.state import product, summary
from spineboard.state.on_disk import Product

COLUMNS = columns(Vetoed)


@dataclass
class VetoList:
    """The rows are final once no file is unfinished."""

    rows: list[Row] = field(default_factory=list)
    files: int = 0
    unfinished: int = 0


def _lacking(found: FileStatus) -> list[Row]:
    """Ask a standing output what it lacks, since the state may have moved on from it."""
    last, rows = found.last, []
    with contextlib.suppress(FileError):
        if last.facts.product is Product.OURS and (record := product.read(last.place.output)):
            own = product.own_summary(record, summary.of_place(last.place))
            rows += listing.events_of(Path(last.place.state), own | {"name": last.place.name})
            for before in found.line[-2:-1]:
                upstream = product.upstream_summary(record, summary.of_place(before.place))
                past = listing.events_of(Path(before.place.state), upstream) if upstream else []
                dropped = before.summary["dropped"] if before.summary else []
                rows += [row for row in past if row["entry"] not in dropped]
    for each in (each for each in found.chain if not each.place.holds_record):
        if made := product.made_beside(each.place.output, each.place.stage):
            rows += listing.events_of(Path(each.place.state), made | {"name": each.place.name})
    return rows


def read(subject: FileSet) -> VetoList:
    """Return the lost triggers of every stage, by file and in the order of its events."""
    result = VetoList()
    rows: dict[tuple[str, str], Row] = {}
    for found in assessments(subject):
        result.files += 1
        result.unfinished += not found.finished
        lost = [] if found.finished else _lacking(found)
        lost += [row for each in listing.accounts([found]) for row in listing.events_of(*each)]
        for old in found.inherited:
            state = Path(old["base"], old.get("state", ""))
            lost += listing.events_of(state, old | {"name": found.name})
        rows |= {(row["id"], row["state"]): {key: row[key] for key in COLUMNS} for row in lost}
    result.rows = sorted(
        rows.values(),
        key=lambda r: (r["file"], r["entry"] if r["flow_row"] is None else r["flow_row"]),
    )
    listing.warn_of_untraced(result.rows)
    return result
