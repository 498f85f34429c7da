"""Cut a crash down to the fewest hits that give it, and make a bundle of those."""

import contextlib
import csv
import logging
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spineboard.core import durable, formatting, stored
from spineboard.core.errors import FileError, Interrupted
from spineboard.core.records import Failure
from spineboard.diagnosis.recognise import lines_of, same_failure
from spineboard.quarantine import drawing, export, reductions, views
from spineboard.quarantine.bug_report import fenced
from spineboard.quarantine.clusters import clusters
from spineboard.quarantine.listing import Row
from spineboard.quarantine.reductions import Met, Reduction
from spineboard.quarantine.search import Hits, HitSearch, NoCrash, digest
from spineboard.quarantine.trials import TrialRunner
from spineboard.stage.reproducer import CrashingBatch, Recipe, Reducible

logger = logging.getLogger(__name__)

TABLE, PICTURE, RECORD = "hits.csv", "hits.svg", "reduction.json"
_COLUMNS = ("entry", "hit", "x", "y", "z", "charge")
_MOST_SHOWN = 10
_INTERNAL = ("format", "time", "origin", "log")
_ESCORT_ALONE = "escort"


class _OutOfTime(Exception):
    """The budget is spent."""


class _Outdated(Exception):
    """What an earlier run found to crash no longer does."""


class _Reducer:
    """Gives the search its trials: first those that an earlier run has made, then new ones."""

    def __init__(
        self,
        row: Row,
        groups: list[Hits],
        trials: TrialRunner,
        earlier: Reduction | None,
        repeats: int,
    ) -> None:
        self._row, self._trials = row, trials
        self._search = HitSearch(groups, self._trial, repeats)
        self._total = sum(map(len, groups))
        self._log = list(earlier["log"]) if earlier else []
        self._met = {m["signature"]: m for m in earlier["other_signatures"]} if earlier else {}
        self._made: defaultdict[str, deque[bool]] = defaultdict(deque)
        for name, crashed in self._log:
            self._made[name].append(crashed)
        self._count = earlier["trials"] if earlier else 0
        self._earlier, self._origin = earlier, reductions.origin(row)
        self._has_run = self._cannot_save = False
        self._first: Failure | None = None

    def run(self, deadline: float, has_escort: bool) -> Reduction:
        """Search until the deadline has passed, and for at least one new trial."""
        self._deadline = deadline
        if self._earlier:
            self._check_that_it_lives(self._earlier)
        try:
            self._search.run()
        except _OutOfTime:
            if self._search.best is None:
                raise Interrupted(
                    f"{self._row['id']} had not crashed when the budget was spent"
                    f"{self._instead()}. Give it a larger `--budget`."
                ) from None
            return self._save(finished=False)
        except NoCrash:
            whole = self._search.tally(np.arange(self._total))
            raise self._refusal(
                f"the whole of {self._row['id']} gave its crash in {whole.crashes} of {whole.runs} "
                f"trials here{self._instead()}. If it is fixed, `spineboard quarantine retry` "
                "folds it back. Otherwise try where it crashed, or for a rare crash `--repeats 50`."
            ) from None
        self._has_run = False
        if has_escort and not len(self._best()) and self._trial(None):
            raise self._refusal(
                f"the escort of {self._row['id']} gives the same crash by itself here, so no hit "
                "can be blamed. Try on another node, or see whether the set-up has changed."
            )
        return self._save(finished=True)

    def _best(self) -> Hits:
        assert self._search.best is not None
        return self._search.best

    def _instead(self) -> str:
        others = [f"{met['signature']} ({met['headline']})" for met in self._met.values()]
        return f", and failed otherwise with {formatting.some(others)}" if others else ""

    def _refusal(self, message: str) -> FileError:
        """The trials must not be replayed, or mending the cause would change nothing."""
        with contextlib.suppress(OSError):
            reductions.forget_unfinished(self._row)
        return FileError(message)

    def _trial(self, hits: Hits | None) -> bool:
        name = _ESCORT_ALONE if hits is None else digest(hits)
        if self._made[name]:
            return self._made[name].popleft()
        if self._has_run and time.monotonic() > self._deadline:
            raise _OutOfTime
        if self._search.best is not None:
            self._save(finished=False)
        self._has_run = True
        self._log.append((name, crashed := self._run(hits)))
        return crashed

    def _check_that_it_lives(self, earlier: Reduction) -> None:
        """After a fix every trial would pass, and every hit that is left would seem needed."""
        logger.info(f"resuming after {formatting.count(self._count, 'trial')}")
        hits, tries = np.array(earlier["hits"]), max(earlier["repeats"], self._search.repeats) + 2
        if earlier["hits_before"] != self._total or not any(self._run(hits) for _ in range(tries)):
            raise _Outdated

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
        if self._first is None and same_failure(self._row, failure):
            self._first = failure
        if self._first is None or failure["signature"] != self._first["signature"]:
            return False
        return lines_of(failure) == lines_of(self._first)

    def _note(self, failure: Failure, hits: int) -> None:
        signature, kind, headline = failure["signature"], failure["kind"], failure["headline"]
        first = Met(signature=signature, kind=kind, headline=headline, trials=0, fewest_hits=hits)
        met = self._met.setdefault(signature, first)
        met["trials"] += 1
        met["fewest_hits"] = min(met["fewest_hits"], hits)

    def _save(self, finished: bool) -> Reduction:
        record = Reduction(
            format=stored.FORMAT,
            id=self._row["id"],
            signature=self._row["signature"],
            time=self._row["time"],
            origin=self._origin,
            finished=finished,
            hits_before=self._total,
            hits_after=len(self._best()),
            hits=self._best().tolist(),
            trials=self._count,
            repeats=self._search.repeats,
            flaky=len(set(self._log)) > len(dict(self._log)),
            other_signatures=list(self._met.values()),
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


def reduce(site: export.CrashContext, target: Path, seconds: float, repeats: int = 1) -> Row:
    """Write the bundle, and return what was found. No trial starts after so many seconds."""
    row, deadline = site.row, time.monotonic() + seconds
    in_bundle = reductions.load(row, target / RECORD)
    if not in_bundle or in_bundle["finished"]:
        export.refuse_used(target)
    known = filter(None, [reductions.latest(row), in_bundle])
    earlier = max(known, key=lambda record: record["trials"], default=None)
    site = replace(site, crash=replace(site.crash, workers=_workers(row)))
    stage, crash, patterns = site.stage, site.crash, site.patterns
    with export.folder_beside(target) as scratch:
        specimen = stage.specimen(site.state, crash, scratch)
        groups = _clusters(specimen)
        size = formatting.count(sum(map(len, groups)), "hit")
        logger.info(f"{row['id']} has {size} in {formatting.count(len(groups), 'cluster')}")
        with contextlib.closing(TrialRunner(stage, specimen, crash, scratch, patterns)) as trials:
            found = _search(row, groups, trials, earlier, repeats, deadline, bool(specimen.escort))
        guilty = _guilty(specimen, crash, found["hits"])
        check = export.write(
            site,
            target,
            lambda bundle: _fill(bundle, specimen, found, guilty),
            repeats=found["repeats"],
            what=_what(found),
            lead=[fenced(findings(found, guilty)), f"![The hits within the event]({PICTURE})"],
        )
    result = {key: value for key, value in found.items() if key not in _INTERNAL}
    return result | {
        "hits": guilty,
        "labels_consistent": specimen.labels_consistent,
        "notes": specimen.notes,
        "check": vars(check),
        "bundle": str(target.absolute()),
    }


def _search(
    row: Row,
    groups: list[Hits],
    trials: TrialRunner,
    earlier: Reduction | None,
    repeats: int,
    deadline: float,
    has_escort: bool,
) -> Reduction:
    try:
        return _Reducer(row, groups, trials, earlier, repeats).run(deadline, has_escort)
    except _Outdated:
        logger.warning("what crashed in the earlier run no longer does, so it starts anew")
        return _Reducer(row, groups, trials, None, repeats).run(deadline, has_escort)


def _workers(row: Row) -> int:
    """A crash in a loader worker may need one."""
    alike = [tried for tried in row["settings_tried"] if tried["signature"] == row["signature"]]
    return int(alike[-1]["workers"]) if alike else 0


def _clusters(specimen: Reducible) -> list[Hits]:
    groups: list[Hits] = []
    before = 0
    for own in specimen.hits:
        groups += [before + cluster for cluster in clusters(own)]
        before += len(own)
    return groups


def _guilty(specimen: Reducible, crash: CrashingBatch, numbers: list[int]) -> list[Row]:
    """JSON has no NaN, so a value that is not finite becomes text."""
    places = [
        (entry, row, own)
        for entry, own in zip(crash.entries, specimen.hits, strict=True)
        for row in range(len(own))
    ]
    table = [
        [entry, row, *(x if np.isfinite(x) else str(x) for x in own[row].tolist())]
        for entry, row, own in map(places.__getitem__, numbers)
    ]
    return [dict(zip(_COLUMNS, values, strict=True)) for values in table]


def _what(found: Reduction) -> str:
    after = found["hits_after"]
    return formatting.count(after, "hit") if after else "an event without its hits"


def findings(found: Mapping[str, Any], guilty: list[Row]) -> list[str]:
    """Say what was found, and show the first of the guilty hits."""
    if not found["finished"]:
        return [*views.reduction(found), f"{TABLE} has the hits that are left to try."]
    shown = [
        {key: f"{value:.7g}" if isinstance(value, float) else value for key, value in hit.items()}
        for hit in guilty[:_MOST_SHOWN]
    ]
    table = ["", *views.aligned(shown, _COLUMNS)] if guilty else []
    more = [f"and {len(guilty) - len(shown):,} more in {TABLE}"] if guilty[_MOST_SHOWN:] else []
    return views.reduction(found) + table + more


def _fill(bundle: Path, specimen: Reducible, found: Reduction, guilty: list[Row]) -> Recipe:
    recipe = specimen.reproduce(found["hits"], bundle)
    with (bundle / TABLE).open("w", newline="") as stream:
        writer = csv.DictWriter(stream, _COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(guilty)
    title = f"{found['id']}: the hits that give the crash {found['signature']}"
    if not found["finished"]:
        title = f"{found['id']}: the hits that are left to try. The search is not finished."
    picture = drawing.svg(np.concatenate(specimen.hits), found["hits"], title, found["finished"])
    durable.write_text(bundle / PICTURE, picture)
    stored.save(bundle / RECORD, found)
    recipe.contents[TABLE] = "the hits that are left; `hit` is a row of the original entry"
    recipe.contents[PICTURE] = "those hits within the whole event, from three sides"
    recipe.contents[RECORD] = "the search and its trials"
    recipe.notes += specimen.notes
    return recipe
