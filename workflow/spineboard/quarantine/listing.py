"""Find the rows of a campaign: list, group and filter them, and look one up by its id."""

import contextlib
import fnmatch
import logging
import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from spineboard.campaign import names
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.file_status import FileStatus, assess, assessments
from spineboard.core import formatting
from spineboard.core.errors import FileError, SetupError
from spineboard.core.records import Summary
from spineboard.core.task import StagePaths
from spineboard.core.vocabulary import Unit
from spineboard.diagnosis import same_failure
from spineboard.quarantine import rows
from spineboard.quarantine.rows import (
    Crash,
    Event,
    FoldedBack,
    RequestedEvent,
    Row,
    Vetoed,
    failure_of,
)
from spineboard.stages import STAGES
from spineboard.state import product
from spineboard.state.on_disk import Product, relocated
from spineboard.state.stage_status import StageStatus
from spineboard.state.summary import blank_for
from spineboard.state.upgrade import former_signature

logger = logging.getLogger(__name__)

# Fewer characters of a signature would match, by chance, one that the user never saw.
_SHORTEST_FORMER_START = 5

_Row = TypeVar("_Row", bound=Row)


class FileRows:
    """One file's rows, all as of one moment, less those of the state folders in `skip`."""

    def __init__(self, status: FileStatus, skip: Container[str] = ()) -> None:
        self.status = status
        self.stages = [stage for stage in status.chain if stage.paths.state not in skip]
        # By their state folders.
        self.summaries = {Path(s.paths.state): relocated(s.facts) for s in self.stages if s.summary}
        units = {Path(stage.paths.state): stage.paths.unit for stage in self.stages}
        stored = [(folder, summary, units[folder]) for folder, summary in self.summaries.items()]
        self.quarantined = [row for own in stored for row in rows.quarantined(*own)]
        self.folded_back = [row for own in stored for row in rows.folded_back(*own)]
        self.recovered = [row for own in stored for row in rows.recovered(*own)]


def file_rows(files: Iterable[FileStatus]) -> Iterator[FileRows]:
    """Yield each file's rows. A state folder that several files share counts for the first."""
    seen: set[str] = set()
    for file in files:
        yield FileRows(file, seen)
        seen.update(stage.paths.state for stage in file.chain if stage.summary)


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
    events = [row for file in file_rows(lossy) for row in file.quarantined]
    _warn_of_untraced(events)
    return events


def folded_back(file_set: FileSet) -> list[FoldedBack]:
    """Return the events that passed a retry."""
    return [row for file in file_rows(assessments(file_set)) for row in file.folded_back]


def recovered(file_set: FileSet) -> list[Crash]:
    """Return the crashes that cost no event."""
    return [row for file in file_rows(assessments(file_set)) for row in file.recovered]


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
        lost += FileRows(file).quarantined
        for old in file.inherited:
            state = Path(old["base"], old.get("state", ""))
            # That campaign's unit is unknown, and shows only in fields that this list leaves out.
            lost += rows.quarantined(state, old | {"name": file.name}, Unit.FILE)
    if not files:
        raise SetupError("no file matches `inputs`, and none has been run. Check the config.")
    events = list({(event.id, event.state): event for event in lost}.values())
    events.sort(key=lambda e: (e.file, e.entry if e.flow_row is None else e.flow_row))
    _warn_of_untraced(events)
    if unfinished:
        left = formatting.count(unfinished, "file")
        logger.warning(f"spineboard: the list is not final: {left} to go.")
    return [rows.narrow(event, Vetoed) for event in events]


def _quarantined_at(paths: StagePaths, summary: Summary) -> list[Event]:
    return rows.quarantined(Path(paths.state), summary | {"name": paths.name}, paths.unit)


def _missing_from_outputs(file: FileStatus) -> list[Event]:
    """Ask the published outputs what they lack, since the state may have moved on from them."""
    last, events = file.last, []
    with contextlib.suppress(FileError):
        if last.facts.product is Product.OURS and (record := product.read(last.paths.output)):
            own = product.own_summary(record, blank_for(last.paths))
            events += _quarantined_at(last.paths, own)
            if len(file.main_steps) > 1:
                before = file.main_steps[-2]
                upstream = product.upstream_summary(record, blank_for(before.paths))
                past = (
                    rows.quarantined(Path(before.paths.state), upstream, before.paths.unit)
                    if upstream
                    else []
                )
                dropped = before.summary["dropped"] if before.summary else []
                events += [event for event in past if event.entry not in dropped]
    for paths in (stage.paths for stage in file.chain if not stage.paths.holds_record):
        if beside := product.summary_beside(paths.output, paths.stage):
            events += _quarantined_at(paths, beside)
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
                if file_set.reuse:
                    self._outputs |= {s.paths.output for s in assess(file_set, named, {}).chain}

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


def find(file_set: FileSet, wanted: str) -> tuple[Row, FileStatus]:
    """Return a quarantined event, or else a folded-back one or a recovered crash.

    With it comes where its file stands, whatever today's settings.
    """
    files: dict[Row, FileStatus] = {}
    for file in file_rows(assessments(file_set)):
        own: list[Row] = [*file.quarantined, *file.folded_back, *file.recovered]
        files |= dict.fromkeys(own, file.status)
    row = min(with_id(files, wanted), key=lambda match: isinstance(match, FoldedBack))
    return row, assess(file_set, files[row].file, {}, files[row].archived)


def stage_of(file: FileStatus, row: Row) -> StageStatus:
    """Return where the file stands at the row's stage."""
    return next(stage for stage in file.chain if stage.paths.state == row.state)
