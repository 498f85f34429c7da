"""One start of Snakemake: the manifests that its controller fixes, and the notes of its jobs.

A run's folder holds nothing that a later run needs.
"""

import hashlib
import json
import secrets
import shutil
import time
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from spineboard import config
from spineboard.campaign.layout import Campaign, File
from spineboard.config import OnChange
from spineboard.core import durable
from spineboard.core.errors import SetupError

FORMAT = 1
# Relative, so that no text of the user's is in a path that Snakemake reads as a pattern.
ROOT = Path(".snakemake/spineboard")
KEPT_DAYS = 30
# The manifests that are not a pack's.
ADOPT, CLOSE, HELD = "adopt", "close", "held"


class Manifest(NamedTuple):
    """The files of a job, and the names of those that failed in an earlier run."""

    files: list[File]
    failed_before: Collection[str] = ()


def note_name(text: str) -> str:
    """Return a short file name that stands for any text."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def pack_name(stage: str, number: str) -> str:
    """Return the name of a pack's manifest, receipt and log."""
    return f"{stage}-{number}"


def receipt_line(stage: str, name: str) -> str:
    """Return the line by which a pack's receipt says that it finished a file."""
    return f"{stage}-{note_name(name)}"


class Run:
    """A run's folder. Jobs take the config from here, so an edit does not reach them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def new(cls) -> Self:
        """Name a run, without writing anything."""
        return cls(ROOT / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")

    def receipt(self, name: str) -> str:
        """Return the file that a job leaves when it need not run again."""
        return f"{self.folder}/receipts/{name}"

    def log(self, name: str) -> str:
        """Return the log of a job's latest submission."""
        return f"{self.folder}/logs/{name}.log"

    def _write(self, name: str, **values: Any) -> None:
        # Not synced: a run may have a manifest for each file, and no later run needs them.
        path = self.folder / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"format": FORMAT, **values}))

    def _read(self, name: str) -> dict[str, Any]:
        path = self.folder / f"{name}.json"
        try:
            values: dict[str, Any] = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            values = {}
        if values.get("format") != FORMAT:
            raise SetupError(f"{path} is missing or of another version. Start snakemake again.")
        return values

    def begin(self, campaign: Campaign, on_change: OnChange, pack_sizes: dict[str, int]) -> None:
        """Fix the settings of the run, and delete the folders of runs that ended long ago."""
        for old in self.folder.parent.glob("*"):
            if time.time() - old.stat().st_mtime > KEPT_DAYS * 86400:
                shutil.rmtree(old, ignore_errors=True)
        self._write(
            "run",
            config=campaign.config.model_dump(mode="json", exclude_unset=True),
            folder=str(campaign.config.folder),
            on_change=on_change,
            pack_sizes=pack_sizes,
        )

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return self._read("run")

    @cached_property
    def campaign(self) -> Campaign:
        """The campaign as it was when the run began."""
        path = Path(self._settings["folder"], "config.yaml")
        return Campaign(config.parse(self._settings["config"], path))

    @property
    def on_change(self) -> OnChange:
        """What to do with work made under other settings."""
        on_change: OnChange = self._settings["on_change"]
        return on_change

    @property
    def pack_sizes(self) -> dict[str, int]:
        """Files per job, for each stage that runs in packs."""
        return dict(self._settings["pack_sizes"])

    def write_manifest(self, name: str, manifest: Manifest) -> None:
        """Fix the files of a job."""
        failed = [file.name for file in manifest.files if file.name in manifest.failed_before]
        self._write(f"manifests/{name}", files=manifest.files, failed_before=failed)

    def manifest(self, name: str) -> Manifest:
        """Return the files of a job."""
        values = self._read(f"manifests/{name}")
        return Manifest([File(*file) for file in values["files"]], set(values["failed_before"]))

    def note(self, kind: str, text: str) -> None:
        """Tell the other jobs something. Each note is a file, so that writers cannot collide."""
        durable.write_text(self.folder / kind / note_name(text), text)

    def notes(self, kind: str) -> set[str]:
        """Return every note of a kind."""
        paths: Iterable[Path] = (self.folder / kind).glob("[!.]*")
        return {path.read_text(encoding="utf-8", errors="surrogateescape") for path in paths}
