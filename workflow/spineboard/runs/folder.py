"""One start of Snakemake: the manifests that its controller fixes, and the notes of its jobs.

A run's folder holds nothing that a later run needs.
"""

import contextlib
import hashlib
import itertools
import secrets
import shutil
import time
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, NotRequired, Self, TypeVar

from typing_extensions import TypedDict

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.layout import CampaignLayout, InputFile
from spineboard.config import OnChange
from spineboard.core import durable, stored
from spineboard.core.errors import SetupError
from spineboard.core.records import Record
from spineboard.runs import record, serialize

# Relative, so that no text of the user's is in a path that Snakemake reads as a pattern.
ROOT = Path(".snakemake/spineboard")
KEPT_DAYS = 30
# The manifests that are not a pack's.
ADOPT, CLOSE, HELD = "adopt", "close", "held"
BAD_NODES = "bad-nodes"
FIRST_FAILED = "the file that was tried first did not pass"

# The id and the time of each conviction that a retry is for.
Asked = list[tuple[str, float]]
_Stored = TypeVar("_Stored")


class _Settings(TypedDict):
    format: int
    subject: Record
    on_change: OnChange
    pack_sizes: dict[str, int]
    retry: Asked | None
    retries: NotRequired[int]
    retry_failed: NotRequired[bool]


class _Manifest(TypedDict):
    format: int
    files: list[tuple[str, str]]
    failed_before: list[str]
    pooled: NotRequired[bool]
    follows: NotRequired[tuple[str, str] | None]


class Manifest(NamedTuple):
    """The files of a job, and the names of those that failed in an earlier run."""

    files: list[InputFile]
    failed_before: Collection[str] = ()
    # Whether the job gets them, and perhaps others, from the run's pool.
    pooled: bool = False
    # The pack, and the line of its receipt, without which these files are not to be tried.
    follows: tuple[str, str] | None = None


def note_name(text: str) -> str:
    """Return a short file name that stands for any text."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def pack_name(stage: str, number: str) -> str:
    """Return the name of a pack's manifest, receipt and log."""
    return f"{stage}-{number}"


def receipt_line(stage: str, name: str) -> str:
    """Return the line by which a pack's receipt says that it finished a file."""
    return f"{stage}-{note_name(name)}"


def _is_long_unused(folder: Path) -> bool:
    """Look at all that it holds, since writing to a file does not change its folder's date."""
    since = time.time() - KEPT_DAYS * 86400
    try:
        paths = itertools.chain([folder], folder.rglob("*"))
        return all(path.lstat().st_mtime < since for path in paths)
    except OSError:
        return False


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

    def finished(self, pack: str) -> set[str] | None:
        """Return the lines of a pack's receipt, or None while it has none."""
        try:
            return set(Path(self.receipt(pack)).read_text().split())
        except OSError:
            return None

    def may_try(self, manifest: Manifest) -> bool:
        """Say whether the file that was to be tried before a pack's, if any, has passed."""
        if not manifest.follows:
            return True
        pack, line = manifest.follows
        return line in (self.finished(pack) or ())

    def log(self, name: str) -> str:
        """Return the log of a job's latest submission."""
        return f"{self.folder}/logs/{name}.log"

    def _write(self, name: str, **values: object) -> None:
        # A run may have a manifest for each file, and no later run needs them. But a job may be
        # reading one that is written again.
        path = self.folder / f"{name}.json"
        stored.save(path, values, synced=path.exists())

    def _read(self, name: str, model: type[_Stored]) -> _Stored:
        path = self.folder / f"{name}.json"
        if (values := stored.load_cache(path, model)) is None:
            raise SetupError(f"{path} is missing or of another version. Start snakemake again.")
        return values

    def begin(
        self,
        subject: FileSet,
        on_change: OnChange,
        pack_sizes: dict[str, int],
        retry: Asked | None = None,
        retries: int = 0,
        retry_failed: bool = False,
    ) -> None:
        """Fix the settings of the run, and delete the folders of runs that ended long ago."""
        for old in self.folder.parent.glob("*"):
            if _is_long_unused(old) and not record.is_steered(subject, old.name):
                shutil.rmtree(old, ignore_errors=True)
            # Releases up to 1.1.0 left it open to all.
            with contextlib.suppress(OSError):
                (old / "run.json").chmod(0o600)
        # It will hold the whole config, secrets too, and writing it keeps these permissions.
        durable.write_text(self.folder / "run.json", "", private=True)
        packed = serialize.pack(subject)
        choices = {"on_change": on_change, "retry": retry, "retries": retries}
        choices["retry_failed"] = retry_failed
        self._write("run", subject=packed, pack_sizes=pack_sizes, **choices)

    @cached_property
    def _settings(self) -> _Settings:
        return self._read("run", _Settings)

    @cached_property
    def subject(self) -> FileSet:
        """The files and their settings, as they were when the run began."""
        return serialize.unpack(self._settings["subject"])

    @property
    def campaign(self) -> CampaignLayout:
        """The subject of any run but a retry."""
        assert isinstance(self.subject, CampaignLayout)
        return self.subject

    @property
    def on_change(self) -> OnChange:
        """What to do with work made under other settings."""
        return self._settings["on_change"]

    @property
    def retry(self) -> set[tuple[str, float]] | None:
        """The convictions to try again, or None if this run is no retry."""
        return None if (asked := self._settings["retry"]) is None else set(asked)

    @property
    def retry_failed(self) -> bool:
        """Whether the user has asked to try held files again."""
        return self._settings.get("retry_failed", False)

    @property
    def retries(self) -> int:
        """How often a scheduler is given a failed job again."""
        return self._settings.get("retries", 0)

    def submissions(self, name: str) -> int:
        """Return how often a job has begun."""
        return len(self.notes(f"submissions/{name}"))

    def count_submission(self, name: str) -> int:
        """Note that a job has begun, and return how often it has."""
        number = self.submissions(name) + 1
        if self.retries:
            self.note(f"submissions/{name}", str(number))
        return number

    @property
    def pack_sizes(self) -> dict[str, int]:
        """Files per job, for each stage that runs in packs."""
        return dict(self._settings["pack_sizes"])

    def write_manifest(self, name: str, manifest: Manifest) -> None:
        """Fix the files of a job."""
        failed = [file.name for file in manifest.files if file.name in manifest.failed_before]
        values = {"files": manifest.files, "failed_before": failed, "pooled": manifest.pooled}
        self._write(f"manifests/{name}", **values, follows=manifest.follows)

    def manifest(self, name: str) -> Manifest:
        """Return the files of a job."""
        values = self._read(f"manifests/{name}", _Manifest)
        files = [InputFile(*file) for file in values["files"]]
        failed = set(values["failed_before"])
        return Manifest(files, failed, values.get("pooled", False), values.get("follows"))

    def manifest_names(self) -> list[str]:
        """Return the name of every manifest."""
        return sorted(path.stem for path in self.folder.glob("manifests/*.json"))

    def note(self, kind: str, text: str) -> None:
        """Tell the other jobs something. Each note is a file, so that writers cannot collide."""
        durable.write_text(self.folder / kind / note_name(text), text)

    def notes(self, kind: str) -> set[str]:
        """Return every note of a kind."""
        paths: Iterable[Path] = (self.folder / kind).glob("[!.]*")
        return {path.read_text(encoding="utf-8", errors="surrogateescape") for path in paths}
