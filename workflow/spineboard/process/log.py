"""The log of a tool's output, which holds no secret and cannot fill the disk."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path

from spineboard.process.scrubber import Scrubber

# Past this size only the end of a log is kept, so that a tool in a loop cannot fill the disk.
LOG_LIMIT = 1 << 28
# No more than this of an unfinished line is scrubbed again when its rest comes.
_LONGEST_LINE = 1 << 14
# No more than this of a set-up's output is scrubbed again when its secrets are known.
_LONGEST_SETUP = 1 << 22


class ToolLog:
    """Writes a tool's output to a file as it comes, less the values that may be secret."""

    def __init__(self, path: Path, scrubber: Scrubber, copy: Path | None = None) -> None:
        """Whole lines are appended to `copy` too."""
        self.scrubber = scrubber
        self.bytes_since_progress = 0
        self._overflow: deque[bytes] = deque(maxlen=64)
        # The log's last line as it was printed, if it is unfinished, and where it starts.
        self._open_line, self._line_start = b"", 0
        # The same for all that a set-up has printed, until it ends.
        self._setup: bytearray | None = None
        self._setup_start = 0
        self._copy = None
        if copy:
            copy.parent.mkdir(parents=True, exist_ok=True)
            self._copy = copy.open("ab", buffering=0)
        self._file = path.open("wb", buffering=0)

    @property
    def is_flooded(self) -> bool:
        """Whether the tool has printed more than a log keeps, since it last made progress."""
        return self.bytes_since_progress > LOG_LIMIT

    def write(self, data: bytes) -> None:
        """Add the tool's output to the log, less the values that may be secret."""
        if not data:
            return
        self.bytes_since_progress += len(data)
        if self._file.tell() < LOG_LIMIT:
            self._keep(data)
        else:
            self._overflow.append(data)
        if self._setup and len(self._setup) > _LONGEST_SETUP:
            self.end_setup()

    def begin_setup(self) -> None:
        """Remember the output from here on, and keep it out of the log's copy until `end_setup`."""
        if self._setup is None:
            self._setup, self._setup_start = bytearray(self._open_line), self._line_start

    def end_setup(self, secrets: Iterable[tuple[str, str]] = ()) -> None:
        """Withhold the secrets that a set-up has defined, even from what it has printed itself."""
        self.scrubber.learn(secrets)
        printed, self._setup = self._setup, None
        if printed:
            self._open_line, self._line_start = b"", self._setup_start
            self._keep(bytes(printed))

    def _keep(self, data: bytes) -> None:
        """A value may come in two pieces, so an unfinished line is written again with its rest."""
        if self._setup is not None:
            self._setup += data
        data = self._open_line + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > 2 * _LONGEST_LINE:
            data = self.scrubber.scrub(data)
            end = max(0, len(data) - _LONGEST_LINE)
        whole, self._open_line = self.scrubber.scrub(data[:end]), data[end:]
        size = self._file.tell()
        self._file.seek(self._line_start)
        self._file.write(whole + self.scrubber.scrub(self._open_line))
        if self._file.tell() < size:
            self._file.truncate()
        self._line_start += len(whole)
        if self._copy and self._setup is None:
            self._copy.write(whole)

    def close(self) -> None:
        """Finish the log. Closing twice is harmless."""
        try:
            self.end_setup()
            if self._overflow:
                tail, self._overflow = b"".join(self._overflow), deque()
                self._keep(b"\n[spineboard] the middle of this log was left out\n" + tail)
            last_line, self._open_line = self._open_line, b""
            if self._copy and last_line:
                self._copy.write(self.scrubber.scrub(last_line))
        finally:
            self._file.close()
            if self._copy:
                self._copy.close()
