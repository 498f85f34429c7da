"""Which rows a run of the whole file drops.

In simulation flow2supera drops every row that shares a true event with a mixed row, but it scans
for mixed rows only up to the end of its range. So a short range can write a row that the whole
file drops, and only a run that reaches the last row knows the list.
"""

import json
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from spineboard.core import durable
from spineboard.stages.flow2supera.markers import ROW, RowMarkers

NAME = "drops.json"
FORMAT = 1
_WARNING = re.compile(r"\[Input[rR]eader\] WARNING")
_LIST = re.compile(r"[^\n\[]*\[([^\]]*)\]")
_NUMPY_INTEGER = re.compile(r"(?:np|numpy)\.u?int\d*\((\d+)\)")
_NUMBERS = re.compile(r"[\d\s,]*(?:\d[\s,]+\.\.\.[\s,]+\d[\d\s,]*)?")


def read_warnings(text: str, total: int) -> tuple[set[int], set[int]]:
    """Return the rows that the scan's warnings list, and those that they leave in doubt."""
    listed: set[int] = set()
    doubtful: set[int] = set()
    for warning in _WARNING.finditer(text):
        found = _LIST.match(text, warning.end())
        items = _NUMPY_INTEGER.sub(r"\1", found[1]) if found else "?"
        if not _NUMBERS.fullmatch(items):
            doubtful.update(range(total))
            continue
        # numpy prints only the ends of an array of more than 1000 items.
        head, *tail = ([int(n) for n in re.findall(r"\d+", side)] for side in items.split("..."))
        listed.update(head, *tail)
        if tail:
            doubtful.update(range(head[-1] + 1, tail[0][0]))
    return listed, doubtful - listed


class DropList:
    """Kept in the file's state folder. `key` names the input and the settings it holds for."""

    def __init__(self, state: Path, key: str, total: int) -> None:
        self._path, self._key, self._total = state / NAME, key, total
        self.scanned = False
        self.dropped: set[int] = set()
        self.doubtful = set(range(total))
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["format"] == FORMAT and saved["key"] == key:
                self.dropped, self.doubtful = set(saved["dropped"]), set(saved["doubtful"])
                self.scanned = True
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            # It is only a cache: the list can be learnt again.
            pass

    def learn(self, log: Iterable[bytes], progress: RowMarkers) -> None:
        """Take in the log of a process that scanned to the last row and began its first."""
        start_up = b"".join(takewhile(lambda line: not ROW.search(line), log))
        listed, doubtful = read_warnings(start_up.decode(errors="replace"), self._total)
        # Earlier runs count only where this one is silent, since the tool may have changed.
        self.dropped = listed | progress.dropped | (self.dropped & doubtful)
        self.dropped -= progress.written
        self.doubtful &= doubtful - progress.written - progress.dropped
        self.scanned = True
        saved = {"dropped": sorted(self.dropped), "doubtful": sorted(self.doubtful)}
        durable.write_text(self._path, json.dumps({"format": FORMAT, "key": self._key, **saved}))
