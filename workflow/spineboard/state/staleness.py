"""Today's settings, how work made earlier differs from them, and what the user has agreed to.

The settings at a campaign's first run under a release that records them all.

They stand in for what older records lack, and for the settings of what was adopted before a purge.
Kept in the campaign's folder, they outlive one.
"""

import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from spineboard.config import OnChange
from spineboard.core import stored
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import stamp, token
from spineboard.core.records import MadeWith, Provenance, Summary
from spineboard.core.textfile import read_bytes
from spineboard.stage.base import Stage
from spineboard.state import summary
from spineboard.state.stage_status import Change, Why
from spineboard.state.uses import Uses, settings_now

# What releases up to 1.1.0 recorded of the settings.
_OLDER_KEYS = ("request", "includes", "weights")
# The parts of that record which hold a digest for each path.
_BY_PATH = {"includes", "weights", "files", "configs", "samples"}


class DriftLedger(TypedDict):
    """What a campaign's files are being made with, and the changes that `keep` has passed."""

    format: int
    provenance: Provenance | None
    kept: NotRequired[list[str]]
    # Whether files unlike `provenance` were asked to be made again, and so are stale until then.
    redo: NotRequired[bool]


def _path(stage: Stage) -> Path:
    return stage.root / f"provenance-{stage.name}.json"


def read_ledger(stage: Stage) -> DriftLedger | None:
    """Return the stage's ledger. Without one the user is only asked again."""
    return stored.load_cache(_path(stage), DriftLedger)


def write_ledger(
    stage: Stage, provenance: Provenance | None, kept: set[str] | None = None, redo: bool = False
) -> None:
    """Set what files must be like from now on, and add to the changes that are passed."""
    old = read_ledger(stage)
    tokens = sorted({*(old.get("kept", []) if old else []), *(kept or ())})
    new = DriftLedger(format=stored.FORMAT, provenance=provenance, kept=tokens, redo=redo)
    if new != old:
        stored.save(_path(stage), new)


def campaign_provenance(stage: Stage) -> Provenance | None:
    """Return what the campaign's files are being made with."""
    return ledger["provenance"] if (ledger := read_ledger(stage)) else None


def differences(stage: Stage, old: Provenance, new: Provenance) -> list[str]:
    """Say in words how today's provenance differs. Weights may move without being a change."""
    old, new = stage.comparable(old), stage.comparable(new)
    changes = [
        f"{name} {old['versions'].get(name)} became {new['versions'].get(name)}"
        for name in sorted(old["versions"].keys() | new["versions"].keys())
        if old["versions"].get(name) != new["versions"].get(name)
    ]
    is_exact = summary.exact_config(old) and summary.exact_config(new)
    differs = not is_exact and old["config_hash"] != new["config_hash"]
    if differs and old["config_hash"] != _verbatim(stage):
        changes.append("the resolved config changed")
    if sorted(old["weights"].values()) != sorted(new["weights"].values()):
        changes.append("the weights changed")
    # These are finer, and an older release recorded none.
    then, now = old.get("uses", {}), new.get("uses", {})
    finer = [f"{name} changed" for name in then if now.get(name, then[name]) != then[name]]
    return changes or finer


def _verbatim(stage: Stage) -> str | None:
    """Release 1.0.0 hashed the text of a config that the tool does not resolve."""
    path = stage.config_path
    return hashlib.sha256(read_bytes(path)).hexdigest() if path and stage.reads_yaml else None


def keep_campaign_alike(stage: Stage, now: Provenance, on_change: OnChange) -> None:
    """Refuse to make a file unlike the campaign's earlier ones, unless the user has agreed."""
    before = campaign_provenance(stage)
    changes = differences(stage, before, now) if before else []
    if changes and on_change == "stop":
        raise SetupError(
            f"since this campaign's earlier files were made, {'; '.join(changes)}. Undo that, or "
            "run with `--config on_change=keep` to leave those files, or `redo` to make them again."
        )
    if changes:
        write_ledger(stage, now, redo=on_change == "redo")


def note_published(stage: Stage, provenance: Provenance) -> None:
    """The first published file sets what the others must be like. A failed one sets nothing."""
    if campaign_provenance(stage) is None:
        write_ledger(stage, provenance)


@functools.lru_cache(maxsize=16)
def _sha256(path: Path, *_stamp: object) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def seen_from(made: Summary, state: Path | str, base: Path) -> Summary:
    """Return a single file's summary with the paths of its settings as they are from `base`.

    They are recorded from the folder that the command ran in, and it may be repeated from another.
    """
    then = summary.base_today(made, state)

    def path_now(path: str) -> str:
        is_hidden = path.startswith("$")
        return path if is_hidden else summary.within(os.path.join(then, path), str(base))

    records: list[Any] = [dict(settings) for settings in made["made_with"]]
    for settings in records:
        for key in settings.keys() & _BY_PATH:
            settings[key] = {path_now(path): digest for path, digest in settings[key].items()}
    return made | {"made_with": cast(list[MadeWith], records)}


class CurrentSettings:
    """One stage's settings as they can be seen without a launch. Each file is read once.

    `provenance` is what a launch would record, where that is known.
    """

    def __init__(self, stage: Stage, on_change: OnChange, of_campaign: bool) -> None:
        self.stage, ledger = stage, read_ledger(stage) if of_campaign else None
        self.provenance = ledger["provenance"] if ledger else None
        self.request, self.verbatim_request = stage.request(), stage.request(verbatim=True)
        self._kept = set(ledger.get("kept", []) if ledger else [])
        self._redo_begun = bool(ledger and ledger.get("redo"))
        self._baseline = read(stage) if of_campaign else None
        self.uses = Uses(stage, of_campaign)
        self._keeps_all = on_change in ("keep", "mix")
        self._seen: dict[str, Change | None] = {}
        self._last: tuple[object, Change | None] = (None, None)

    def change(self, made: Summary) -> Change | None:
        """Say how a product's settings differ from today's, if they do."""
        if made["adopted"] and made["status"] == "failed":
            alike = made["tool"] == self.stage.settings.recorded()
            return None if alike else Change(Why.SETTINGS, "its block has changed")
        # Neighbours are mostly alike, and comparing is much cheaper than making a key.
        if (settings := (made["made_with"], made["provenance"])) != self._last[0]:
            if (key := repr(settings)) not in self._seen:
                self._seen[key] = self._compare(made)
            self._last = settings, self._seen[key]
        return self._last[1]

    def differs_from_baseline(self, made: Summary) -> bool:
        """Say whether the settings have changed since the campaign's first run."""
        return bool(self._baseline and self.change(made | {"made_with": [self._baseline]}))

    def upgraded(self, made: Summary) -> Summary:
        """Put today's hashes in place of release 1.0.0's, which a comment would change."""
        old, new = self.verbatim_request, self.request
        made_with = [s | {"request": new} if s["request"] == old else s for s in made["made_with"]]
        provenance, path = made["provenance"], self.stage.config_path
        if path and (text := _verbatim(self.stage)) in [p["config_hash"] for p in provenance]:
            digest = self.stage.digest_of(path)
            provenance = [
                p | {"config_hash": digest} if p["config_hash"] == text else p for p in provenance
            ]
        return made | {"made_with": made_with, "provenance": provenance}

    def _compare(self, made: Summary) -> Change | None:
        records = made["made_with"]
        found = [self._differences(self._completed(settings), made) for settings in records]
        if found and all(found):
            older = [{key: dict(each)[key] for key in _OLDER_KEYS} for each in records]
            name = token("d", json.dumps([older, [list(f) for f in found]]))
            why = Why.KEPT if self._keeps_all or name in self._kept else Why.SETTINGS
            return Change(why, "; ".join(dict.fromkeys(found[-1].values())), name)
        # Only a retry or `mix` mixes settings, and only a launch shows versions: both were chosen.
        if any(found) or len(summary.distinct(map(self.stage.comparable, made["provenance"]))) > 1:
            return Change(Why.KEPT, "some of its events were made with other settings")
        # An older release let these changes pass, so they stop no run now.
        for settings in (each for each in records if "files" not in each):
            if passed := self.uses.changes(settings):
                return Change(Why.KEPT, "; ".join(passed.values()))
        if self.provenance and made["provenance"]:  # noqa: SIM102
            if texts := differences(self.stage, made["provenance"][0], self.provenance):
                stale = self._redo_begun and not self._keeps_all
                return Change(Why.SETTINGS if stale else Why.KEPT, "; ".join(texts))
        return None

    def _completed(self, settings: MadeWith) -> MadeWith:
        """Take from the baseline what an older release did not record."""
        if "files" in settings:
            return settings
        usual = self._baseline or MadeWith(request=self.request, includes={}, weights={})
        return usual | {
            "request": settings["request"] or usual["request"],
            "includes": settings["includes"],
            "weights": settings["weights"],
        }

    def _differences(self, then: MadeWith, made: Summary) -> dict[str, str]:
        """Return each change in words, under today's digest of what has changed."""
        found, base = {}, self.stage.base
        if then["request"] not in (self.request, self.verbatim_request):
            found[self.request] = self._describe_request(made)
        # A file that cannot be seen from here is judged when the tool starts.
        for name, digest in then["includes"].items():
            path = base / name
            if path.is_file() and (now := self.stage.digest_of(path)) != digest:
                found[now] = f"the included config {name} has been edited"
        for name, digest in then["weights"].items():
            path = base / name
            if (seen := stamp(path)) and (now := _sha256(path, *seen)) != digest:
                found[now] = f"the weights {name} have changed"
        # The finer record of a config adds something only where the coarser one sees no change.
        finer = self.uses.changes(then | {"configs": {}} if found else then)
        return found | finer

    def _describe_request(self, made: Summary) -> str:
        block, then = self.stage.block, made["tool"]
        now = self.stage.settings.recorded()
        changes = [
            f"{block}.{key} went from {then[key]!r} to {now[key]!r}"
            for key in dict.fromkeys([*self.stage.deciding_keys, "config", "container"])
            if key in then and then[key] != now[key]
        ]
        return "; ".join(changes) or f"{now['config']} has been edited"


class _Baseline(TypedDict):
    format: int
    settings: MadeWith


def _baseline_path(stage: Stage) -> Path:
    return stage.base / ".spineboard" / f"baseline-{stage.name}.json"


def read(stage: Stage) -> MadeWith | None:
    """Return a stage's baseline, if it has one."""
    return (
        found["settings"]
        if (found := stored.load_cache(_baseline_path(stage), _Baseline))
        else None
    )


def noted_at(stage: Stage) -> float:
    """Return when a stage's baseline was taken, by the file system's clock."""
    return _baseline_path(stage).stat().st_mtime


def note(stage: Stage) -> None:
    """Take today's settings for the baseline, unless there is one."""
    if read(stage) is None:
        stored.save(_baseline_path(stage), {"settings": settings_now(stage)})
