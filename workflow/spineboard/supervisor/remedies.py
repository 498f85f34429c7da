"""What a campaign remembers from file to file: its remedies and its batch times."""

import contextlib
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.core.records import AttemptSummary
from spineboard.policy import History
from spineboard.process.watchdog import BatchTimes


class _Need(TypedDict):
    no_workers: bool
    batch_size: int | None


class _Remedies(TypedDict):
    format: int
    request: str
    needs: list[_Need]


class _Timings(TypedDict):
    format: int
    request: str
    times: BatchTimes


class Remedies:
    """A remedy that two files in a row needed is given to the rest from the start.

    It is forgotten when the config or the command changes.
    """

    def __init__(self, root: Path, stage: str, request: str) -> None:
        self.path, self._request = root / f"remedies-{stage}.json", request

    def _needs(self) -> list[_Need]:
        values = stored.load_cache(self.path, _Remedies)
        return values["needs"] if values and values["request"] == self._request else []

    def recall(self) -> dict[str, Any]:
        """Return the remedies to start a file with."""
        needs = self._needs()
        remedies: dict[str, Any] = {}
        if len(needs) == 2 and all(need["no_workers"] for need in needs):
            remedies["no_workers"] = True
        if len(needs) == 2 and all(need["batch_size"] for need in needs):
            remedies["batch_size"] = max(need["batch_size"] or 0 for need in needs)
        return remedies

    def learn(self, history: History, attempts: list[AttemptSummary]) -> None:
        """Note what a finished file needed."""
        pace, before = history.pace, self._needs()
        too_large = pace.size < pace.full_size and pace.largest_pass < pace.full_size
        need: _Need = {
            "no_workers": pace.workers_barred and not pace.workers_passed,
            "batch_size": max(pace.size, pace.largest_pass) if too_large else None,
        }
        # CUDA in a forked worker is a fault of the set-up, so one file shows it.
        certain = any(a["failure"] and a["failure"]["kind"] == "worker_cuda_init" for a in attempts)
        last = before[-1] if before else _Need(no_workers=False, batch_size=None)
        needs = [last | {"no_workers": True} if certain else last, need]
        if needs != before and (before or any(need.values())):
            stored.save(self.path, {"request": self._request, "needs": needs})


class Timings:
    """The slowest batches of the campaign. They are forgotten as the remedies are."""

    # Smaller gains are not worth a write.
    _GROWTH = 1.25

    def __init__(self, root: Path, stage: str, request: str) -> None:
        self.path, self._request = root / f"times-{stage}.json", request

    def recall(self) -> BatchTimes:
        """Return what is known so far."""
        values = stored.load_cache(self.path, _Timings)
        return values["times"] if values and values["request"] == self._request else BatchTimes()

    def learn(self, times: BatchTimes) -> None:
        """Add what an attempt has seen."""
        known = self.recall()
        pairs = zip(astuple(times), astuple(known), strict=True)
        if times.largest > known.largest or any(new > self._GROWTH * old for new, old in pairs):
            # A lost figure costs less than the file would.
            with contextlib.suppress(OSError):
                stored.save(self.path, {"request": self._request, "times": asdict(known | times)})
