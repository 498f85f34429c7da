"""Where messages go. Every module logs them, and a command chooses their way out."""

import contextlib
import logging
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Controls, line separators, and the marks that reverse the direction of text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class _Lines(logging.Handler):
    """Neither a full disk nor a closed pipe may cost the work or the exit status."""

    def __init__(self, log: Path | None) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        line = printable(record.getMessage())
        if self._log:
            with contextlib.suppress(OSError), self._log.open("a", errors="backslashreplace") as to:
                to.write(f"{line}\n")
            return
        try:
            print(line, file=sys.stderr, flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


@contextlib.contextmanager
def shown(log: Path | None = None) -> Iterator[None]:
    """Send the package's messages to this file, or else to standard error."""
    logger, handler = logging.getLogger("spineboard"), _Lines(log)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
