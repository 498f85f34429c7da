"""The triggers that the outputs lack because they were quarantined.

Downstream, a spill with no SPINE content can keep its exposure, so analysts must veto it.
"""

from dataclasses import dataclass
from pathlib import Path

from spineboard.core.records import Summary
from spineboard.quarantine import listing
from spineboard.quarantine.listing import Row
from spineboard.store import summary

COLUMNS = ("file", "stage", *listing.IDENTITY, "id", "signature")


@dataclass(frozen=True)
class VetoList:
    """The rows, and the names of the files that SPINE has finished and that some stage has not."""

    rows: list[Row]
    inferred: set[str]
    unfinished: set[str]


def read(root: Path) -> VetoList:
    """Return the lost triggers of both stages, by file and in the order of its events."""
    rows: list[Row] = []
    inferred, unfinished = set(), set()
    refilled: dict[str, tuple[Path, Summary]] = {}
    # The walk is in name order, so `convert` comes before `infer`.
    for folder, file in summary.find(root):
        rows += listing.events_of(folder, file)
        if file["status"] != "complete":
            unfinished.add(file["name"])
        elif file["stage"] == "infer":
            inferred.add(file["name"])
        if file["stage"] == "convert" and file["folded_back"]:
            refilled[file["output"]] = folder, file
        elif (upstream := refilled.get(file["source"])) and listing.behind(file, upstream[1]):
            lacking, dropped = _lacking(file), upstream[1]["dropped"]
            past = listing.folded_back_of(*upstream)
            rows += [row for row in past if row["id"] in lacking and row["entry"] not in dropped]
    rows.sort(key=lambda r: (r["file"], r["entry"] if r["flow_row"] is None else r["flow_row"]))
    return VetoList([{key: row[key] for key in COLUMNS} for row in rows], inferred, unfinished)


def _lacking(file: Summary) -> set[str]:
    """Ask SPINE's output which rows it lacks: one folded back may not have reached it yet."""
    from spineboard.formats import spine_hdf5

    output = Path(file["output"])
    if file["status"] != "complete" or not output.is_file():
        return set()
    record = spine_hdf5.read_record(output) or {}
    return {event["id"] for event in record.get("missing_upstream", [])}
