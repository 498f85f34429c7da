"""Follow flow2supera through its rows by what it prints."""

import re
from dataclasses import dataclass, field

ROW = re.compile(rb"\[run_supera\] Processing Entry (\d+) -----")
_WRITTEN = re.compile(rb"\[run_supera\] (?:storing output|driver total)")
_SKIPPED = re.compile(rb"WARNING skipping this entry (\d+)|Skipping event (\d+) as there is no")
END = "[run_supera] Total processing time"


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
        if match := ROW.search(line):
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
