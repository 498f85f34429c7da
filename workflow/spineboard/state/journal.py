"""The append-only record of one file's attempts: one JSON object a line, with one writer."""

import json
import os
import zlib
from pathlib import Path

from spineboard.core import durable, journal_records
from spineboard.core.errors import Interrupted
from spineboard.core.journal_records import HeaderRecord, JournalRecord, RunRecord
from spineboard.core.stored import FORMAT, refuse_newer

NAME = "journal.jsonl"


def _encode(record: JournalRecord) -> bytes:
    body = json.dumps(record, separators=(",", ":")).encode()
    return b'{"crc":"%08x","record":%s}\n' % (zlib.crc32(body), body)


def _decode(line: bytes) -> JournalRecord | None:
    try:
        record: JournalRecord = json.loads(line)["record"]
    except (ValueError, KeyError, TypeError):
        return None
    return record if _encode(record) == line else None


class Journal:
    """A file's journal. Its `records` end before the first damaged line."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self.records: list[JournalRecord] = []
        self._length = 0
        # The file's size as last seen, damage included. None after a write that failed.
        self._size: int | None = 0
        if self._path.exists():
            with self._path.open("rb") as stream:
                self._size = os.fstat(stream.fileno()).st_size
                for line in stream:
                    if (record := _decode(line)) is None:
                        break
                    self.records.append(record)
                    self._length += len(line)
        if self.records:
            refuse_newer(self.records[0].get("format"), self._path)

    def append(self, record: JournalRecord) -> None:
        """Add a record and sync it. After a failure the journal is as it was."""
        journal_records.check(record)
        new = [record] if self.records else [HeaderRecord(t="journal", format=FORMAT), record]
        data = b"".join(map(_encode, new))
        durable.detach(self._path)
        with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as stream:
            # A holder that wakes from a pause learns only later that its lease is gone.
            if self._size not in (None, os.fstat(stream.fileno()).st_size):
                raise Interrupted(
                    f"{self._path}: another process took it over.", remedy="Nothing to do here."
                )
            self._size = None
            stream.truncate(self._length)
            stream.seek(self._length)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if not self.records:
            durable.sync(self._path.parent)
        self.records += new
        self._size = self._length = self._length + len(data)


def last_run(folder: Path) -> RunRecord | None:
    """Return the latest `run` record that has the file's paths, in `place` and `state`."""
    runs = [run for run in Journal(folder).records if run["t"] == "run" and "place" in run]
    return runs[-1] if runs else None
