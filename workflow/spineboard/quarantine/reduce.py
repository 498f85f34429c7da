"""Cut a crash down to the fewest hits that give it, and make a bundle of those."""

import contextlib
import csv
import logging
import time
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.suggest import Commands
from spineboard.core import durable, formatting, stored
from spineboard.core.errors import FileError, Interrupted, SetupError
from spineboard.core.records import Failure
from spineboard.diagnosis import lines_of, same_failure
from spineboard.quarantine import bundle, drawing, reductions, views
from spineboard.quarantine.advice import can_reduce
from spineboard.quarantine.delta_debug import Hits, HitSearch, NoCrash, clusters, digest
from spineboard.quarantine.reductions import OtherFailure, Reduction
from spineboard.quarantine.rows import Row, failure_of
from spineboard.quarantine.trials import TrialRunner
from spineboard.stage.reproducer import CrashingBatch, Recipe, Reducible

logger = logging.getLogger(__name__)

TABLE, PICTURE, RECORD = "hits.csv", "hits.svg", "reduction.json"
_MOST_SHOWN = 10
_INTERNAL = ("format", "time", "origin", "log")
_ESCORT_ALONE = "escort"


class GuiltyHit(NamedTuple):
    """A hit that the crash needs, by its row in its entry. JSON has no NaN, so that is text."""

    entry: int
    hit: int
    x: float | str
    y: float | str
    z: float | str
    charge: float | str


@dataclass(frozen=True)
class ReducedBundle:
    """A search, and the bundle that was made of its hits."""

    record: Reduction
    hits: list[GuiltyHit]
    reducible: Reducible
    check: bundle.BundleCheck
    folder: Path

    def as_json(self) -> dict[str, object]:
        """Return what `--format json` prints."""
        return {key: value for key, value in self.record.items() if key not in _INTERNAL} | {
            "hits": [hit._asdict() for hit in self.hits],
            "labels_consistent": self.reducible.labels_consistent,
            "notes": self.reducible.notes,
            "check": vars(self.check),
            "bundle": str(self.folder.absolute()),
        }


class _OutOfTime(Exception):
    """The budget is spent."""


class _Reducer:
    """Gives the search its trials: first those that an earlier run has made, then new ones."""

    def __init__(
        self, row: Row, groups: list[Hits], trials: TrialRunner, repeats: int, deadline: float
    ) -> None:
        self._row, self._trials, self._deadline = row, trials, deadline
        self._search = HitSearch(groups, self._trial, repeats)
        self._total, self._origin = sum(map(len, groups)), reductions.origin(row)
        self._count = 0
        self._log: list[tuple[str, bool]] = []
        self._others: dict[str, OtherFailure] = {}
        self._replay: defaultdict[str, deque[bool]] = defaultdict(deque)
        self._has_run = self._cannot_save = False
        self._first: Failure | None = None

    def run(self, earlier: Reduction | None, has_escort: bool) -> Reduction:
        """Search until the deadline has passed, and for at least one new trial."""
        if earlier:
            self._resume(earlier)
        try:
            self._search.run()
        except _OutOfTime:
            if self._search.best is None:
                raise Interrupted(
                    f"{self._row.id} had not crashed when the budget was spent"
                    f"{self._other_failures()}. Give it a larger `--budget`."
                ) from None
            return self._save(finished=False)
        except NoCrash:
            whole = self._search.tally(np.arange(self._total))
            raise self._refusal(
                f"the whole of {self._row.id} gave its crash in {whole.crashes} of {whole.runs} "
                f"trials here{self._other_failures()}. If it is fixed, "
                "`spineboard quarantine retry` folds it back. Otherwise try where it crashed, or "
                "for a rare crash `--repeats 50`."
            ) from None
        self._has_run = False
        if has_escort and not len(self._best()) and self._trial(None):
            raise self._refusal(
                f"the escort of {self._row.id} gives the same crash by itself here, so no hit "
                "can be blamed. Try on another node, or see whether the set-up has changed."
            )
        return self._save(finished=True)

    def _best(self) -> Hits:
        assert self._search.best is not None
        return self._search.best

    def _other_failures(self) -> str:
        others = [f"{other['signature']} ({other['headline']})" for other in self._others.values()]
        return f", and failed otherwise with {formatting.some(others)}" if others else ""

    def _refusal(self, message: str) -> FileError:
        """The trials must not be replayed, or fixing the cause would change nothing."""
        with contextlib.suppress(OSError):
            reductions.forget_unfinished(self._row)
        return FileError(message)

    def _trial(self, hits: Hits | None) -> bool:
        name = _ESCORT_ALONE if hits is None else digest(hits)
        if self._replay[name]:
            return self._replay[name].popleft()
        if self._has_run and time.monotonic() > self._deadline:
            raise _OutOfTime
        if self._search.best is not None:
            self._save(finished=False)
        self._has_run = True
        crashed = self._run(hits)
        self._log.append((name, crashed))
        return crashed

    def _resume(self, earlier: Reduction) -> None:
        self._count = earlier["trials"]
        self._others = {other["signature"]: other for other in earlier["other_signatures"]}
        logger.info(f"resuming after {formatting.count(self._count, 'trial')}")
        # After a fix every trial would pass, and every hit that is left would seem needed.
        hits, tries = np.array(earlier["hits"]), max(earlier["repeats"], self._search.repeats) + 2
        if earlier["hits_before"] != self._total or not any(self._run(hits) for _ in range(tries)):
            logger.warning("what crashed in the earlier run no longer does, so it starts anew")
            self._count, self._others = 0, {}
            return
        for name, crashed in earlier["log"]:
            self._log.append((name, crashed))
            self._replay[name].append(crashed)

    def _run(self, hits: Hits | None) -> bool:
        failure = self._trials.run(None if hits is None else hits.tolist())
        self._count += 1
        crashed = failure is not None and self._is_the_crash(failure)
        outcome = "the crash" if crashed else "passed"
        if failure and not crashed:
            outcome = f"another failure, {failure['signature']}"
            self._note(failure, 0 if hits is None else len(hits))
        what = "the escort alone" if hits is None else formatting.count(len(hits), "hit")
        logger.info(f"trial {self._count}, {what}: {outcome}")
        return crashed

    def _is_the_crash(self, failure: Failure) -> bool:
        """The first trial that gives the stored crash shows what it is like today, line by line.

        Fewer hits often crash in some other way, which may differ only in one caller.
        """
        if self._first is None and same_failure(failure_of(self._row), failure):
            self._first = failure
        if self._first is None or failure["signature"] != self._first["signature"]:
            return False
        return lines_of(failure) == lines_of(self._first)

    def _note(self, failure: Failure, hits: int) -> None:
        signature, kind, headline = failure["signature"], failure["kind"], failure["headline"]
        first = OtherFailure(
            signature=signature, kind=kind, headline=headline, trials=0, fewest_hits=hits
        )
        other = self._others.setdefault(signature, first)
        other["trials"] += 1
        other["fewest_hits"] = min(other["fewest_hits"], hits)

    def _save(self, finished: bool) -> Reduction:
        record = Reduction(
            format=stored.FORMAT,
            id=self._row.id,
            signature=self._row.signature,
            time=self._row.time,
            origin=self._origin,
            finished=finished,
            hits_before=self._total,
            hits_after=len(self._best()),
            hits=self._best().tolist(),
            trials=self._count,
            repeats=self._search.repeats,
            flaky=len(set(self._log)) > len(dict(self._log)),
            other_signatures=list(self._others.values()),
            log=self._log,
        )
        try:
            reductions.save(self._row, record)
        except OSError as error:
            # An expert may only be able to read the operator's campaign.
            if not self._cannot_save:
                logger.warning(f"only the bundle will hold the trials, not the state: {error}")
            self._cannot_save = True
        return record


def reduce(
    file_set: FileSet, wanted: str, target: Path, seconds: float, repeats: int
) -> ReducedBundle:
    """Reduce the crash with this id, and write the bundle. No trial starts after `seconds`."""
    context = bundle.locate(file_set, wanted)
    row, stage, deadline = context.row, context.stage, time.monotonic() + seconds
    if not can_reduce(type(stage)):
        whole = Commands(file_set).spineboard("quarantine", "export", row.id, str(target))
        raise SetupError(
            f"a crash of {stage.tool} cannot be reduced. `{whole}` gives the whole event."
        )
    in_bundle = reductions.load(row, target / RECORD)
    if not in_bundle or in_bundle["finished"]:
        bundle.refuse_used(target)
    known = filter(None, [reductions.latest(row), in_bundle])
    earlier = max(known, key=lambda record: record["trials"], default=None)
    context = replace(context, crash=replace(context.crash, workers=_workers(row)))
    with bundle.folder_beside(target) as scratch:
        reducible = stage.reducible(context.evidence, context.crash, scratch)
        groups = _clusters(reducible)
        size = formatting.count(sum(map(len, groups)), "hit")
        logger.info(f"{row.id} has {size} in {formatting.count(len(groups), 'cluster')}")
        with contextlib.closing(TrialRunner(context, reducible, scratch)) as trials:
            reducer = _Reducer(row, groups, trials, repeats, deadline)
            record = reducer.run(earlier, has_escort=bool(reducible.escort))
        guilty = _guilty(reducible, context.crash, record["hits"])
        picture = f"![The hits within the event]({PICTURE})"
        check = bundle.write(
            context,
            target,
            lambda folder: _fill(folder, reducible, record, guilty),
            repeats=record["repeats"],
            what=formatting.count(len(guilty), "hit") if guilty else "an event without its hits",
            lead=[bundle.fenced(findings(record, guilty)), picture],
        )
    return ReducedBundle(record, guilty, reducible, check, target)


def _workers(row: Row) -> int:
    """A crash in a loader worker may need one."""
    alike = [tried for tried in row.settings_tried if tried["signature"] == row.signature]
    return alike[-1]["workers"] if alike else 0


def _clusters(reducible: Reducible) -> list[Hits]:
    groups: list[Hits] = []
    before = 0
    for own in reducible.hits:
        groups += [before + cluster for cluster in clusters(own)]
        before += len(own)
    return groups


def _guilty(reducible: Reducible, crash: CrashingBatch, numbers: list[int]) -> list[GuiltyHit]:
    """Look up hits by their numbers, which count on from entry to entry."""
    origins = [
        (entry, row)
        for entry, own in zip(crash.entries, reducible.hits, strict=True)
        for row in range(len(own))
    ]
    values = np.concatenate(reducible.hits)[numbers].tolist()
    return [
        GuiltyHit(*origins[number], *(x if np.isfinite(x) else str(x) for x in hit))
        for number, hit in zip(numbers, values, strict=True)
    ]


def findings(record: Reduction, guilty: list[GuiltyHit]) -> list[str]:
    """Say what was found, and show the first of the guilty hits."""
    lines = views.reduction(record)
    if not record["finished"]:
        return [*lines, f"{TABLE} has the hits that are left to try."]
    if guilty:
        lines += ["", *views.aligned(guilty[:_MOST_SHOWN], GuiltyHit._fields)]
    if len(guilty) > _MOST_SHOWN:
        lines.append(f"and {len(guilty) - _MOST_SHOWN:,} more in {TABLE}")
    return lines


def _fill(folder: Path, reducible: Reducible, record: Reduction, guilty: list[GuiltyHit]) -> Recipe:
    recipe = reducible.reproduce(record["hits"], folder)
    with (folder / TABLE).open("w", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows([GuiltyHit._fields, *guilty])
    title = f"{record['id']}: the hits that give the crash {record['signature']}"
    if not record["finished"]:
        title = f"{record['id']}: the hits that are left to try. The search is not finished."
    picture = drawing.svg(np.concatenate(reducible.hits), record["hits"], title, record["finished"])
    durable.write_text(folder / PICTURE, picture)
    stored.save(folder / RECORD, record)
    recipe.contents[TABLE] = "the hits that are left; `hit` is a row of the original entry"
    recipe.contents[PICTURE] = "those hits within the whole event, from three sides"
    recipe.contents[RECORD] = "the search and its trials"
    recipe.notes += reducible.notes
    return recipe
