"""A node's sign of life: it writes what it is doing, and notices when the campaign is paused."""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections import deque
from pathlib import Path
from typing import Self

import psutil

from spineboard import site
from spineboard.campaign import pause
from spineboard.core import stored
from spineboard.core.host import node_name
from spineboard.node import stop_request
from spineboard.node.time_accounting import TimeAccount
from spineboard.runs import heartbeat
from spineboard.runs.folder import Run
from spineboard.worker import multinode

# The time between two writes grows with the job's age, within these bounds.
_SHARE, _MOST_SECONDS = 1 / 30, 10.0
# The rate of events is taken over this many writes.
_WINDOW = 12


class Pulse:
    """Use it in a `with` block. A write that fails costs the job nothing."""

    def __init__(self, run: Run, stage: str, cpus: int, stop: stop_request.StopRequest) -> None:
        self._run, self._stage, self._cpus, self._stop = run, stage, cpus, stop
        # Our job script sets this. Without it, any Slurm job around us is not ours to pay for.
        submitted = stop_request.epoch("SPINEBOARD_BEGAN")
        self._job = os.environ.get("SLURM_JOB_ID") if submitted else None
        self._began = psutil.Process().create_time()
        if submitted:
            self._began = stop_request.epoch("SLURM_JOB_START_TIME") or submitted
        self._deadline = stop_request.deadline() if submitted else None
        self.meter, self.gpus = TimeAccount(self._began), 0
        name = f"{stage}-{self._job or 'local'}-{secrets.token_hex(4)}.json"
        self._path = Path(heartbeat.folder(run.subject), name)
        self._counts: deque[tuple[float, int]] = deque(maxlen=_WINDOW)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._heed_pause()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        self._write(ended=True)

    def _heed_pause(self) -> None:
        # A retry is somebody's own request, and is for a few events.
        if self._run.retry is None and pause.is_paused(self._run.subject.folder):
            self._stop.ask(pause.WHY)

    def _beat(self) -> None:
        due = 0.0
        while True:
            if (now := time.time()) >= due:
                self._write(ended=False)
                due = now + min(_SHARE * (now - self._began), _MOST_SECONDS)
            if self._over.wait(pause.LOOK_SECONDS):
                return
            self._heed_pause()

    def _write(self, ended: bool) -> None:
        reading, now = self.meter.read(), time.time()
        self._counts.append((now, reading["events"]))
        then, before = self._counts[0]
        nodes = multinode.nodes() if self._job else 1
        qos = os.environ.get("SLURM_JOB_QOS") if self._job else None
        price = site.price(qos, nodes, self._cpus, self.gpus)
        record = heartbeat.NodeRecord(
            **reading,
            format=stored.FORMAT,
            run=self._run.folder.name,
            stage=self._stage,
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
            events_per_second=max(0, reading["events"] - before) / max(now - then, 1),
        )
        with contextlib.suppress(OSError):
            stored.save(self._path, record)
