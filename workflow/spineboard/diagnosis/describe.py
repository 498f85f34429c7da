"""Turn a log's first cause into a diagnosis: its stacks, headline and signature."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from signal import Signals, strsignal

from spineboard.core.vocabulary import SitePattern
from spineboard.diagnosis.acquit import acquit
from spineboard.diagnosis.cause import find_cause
from spineboard.diagnosis.fault import Fault, constant_part, is_heap_damage
from spineboard.diagnosis.headline import headline, shorten
from spineboard.diagnosis.last_words import BARE_STATUS, explain, framework_report
from spineboard.diagnosis.logfile import LINE_LIMIT, WINDOW, Line, LogFile
from spineboard.diagnosis.native_stack import exiting, native_site, read_native
from spineboard.diagnosis.progress import LastProgress, read_progress
from spineboard.diagnosis.python_stack import (
    read_dump,
    read_traceback,
)
from spineboard.diagnosis.rule import Rank
from spineboard.diagnosis.rules import DEAD_WORKER, NATIVE, NATIVE_EXIT, TRACEBACK
from spineboard.diagnosis.search import Hit, first_hits
from spineboard.diagnosis.signals import named_signal, status_signal, status_verdict
from spineboard.diagnosis.signature import sign
from spineboard.diagnosis.stall import Stuck, lasting_calls, take_stall
from spineboard.diagnosis.step_rules import STEPS
from spineboard.diagnosis.verdict import has_started, take_verdict
from spineboard.diagnosis.vocabulary import Diagnosis

_MOST_FRAMES = 40
_BANNER = rb"Fatal Python error: |\*\*\* Break \*\*\*"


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
    identity = "heap" if is_heap_damage(message) else constant_part(message)
    message = message or (signal and strsignal(Signals[signal])) or lines[0].text
    failure = Fault("native_crash", "event", message, identity or signal or "", signal)
    failure.python, failure.native = read_dump(lines), read_native(lines)
    failure.offset = start
    return failure


def _crash(
    log: LogFile, hit: Hit, status: int | None, progress: LastProgress, stalled: bool
) -> Fault:
    failure = _native_failure(log, hit.offset, status)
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
        # glibc and the C++ runtime say why they abort just before the dump, as in any process.
        said = first_hits(log, max(dump[0] - LINE_LIMIT // 4, 0), dump[0], [NATIVE], [])
        reasons = [each.offset for each in said if not re.search(_BANNER, each.text.encode())]
        failure = _native_failure(log, min([*reasons, dump[0]]), None)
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
        failure.message, failure.offset = traceback.exception or hit.text, start
    if hit.rule in STEPS:
        around = max(hit.offset - LINE_LIMIT // 8, 0), hit.offset + LINE_LIMIT
        failure.message = framework_report(log, *around) or hit.text
    if failure.kind == "hang":
        failure.python = lasting_calls(log.lines(hit.offset, hit.offset + WINDOW))
    # These phrases are common to many faults, so it takes the rest of the line to tell which.
    is_general = failure.kind == "gpu_kernel_fault" and (
        hit.rule.rank == Rank.HINT or "Assertion" in hit.phrase
    )
    if hit.rule is TRACEBACK or (hit.rule.phrases and (failure.blame == "setup" or is_general)):
        failure.identity = constant_part(failure.message)
    return failure


def _hang(log: LogFile, progress: LastProgress, stalled: bool, stuck: Stuck | None) -> Fault:
    message = "No progress" if stalled else "The log stops midway, with no error"
    failure = Fault("hang", "event", message, "")
    if stuck is None:
        lines = log.lines(max(progress.offset, log.size - WINDOW), log.size)
        failure.python = lasting_calls(lines)
    elif stuck.python or native_site(stuck.native):
        failure.python, failure.native = stuck.python, stuck.native
    elif stuck.program:
        failure.message, failure.identity = f"{message} in {stuck.program}", stuck.program
    return failure


def _silent(log: LogFile, status: int | None, progress: LastProgress) -> Fault:
    """The verdict on a process that ended, when no rule matches its log."""
    if not status:
        return Fault("none", "none", "No failure found", "")
    kind, blame = status_verdict(status)
    if signal := status_signal(status):
        blame = "none" if kind == "native_crash" and progress.finished else blame
        message = f"{strsignal(Signals[signal])} ({signal})"
        return Fault(kind, blame, message, signal, signal, offset=log.size)
    if kind == "tool_error" and progress.finished is not None:
        # SPINE and flow2supera are Python, in which an exit is an exception too.
        kind = "python_exception"
    return Fault(kind, blame, f"{BARE_STATUS}{status}", str(status), offset=log.size)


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
    if stuck := take_stall(log):
        stalled = True
    progress = read_progress(log)
    hit = find_cause(log, progress, status, patterns, stalled)
    if hit is None and (stalled or (status is None and progress.finished is False)):
        failure = _hang(log, progress, stalled, stuck)
    elif hit is None:
        failure = _silent(log, status, progress)
    elif hit.rule in (NATIVE, NATIVE_EXIT):
        failure = _crash(log, hit, status, progress, stalled)
    elif hit.rule.kind == "worker_crash" and hit.rule.phrases:
        failure = _worker_death(log, hit)
    else:
        failure = _error(log, hit, status)
    if hit is None or hit.rule.phrases:  # a site's pattern has the last word
        exited = status is not None and not stalled
        failure = acquit(log, failure, hit, progress.offset, exited=exited, started=started)
        failure = explain(log, failure, progress.offset)
    if verdict and verdict.problem and failure.kind == "none":
        failure = Fault("tool_error", "event", verdict.problem, constant_part(verdict.problem))
    elif verdict and started and hit is None and failure.kind == "python_exception":
        failure.kind = "tool_error"
    return Diagnosis(
        kind=failure.kind,
        blame=failure.blame,
        headline=headline(failure),
        signature=sign(failure),
        signal=failure.signal,
        python_stack=[shorten(str(frame)) for frame in failure.python[:_MOST_FRAMES]],
        native_frames=[shorten(str(frame)) for frame in failure.native[:_MOST_FRAMES]],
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
