"""Which events a retry was asked for, and what their files were like before it.

A request is stored in the file's state folder until its result has been told. So after a kill
the same command finds the file again, even if its events have left the quarantine by then.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from spineboard.core import durable
from spineboard.core.errors import SetupError
from spineboard.core.records import Summary
from spineboard.quarantine import listing
from spineboard.quarantine.listing import Row
from spineboard.store import summary

FORMAT = 1
NAME = "retry.json"
_KEPT = ("id", "file", "stage", *listing.IDENTITY, "signature", "time", "source", "output")

Found = tuple[Path, Summary]


@dataclass(frozen=True)
class Before:
    """One stage's output as the retry found it. `archived` is the file behind a symlink."""

    adler32: str | None
    archived: str | None


@dataclass(frozen=True)
class Request:
    """One file's retry. `folders` holds each stage's state folder, in the order of the stages."""

    folders: dict[str, Path]
    events: list[Row]
    before: dict[str, Before]

    @property
    def path(self) -> Path:
        """Where the request is stored."""
        return next(reversed(self.folders.values())) / NAME

    def summary(self, stage: str) -> Summary | None:
        """Read the file's state at one stage, as it is now."""
        return summary.read(self.folders[stage]) if stage in self.folders else None

    def forget(self) -> None:
        """Remove the stored request, once its result has been told."""
        for folder in self.folders.values():
            (folder / NAME).unlink(missing_ok=True)

    def save(self) -> None:
        """Store the request."""
        record = {"format": FORMAT, **asdict(self)}
        durable.write_text(self.path, json.dumps(record, default=str))

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Return the stored request, if there is one."""
        try:
            record = json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            record = None
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise SetupError(f"{path} is damaged, or from a newer spineboard. Delete it.")
        return cls(
            {stage: Path(folder) for stage, folder in record["folders"].items()},
            record["events"],
            {stage: Before(**before) for stage, before in record["before"].items()},
        )


@dataclass(frozen=True)
class Choice:
    """What the user asked for. With no ids, it is every event that passes the filters."""

    ids: Sequence[str] = ()
    file: str | None = None
    stage: str | None = None
    signature: str | None = None


def _troubled_files(root: Path) -> list[dict[str, Found]]:
    """Return the state, stage by stage, of each file that has or had a quarantined event."""
    files = []
    conversions: dict[str, Path] = {}
    unpaired: dict[Path, Found] = {}
    # The walk is in name order, so `convert` comes before `infer`.
    for folder, made in summary.find(root):
        troubled = bool(made["quarantined"] or made["folded_back"])
        if made["stage"] == "convert":
            conversions[made["output"]] = folder
            if troubled:
                unpaired[folder] = folder, made
            continue
        upstream = conversions.get(made["source"])
        converted = upstream and summary.read(upstream)
        if upstream and converted:
            unpaired.pop(upstream, None)
            if troubled or converted["quarantined"] or converted["folded_back"]:
                files.append({"convert": (upstream, converted), "infer": (folder, made)})
        elif troubled:
            files.append({"infer": (folder, made)})
    return files + [{"convert": found} for found in unpaired.values()]


def _finished(made: Summary) -> bool:
    return made["status"] == "complete" and Path(made["output"]).is_file()


def _before(made: Summary) -> Before:
    output, publications = Path(made["output"]), made["publications"]
    return Before(
        publications[-1]["adler32"] if publications else None,
        str(output.resolve()) if output.is_symlink() else None,
    )


def choose(root: Path, choice: Choice) -> tuple[list[Request], list[str]]:
    """Return the requests, which are not stored yet, and a line for each event that cannot run."""
    files = []
    for stages in _troubled_files(root):
        stored = (Request.load(folder / NAME) for folder, _ in stages.values())
        earlier = next(filter(None, stored), None)
        rows = [row for found in stages.values() for row in listing.events_of(*found)]
        past = [row for found in stages.values() for row in listing.folded_back_of(*found)]
        files.append((stages, earlier, rows, past))
    known = [row for _, _, rows, past in files for row in rows + past]
    ids = {listing.with_id(known, wanted)[0]["id"] for wanted in choice.ids}

    def chosen(rows: list[Row]) -> list[Row]:
        rows = listing.matching(rows, choice.file, choice.stage, choice.signature)
        return [row for row in rows if not ids or row["id"] in ids]

    requests, notes = [], []
    for stages, earlier, rows, past in files:
        unfinished = {event["id"]: event for event in earlier.events} if earlier else {}
        events = []
        for row in chosen(rows):
            if _finished(stages[row["stage"]][1]):
                events.append({key: row[key] for key in _KEPT})
            elif row["id"] not in unfinished:
                notes.append(
                    f"{row['id']}: {row['output']} is not finished. Run the campaign, or the "
                    f"`{row['stage']}` command, again: that tries a held file's events too."
                )
        if ids:
            done = {row["id"] for row in chosen(past)} - {row["id"] for row in rows}
            notes += [f"{id_} was folded back already." for id_ in sorted(done - set(unfinished))]
        if not events and not chosen(list(unfinished.values())):
            continue
        before = earlier.before if earlier else {}
        kept = {s: found for s, found in stages.items() if s in before or _finished(found[1])}
        requests.append(
            Request(
                {stage: folder for stage, (folder, _) in kept.items()},
                list((unfinished | {event["id"]: event for event in events}).values()),
                {stage: _before(made) for stage, (_, made) in kept.items()} | before,
            )
        )
    if choice.signature and not requests and not notes:
        raise SetupError(
            f"no quarantined event has the signature '{choice.signature}'. "
            "See `spineboard quarantine list`."
        )
    return requests, notes
