"""Compare the settings that a product was made with to today's.

This is the second of the steps that `stage_status` describes, and `CurrentSettings` does it. Two
files help, one of each for every stage:

- The ledger has what the tool last reported of its version, config and weights, which cannot be
  seen without a launch, and the changes that the user has chosen to keep.
- The baseline has the settings at the campaign's first run. It stands in for what older records
  lack, and for the settings of what was adopted before a purge. It lies in the campaign's folder,
  so that it outlives one.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from spineboard.config import OnChange
from spineboard.core import stored
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import stamp, token, until_changed
from spineboard.core.records import MadeWith, Provenance, Summary
from spineboard.core.task import within
from spineboard.stage.base import Stage
from spineboard.state import upgrade
from spineboard.state.stage_status import Change, Why
from spineboard.state.summary import base_today, distinct, exact_config
from spineboard.state.uses import Uses, settings_now

# The parts of `MadeWith` that hold a digest for each path.
_BY_PATH = {"includes", "weights", "files", "configs", "samples"}


class CurrentSettings:
    """One stage's settings as they can be seen without a launch. Each file is read once.

    `change` compares a product's record with them, in this order:

    1. the request, a hash of the stage's command and config;
    2. the included configs and the weights;
    3. the variables and the files that the settings name, which `Uses` compares;
    4. the tool's own report, if `provenance` has what a launch would record today.

    A difference is `Why.SETTINGS`, or `Why.KEPT` if the user has agreed to it.
    """

    def __init__(self, stage: Stage, on_change: OnChange, of_campaign: bool) -> None:
        ledger = read_ledger(stage) if of_campaign else None
        self.stage = stage
        self.provenance = ledger["provenance"] if ledger else None
        self._kept = set(ledger.get("kept", []) if ledger else [])
        self._redo_begun = bool(ledger and ledger.get("redo"))
        self._keeps_all = on_change in ("keep", "mix")
        self._request, self._verbatim_request = stage.request(), stage.request(verbatim=True)
        self._baseline = _read_baseline(stage) if of_campaign else None
        self._uses = Uses(stage, of_campaign)
        # The answers so far, by the recorded settings, and the last question with its answer.
        self._answers: dict[str, Change | None] = {}
        self._last: tuple[object, Change | None] = (None, None)

    def change(self, summary: Summary) -> Change | None:
        """Say how a product's settings differ from today's, if they do."""
        if summary["adopted"] and summary["status"] == "failed":
            is_same = summary["tool"] == self.stage.settings.recorded()
            return None if is_same else Change(Why.SETTINGS, "its block has changed")
        settings = summary["made_with"], summary["provenance"], "reused" in summary
        # Neighbours are mostly alike, and comparing is much cheaper than making a key.
        last, change = self._last
        if settings != last:
            key = repr(settings)
            if key not in self._answers:
                self._answers[key] = self._compare(summary)
            change = self._answers[key]
            self._last = settings, change
        if "unshown" in summary and not (change and change.token):
            return self._unless_kept(summary["unshown"], token("d", summary["unshown"]))
        return change

    def _unless_kept(self, text: str, name: str) -> Change:
        why = Why.KEPT if self._keeps_all or name in self._kept else Why.SETTINGS
        return Change(why, text, name)

    def differs_from_baseline(self, summary: Summary) -> bool:
        """Say whether the settings have changed since the campaign's first run."""
        return bool(self._baseline and self.change(summary | {"made_with": [self._baseline]}))

    def _compare(self, summary: Summary) -> Change | None:
        # A product has several records if its events were made with different settings.
        records = summary["made_with"]
        filled_in = (upgrade.filled_in(old, self._baseline, self._request) for old in records)
        changes = [self._changes(settings, summary) for settings in filled_in]
        if changes and all(changes):
            text = "; ".join(dict.fromkeys(changes[-1].values()))
            return self._unless_kept(text, _name_of_change(records, changes))
        # The user asked for any mixture of settings or versions, by a retry or with `mix`.
        if any(changes) or len(distinct(map(self.stage.comparable, summary["provenance"]))) > 1:
            return Change(Why.KEPT, "some of its events were made with other settings")
        # An older release let these changes pass, so they stop no run now.
        for settings in filter(upgrade.lacks_named_files, records):
            if passed := self._uses.changes(settings):
                return Change(Why.KEPT, "; ".join(passed.values()))
        if self.provenance and summary["provenance"]:
            texts = differences(self.stage, summary["provenance"][0], self.provenance)
            # Of a campaign's own files, the user was asked when the tool changed.
            if texts and "reused" in summary:
                return self._unless_kept("; ".join(texts), token("d", repr(texts)))
            if texts:
                is_stale = self._redo_begun and not self._keeps_all
                return Change(Why.SETTINGS if is_stale else Why.KEPT, "; ".join(texts))
        return None

    def _changes(self, then: MadeWith, summary: Summary) -> dict[str, str]:
        """Return each change in words, under today's digest of what has changed."""
        changes, base = {}, self.stage.base
        if then["request"] not in (self._request, self._verbatim_request):
            changes[self._request] = self._describe_request(summary)
        # A file that cannot be seen from here is compared when the tool starts.
        for name, digest in then["includes"].items():
            path = base / name
            if path.is_file() and (now := self.stage.digest_of(path)) != digest:
                changes[now] = f"the included config {name} has been edited"
        for name, digest in then["weights"].items():
            path = base / name
            if stamp(path) and (now := _sha256(path)) != digest:
                changes[now] = f"the weights {name} have changed"
        # The finer record of a config adds something only where the coarser one sees no change.
        if changes:
            then = then | {"configs": {}}
        return changes | self._uses.changes(then)

    def _describe_request(self, summary: Summary) -> str:
        block, then, now = self.stage.block, summary["tool"], self.stage.settings.recorded()
        changes = [
            f"{block}.{key} went from {then[key]!r} to {now[key]!r}"
            for key in dict.fromkeys([*self.stage.deciding_keys, "config", "container"])
            if key in then and then[key] != now[key]
        ]
        return "; ".join(changes) or f"{now['config']} has been edited"


def _name_of_change(records: list[MadeWith], changes: list[dict[str, str]]) -> str:
    """Ledgers store this name, so it must go on covering just these fields."""
    before = [
        {"request": old["request"], "includes": old["includes"], "weights": old["weights"]}
        for old in records
    ]
    return token("d", json.dumps([before, [list(digests) for digests in changes]]))


@until_changed
def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def differences(stage: Stage, old: Provenance, new: Provenance) -> list[str]:
    """Say in words how two reports of a tool differ. Weights may move without being a change."""
    old, new = stage.comparable(old), stage.comparable(new)
    changes = [
        f"{name} {old['versions'].get(name)} became {new['versions'].get(name)}"
        for name in sorted(old["versions"].keys() | new["versions"].keys())
        if old["versions"].get(name) != new["versions"].get(name)
    ]
    is_exact = exact_config(old) and exact_config(new)
    hash_differs = not is_exact and old["config_hash"] != new["config_hash"]
    if hash_differs and old["config_hash"] != upgrade.verbatim_config_hash(stage):
        changes.append("the resolved config changed")
    if sorted(old["weights"].values()) != sorted(new["weights"].values()):
        changes.append("the weights changed")
    # These are finer, and an older release recorded none.
    then, now = old.get("uses", {}), new.get("uses", {})
    return changes or [
        f"{name} changed" for name in then if name in now and now[name] != then[name]
    ]


def seen_from(summary: Summary, state: Path | str, base: Path) -> Summary:
    """Return a single file's summary with the paths of its settings as they are from `base`.

    They are recorded from the folder that the command ran in, and it may be repeated from another.
    """
    old_base = base_today(summary, state)

    def path_now(path: str) -> str:
        is_hidden = path.startswith("$")
        return path if is_hidden else within(os.path.join(old_base, path), str(base))

    records: list[Any] = [dict(settings) for settings in summary["made_with"]]
    for settings in records:
        for key in settings.keys() & _BY_PATH:
            settings[key] = {path_now(path): digest for path, digest in settings[key].items()}
    return summary | {"made_with": cast(list[MadeWith], records)}


class DriftLedger(TypedDict):
    """What a campaign's files are being made with, and the changes that `keep` has passed."""

    format: int
    provenance: Provenance | None
    kept: NotRequired[list[str]]
    # Whether a redo is in progress. Files that differ from `provenance` are stale until it ends.
    redo: NotRequired[bool]


def _ledger_path(stage: Stage) -> Path:
    return stage.root / f"provenance-{stage.name}.json"


def read_ledger(stage: Stage) -> DriftLedger | None:
    """Return the stage's ledger. Without one the user is only asked again."""
    return stored.load_cache(_ledger_path(stage), DriftLedger)


def write_ledger(
    stage: Stage, provenance: Provenance | None, kept: set[str] | None = None, redo: bool = False
) -> None:
    """Set what files must be like from now on, and add to the changes that are kept."""
    old = read_ledger(stage)
    tokens = set(old.get("kept", []) if old else []).union(kept or ())
    new = DriftLedger(format=stored.FORMAT, provenance=provenance, kept=sorted(tokens), redo=redo)
    if new != old:
        stored.save(_ledger_path(stage), new)


def _campaign_provenance(stage: Stage) -> Provenance | None:
    ledger = read_ledger(stage)
    return ledger["provenance"] if ledger else None


def refuse_changed_tool(stage: Stage, now: Provenance, on_change: OnChange) -> None:
    """Refuse to make a file unlike the campaign's earlier ones, unless the user has agreed."""
    before = _campaign_provenance(stage)
    changes = differences(stage, before, now) if before else []
    if changes and on_change == "stop":
        raise SetupError(
            f"since this campaign's earlier files were made, {'; '.join(changes)}.",
            remedy="Undo that, or run with `--config on_change=keep` to leave those files, or "
            "`redo` to make them again.",
        )
    if changes:
        write_ledger(stage, now, redo=on_change == "redo")


def note_published(stage: Stage, provenance: Provenance) -> None:
    """The first published file sets what the others must be like. A failed one sets nothing."""
    if _campaign_provenance(stage) is None:
        write_ledger(stage, provenance)


class _Baseline(TypedDict):
    """The settings of a stage at the campaign's first run."""

    format: int
    settings: MadeWith


def _baseline_path(stage: Stage) -> Path:
    return stage.base / ".spineboard" / f"baseline-{stage.name}.json"


def _read_baseline(stage: Stage) -> MadeWith | None:
    baseline = stored.load_cache(_baseline_path(stage), _Baseline)
    return baseline["settings"] if baseline else None


def usual_settings(stage: Stage) -> MadeWith:
    """Return the baseline, or today's settings if there is none. This writes nothing."""
    return _read_baseline(stage) or settings_now(stage, quiet=True)


def baseline_time(stage: Stage) -> float:
    """Return when a stage's baseline was taken, by the file system's clock."""
    return _baseline_path(stage).stat().st_mtime


def note_baseline(stage: Stage) -> None:
    """Take today's settings for the baseline, unless there is one."""
    if _read_baseline(stage) is None:
        stored.save(_baseline_path(stage), {"settings": settings_now(stage)})
