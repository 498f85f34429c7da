"""What one file's recovery has found out, so that the campaign's other files need not."""

import contextlib
import json
from functools import cached_property
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.core.fingerprint import token
from spineboard.core.records import Provenance, Used
from spineboard.node.health import NodeHealth
from spineboard.stage.base import Stage
from spineboard.supervisor.escort_store import settings_token


class _Bug(TypedDict):
    format: int
    signature: str
    # Whether a second GPU or node agreed.
    confirmed: bool


class _Witness(TypedDict):
    format: int
    differences: list[str]


class Findings:
    """The convicted bugs, and whether results depend on loader workers, under today's settings.

    Each finding is a small file of its own, so that jobs can add theirs at the same time. Any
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

    def confirmed(self, signature: str) -> bool | None:
        """Say whether a second place confirmed this bug, or return None if it is not convicted."""
        if not self._bugs.get(signature) and (bug := stored.load_cache(self._bug(signature), _Bug)):
            self._bugs[signature] = bug["confirmed"]
        return self._bugs.get(signature)

    def add_bug(self, signature: str, confirmed: bool) -> None:
        """Note a conviction."""
        known = self.confirmed(signature)
        if known is None or confirmed > known:
            self._bugs[signature] = confirmed
            self._save(self._bug(signature), {"signature": signature, "confirmed": confirmed})

    @property
    def differences(self) -> tuple[str, ...] | None:
        """The fields that depend on loader workers, or None if no witness has run."""
        if self._differences is None:
            for name in ("workers-matter", "workers-harmless"):
                if witness := stored.load_cache(self._folder / f"{name}.json", _Witness):
                    self._differences = tuple(witness["differences"])
                    break
        return self._differences

    def add_witness(self, differences: list[str]) -> None:
        """Note what a witness showed. Two names keep a difference from being written over."""
        self._differences = tuple(differences) or self.differences or ()
        name = "workers-matter" if differences else "workers-harmless"
        self._save(self._folder / f"{name}.json", {"differences": differences})

    def _bug(self, signature: str) -> Path:
        return self._folder / f"{token('b', signature)}.json"

    def _save(self, path: Path, values: dict[str, object]) -> None:
        # What is not kept is found out again.
        with contextlib.suppress(OSError):
            stored.save(path, values)
