"""How each GPU of a job has fared in this run, and which of them are still used.

Where a campaign's set-up has worked and where it has failed, to tell it from a bad node.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.core.fingerprint import token
from spineboard.core.host import node_name
from spineboard.stage.base import Stage

# Batches that passed, and crashes that did not repeat.
Counts = tuple[int, int]


class _GpuNote(TypedDict):
    format: int
    node: str
    gpu: str | None
    counts: Counts
    retired: bool


def _total(counts: Iterable[Counts]) -> Counts:
    passes, crashes = zip((0, 0), *counts, strict=True)
    return sum(passes), sum(crashes)


def _names_on_the_node(visible: Sequence[str]) -> dict[str | None, str | None]:
    """Slurm numbers each job's GPUs from 0, and tells the node's own numbers apart from that."""
    given = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    if given and len(own := given.split(",")) == len(visible):
        return dict(zip(sorted(visible, key=lambda gpu: (len(gpu), gpu)), own, strict=True))
    return {gpu: gpu for gpu in visible} or {None: None}


def retired(folder: Path) -> list[tuple[str, str | None]]:
    """Return the node and the name of each GPU that a run's stages have retired."""
    notes = (stored.load_cache(path, _GpuNote) for path in sorted(folder.glob("*/[!.]*.json")))
    return [(note["node"], note["gpu"]) for note in notes if note and note["retired"]]


class GpuHealth:
    """A stage with no GPU counts for its host, as GPU None. Any thread may count and read."""

    def __init__(self, visible: Sequence[str] = (), folder: Path | None = None) -> None:
        """The run's jobs leave each other notes in `folder`."""
        self.visible, self._folder = visible, folder
        self._names = _names_on_the_node(visible)
        notes = {gpu: note for gpu in self._names if (note := self._read(gpu))}
        self._earlier = {gpu: note["counts"] for gpu, note in notes.items()}
        self._files: dict[str | None, dict[str, Counts]] = {}
        self.retired = {gpu for gpu in visible if gpu in notes and notes[gpu]["retired"]}
        if not self.in_use:
            # With no other at hand, a bad GPU is a bad node, which the job must find for itself.
            self.retired = set()

    @property
    def in_use(self) -> list[str]:
        """The GPUs that are not retired."""
        return [gpu for gpu in self.visible if gpu not in self.retired]

    def others(self, gpu: str | None) -> list[str]:
        """Return the GPUs in use beside this one."""
        return [other for other in self.in_use if other != gpu]

    def count(self, gpu: str | None, name: str, counts: Counts) -> None:
        """Replace what one file has seen of a GPU."""
        self._files.setdefault(gpu, {})[name] = counts

    def record(self, gpu: str | None, without: str | None = None) -> Counts:
        """Return a GPU's counts, less those of one file."""
        files = self._files.get(gpu, {}).copy()
        counts = [counts for name, counts in files.items() if name != without]
        return _total([self._earlier.get(gpu, (0, 0)), *counts])

    def rivals(self, gpu: str | None) -> Counts:
        """Return the counts of the other GPUs in use, together."""
        return _total(map(self.record, self.others(gpu)))

    def _path(self, gpu: str | None) -> Path | None:
        name = token("g", f"{node_name()} {self._names[gpu]}")
        return self._folder and self._folder / f"{name}.json"

    def _read(self, gpu: str | None) -> _GpuNote | None:
        path = self._path(gpu)
        return stored.load_cache(path, _GpuNote) if path else None

    def save(self, bad: Iterable[str]) -> None:
        """Add this job's counts to the notes, and retire these GPUs for the run. Call it once."""
        for gpu, files in self._files.items():
            self._add(gpu, _total(files.values()), retired=False)
        for gpu in bad:
            self._add(gpu, (0, 0), retired=True)

    def _add(self, gpu: str | None, counts: Counts, retired: bool) -> None:
        # What a lost note held is learnt again.
        with contextlib.suppress(OSError):
            if before := self._read(gpu):
                counts, retired = _total([counts, before["counts"]]), retired or before["retired"]
            if path := self._path(gpu):
                about = {"node": node_name(), "gpu": self._names[gpu]}
                stored.save(path, {**about, "counts": counts, "retired": retired})


# So many nodes that fail alike, with no good start since, are not all bad.
FEW_NODES = 3
# A good start is noted at most this often.
_REFRESH_SECONDS = 60.0
_STARTS_THE_TOOL = {"container", "workdir", "setup", "env"}


class _NodeNote(TypedDict):
    format: int
    node: str
    set_up: str
    # When a start last worked, or 0, and in which Slurm job.
    worked: float
    job: str | None
    # When a start last failed, or 0, and how. The first file that failed so since a good start.
    failed: float
    signature: str
    file: str


class NodeHealth:
    """One note for each node, which only that node writes. Other settings' notes do not count."""

    def __init__(self, stage: Stage) -> None:
        self._folder = stage.root / f"nodes-{stage.name}"
        self._path = self._folder / f"{token('n', node_name())}.json"
        settings = stage.settings.model_dump(mode="json", include=_STARTS_THE_TOOL)
        self.set_up = token("u", stage.request() + json.dumps(settings, sort_keys=True))

    def _own(self) -> _NodeNote:
        note = stored.load_cache(self._path, _NodeNote)
        if note and note["set_up"] == self.set_up:
            return note
        return _NodeNote(
            format=stored.FORMAT,
            node=node_name(),
            set_up=self.set_up,
            worked=0,
            job=None,
            failed=0,
            signature="",
            file="",
        )

    def _save(self, **facts: object) -> None:
        # A lost note costs less than the file would.
        with contextlib.suppress(OSError):
            stored.save(self._path, {**self._own(), **facts})

    def _others(self) -> list[_NodeNote]:
        paths = set(self._folder.glob("[!.]*.json")) - {self._path}
        notes = (stored.load_cache(path, _NodeNote) for path in paths)
        return [note for note in notes if note and note["set_up"] == self.set_up]

    @property
    def worked_here(self) -> bool:
        """Whether the tool has ever got going on this node."""
        return bool(self._own()["worked"])

    @property
    def worked_elsewhere(self) -> bool:
        """Whether the tool has ever got going on another node."""
        return any(note["worked"] for note in self._others())

    def worked(self) -> None:
        """Note that a new process has got through some work."""
        own, job = self._own(), os.environ.get("SLURM_JOB_ID")
        if own["worked"] < max(own["failed"], time.time() - _REFRESH_SECONDS) or own["job"] != job:
            self._save(worked=time.time(), job=job)

    def may_be_the_file(self, name: str) -> bool:
        """Say whether the tool has worked in this job, and since then fails only on this file."""
        own = self._own()
        in_this_job = own["worked"] > 0 and own["job"] == os.environ.get("SLURM_JOB_ID")
        return in_this_job and own["file"] == name

    def failed(self, name: str, signature: str) -> bool:
        """Note a failed start, and say whether the other nodes show that it is not this one's."""
        own, others = self._own(), self._others()
        again = own["failed"] > own["worked"] and own["signature"] == signature
        self._save(failed=time.time(), signature=signature, file=own["file"] if again else name)
        since = max(note["worked"] for note in [own, *others])
        alike = [n for n in others if n["signature"] == signature and n["failed"] > since]
        return len(alike) + 1 >= FEW_NODES or any(note["worked"] for note in alike)
