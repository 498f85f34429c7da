"""Where a campaign's set-up has worked and where it has failed, to tell it from a bad node."""

import contextlib
import json
import os
import time

from typing_extensions import TypedDict

from spineboard.core.fingerprint import token
from spineboard.core.node import node_name
from spineboard.stage.base import Stage
from spineboard.store import stored

# So many nodes that fail alike, with no good start since, are not all bad.
FEW_NODES = 3
# A good start is noted at most this often.
_REFRESH_SECONDS = 60.0
_STARTS_THE_TOOL = {"container", "workdir", "setup", "env"}


class _Note(TypedDict):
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


class Nodes:
    """One note for each node, which only that node writes. Other settings' notes do not count."""

    def __init__(self, stage: Stage) -> None:
        self._folder = stage.root / f"nodes-{stage.name}"
        self._path = self._folder / f"{token('n', node_name())}.json"
        settings = stage.settings.model_dump(mode="json", include=_STARTS_THE_TOOL)
        self.set_up = token("u", stage.request() + json.dumps(settings, sort_keys=True))

    def _own(self) -> _Note:
        note = stored.load_cache(self._path, _Note)
        if note and note["set_up"] == self.set_up:
            return note
        return _Note(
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

    def _others(self) -> list[_Note]:
        paths = set(self._folder.glob("[!.]*.json")) - {self._path}
        notes = (stored.load_cache(path, _Note) for path in paths)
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
