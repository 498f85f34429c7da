"""Find the rows of a campaign: list, group and filter them, and look one up by its id."""

import contextlib
import fnmatch
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from spineboard.campaign import names
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assess, assessments
from spineboard.core import formatting
from spineboard.core.errors import FileError, SetupError
from spineboard.core.records import Summary
from spineboard.diagnosis import former_signature, same_failure
from spineboard.quarantine import rows
from spineboard.quarantine.rows import Crash, Event, RequestedEvent, Row, Vetoed, failure_of
from spineboard.stages import STAGES
from spineboard.state import product
from spineboard.state.on_disk import Product, relocated
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import blank_for

logger = logging.getLogger(__name__)

EVENT_COLUMNS, CRASH_COLUMNS = rows.columns(Event), rows.columns(Crash)
# Fewer characters of a signature would match, by chance, one that the user never saw.
_SHORTEST_FORMER_START = 5

_Row = TypeVar("_Row", bound=Row)
# Makes the rows of one kind from a state folder and its summary, as `rows.quarantined` does.
_RowMaker = Callable[[Path, Summary], Sequence[_Row]]


def summaries(file: FileStatus, seen: set[str]) -> dict[Path, Summary]:
    """Return a file's summaries by their folders. Files may share a folder, so skip the `seen`."""
    by_folder = {}
    for stage in file.chain:
        if stage.summary and stage.paths.state not in seen:
            seen.add(stage.paths.state)
            by_folder[Path(stage.paths.state)] = relocated(stage.facts)
    return by_folder


def rows_of(by_folder: dict[Path, Summary], make: _RowMaker[_Row]) -> list[_Row]:
    """Return the rows of one kind that some `summaries` hold."""
    return [row for folder, own in by_folder.items() for row in make(folder, own)]


def collect(files: Iterable[FileStatus], make: _RowMaker[_Row]) -> list[_Row]:
    """Return the files' rows of one kind, with the largest group of one signature first."""
    seen: set[str] = set()
    unsorted = [row for file in files for row in rows_of(summaries(file, seen), make)]
    return [row for group in by_signature(unsorted).values() for row in group]


def by_signature(listed: Sequence[_Row]) -> dict[str, list[_Row]]:
    """Group rows, the largest group first. Each group keeps its order.

    Rows that are like one stored by 1.1.0 or before join it, under the signature that users know.
    """
    firsts = {row.signature: failure_of(row) for row in reversed(listed)}
    headings = {}
    for signature, failure in firsts.items():
        older = firsts.get(former_signature(failure))
        # With no stack, the older one may be of any bug.
        has_stack = older and (older["python_stack"] or older["native_frames"])
        if older and has_stack and same_failure(older, failure):
            headings[signature] = older["signature"]
    groups: dict[str, list[_Row]] = {}
    for row in listed:
        groups.setdefault(headings.get(row.signature, row.signature), []).append(row)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def quarantined(file_set: FileSet) -> list[Event]:
    """Return the quarantined events, and warn of whatever the list does not show."""
    lossy = [file for file in assessments(file_set) if file.lost_events]
    if stale := [file.name for file in lossy if file.stale]:
        logger.warning(
            f"The events of {formatting.count(len(stale), 'stale file')} "
            f"({formatting.some(stale)}) are those of an earlier input or other settings. "
            "See `spineboard status`."
        )
    if inherited := sum(len(old["quarantined"]) for file in lossy for old in file.inherited):
        logger.warning(
            f"The inputs lack {formatting.count(inherited, 'more event')}, which another campaign "
            "quarantined. `spineboard quarantine veto` names them too."
        )
    events = collect(lossy, rows.quarantined)
    _warn_of_untraced(events)
    return events


def _warn_of_untraced(events: Iterable[Event]) -> None:
    stages = Counter(event.stage for event in events if event.trace == rows.UNTRACED)
    for stage, count in stages.items():
        logger.warning(
            f"{stage} has {formatting.count(count, 'untraced event')}: the entry is known, but "
            "not the trigger or the flow row, since the stage's input does not tell them."
        )


def veto(file_set: FileSet) -> list[Vetoed]:
    """Return the triggers that the outputs lack, by file and in the order of its events.

    Downstream, a spill with no reconstruction can keep its exposure, so analysts must veto it.
    """
    lost: list[Event] = []
    files = unfinished = 0
    for file in assessments(file_set):
        files += 1
        if not file.finished:
            unfinished += 1
            lost += _missing_from_outputs(file)
        lost += rows_of(summaries(file, set()), rows.quarantined)
        for old in file.inherited:
            state = Path(old["base"], old.get("state", ""))
            lost += rows.quarantined(state, old | {"name": file.name})
    if not files:
        raise SetupError("no file matches `inputs`, and none has been run. Check the config.")
    events = list({(event.id, event.state): event for event in lost}.values())
    events.sort(key=lambda e: (e.file, e.entry if e.flow_row is None else e.flow_row))
    _warn_of_untraced(events)
    if unfinished:
        left = formatting.count(unfinished, "file")
        logger.warning(f"spineboard: the list is not final: {left} to go.")
    return [rows.narrow(event, Vetoed) for event in events]


def _missing_from_outputs(file: FileStatus) -> list[Event]:
    """Ask the published outputs what they lack, since the state may have moved on from them."""
    last, events = file.last, []
    with contextlib.suppress(FileError):
        if last.facts.product is Product.OURS and (record := product.read(last.paths.output)):
            own = product.own_summary(record, blank_for(last.paths))
            events += rows.quarantined(Path(last.paths.state), own | {"name": last.paths.name})
            if len(file.line) > 1:
                before = file.line[-2]
                upstream = product.upstream_summary(record, blank_for(before.paths))
                past = rows.quarantined(Path(before.paths.state), upstream) if upstream else []
                dropped = before.summary["dropped"] if before.summary else []
                events += [event for event in past if event.entry not in dropped]
    for paths in (stage.paths for stage in file.chain if not stage.paths.holds_record):
        if beside := product.summary_beside(paths.output, paths.stage):
            events += rows.quarantined(Path(paths.state), beside | {"name": paths.name})
    return events


class Filter:
    """The rows that `--file`, `--stage` and `--signature` choose.

    `file` is part of a name, a glob, or any name or path of a file's input or products.
    `signature` may be the start of one.
    """

    def __init__(
        self,
        file_set: FileSet,
        file: str | os.PathLike[str] | None = None,
        stage: str | None = None,
        signature: str | None = None,
    ) -> None:
        if stage is not None and stage not in (*STAGES, *file_set.stages):
            known = ", ".join(file_set.stages)
            raise SetupError(f"there is no stage '{stage}'. The stages are {known}.")
        self._file, self._stage, self.signature = os.fspath(file or ""), stage, signature or ""
        self._outputs: set[str] = set()
        if self._file:
            # A part of a name, or a glob, need not name just one file.
            with contextlib.suppress(SetupError):
                named = names.find(file_set, self._file)
                self._outputs = {paths.output for paths in file_set.stage_paths(named)}

    def takes(self, row: Row | RequestedEvent) -> bool:
        """Say whether a row is chosen."""
        if not self.takes_file(row.file, row.stage, row.source, row.output):
            return False
        if row.signature.startswith(self.signature):
            return True
        if isinstance(row, RequestedEvent) or len(self.signature) < _SHORTEST_FORMER_START:
            return False
        # An event that fails a retry is signed anew, and still answers to the signature it had.
        return former_signature(failure_of(row)).startswith(self.signature)

    def takes_file(self, name: str, stage: str, source: str, output: str) -> bool:
        """Say whether a file is chosen at a stage, whatever its signatures."""
        if self._stage not in (None, stage):
            return False
        # A campaign's own folder must not match every file, so a part is sought in the name only.
        if self._file in name or output in self._outputs or self._file in (source, output):
            return True
        globs = self._file, f"*/{self._file}"
        paths = name, source, output
        return any(fnmatch.fnmatchcase(path, glob) for path in paths for glob in globs)


def with_id(listed: Iterable[_Row], wanted: str) -> list[_Row]:
    """Return the rows with this id, or with the only id that starts so.

    An id has several rows when one input was run to several outputs under one state root.
    """
    start = wanted.strip().lower()
    matches = [row for row in listed if start and row.id.startswith(start)]
    ids = sorted({row.id for row in matches})
    if not ids:
        raise SetupError(f"nothing has the id '{wanted}'. See `spineboard quarantine list`.")
    if len(ids) > 1:
        raise SetupError(f"'{wanted}' starts several ids ({', '.join(ids[:5])}). Give more of it.")
    return matches


def find(file_set: FileSet, wanted: str) -> Row:
    """Return a quarantined event, or else a folded-back one or a recovered crash."""

    def every_kind(folder: Path, own: Summary) -> list[Row]:
        kinds = rows.quarantined, rows.folded_back, rows.recovered
        return [row for make in kinds for row in make(folder, own)]

    matches = with_id(collect(assessments(file_set), every_kind), wanted)
    return min(matches, key=lambda row: isinstance(row, rows.FoldedBack))


def file_of(file_set: FileSet, row: Row) -> FileStatus:
    """Return where a row's file stands, whatever today's settings."""
    for files, archived in (file_set.files(), False), (file_set.archived(), True):
        for file in files:
            if any(paths.state == row.state for paths in file_set.stage_paths(file)):
                return assess(file_set, file, {}, archived)
    raise SetupError(f"{row.file} has just left the inputs. See `spineboard status`.")


def stage_of(file: FileStatus, row: Row) -> StageStatus:
    """Return where the file stands at the row's stage."""
    return next(stage for stage in file.chain if stage.paths.state == row.state)
