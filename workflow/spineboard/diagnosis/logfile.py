"""Read a log of any size and content in bounded pieces."""

import re
from collections.abc import Iterator
from io import SEEK_END
from typing import IO, NamedTuple

BLOCK = 1 << 20
LINE_LIMIT = 4000
WINDOW = 1 << 19  # holds gdb's dump of a few hundred threads

_COLOUR = re.compile(rb"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)")
# A table's bar, srun's label, torch's rank, and a time stamp added by whatever kept the log.
_PREFIX = re.compile(
    r"\ufeff?(?:\| | {0,4}\d{1,5}: |\[(?:rank|default)\d+\]: ?"
    r"|\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*Z?\]? )*"
)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffd]+")


class Line(NamedTuple):
    """A cleaned line, and the offset in the log at which it starts."""

    offset: int
    text: str


class LogMatch(NamedTuple):
    """A match of a regular expression, and the offset in the log at which it starts."""

    offset: int
    match: re.Match[bytes]


def without_colour(data: bytes) -> bytes:
    """The same lines with no terminal escapes."""
    return _COLOUR.sub(b"", data) if b"\x1b" in data else data


def clean(raw: bytes) -> str:
    """One line as its program wrote it, with its indentation, and safe to print."""
    text = without_colour(raw[:LINE_LIMIT]).decode(errors="replace")
    if prefix := _PREFIX.match(text):
        text = text[prefix.end() :]
    return _UNPRINTABLE.sub(" ", text).rstrip(" |")


class LogFile:
    """An open log. What is appended after opening is not read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.size = stream.seek(0, SEEK_END)

    def read(self, start: int, stop: int) -> bytes:
        """The bytes between two offsets. A carriage return that redraws a line ends it."""
        start = max(start, 0)
        self._stream.seek(start)
        data = self._stream.read(max(min(stop, self.size) - start, 0))
        return data.replace(b"\r\n", b" \n").replace(b"\r", b"\n") if b"\r" in data else data

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """Offsets and runs of whole lines. A line too long for that comes in overlapping pieces."""
        while block := self.read(start, min(start + BLOCK, stop)):
            step = len(block)
            if step == BLOCK:
                step = block.rfind(b"\n", -LINE_LIMIT) + 1
                if step:
                    block = block[:step]
                else:
                    step = BLOCK - LINE_LIMIT
            yield start, block
            start += step

    def lines(self, start: int, stop: int) -> list[Line]:
        """The lines of a small stretch that are not blank."""
        offset, lines = max(start, 0), []
        for raw in self.read(start, stop).split(b"\n"):
            if raw and (text := clean(raw)):
                lines.append(Line(offset, text))
            offset += len(raw) + 1
        return lines

    def last(self, pattern: bytes, start: int, stop: int) -> LogMatch | None:
        """The last match between two offsets."""
        start = max(start, 0)
        for end in range(stop, start, -BLOCK):
            begin = max(start, end - BLOCK - LINE_LIMIT)
            if matches := list(re.finditer(pattern, self.read(begin, end))):
                return LogMatch(begin + matches[-1].start(), matches[-1])
        return None
