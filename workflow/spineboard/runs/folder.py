"""The folder of one run, which is one start of Snakemake. No later run needs what it holds."""

import contextlib
import hashlib
import itertools
import secrets
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from typing_extensions import TypedDict

from spineboard import config
from spineboard.campaign.file_set import FileSet
from spineboard.campaign.inputs import InputFile
from spineboard.campaign.layout import CampaignLayout
from spineboard.campaign.standalone import StandaloneState
from spineboard.config import FILE_NAME, OnChange
from spineboard.core import durable, stored
from spineboard.core.errors import SetupError
from spineboard.core.records import Record
from spineboard.runs import record
from spineboard.runs.scratch_copy import ScratchCopy

# Relative, so that no text of the user's is in a path that Snakemake reads as a pattern.
ROOT = Path(".snakemake/spineboard")
KEPT_DAYS = 30
# The jobs that run beside the controller, each of which has a list of files.
ADOPT, CLOSE, CONFIRM = "adopt", "close", "confirm"
# The list of the files that get no job, and fail the run.
HELD = "held"
# The notes that name the nodes to keep jobs off.
BAD_NODES = "bad-nodes"

# The id and the time of each conviction that a retry is for.
Convictions = list[tuple[str, float]]
# The most files of each stage's jobs, or None where packs are fitted to the wall time.
FilesPerJob = dict[str, int | None]
_Stored = TypeVar("_Stored")


class Ticket(NamedTuple):
    """The place of one file, at one stage, in the run's packs."""

    pack: str
    number: int


class PackedFile(NamedTuple):
    """A file of a pack. It can start once the tickets in `after` are done."""

    file: InputFile
    # The bytes of the campaign's input.
    size: int = 0
    # Whether an earlier run gave up on it.
    failed_before: bool = False
    after: Sequence[Ticket] = ()


@dataclass(frozen=True)
class Pack:
    """The files that one job of Snakemake's takes through one stage, in the order to take them."""

    name: str
    stage: str
    files: list[PackedFile]
    # Whether the stage's jobs take each other's files.
    shared: bool = False
    # A held file that is tried first, and without which these are not to be tried.
    follows: Ticket | None = None


class _Settings(TypedDict):
    format: int
    files: Record
    on_change: OnChange
    retry: Convictions | None
    retries: int
    retry_failed: bool
    pilot: FilesPerJob | None


class _StoredPack(TypedDict):
    format: int
    pack: Pack


class _StoredList(TypedDict):
    format: int
    files: list[InputFile]


def note_name(text: str) -> str:
    """Return a short file name that stands for any text."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def pack_name(stage: str, number: str) -> str:
    """Return the name of a pack, and so of its receipt and its log."""
    return f"{stage}-{number}"


def stage_of_pack(pack: str) -> str:
    """Return the stage in a pack's name."""
    return pack.rpartition("-")[0]


def receipt_line(stage: str, name: str) -> str:
    """Return the line by which a receipt says that a file has finished a stage."""
    return f"{stage}-{note_name(name)}"


def _to_json(files: FileSet) -> Record:
    if isinstance(files, ScratchCopy):
        return {"scratch": str(files.scratch), "original": _to_json(files.original)}
    if isinstance(files, StandaloneState):
        return {"folder": str(files.folder), "changes": files.changes}
    assert isinstance(files, CampaignLayout)
    values = files.config.model_dump(mode="json", exclude_unset=True)
    return {"folder": str(files.folder), "config": values}


def _from_json(values: Record) -> FileSet:
    if "scratch" in values:
        return ScratchCopy(_from_json(values["original"]), Path(values["scratch"]))
    if "config" in values:
        return CampaignLayout(config.parse(values["config"], Path(values["folder"], FILE_NAME)))
    return StandaloneState(Path(values["folder"])).changed(values["changes"])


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

    def _write(self, name: str, **values: object) -> None:
        # A run may have a pack for each file, so new files are not synced. But a job may be
        # reading one that is written again.
        path = self.folder / f"{name}.json"
        stored.save(path, values, synced=path.exists())

    def _read(self, name: str, model: type[_Stored]) -> _Stored:
        path = self.folder / f"{name}.json"
        values = stored.load_cache(path, model)
        if values is None:
            raise SetupError(f"{path} is missing or of another version. Start snakemake again.")
        return values

    def begin(
        self,
        files: FileSet,
        on_change: OnChange,
        *,
        retry: Convictions | None = None,
        retries: int = 0,
        retry_failed: bool = False,
        pilot: FilesPerJob | None = None,
    ) -> None:
        """Fix the settings of the run, and delete the folders of runs that ended long ago."""
        for old in self.folder.parent.glob("*"):
            if _is_long_unused(old) and not record.has_controller(files, old.name):
                shutil.rmtree(old, ignore_errors=True)
            # Releases up to 1.1.0 left it open to all.
            with contextlib.suppress(OSError):
                (old / "run.json").chmod(0o600)
        # It will hold the whole config, secrets too, and writing it keeps these permissions.
        durable.write_text(self.folder / "run.json", "", private=True)
        self._write(
            "run",
            files=_to_json(files),
            on_change=on_change,
            retry=retry,
            retries=retries,
            retry_failed=retry_failed,
            pilot=pilot,
        )

    @cached_property
    def _settings(self) -> _Settings:
        return self._read("run", _Settings)

    @cached_property
    def file_set(self) -> FileSet:
        """The files and their settings, as they were when the run began."""
        return _from_json(self._settings["files"])

    @property
    def campaign(self) -> CampaignLayout:
        """The file set of any run but a retry."""
        assert isinstance(self.file_set, CampaignLayout)
        return self.file_set

    @property
    def on_change(self) -> OnChange:
        """What to do with work made under other settings."""
        return self._settings["on_change"]

    @property
    def retry(self) -> set[tuple[str, float]] | None:
        """The convictions to try again, or None if this run is no `quarantine retry`."""
        convictions = self._settings["retry"]
        return None if convictions is None else set(convictions)

    @property
    def retry_failed(self) -> bool:
        """Whether the user has asked to try held files again."""
        return self._settings["retry_failed"]

    @property
    def pilot(self) -> FilesPerJob | None:
        """If the run is for only some of the files, what jobs a run for the rest would have."""
        return self._settings["pilot"]

    @property
    def retries(self) -> int:
        """How often a scheduler is given a failed job again."""
        return self._settings["retries"]

    def write_pack(self, pack: Pack) -> None:
        """Fix the files of a job."""
        self._write(f"packs/{pack.name}", pack=vars(pack))

    def pack(self, name: str) -> Pack:
        """Return the files of a job."""
        return self._read(f"packs/{name}", _StoredPack)["pack"]

    def pack_names(self, stage: str = "*") -> list[str]:
        """Return the names of the run's packs, or of one stage's."""
        return sorted(path.stem for path in self.folder.glob(f"packs/{stage}-*.json"))

    def write_list(self, name: str, files: Iterable[InputFile]) -> None:
        """Fix the files of a job that runs beside the controller."""
        self._write(f"lists/{name}", files=list(files))

    def read_list(self, name: str) -> list[InputFile]:
        """Return the files of such a job."""
        return self._read(f"lists/{name}", _StoredList)["files"]

    def receipt(self, job: str) -> str:
        """Return a job's one output, which lists the files that it has finished."""
        return f"{self.folder}/receipts/{job}"

    def has_receipt(self, job: str) -> bool:
        """Say whether a job has ended well."""
        return Path(self.receipt(job)).exists()

    def write_receipt(self, job: str, lines: Iterable[str] = ()) -> None:
        """Tell Snakemake that a job need not run again."""
        durable.write_text(Path(self.receipt(job)), "".join(f"{line}\n" for line in lines))

    def log(self, job: str) -> str:
        """Return the log of a job's latest submission."""
        return f"{self.folder}/logs/{job}.log"

    def submissions(self, job: str) -> int:
        """Return how often a job has begun. It is counted only where jobs can be repeated."""
        return max(1, len(self.notes(f"submissions/{job}")))

    def count_submission(self, job: str) -> None:
        """Note that a job has begun."""
        if self.retries:
            self.note(f"submissions/{job}", secrets.token_hex(4))

    def note(self, kind: str, text: str) -> None:
        """Leave a note for the other jobs. Each is a file, so that writers cannot collide."""
        durable.write_text(self.folder / kind / note_name(text), text)

    def notes(self, kind: str) -> set[str]:
        """Return every note of a kind."""
        paths = (self.folder / kind).glob("[!.]*")
        return {path.read_text(encoding="utf-8", errors="surrogateescape") for path in paths}
