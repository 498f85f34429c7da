"""What each node of each job has said about itself. It says so again every few seconds."""

import os
import socket
import time

import psutil

from spineboard.campaign.file_set import FileSet
from spineboard.core import stored
from spineboard.node.time_accounting import TimeReading

# A node that has been silent for this long was killed.
SILENT_SECONDS = 90.0


class NodeRecord(TimeReading):
    """`job` is Slurm's id. `seen` is the node's last sign of life, and its end if it `ended`."""

    format: int
    run: str
    stage: str
    job: str | None
    nodes: int
    node: str
    host: str
    pid: int
    gpus: int
    qos: str | None
    rate: float
    least_seconds: float
    began: float
    deadline: float | None
    seen: float
    ended: bool
    events_per_second: float


def folder(subject: FileSet) -> str:
    """Return where the records are."""
    return f"{subject.records}/jobs"


def is_alive(record: NodeRecord) -> bool:
    """Say whether the node is still at work."""
    if record["ended"] or time.time() - record["seen"] > SILENT_SECONDS:
        return False
    return record["host"] != socket.gethostname() or psutil.pid_exists(record["pid"])


class Activity:
    """Keep it between looks, since it reads the record of a node that has ended only once."""

    def __init__(self, subject: FileSet) -> None:
        self._folder = folder(subject)
        self._records: dict[str, NodeRecord] = {}

    def read(self) -> list[NodeRecord]:
        """Return every record, oldest first."""
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        for name in names:
            known = self._records.get(name)
            if name[0] == "." or (known and known["ended"]):
                continue
            if record := stored.load_cache(f"{self._folder}/{name}", NodeRecord):
                self._records[name] = record
        return sorted(self._records.values(), key=lambda record: record["began"])
