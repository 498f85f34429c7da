"""The last line of an added stage's failed attempt, which says what the tool's own words do not."""

import re
from typing import NamedTuple

from spineboard.diagnosis.logfile import LINE_LIMIT, LogFile

# Printed once the container and the set-up have done their part.
STARTED = "[spineboard] started"
_LINE = re.compile(
    r"\[spineboard\] failed: "
    r"(?:it stalled|(?:exit status (-?\d{1,3})|it was killed)(?:, but (.+))?)"
)


class ExitMarker(NamedTuple):
    """`problem` is what was wrong, when the tool itself saw nothing wrong."""

    status: int | None
    stalled: bool
    problem: str | None

    @property
    def line(self) -> bytes:
        how = "it was killed" if self.status is None else f"exit status {self.status}"
        how += f", but {self.problem}" if self.problem else ""
        text = f"\n[spineboard] failed: {'it stalled' if self.stalled else how}\n"
        return text.encode(errors="replace")


def take_verdict(log: LogFile) -> ExitMarker | None:
    """Return the log's verdict, if it has one, and leave only what came before it to be read."""
    for offset, text in log.lines(log.size - LINE_LIMIT, log.size)[-1:]:
        if match := _LINE.fullmatch(text):
            log.size, status = offset, int(match[1]) if match[1] else None
            return ExitMarker(status, text.endswith("failed: it stalled"), match[2])
    return None


def has_started(log: LogFile) -> bool:
    """Say whether an added stage's command got past its set-up."""
    return log.last(re.escape(STARTED).encode(), 0, log.size) is not None
