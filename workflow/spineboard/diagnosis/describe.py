"""Turn a log's first cause into a diagnosis: its stacks, headline and signature."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from signal import Signals, strsignal

from spineboard.core.fingerprint import token
from spineboard.core.vocabulary import SitePattern
from spineboard.diagnosis.acquit import acquit
from spineboard.diagnosis.cause import find_cause
from spineboard.diagnosis.fault import Fault, constant_part
from spineboard.diagnosis.logfile import LINE_LIMIT, WINDOW, Line, LogFile
from spineboard.diagnosis.native_stack import exiting, native_site, read_native
from spineboard.diagnosis.progress import Progress, read_progress
from spineboard.diagnosis.python_stack import crash_site, read_dump, read_traceback
from spineboard.diagnosis.rules import DEAD_WORKER, NATIVE, NATIVE_EXIT, TRACEBACK
from spineboard.diagnosis.search import Hit
from spineboard.diagnosis.signals import named_signal, status_signal, status_verdict
from spineboard.diagnosis.symbols import without_templates
from spineboard.diagnosis.verdict import STARTED, has_started, take_verdict
from spineboard.diagnosis.vocabulary import Diagnosis

_MOST_FRAMES = 40
_MOST_CHARACTERS = 300
_BANNER = rb"Fatal Python error: |\*\*\* Break \*\*\*"


def _larcv_reason(log: LogFile, offset: int) -> str:
    """LArCV's exceptions have no message: it logs the reason before it throws."""
    said = [text for _, text in log.lines(offset - LINE_LIMIT, offset) if "[CRITICAL]" in text]
    return f" ({' '.join(said[-1].partition('[CRITICAL]')[2].split())})" if said else ""


def _abort_message(lines: Sequence[Line]) -> str:
    """What a native crash said of itself, beyond the name of its signal."""
    first = lines[0].text.strip()
    if thrown := re.search(r"terminate called after throwing an instance of '(.*)'", first):
        what = [text.partition("what():")[2].strip() for _, text in lines[1:4] if "what():" in text]
        return ": ".join([thrown[1], *what[:1]])
    if "Check failed" in first:
        return first[first.index("Check failed") :]
    return "" if named_signal(first) else first


def _native_failure(log: LogFile, start: int, status: int | None) -> Fault:
    lines = log.lines(start, start + WINDOW)
    message = _abort_message(lines)
    named = (named_signal(text) for _, text in lines[:12])
    signal = next(filter(None, named), None) or status_signal(status)
    identity = constant_part(message)
    # Which of its checks finds a damaged heap is a matter of chance.
    if re.search(r"corrupt|(?:free|alloc|chunk|consolidate)\(\): ", message):
        identity = "heap"
    message = message or (signal and strsignal(Signals[signal])) or lines[0].text
    failure = Fault("native_crash", "event", message, identity or signal or "", signal)
    failure.python, failure.native = read_dump(lines), read_native(lines)
    return failure


def _crash(log: LogFile, hit: Hit, status: int | None, progress: Progress, stalled: bool) -> Fault:
    failure = _native_failure(log, hit.offset, status)
    failure.message += _larcv_reason(log, hit.offset)
    if progress.finished or exiting(failure.native):
        failure.blame = "none"
        failure.message = f"At exit: {failure.message}"
    elif "*** Break" in hit.text and status is None and not stalled and not failure.native:
        failure.kind, failure.message = "hang", f"No stack trace or exit after {hit.text}"
    return failure


def _worker_death(log: LogFile, hit: Hit) -> Fault:
    """The main process's own traceback is left out: it shows only where the news reached it."""
    blame = hit.rule.blame
    if dump := log.last(_BANNER, hit.offset - WINDOW, hit.offset):
        failure = _native_failure(log, dump[0], None)
        failure.kind, failure.blame = "worker_crash", "event" if hit.rule is DEAD_WORKER else blame
        failure.message = f"Loader worker: {failure.message}"
        return failure
    signal = named_signal(hit.text)
    message = f"{strsignal(Signals[signal])}: {hit.text}" if signal else hit.text
    return Fault(hit.rule.kind, blame, message, signal or hit.phrase, signal)


def _error(log: LogFile, hit: Hit, status: int | None) -> Fault:
    """A failure named by one line, with the stack that belongs to that line."""
    failure = Fault(hit.rule.kind, hit.rule.blame, hit.text, hit.phrase, status_signal(status))
    if "DataLoader worker" in hit.text and hit.rule.lasting:
        failure.signal = named_signal(hit.text)
        return failure
    title = log.last(rb"Traceback \(most recent", hit.offset - WINDOW, hit.offset + len(hit.text))
    start = hit.offset if hit.rule is TRACEBACK or not title else title[0]
    lines = log.lines(start, start + WINDOW)
    traceback = read_traceback(lines)
    if hit.rule is TRACEBACK or hit.offset <= traceback.end + LINE_LIMIT:
        failure.python, failure.importing = traceback.frames, traceback.importing
    if hit.rule is TRACEBACK:
        failure.message = (traceback.exception or hit.text) + _larcv_reason(log, start)
    if failure.kind == "hang":
        failure.python = read_dump(log.lines(hit.offset, hit.offset + WINDOW))
    if hit.rule is TRACEBACK or (hit.rule.phrases and failure.kind == "setup_error"):
        failure.identity = constant_part(failure.message)
    return failure


def _silent(log: LogFile, status: int | None, progress: Progress, stalled: bool) -> Fault:
    """The verdict on a log in which no rule matches."""
    if stalled or (status is None and progress.finished is False):
        message = "No progress" if stalled else "The log stops midway, with no error"
        dump = read_dump(log.lines(max(progress.offset, log.size - WINDOW), log.size))
        return Fault("hang", "event", message, "", python=dump)
    if not status:
        return Fault("none", "none", "No failure found", "")
    kind, blame = status_verdict(status)
    if signal := status_signal(status):
        blame = "none" if kind == "native_crash" and progress.finished else blame
        return Fault(kind, blame, f"{strsignal(Signals[signal])} ({signal})", signal, signal)
    last = [
        line for line in log.lines(log.size - LINE_LIMIT, log.size)[-1:] if line.text != STARTED
    ]
    message = " after: ".join([f"Exit status {status}", *(line.text.strip() for line in last)])
    return Fault(kind, blame, message, str(status))


def _headline(failure: Fault) -> str:
    place = ""
    if failure.kind in ("native_crash", "worker_crash", "hang", "python_exception"):
        native, python = native_site(failure.native), crash_site(failure.python)
        if native and (native.function or not python):
            place = f" in {native.function or native.library}"
        elif python:
            place = f" in {python[0].function} ({python[0].module}:{python[0].line})"
            if "/ctypes/" in failure.python[0].file and failure.python[0] != python[0]:
                place += f", calling ctypes.{failure.python[0].function}"
    place = _shorten(place, _MOST_CHARACTERS * 2 // 3)
    return _shorten(failure.message, _MOST_CHARACTERS - len(place)) + place


def _signature(failure: Fault) -> str:
    parts = [failure.kind, failure.identity]
    # Memory, a disk or a node fails wherever the program happens to be.
    if failure.blame in ("event", "none"):
        if native := native_site(failure.native):
            parts.append(without_templates(native.function) or native.library.partition(".")[0])
        parts += [f"{frame.module} {frame.function}" for frame in crash_site(failure.python)]
    return token("s", "\n".join(parts))


def _shorten(text: str, limit: int = _MOST_CHARACTERS) -> str:
    """Cut from the middle, since errors tend to end with their reason."""
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"


def _diagnose(
    log: LogFile,
    status: int | None,
    patterns: Sequence[SitePattern],
    stalled: bool,
    started: bool | None,
) -> Diagnosis:
    if verdict := take_verdict(log):
        status, stalled = verdict.status if status is None else status, stalled or verdict.stalled
        started = started or has_started(log) or None
    progress = read_progress(log)
    hit = find_cause(log, progress, status, patterns, stalled)
    if hit is None:
        failure = _silent(log, status, progress, stalled)
    elif hit.rule in (NATIVE, NATIVE_EXIT):
        failure = _crash(log, hit, status, progress, stalled)
    elif hit.rule.kind == "worker_crash" and hit.rule.phrases:
        failure = _worker_death(log, hit)
    else:
        failure = _error(log, hit, status)
    if hit is None or hit.rule.phrases:  # a site's pattern has the last word
        exited = status is not None and not stalled
        failure = acquit(log, failure, hit, progress.offset, exited=exited, started=started)
    if verdict and verdict.problem and failure.kind == "none":
        failure = Fault("tool_error", "event", verdict.problem, verdict.problem)
    elif verdict and started and hit is None and failure.kind == "python_exception":
        failure.kind = "tool_error"
    return Diagnosis(
        kind=failure.kind,
        blame=failure.blame,
        headline=_headline(failure),
        signature=_signature(failure),
        signal=failure.signal,
        python_stack=[_shorten(str(frame)) for frame in failure.python[:_MOST_FRAMES]],
        native_frames=[_shorten(str(frame)) for frame in failure.native[:_MOST_FRAMES]],
        last_good_iteration=progress.iteration,
        entries_in_flight=None if failure.blame in ("none", "setup") else progress.in_flight,
    )


def diagnose(
    log: Path,
    exit_status: int | None = None,
    patterns: Sequence[SitePattern] = (),
    *,
    stalled: bool = False,
    started: bool | None = None,
) -> Diagnosis:
    """Say what went wrong in a log. Raises OSError if it cannot be read.

    `exit_status` is in a shell's style (139) or Python's (-11), or None if it is unknown or the
    process never exited. `stalled` says that the process was ended for its silence. `started`
    says whether the tool had begun to read any batch or row, if the caller knows for certain.
    """
    with log.open("rb") as stream:
        if stream.seekable():
            return _diagnose(LogFile(stream), exit_status, patterns, stalled, started)
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            return _diagnose(LogFile(copy), exit_status, patterns, stalled, started)
