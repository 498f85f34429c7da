"""The file through which a run's nodes share out their work: one log, which all of them append to.

It only saves them from colliding. The leases keep a file from running twice, and the state says
whether it is finished. Where two hosts' appends can overwrite each other, as on NFS, a record may
vanish after some have read it. So the controller can `reconcile` its view with the log.
"""

import json
import os
import secrets
import threading
import time
from collections.abc import Collection, Sequence
from typing import Any

from spineboard.campaign.layout import InputFile
from spineboard.core import stored
from spineboard.core.errors import SetupError
from spineboard.runs.folder import Manifest, Run
from spineboard.runs.queue_state import QueueState, WorkerId

# Numbers are given out in lots, so that a node reads only the names that it needs.
LOT = 1000


def _lot_name(file: int) -> str:
    return f"files-{file // LOT}"


def write_files(run: Run, first: int, files: Sequence[InputFile], failed: Collection[str]) -> None:
    """Give the files the numbers from `first` on, which begins a lot."""
    for at in range(0, len(files), LOT):
        run.write_manifest(_lot_name(first + at), Manifest(list(files[at : at + LOT]), failed))


class WorkQueue:
    """One process's view of the log. Hold `lock` to read the board from several threads."""

    def __init__(self, run: Run) -> None:
        self._run, self.path = run, run.folder / "pool.jsonl"
        self.board, self.lock = QueueState(), threading.RLock()
        self._offset, self._read_at = 0, -float("inf")
        self._lots: dict[str, Manifest] = {}

    def create(self) -> None:
        """Begin the log."""
        self.path.write_text(json.dumps(["format", stored.FORMAT]) + "\n")

    def _open(self) -> int:
        return os.open(self.path, os.O_RDWR | os.O_APPEND)

    def _read(self, descriptor: int) -> None:
        data = os.pread(
            descriptor, max(0, os.fstat(descriptor).st_size - self._offset), self._offset
        )
        whole, newline, _ = data.rpartition(b"\n")
        self._offset, self._read_at = self._offset + len(whole + newline), time.monotonic()
        for line in filter(None, whole.split(b"\n")):
            try:
                record = json.loads(line)
            except ValueError:
                # A full disk tore it, and its writer was told.
                continue
            if record[0] != "format":
                self.board.apply(*record)
            elif record[1] != stored.FORMAT:
                raise SetupError(f"{self.path} is of another version. Start snakemake again.")

    def tell(self, *records: Sequence[Any]) -> None:
        """Append the records, if there are any, and read up to the log's end."""
        # The first line break ends whatever an earlier writer left torn.
        data = "".join(
            f"\n{json.dumps(each, separators=(',', ':'))}\n" for each in records
        ).encode()
        with self.lock:
            descriptor = self._open()
            try:
                # One write, so that no other node's record lands inside ours.
                if data and os.write(descriptor, data) < len(data):
                    raise OSError(f"{self.path}: the file system is full")
                self._read(descriptor)
            finally:
                os.close(descriptor)

    def refresh(self, older_than: float = 0) -> None:
        """Read what is new, unless that was done within these seconds."""
        with self.lock:
            if time.monotonic() - self._read_at >= older_than:
                self.tell()

    def reconcile(self) -> None:
        """Replay the log as a new job would, and write again what it has lost of settled files.

        Any other lost record leaves a board from which the controller sees what to write.
        """
        with self.lock:
            earlier, offset = self.board, self._offset
            self.board, self._offset = QueueState(), 0
            try:
                self.tell()
                lost: list[list[Any]] = []
                for stage, known in earlier.shelves.items():
                    logged = self.board.shelves[stage]
                    lost += (["done", stage, file, None] for file in known.done - logged.done)
                    lost += (["held", stage, file] for file in known.held - logged.held)
                self.tell(*lost)
            except OSError:
                self.board, self._offset = earlier, offset
                raise

    def take(self, stage: str, pack: str, taker: WorkerId) -> int | None:
        """Claim the next file. The order of the log settles a race, so nobody has to try again."""
        token = secrets.token_hex(6)
        with self.lock:
            self.board.answers = {token: None}
            self.tell(["take", stage, pack, *taker, token])
            return self.board.answers[token]

    def file(self, number: int) -> tuple[InputFile, bool]:
        """Return a file, and whether it failed in an earlier run."""
        if (name := _lot_name(number)) not in self._lots:
            self._lots[name] = self._run.manifest(name)
        file = self._lots[name].files[number % LOT]
        return file, file.name in self._lots[name].failed_before
