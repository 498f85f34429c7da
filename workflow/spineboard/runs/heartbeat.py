"""Each node's sign of life: a file of its own, which says what it is doing and what that costs.

This is the one answer to whether a node is alive. `status` reads it, and so does the controller.
"""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections import deque
from pathlib import Path
from typing import NotRequired, Self

import psutil

from spineboard import site
from spineboard.campaign import pause
from spineboard.campaign.file_set import FileSet
from spineboard.core import stored
from spineboard.core.host import node_name
from spineboard.node import stop_request
from spineboard.node.time_accounting import TimeAccount, TimeReading
from spineboard.runs.folder import Run, stage_of_pack

# A node that has been silent for this long was killed.
SILENT_SECONDS = 90.0
# The time between two writes grows with the job's age, within these bounds.
_SHARE, _MOST_SECONDS = 1 / 30, 10.0
# The rate of events is taken over this many writes.
_WINDOW = 12


class NodeRecord(TimeReading):
    """What one node of one job last said about itself."""

    format: int
    run: str
    stage: str
    pack: NotRequired[str]
    # Slurm's id.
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
    # The last sign of life, which is the node's end if it has `ended`.
    seen: float
    ended: bool
    # Whether it stopped by itself, ahead of the job's time limit.
    out_of_time: NotRequired[bool]
    events_per_second: float
    # Whether its run is a `quarantine retry`, or is for only some of the files.
    retry: NotRequired[bool]
    pilot: NotRequired[bool]
    # For a pilot: the size of the packs of the rest, and the seconds of each file's crashes.
    files_per_job: NotRequired[int | None]
    crashes: NotRequired[dict[str, float]]


def folder(files: FileSet) -> str:
    """Return where the records are."""
    return f"{files.records}/jobs"


def nodes_of_job() -> int:
    """Return how many nodes the Slurm job around this process has."""
    return int(os.environ.get("SLURM_JOB_NUM_NODES") or 1)


def is_alive(record: NodeRecord) -> bool:
    """Say whether the node is still at work."""
    if record["ended"] or time.time() - record["seen"] > SILENT_SECONDS:
        return False
    return record["host"] != socket.gethostname() or psutil.pid_exists(record["pid"])


class Activity:
    """Reads every node's record. Keep it between reads: an ended one is read only once."""

    def __init__(self, files: FileSet) -> None:
        self._folder = folder(files)
        self._records: dict[str, NodeRecord] = {}

    def read(self) -> list[NodeRecord]:
        """Return every record, oldest first."""
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        for name in names:
            known = self._records.get(name)
            if name.startswith(".") or (known and known["ended"]):
                continue
            if record := stored.load_cache(f"{self._folder}/{name}", NodeRecord):
                self._records[name] = record
        return sorted(self._records.values(), key=lambda record: record["began"])


class Heartbeat:
    """Writes this node's record every few seconds, and stops the job if the campaign is paused.

    Use it in a `with` block. A write that fails costs the job nothing.
    """

    def __init__(self, run: Run, pack: str, cpus: int, stop: stop_request.StopRequest) -> None:
        self._run, self._pack, self._cpus, self._stop = run, pack, cpus, stop
        self._stage = stage = stage_of_pack(pack)
        # Our job script sets this. Without it, any Slurm job around us is not ours to pay for.
        submitted = stop_request.epoch("SPINEBOARD_BEGAN")
        self._job = os.environ.get("SLURM_JOB_ID") if submitted else None
        self._began = psutil.Process().create_time()
        if submitted:
            self._began = stop_request.epoch("SLURM_JOB_START_TIME") or submitted
        self._deadline = stop_request.deadline() if submitted else None
        self.account, self.gpus = TimeAccount(self._began), 0
        name = f"{stage}-{self._job or 'local'}-{secrets.token_hex(4)}.json"
        self._path = Path(folder(run.file_set), name)
        self._counts: deque[tuple[float, int]] = deque(maxlen=_WINDOW)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._stop_if_paused()
        # Before the node takes a file, or the controller would take that for a lost one.
        self._write(ended=False)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        self._write(ended=True)

    def _stop_if_paused(self) -> None:
        # A retry is somebody's own request, and is for a few events.
        if self._run.retry is None and pause.is_paused(self._run.file_set.folder):
            self._stop.ask(pause.WHY, "paused")

    def _beat(self) -> None:
        written = time.time()
        while not self._over.wait(pause.LOOK_SECONDS):
            self._stop_if_paused()
            if time.time() - written >= min(_SHARE * (written - self._began), _MOST_SECONDS):
                written = time.time()
                self._write(ended=False)

    def _write(self, ended: bool) -> None:
        reading, now = self.account.read(), time.time()
        self._counts.append((now, reading["events"]))
        then, before = self._counts[0]
        nodes = nodes_of_job() if self._job else 1
        qos = os.environ.get("SLURM_JOB_QOS") if self._job else None
        price = site.price(qos, nodes, self._cpus, self.gpus)
        pilot = self._run.pilot
        record = NodeRecord(
            **reading,
            format=stored.FORMAT,
            run=self._run.folder.name,
            stage=self._stage,
            pack=self._pack,
            job=self._job,
            nodes=nodes,
            node=node_name(),
            host=socket.gethostname(),
            pid=os.getpid(),
            gpus=self.gpus,
            qos=qos,
            rate=price.rate,
            least_seconds=price.least_seconds,
            began=self._began,
            deadline=self._deadline,
            seen=now,
            ended=ended,
            out_of_time=self._stop.code == "time_limit",
            events_per_second=max(0, reading["events"] - before) / max(now - then, 1),
            retry=self._run.retry is not None,
            pilot=bool(pilot),
            files_per_job=pilot[self._stage] if pilot else None,
            crashes=self.account.crashes_by_file() if pilot else {},
        )
        with contextlib.suppress(OSError):
            stored.save(self._path, record)
