"""The steps from a log to a diagnosis, and the `Fault` that each kind of first cause gives."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from signal import Signals, strsignal

from spineboard.core.records import Failure, Wording
from spineboard.core.vocabulary import SitePattern
from spineboard.diagnosis.exit_status import (
    has_started,
    named_signal,
    status_blame,
    status_signal,
    take_exit_marker,
)
from spineboard.diagnosis.fault import (
    Fault,
    constant_part,
    headline,
    is_heap_damage,
    problem_fault,
    shorten,
    sign,
)
from spineboard.diagnosis.first_cause import Hit, find_cause, first_hits
from spineboard.diagnosis.logfile import LINE_LIMIT, WINDOW, Line, LogFile
from spineboard.diagnosis.native_stack import is_exiting, native_site, read_native
from spineboard.diagnosis.progress import LastProgress, read_progress
from spineboard.diagnosis.python_stack import read_dump, read_traceback
from spineboard.diagnosis.reassign_blame import reassign_blame
from spineboard.diagnosis.rules import DEAD_WORKER, FRAMEWORKS, NATIVE, NATIVE_EXIT, TRACEBACK, Rank
from spineboard.diagnosis.stall import StuckProcess, lasting_calls, take_stall
from spineboard.diagnosis.stated_reason import framework_report, with_stated_reason

_MOST_FRAMES = 40
_BANNER = rb"Fatal Python error: |\*\*\* Break \*\*\*"

_NEXT_STEPS = {
    "native_crash": "Rerun with `spineboard infer` or `convert`, which tests the events in flight.",
    "worker_crash": "Rerun with num_workers=0. If the crash stays, test the events in flight.",
    "worker_cuda_init": "Set num_workers=0: a forked loader worker cannot use CUDA.",
    "gpu_oom": "Rerun with a smaller batch, and check that no other process holds the GPU.",
    "host_oom": "Rerun with fewer loader workers, or ask for more memory.",
    "gpu_kernel_fault": "Rerun. If it recurs, CUDA_LAUNCH_BLOCKING=1 gives the true stack.",
    "node_fault": "Rerun on another node. If several nodes fail alike, check the set-up.",
    "storage_fault": "Check free space, quota and the mount, then rerun. Distrust the output.",
    "corrupt_input": "Retry once, since read errors can pass. Then remake or drop the input.",
    "python_exception": "Read the stack. `spineboard infer` or `convert` finds the event at fault.",
    "tool_error": "Read the end of the log. Any RUNNING lines have the commands, to try again.",
    "setup_error": "Fix the command, config or environment: every file will fail alike.",
    "scheduler_stop": "Run the same command again, with more time if the limit was reached.",
    "hang": "Rerun with num_workers=0. If it hangs again, test the events in flight.",
    "none": "The log shows no failure. Check the output's entry count all the same.",
}


@dataclass(frozen=True)
class Diagnosis:
    """What a log says went wrong. The blame `event` means "find out by experiment".

    Both stacks have the innermost frame first.
    """

    kind: str
    blame: str
    headline: str
    signature: str
    signal: str | None
    python_stack: list[str]
    native_frames: list[str]
    last_good_iteration: int | None
    entries_in_flight: list[int] | None
    wording: Wording

    @property
    def failure(self) -> Failure:
        """The part that the journal keeps."""
        return Failure(
            kind=self.kind,
            blame=self.blame,
            headline=self.headline,
            signature=self.signature,
            signal=self.signal,
            python_stack=self.python_stack,
            native_frames=self.native_frames,
            wording=self.wording,
        )


def next_step(diagnosis: Diagnosis) -> str:
    """One line of advice."""
    if diagnosis.kind == "native_crash" and diagnosis.blame == "none":
        return "It crashed while exiting. Keep the output if it reads back with every entry."
    return _NEXT_STEPS[diagnosis.kind]


def _abort_message(lines: Sequence[Line]) -> str:
    """What a native crash said of itself, beyond the name of its signal."""
    first = lines[0].text.strip()
    if thrown := re.search(r"terminate called after throwing an instance of '(.*)'", first):
        what = [text.partition("what():")[2].strip() for _, text in lines[1:4] if "what():" in text]
        return ": ".join([thrown[1], *what[:1]])
    if "Check failed" in first:
        return first[first.index("Check failed") :]
    return "" if named_signal(first) else first


def _read_crash_report(log: LogFile, start: int, status: int | None) -> Fault:
    lines = log.lines(start, start + WINDOW)
    report = _abort_message(lines)
    named = (named_signal(text) for _, text in lines[:12])
    signal = next(filter(None, named), None) or status_signal(status)
    identity = "heap" if is_heap_damage(report) else constant_part(report)
    message = report or (signal and strsignal(Signals[signal])) or lines[0].text
    fault = Fault("native_crash", "event", message, identity or signal or "", signal, report=report)
    fault.python, fault.native = read_dump(lines), read_native(lines)
    fault.offset = start
    return fault


def _native_crash(
    log: LogFile, hit: Hit, status: int | None, progress: LastProgress, stalled: bool
) -> Fault:
    fault = _read_crash_report(log, hit.offset, status)
    if progress.finished or is_exiting(fault.native):
        fault.blame = "none"
        fault.message = f"At exit: {fault.message}"
    elif "*** Break" in hit.text and status is None and not stalled and not fault.native:
        fault.kind, fault.message = "hang", f"No stack trace or exit after {hit.text}"
    return fault


def _worker_death(log: LogFile, hit: Hit) -> Fault:
    """The main process's own traceback is left out: it shows only where the news reached it."""
    blame = hit.rule.blame
    if dump := log.last(_BANNER, hit.offset - WINDOW, hit.offset):
        # glibc and the C++ runtime say why they abort just before the dump, as in any process.
        before = first_hits(log, max(dump.offset - LINE_LIMIT // 4, 0), dump.offset, [NATIVE], [])
        reasons = [line.offset for line in before if not re.search(_BANNER, line.text.encode())]
        fault = _read_crash_report(log, min([*reasons, dump.offset]), None)
        fault.kind, fault.blame = "worker_crash", "event" if hit.rule is DEAD_WORKER else blame
        fault.message = f"Loader worker: {fault.message}"
        return fault
    signal = named_signal(hit.text)
    message = f"{strsignal(Signals[signal])}: {hit.text}" if signal else hit.text
    report = "" if signal else hit.text
    return Fault(hit.rule.kind, blame, message, signal or hit.phrase, signal, report=report)


def _named_error(log: LogFile, hit: Hit, status: int | None) -> Fault:
    """A failure named by one line, with the stack that belongs to that line."""
    fault = Fault(hit.rule.kind, hit.rule.blame, hit.text, hit.phrase, status_signal(status))
    if "DataLoader worker" in hit.text and hit.rule.lasting:
        fault.signal = named_signal(hit.text)
        return fault
    title = log.last(rb"Traceback \(most recent", hit.offset - WINDOW, hit.offset + len(hit.text))
    start = hit.offset if hit.rule is TRACEBACK or not title else title.offset
    lines = log.lines(start, start + WINDOW)
    traceback = read_traceback(lines)
    if hit.rule is TRACEBACK or hit.offset <= traceback.end + LINE_LIMIT:
        fault.python, fault.importing = traceback.frames, traceback.importing
    if hit.rule is TRACEBACK:
        fault.message, fault.offset = traceback.exception or hit.text, start
    if hit.rule in FRAMEWORKS:
        around = max(hit.offset - LINE_LIMIT // 8, 0), hit.offset + LINE_LIMIT
        fault.message = framework_report(log, *around) or hit.text
    if fault.kind == "hang":
        fault.python = lasting_calls(log.lines(hit.offset, hit.offset + WINDOW))
    # These phrases are common to many faults, so it takes the rest of the line to tell which.
    is_general = fault.kind == "gpu_kernel_fault" and (
        hit.rule.rank == Rank.HINT or "Assertion" in hit.phrase
    )
    if hit.rule is TRACEBACK or (hit.rule.phrases and (fault.blame == "setup" or is_general)):
        fault.identity = constant_part(fault.message)
    fault.report = fault.message
    return fault


def _hang(log: LogFile, progress: LastProgress, stalled: bool, stuck: StuckProcess | None) -> Fault:
    message = "No progress" if stalled else "The log stops midway, with no error"
    fault = Fault("hang", "event", message, "")
    if stuck is None:
        lines = log.lines(max(progress.offset, log.size - WINDOW), log.size)
        fault.python = lasting_calls(lines)
    elif stuck.python or native_site(stuck.native):
        fault.python, fault.native = stuck.python, stuck.native
    elif stuck.program:
        fault.message, fault.identity = f"{message} in {stuck.program}", stuck.program
    return fault


def _from_status(log: LogFile, status: int | None, progress: LastProgress) -> Fault:
    """The failure of a process that ended, when no rule matches its log."""
    if not status:
        return Fault("none", "none", "No failure found", "")
    kind, blame = status_blame(status)
    if signal := status_signal(status):
        blame = "none" if kind == "native_crash" and progress.finished else blame
        message = f"{strsignal(Signals[signal])} ({signal})"
        return Fault(kind, blame, message, signal, signal, offset=log.size)
    if kind == "tool_error" and progress.finished is not None:
        # SPINE and flow2supera are Python, in which an exit is an exception too.
        kind = "python_exception"
    message = f"Exit status {status}"
    return Fault(kind, blame, message, str(status), offset=log.size, status=status)


def _diagnose(
    log: LogFile,
    status: int | None,
    patterns: Sequence[SitePattern],
    stalled: bool,
    started: bool | None,
) -> Diagnosis:
    if marker := take_exit_marker(log):
        status = marker.status if status is None else status
        stalled = stalled or marker.stalled
        started = started or has_started(log) or None
    if stuck := take_stall(log):
        stalled = True
    progress = read_progress(log)
    hit = find_cause(log, progress, status, patterns, stalled)
    if hit is None and (stalled or (status is None and progress.finished is False)):
        fault = _hang(log, progress, stalled, stuck)
    elif hit is None:
        fault = _from_status(log, status, progress)
    elif hit.rule in (NATIVE, NATIVE_EXIT):
        fault = _native_crash(log, hit, status, progress, stalled)
    elif hit.rule.kind == "worker_crash" and hit.rule.phrases:
        fault = _worker_death(log, hit)
    else:
        fault = _named_error(log, hit, status)
    if hit is None or hit.rule.phrases:  # a site's pattern has the last word
        exited = status is not None and not stalled
        fault = reassign_blame(log, fault, hit, progress.offset, exited=exited, started=started)
        fault = with_stated_reason(log, fault, progress.offset)
    if marker and marker.problem and fault.kind == "none":
        fault = problem_fault(marker.problem)
    elif marker and started and hit is None and fault.kind == "python_exception":
        fault.kind = "tool_error"
    return Diagnosis(
        kind=fault.kind,
        blame=fault.blame,
        headline=headline(fault),
        signature=sign(fault),
        signal=fault.signal,
        python_stack=[shorten(str(frame)) for frame in fault.python[:_MOST_FRAMES]],
        native_frames=[shorten(str(frame)) for frame in fault.native[:_MOST_FRAMES]],
        last_good_iteration=progress.iteration,
        entries_in_flight=None if fault.blame in ("none", "setup") else progress.in_flight,
        wording=fault.wording,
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
