"""Batches that have passed in a campaign's files, for a file with no good event to borrow."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.core.fingerprint import quick_fingerprint, same, stamp, token
from spineboard.core.records import Provenance, Summary
from spineboard.stage.base import Stage
from spineboard.state.summary import located, read_summary, state_folders, written_entries

# Escorts are kept from so many files under the same settings, and from so many in all.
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
    escorts: list[_Kept]


def settings_token(provenance: Provenance) -> str:
    """Name the versions, the config and the weights."""
    weights = sorted(provenance["weights"].values())
    settings = [provenance["versions"], provenance["config_hash"], weights]
    return token("p", json.dumps(settings, sort_keys=True))


def _stamp(path: Path) -> list[int]:
    return list(stamp(path) or ())[:2]


def may_lend(finished: Summary) -> bool:
    """Say whether a file can give an escort. After a crash, its events may have needed one."""
    attempts = finished["attempts"]
    ran_whole = bool(attempts) and not any(attempt["failure"] for attempt in attempts)
    return ran_whole and finished["status"] == "complete" and finished["written"] > 0


def _cache(root: Path, stage: str) -> stored.Cache[_Store]:
    return stored.Cache(root / f"escorts-{stage}.json", _Store)


def copy_escorts(stage: str, root: Path, other_root: Path) -> None:
    """Give another state root the escorts that this one keeps. Their paths start at the root."""
    if saved := _cache(root, stage).load():
        for kept in saved["escorts"]:
            kept["source"] = os.path.normpath(root.resolve() / kept["source"])
        _cache(other_root, stage).save(saved)


class EscortStore:
    """The escorts that were made as `provenance` says. Writers may race, and the last wins."""

    def __init__(self, stage: Stage, provenance: Provenance, any_settings: bool = False) -> None:
        """A tool that has just been fixed has made no file yet, so it takes `any_settings`."""
        self._settings, self._any_settings = settings_token(provenance), any_settings
        self._root, self._stage = stage.root.resolve(), stage.name
        self._cache = _cache(self._root, stage.name)

    def _source(self, kept: _Kept) -> Path:
        return Path(os.path.normpath(self._root / kept["source"]))

    def _read(self) -> list[_Kept]:
        saved = self._cache.load()
        return saved["escorts"] if saved else []

    def _usable(self, kept: _Kept, any_settings: bool = False) -> bool:
        alike = any_settings or kept["settings"] == self._settings
        return alike and kept["stamp"] == _stamp(self._source(kept))

    def offer(self, escort: SharedEscort) -> None:
        """Keep a batch that has passed, unless there are enough."""
        known, path = self._read(), Path(escort["source"]).resolve()
        usable = list(filter(self._usable, known))
        if len(usable) < FEW and path not in map(self._source, usable):
            others = [kept for kept in known if kept["settings"] != self._settings]
            new: _Kept = {**escort, "stamp": _stamp(path), "settings": self._settings}
            new["source"] = os.path.relpath(path, self._root)
            self._cache.save({"escorts": [*others, *usable, new][-MOST:]})

    def escorts_for(self, borrower: Path, search: bool) -> list[SharedEscort]:
        """Return a few escorts of other files. To `search` is to look through the whole state."""
        own = borrower.resolve()
        escorts: list[SharedEscort] = [
            kept | {"source": str(self._source(kept))}
            for kept in self._read()
            if self._usable(kept, self._any_settings) and self._source(kept) != own
        ]
        if search and not escorts:
            return list(itertools.islice(self._of_finished_files(own), FEW))
        return escorts[-FEW:]

    def _of_finished_files(self, own: Path) -> Iterator[SharedEscort]:
        """The kept ones may be gone, and release 1.0.0 kept none."""
        for folder in state_folders(self._root / self._stage):
            finished = read_summary(folder)
            if not (finished and may_lend(finished)):
                continue
            source = Path(located(finished, folder)["source"]).resolve()
            settings = list(map(settings_token, finished["provenance"]))
            alike = self._any_settings or settings == [self._settings]
            if not (alike and source != own and os.access(source, os.R_OK)):
                continue
            entries = written_entries(finished)[:_GUESSED]
            if entries and same(quick_fingerprint(source), finished["source_fingerprint"]):
                selection = finished["selection"]
                positions = [selection.index(entry) for entry in entries] if selection else entries
                unknown: list[int | None] = [None] * len(entries)
                yield SharedEscort(
                    source=str(source), positions=positions, entries=entries, yields=unknown
                )
