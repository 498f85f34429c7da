"""Batches that have passed in a campaign's files, for a file with no good event to borrow."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.core.fingerprint import glance, same, stamp, token
from spineboard.core.records import Provenance, Summary
from spineboard.stage.base import Stage
from spineboard.state import summary

# So many files lend under the same settings, and so many are remembered under all.
FEW, MOST = 3, 12
# Of a file whose batches are not known, so many events are tried.
_GUESSED = 16


class SharedEscort(TypedDict):
    """A batch of one file. `positions` count in that file's selection."""

    source: str
    positions: list[int]
    entries: list[int]
    yields: list[int | None]


class _Kept(SharedEscort):
    settings: str
    # The input's size and time, which a move leaves as they are.
    stamp: list[int]


class _Store(TypedDict):
    format: int
    escorts: list[_Kept]


def settings_token(made: Provenance) -> str:
    """Name the versions, the config and the weights."""
    essence = [made["versions"], made["config_hash"], sorted(made["weights"].values())]
    return token("p", json.dumps(essence, sort_keys=True))


def _stamp(path: Path) -> list[int]:
    return list(stamp(path) or ())[:2]


def may_lend(made: Summary) -> bool:
    """After a crash, what was written may have passed only beside an escort."""
    attempts = made["attempts"]
    ran_whole = bool(attempts) and not any(attempt["failure"] for attempt in attempts)
    return ran_whole and made["status"] == "complete" and made["written"] > 0


class EscortStore:
    """Those whose events were made as `provenance` says. Writers may race, and the last wins."""

    def __init__(self, stage: Stage, provenance: Provenance, mended: bool = False) -> None:
        """A `mended` tool, as in a retry, has made no file yet. It may borrow from any."""
        self._mended = mended
        self._root, self._stage = stage.root.resolve(), stage.name
        self._path, self._settings = (
            self._root / f"escorts-{stage.name}.json",
            settings_token(provenance),
        )

    def _source(self, kept: _Kept) -> Path:
        return Path(os.path.normpath(self._root / kept["source"]))

    def _read(self) -> list[_Kept]:
        found = stored.load_cache(self._path, _Store)
        return found["escorts"] if found else []

    def _usable(self, kept: _Kept, any_settings: bool = False) -> bool:
        alike = any_settings or kept["settings"] == self._settings
        return alike and kept["stamp"] == _stamp(self._source(kept))

    def offer(self, loan: SharedEscort) -> None:
        """Keep a batch that has passed, unless there are enough."""
        # What is not kept can be found in the finished files.
        with contextlib.suppress(OSError):
            known, path = self._read(), Path(loan["source"]).resolve()
            usable = list(filter(self._usable, known))
            if len(usable) < FEW and path not in map(self._source, usable):
                others = [kept for kept in known if kept["settings"] != self._settings]
                about = {"source": os.path.relpath(path, self._root), "stamp": _stamp(path)}
                new = {**loan, **about, "settings": self._settings}
                stored.save(self._path, {"escorts": [*others, *usable, new][-MOST:]})

    def loans(self, borrower: Path, search: bool = True) -> list[SharedEscort]:
        """Return a few loans of other files. To `search` is to look through the whole state."""
        own, loans = borrower.resolve(), []
        for kept in self._read():
            if self._usable(kept, self._mended) and (source := self._source(kept)) != own:
                positions, entries, yields = kept["positions"], kept["entries"], kept["yields"]
                loans.append(
                    SharedEscort(
                        source=str(source), positions=positions, entries=entries, yields=yields
                    )
                )
        if search and not loans:
            return list(itertools.islice(self._of_finished_files(own), FEW))
        return loans[-FEW:]

    def _of_finished_files(self, own: Path) -> Iterator[SharedEscort]:
        """The kept ones may be gone, and release 1.0.0 kept none."""
        for folder in summary.folders(self._root / self._stage):
            made = summary.read(folder)
            if not (made and may_lend(made)):
                continue
            source = Path(summary.located(made, folder)["source"]).resolve()
            settings = list(map(settings_token, made["provenance"]))
            alike = self._mended or settings == [self._settings]
            if not (alike and source != own and os.access(source, os.R_OK)):
                continue
            entries = summary.written_entries(made)[:_GUESSED]
            if entries and same(glance(source), made["source_fingerprint"]):
                positions = list(map((made["selection"] or range(entries[-1] + 1)).index, entries))
                unknown: list[int | None] = [None] * len(entries)
                yield SharedEscort(
                    source=str(source), positions=positions, entries=entries, yields=unknown
                )
