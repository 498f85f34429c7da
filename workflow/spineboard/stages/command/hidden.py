"""Read the log of a command that exited with 0, since a script goes on after its tool has failed.

Only a line that has the shape of a program's or a shell's own report counts, and not one that
merely has its words.
"""

import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spineboard.diagnosis import STARTED, crash_banner, without_colour
from spineboard.diagnosis.logfile import LogFile, clean
from spineboard.diagnosis.rules import RULES
from spineboard.diagnosis.search import first_hits
from spineboard.diagnosis.signals import named_signal

WAY_OUT = "If that is harmless, give the stage a `check` that shows the outputs to be whole"

_DEATHS = "Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception|Killed"
_ERRORS = (
    "No space left on device|Disk quota exceeded|Input/output error|Remote I/O error"
    "|Stale file handle|File too large|File size limit exceeded"
)
_ROLLED_OVER = "Switching to new file"
_WORDS = f"{_DEATHS}|{_ERRORS}|{_ROLLED_OVER}|Traceback".encode().split(b"|")
# As bash says it of a command or of a pipeline's member, as dash does, and as srun does.
_DEATH = re.compile(
    rf"(?:.*: line \d+: +\d+ | +\d+ |srun: error: .*: )?({_DEATHS}) *(?:\(core dumped\).*|  .*)?"
)
# As `perror` and a shell say it, and as Python and ROOT do.
_FAILED_WRITE = re.compile(rf"(?:^|: |\d |\] |\()(?:{_ERRORS})(?:[).!]*$|: | +\(|  )")
_LASTING = [rule for rule in RULES if rule.lasting]


class Hidden(NamedTuple):
    """A failure that the exit status does not show. `status` is the one that it would have had."""

    line: str
    status: int
    of_storage: bool = False


class Reading(NamedTuple):
    """`continuations` are the names of the files in which ROOT said that it went on."""

    failure: Hidden | None
    continuations: list[str]


def _telling_lines(log: LogFile, start: int) -> Iterator[str]:
    for _, block in log.blocks(start, log.size):
        has_banner = crash_banner(block := without_colour(block))
        words = [word for word in _WORDS if word in block]
        if words or has_banner:
            for line in block.split(b"\n"):
                if any(word in line for word in words) or (has_banner and crash_banner(line)):
                    yield clean(line)


def _failure(line: str, python_died: bool) -> Hidden | None:
    if _FAILED_WRITE.search(line):
        return Hidden(line.strip(), 1, of_storage=True)
    if death := _DEATH.fullmatch(line):
        return Hidden(line.strip(), -signal.Signals[named_signal(death[1]) or "SIGKILL"])
    if crash_banner(line.encode()):
        return Hidden(line.strip(), -signal.Signals[named_signal(line) or "SIGABRT"])
    if python_died and "Traceback (most recent call last)" in line:
        return Hidden("an exception ended a Python program", 1)
    return None


def read(path: Path, python_died: bool) -> Reading:
    """Read the last launch in a log. A traceback counts only if a Python is known to have died."""
    failures: list[Hidden] = []
    continuations = []
    with path.open("rb") as stream:
        log = LogFile(stream)
        started = log.last(re.escape(STARTED).encode(), 0, log.size)
        start = started[0] if started else 0
        for line in _telling_lines(log, start):
            if _ROLLED_OVER in line:
                continuations.append(Path(line.partition(f"{_ROLLED_OVER}:")[2].strip()).name)
            elif (failure := _failure(line, python_died)) and (failure.of_storage or not failures):
                failures = [failure]
        if not failures:
            # ROOT and HDF5 go on after a read or a write that failed.
            hits = first_hits(log, start, log.size, _LASTING, ())
            failures = [Hidden(hit.text, 1, hit.rule.blame == "storage") for hit in hits]
    return Reading(next(iter(failures), None), continuations)
