"""What a campaign remembers from file to file. Writers may race, and the last one wins."""

import json
from pathlib import Path
from typing import Any

from spineboard.config import OnChange
from spineboard.core import durable
from spineboard.core.errors import SetupError
from spineboard.core.records import AttemptSummary, Provenance
from spineboard.policy import History
from spineboard.supervisor.resume import differences

FORMAT = 1


def _read(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        return {}
    return values if isinstance(values, dict) and values.get("format") == FORMAT else {}


def _write(path: Path, values: dict[str, Any]) -> None:
    durable.write_text(path, json.dumps({"format": FORMAT, **values}, indent=1) + "\n")


class Remedies:
    """A remedy that two files in a row needed is given to the rest from the start.

    It is forgotten when the config or the command changes.
    """

    def __init__(self, root: Path, stage: str, request: str) -> None:
        self.path, self._request = root / f"remedies-{stage}.json", request

    def _needs(self) -> list[dict[str, Any]]:
        values = _read(self.path)
        return list(values["needs"]) if values.get("request") == self._request else []

    def recall(self) -> dict[str, Any]:
        """Return the remedies to start a file with."""
        needs = self._needs()
        remedies: dict[str, Any] = {}
        if len(needs) == 2 and all(need["no_workers"] for need in needs):
            remedies["no_workers"] = True
        if len(needs) == 2 and all(need["batch_size"] for need in needs):
            remedies["batch_size"] = max(need["batch_size"] for need in needs)
        return remedies

    def learn(self, history: History, attempts: list[AttemptSummary]) -> None:
        """Note what a finished file needed."""
        pace, before = history.pace, self._needs()
        too_large = pace.size < pace.full_size and pace.largest_pass < pace.full_size
        need = {
            "no_workers": pace.workers_barred and not pace.workers_passed,
            "batch_size": max(pace.size, pace.largest_pass) if too_large else None,
        }
        # CUDA in a forked worker is a fault of the set-up, so one file shows it.
        certain = any(a["failure"] and a["failure"]["kind"] == "worker_cuda_init" for a in attempts)
        last = before[-1] if before else {"no_workers": False, "batch_size": None}
        needs = [last | {"no_workers": True} if certain else last, need]
        if needs != before and (before or any(need.values())):
            _write(self.path, {"request": self._request, "needs": needs})


def campaign_provenance(root: Path, stage: str) -> Provenance | None:
    """Return what the campaign's files are being made with."""
    provenance: Provenance | None = _read(root / f"provenance-{stage}.json").get("provenance")
    return provenance


def keep_campaign_alike(root: Path, stage: str, now: Provenance, on_change: OnChange) -> None:
    """Refuse to make a file unlike the campaign's earlier ones, unless the user has agreed."""
    before = campaign_provenance(root, stage)
    changes = differences(before, now) if before else []
    if changes and on_change == "stop":
        raise SetupError(
            f"since this campaign's earlier files were made, {'; '.join(changes)}. Undo that, or "
            "set `on_change: keep` in the config to leave those files and go on with the new "
            "settings, or use a new `output_dir` to make them all again."
        )
    if changes:
        _write(root / f"provenance-{stage}.json", {"provenance": now})


def note_published(root: Path, stage: str, provenance: Provenance) -> None:
    """The first published file sets what the others must be like. A failed one sets nothing."""
    if campaign_provenance(root, stage) is None:
        _write(root / f"provenance-{stage}.json", {"provenance": provenance})
