"""What a campaign learns from one file, so that the others need not: bugs, remedies and times.

All of it is kept in the state root, and is forgotten when the stage's settings change.
"""

import json
from collections.abc import Iterable
from dataclasses import astuple
from functools import cached_property
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.core.fingerprint import token
from spineboard.core.records import AttemptSummary, Provenance, Used
from spineboard.node.health import NodeHealth
from spineboard.policy.batch_size import BatchSize
from spineboard.process.watchdog import BatchTimes
from spineboard.stage.base import Stage
from spineboard.supervisor.escort_store import settings_token


class _Bug(TypedDict):
    signature: str
    # Whether a second GPU or node agreed.
    confirmed: bool


class _Witness(TypedDict):
    differences: list[str]


class SharedVerdicts:
    """The convicted bugs, and whether results depend on loader workers, under today's settings.

    Each is a small file of its own, so that jobs can add theirs at the same time. Any
    change of the tool, its config, its weights or its environment leaves them all behind.
    """

    def __init__(self, stage: Stage, provenance: Provenance, used: Used) -> None:
        self._stage, self._provenance, self._used = stage, provenance, used
        self._bugs: dict[str, bool] = {}
        self._differences: tuple[str, ...] | None = None

    @cached_property
    def _folder(self) -> Path:
        made_by = [settings_token(self._provenance), self._provenance.get("uses"), self._used]
        settings = json.dumps([NodeHealth(self._stage).set_up, *made_by], sort_keys=True)
        return self._stage.root / f"findings-{self._stage.name}" / token("f", settings)

    def known_bugs(self, signatures: Iterable[str], can_confirm: bool) -> frozenset[str]:
        """Return those that are convicted, and are confirmed too if they could be now."""
        enough = (True,) if can_confirm else (True, False)
        return frozenset(bug for bug in signatures if self._confirmed(bug) in enough)

    def _confirmed(self, signature: str) -> bool | None:
        """Say whether a second opinion confirmed a bug, or return None if it is not convicted."""
        if not self._bugs.get(signature) and (bug := self._bug(signature).load()):
            self._bugs[signature] = bug["confirmed"]
        return self._bugs.get(signature)

    def add_bug(self, signature: str, confirmed: bool) -> None:
        """Note a conviction."""
        known = self._confirmed(signature)
        if known is None or (confirmed and not known):
            self._bugs[signature] = confirmed
            self._bug(signature).save({"signature": signature, "confirmed": confirmed})

    @property
    def differences(self) -> tuple[str, ...] | None:
        """The fields that depend on loader workers, or None if no witness has run."""
        if self._differences is None:
            witness = self._witness(matter=True).load() or self._witness(matter=False).load()
            self._differences = tuple(witness["differences"]) if witness else None
        return self._differences

    def add_witness(self, differences: list[str]) -> None:
        """Note what a witness showed. Two names keep a difference from being written over."""
        self._differences = tuple(differences) or self.differences or ()
        self._witness(matter=bool(differences)).save({"differences": differences})

    def _bug(self, signature: str) -> stored.Cache[_Bug]:
        return stored.Cache(self._folder / f"{token('b', signature)}.json", _Bug)

    def _witness(self, matter: bool) -> stored.Cache[_Witness]:
        name = "workers-matter.json" if matter else "workers-harmless.json"
        return stored.Cache(self._folder / name, _Witness)


class Remedy(TypedDict):
    """How a file had to be run, unlike its config."""

    no_workers: bool
    batch_size: int | None


class _Remedies(TypedDict):
    # Of the last two files.
    needs: list[Remedy]


class RemedyCache:
    """The remedies that two files in a row needed, which the rest get from their start."""

    def __init__(self, stage: Stage) -> None:
        self.path = stage.root / f"remedies-{stage.name}.json"
        self._cache = stored.Cache(self.path, _Remedies, request=stage.request())

    def _needs(self) -> list[Remedy]:
        saved = self._cache.load()
        return saved["needs"] if saved else []

    def recall(self) -> Remedy:
        """Return the remedy to start a file with."""
        needs = self._needs()
        if len(needs) < 2:
            return Remedy(no_workers=False, batch_size=None)
        sizes = [need["batch_size"] or 0 for need in needs]
        return Remedy(
            no_workers=all(need["no_workers"] for need in needs),
            batch_size=max(sizes) if all(sizes) else None,
        )

    def learn(self, sizing: BatchSize, attempts: list[AttemptSummary]) -> None:
        """Note what a finished file needed."""
        largest, before = max(sizing.size, sizing.largest_pass), self._needs()
        need = Remedy(
            no_workers=sizing.workers_barred and not sizing.workers_passed,
            batch_size=largest if largest < sizing.full_size else None,
        )
        last = before[-1] if before else Remedy(no_workers=False, batch_size=None)
        # CUDA in a forked worker is a fault of the set-up, so one file shows it.
        if any(a["failure"] and a["failure"]["kind"] == "worker_cuda_init" for a in attempts):
            last = last | {"no_workers": True}
        if [last, need] != before and (before or any(need.values())):
            self._cache.save({"needs": [last, need]})


class _Timings(TypedDict):
    times: BatchTimes


class BatchTimeCache:
    """The slowest batches of the campaign, which set the limit for a stall."""

    # Smaller gains are not worth a write.
    _GROWTH = 1.25

    def __init__(self, stage: Stage) -> None:
        path = stage.root / f"times-{stage.name}.json"
        self._cache = stored.Cache(path, _Timings, request=stage.request())

    def recall(self) -> BatchTimes:
        """Return what is known so far."""
        saved = self._cache.load()
        return saved["times"] if saved else BatchTimes()

    def learn(self, times: BatchTimes) -> None:
        """Add what an attempt has seen."""
        known = self.recall()
        pairs = zip(astuple(times), astuple(known), strict=True)
        if times.largest > known.largest or any(new > self._GROWTH * old for new, old in pairs):
            self._cache.save({"times": known | times})
