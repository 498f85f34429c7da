"""Read the log of a command that exited with 0, since a script goes on after its tool has failed.

Only a line that has the shape of a program's or a shell's own report counts, and not one that
merely has its words.
"""

import re
import signal
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from spineboard.diagnosis import (
    STARTED,
    LogFile,
    clean,
    crash_banner,
    lasting_errors,
    named_signal,
    without_colour,
)

CHECK_ADVICE = "If that is harmless, give the stage a `check` that shows the outputs to be whole"

_DEATHS = "Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception|Killed"
_ERRORS = (
    "No space left on device|Disk quota exceeded|Input/output error|Remote I/O error"
    "|Stale file handle|File too large|File size limit exceeded"
)
_ROLLED_OVER = "Switching to new file"
_UNSTARTABLE = "not found|No such file|Permission denied|cannot execute"
_OTHERS = "Traceback|in <module>|SyntaxError|Terminated|error while loading|No module named"
_KEYWORDS = (_DEATHS, _ERRORS, _ROLLED_OVER, _UNSTARTABLE, _OTHERS, "srun: error")
_WORDS = "|".join(_KEYWORDS).encode().split(b"|")
# A program could not start, as a shell, a wrapper, the loader and Python say it.
_NOT_STARTED = re.compile(
    rf"(?:[^:]+: line|\S+:) \d+: [^:]+: (?:command )?(?:{_UNSTARTABLE})(?:[ :].*)?"
    r"|\S+: \S+: command not found|.*: bad interpreter: .*"
    rf"|(?:(?:\S*/)?(?:env|bash|xargs): |\S+: failed to run command ).*: (?:{_UNSTARTABLE}).*"
    r"|[^:]+: error while loading shared libraries: .*"
    r"|[^:]*python[\d.]*: (?:can't open file|No module named|Error while finding module) .*"
)
_TASK_FAILED = re.compile(r"srun: error: \S+: tasks? [\d,-]+: .*")
# Only a traceback that has reached the top of a program has such a frame.
_TOP_FRAME = re.compile(r' *File ".*", line \d+, in <module>|SyntaxError: .*')
# As bash says it of a command or of a pipeline's member, as dash does, and as srun does.
_DEATH = re.compile(
    rf"(?:.*: line \d+: +\d+ | +\d+ |srun: error: .*: )?({_DEATHS}) *(?:\(core dumped\).*|  .*)?"
)
# As `perror` and a shell say it, and as Python and ROOT do.
_FAILED_WRITE = re.compile(rf"(?:^|: |\d |\] |\()(?:{_ERRORS})(?:[).!]*$|: | +\(|  )")


class PythonExit(Enum):
    """What the command's Python programs noted as they ended, through `process/boot`."""

    DIED = auto()
    DIED_UNHEARD = auto()
    SURVIVED = auto()
    # None could have printed a traceback and gone on, or a script reset PYTHONPATH.
    UNSEEN = auto()

    @classmethod
    def noted_at(cls, mark: Path) -> "PythonExit":
        """Read the notes that were left under this name."""
        if Path(f"{mark}.unheard").exists():
            return cls.DIED_UNHEARD
        if mark.exists():
            return cls.DIED
        return cls.SURVIVED if Path(f"{mark}.survived").exists() else cls.UNSEEN


class HiddenFailure(NamedTuple):
    """A failure that the exit status does not show. `status` is the one that it would have had."""

    line: str
    status: int
    of_storage: bool = False


_PYTHON_DIED = HiddenFailure("an exception ended a Python program", 1)


class LogReading(NamedTuple):
    """What a log shows. `continuations` name the files in which ROOT said that it went on."""

    failure: HiddenFailure | None
    continuations: list[str]


def _lines_with_keywords(log: LogFile, start: int) -> Iterator[str]:
    for _, block in log.blocks(start, log.size):
        block = without_colour(block)
        has_banner = crash_banner(block)
        words = [word for word in _WORDS if word in block]
        if words or has_banner:
            for line in block.split(b"\n"):
                if any(word in line for word in words) or (has_banner and crash_banner(line)):
                    yield clean(line)


def _failure(line: str, python: PythonExit) -> HiddenFailure | None:
    if _FAILED_WRITE.search(line):
        return HiddenFailure(line.strip(), 1, of_storage=True)
    if death := _DEATH.fullmatch(line):
        return HiddenFailure(line.strip(), -signal.Signals[named_signal(death[1]) or "SIGKILL"])
    if crash_banner(line.encode()):
        return HiddenFailure(line.strip(), -signal.Signals[named_signal(line) or "SIGABRT"])
    # A background job that its script has killed is reported at greater length.
    if line.strip() == "Terminated":
        return HiddenFailure("Terminated", -signal.SIGTERM)
    if _NOT_STARTED.fullmatch(line):
        return HiddenFailure(line, 127)
    if _TASK_FAILED.fullmatch(line):
        return HiddenFailure(line, 1)
    has_died = python is PythonExit.DIED and "Traceback (most recent call last)" in line
    if has_died or (python is not PythonExit.SURVIVED and _TOP_FRAME.fullmatch(line)):
        return _PYTHON_DIED
    return None


def read(path: Path, python: PythonExit) -> LogReading:
    """Read the last launch in a log."""
    failures: list[HiddenFailure] = []
    continuations = []
    with path.open("rb") as stream:
        log = LogFile(stream)
        started = log.last(re.escape(STARTED).encode(), 0, log.size)
        start = started[0] if started else 0
        for line in _lines_with_keywords(log, start):
            if _ROLLED_OVER in line:
                continuations.append(Path(line.partition(f"{_ROLLED_OVER}:")[2].strip()).name)
            elif (failure := _failure(line, python)) and (failure.of_storage or not failures):
                failures = [failure]
        if not failures and python is PythonExit.DIED_UNHEARD:
            failures = [_PYTHON_DIED]
        if not failures:
            # ROOT and HDF5 go on after a read or a write that failed.
            hits = lasting_errors(log, start)
            failures = [HiddenFailure(hit.text, 1, hit.rule.blame == "storage") for hit in hits]
    return LogReading(next(iter(failures), None), continuations)
