"""Which rows flow2supera writes and which it drops, as told by what it prints.

In simulation flow2supera drops every row that shares a true event with a mixed row, but it scans
for mixed rows only up to the end of its range. So a short range can write a row that the whole
file drops, and only a run that reaches the last row knows the list.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from spineboard.core import stored

_ROW = re.compile(rb"\[run_supera\] Processing Entry (\d+) -----")
_WRITTEN = re.compile(rb"\[run_supera\] (?:storing output|driver total)")
_SKIPPED = re.compile(rb"WARNING skipping this entry (\d+)|Skipping event (\d+) as there is no")
END = "[run_supera] Total processing time"

DROP_LIST = "drops.json"
_WARNING = re.compile(r"\[Input[rR]eader\] WARNING")
_LIST = re.compile(r"[^\n\[]*\[([^\]]*)\]")
_NUMPY_INTEGER = re.compile(r"(?:np|numpy)\.u?int\d*\((\d+)\)")
_NUMBERS = re.compile(r"[\d\s,]*(?:\d[\s,]+\.\.\.[\s,]+\d[\d\s,]*)?")


@dataclass
class RowMarkers:
    """What one process has said so far. Rows are the file's own, whatever `-s` is."""

    started: bool = False
    in_flight: int | None = None
    written: set[int] = field(default_factory=set)
    dropped: set[int] = field(default_factory=set)
    ended: bool = False
    # It has printed a traceback since it began its last row.
    raised: bool = False

    @property
    def at_work(self) -> bool:
        """Whether a crash would be news. Some builds crash whenever they exit."""
        return not (self.ended or self.raised)

    def read(self, line: bytes) -> bool:
        """Take in a line, and say whether it began a row."""
        if match := _ROW.search(line):
            self.started, self.in_flight = True, int(match[1])
            self.raised = False
            return True
        if match := _SKIPPED.search(line):
            self.dropped.add(int(match[1] or match[2]))
            self.in_flight = None
        elif self.in_flight is not None and _WRITTEN.search(line):
            self.written.add(self.in_flight)
            self.in_flight = None
        elif END.encode() in line:
            self.ended = True
        elif line.startswith(b"Traceback (most recent call last)"):
            self.raised = True
        return False


def read_warnings(text: str, total: int) -> tuple[set[int], set[int]]:
    """Return the rows that the scan's warnings list, and those that they leave in doubt."""
    listed: set[int] = set()
    doubtful: set[int] = set()
    for warning in _WARNING.finditer(text):
        match = _LIST.match(text, warning.end())
        items = _NUMPY_INTEGER.sub(r"\1", match[1]) if match else "?"
        if not _NUMBERS.fullmatch(items):
            doubtful.update(range(total))
            continue
        # numpy prints only the ends of an array of more than 1000 items.
        head, *tail = ([int(n) for n in re.findall(r"\d+", side)] for side in items.split("..."))
        listed.update(head, *tail)
        if tail:
            doubtful.update(range(head[-1] + 1, tail[0][0]))
    return listed, doubtful - listed


@dataclass
class _SavedDrops:
    dropped: list[int]
    doubtful: list[int]


class DropList:
    """The rows that a run of the whole file drops, and those of which that is not yet known."""

    def __init__(self, state: Path, key: str, total: int) -> None:
        """It is kept in the file's `state` folder. `key` names the input and the settings."""
        self._cache, self._total = stored.Cache(state / DROP_LIST, _SavedDrops, key=key), total
        saved = self._cache.load()
        self.scanned = saved is not None
        self.dropped = set(saved.dropped if saved else ())
        self.doubtful = set(saved.doubtful if saved else range(total))

    def learn(self, log: Iterable[bytes], markers: RowMarkers) -> None:
        """Take in the log of a process that scanned to the last row and began its first."""
        start_up = b"".join(takewhile(lambda line: not _ROW.search(line), log))
        listed, doubtful = read_warnings(start_up.decode(errors="replace"), self._total)
        # Earlier runs count only where this one is silent, since the tool may have changed.
        self.dropped = listed | markers.dropped | (self.dropped & doubtful)
        self.dropped -= markers.written
        self.doubtful &= doubtful - markers.written - markers.dropped
        self.scanned = True
        self._cache.save(_SavedDrops(sorted(self.dropped), sorted(self.doubtful)))
