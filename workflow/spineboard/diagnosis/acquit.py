"""Take the blame from the event when the structure of a failure shows that it lies elsewhere."""

import re
from dataclasses import replace

from spineboard.diagnosis.fault import Fault, constant_part
from spineboard.diagnosis.last_words import complaint
from spineboard.diagnosis.logfile import LINE_LIMIT, LogFile
from spineboard.diagnosis.omens import find_omen
from spineboard.diagnosis.origin import (
    NODE,
    SETUP,
    STORAGE,
    WORKERS,
    KindAndBlame,
    machinery_verdict,
    start_up_verdict,
)
from spineboard.diagnosis.progress import never_spoke
from spineboard.diagnosis.rule import Rank
from spineboard.diagnosis.rules import NATIVE_EXIT
from spineboard.diagnosis.search import Hit

_COMPLAINT = re.compile(r"(?i)^(?!.*warn).*(?:\b(?:fatal|error|failed|cannot|unable)\b|_init\b)")
_LACKS = re.compile(
    r"(?i)(?:file|directory|variable|library|\.(?:dat|xml|gdml|fcl|mac|yaml)\b)"
    r".*\b(?:not (?:be )?(?:found|set|defined|opened)|does ?n[o']t exist)"
)


def _caused_by(failure: Fault, verdict: KindAndBlame, line: str) -> Fault:
    kind, blame = verdict
    return replace(failure, kind=kind, blame=blame, message=line, identity=constant_part(line))


def _by_omen(log: LogFile, failure: Fault, alive: int, stop: int) -> Fault | None:
    """The earlier line that this failure is only a consequence of."""
    if failure.blame not in ("event", "setup"):
        return None
    if found := find_omen(log, alive, stop, f"{failure.kind}: {failure.message}"):
        return _caused_by(failure, *found)
    return None


def _by_machinery(failure: Fault, hit: Hit | None, exited: bool) -> Fault | None:
    """The verdict on a failure inside a cache, a loader or a driver, unless its words are clear."""
    vague = failure.blame == "event" or (hit and hit.rule.rank == Rank.HINT and failure.python)
    # A stall is caught, and a damaged heap is found, wherever the program happens to be.
    if not vague or failure.kind in ("hang", "scheduler_stop") or failure.identity == "heap":
        return None
    verdict = machinery_verdict(failure.python, failure.native, failure.importing)
    if verdict is None or (verdict == WORKERS and failure.signal):
        return None
    # A library is mapped from its file, and a bus error is how a failed read of it shows.
    kind, blame = STORAGE if verdict == SETUP and failure.signal == "SIGBUS" else verdict
    # An exception in the thread that feeds a queue leaves the reader waiting for ever.
    return replace(failure, kind="hang" if verdict == WORKERS and not exited else kind, blame=blame)


def _by_start_up(
    log: LogFile, failure: Fault, alive: int, stop: int, started: bool | None
) -> Fault | None:
    """The verdict on a failure that came before any event was read."""
    if failure.blame != "event" or started:
        return None
    verdict = start_up_verdict(log, failure.python, alive, stop)
    # With no batch done, an illegal instruction is a build for another processor.
    if not verdict and (started is False or (failure.signal == "SIGILL" and not alive)):
        verdict = SETUP
    if not verdict:
        return None
    kind, blame = NODE if failure.kind == "gpu_kernel_fault" else verdict
    if failure.kind == "hang":
        return replace(failure, blame="setup")
    return replace(failure, kind=kind, blame=blame)


def _by_silence(
    log: LogFile, failure: Fault, hit: Hit | None, alive: int, stop: int
) -> Fault | None:
    """The verdict on an end with no stack, which came before the tool had printed anything."""
    wordless = hit is None or hit.rule is NATIVE_EXIT
    if failure.blame != "event" or failure.kind == "hang" or not wordless:
        return None
    if alive or not never_spoke(log, stop):
        return None
    if not failure.signal:
        return replace(failure, kind="setup_error", blame="setup")
    # A signal loses the tool's buffered lines, so it takes a complaint to show an early end.
    last = [line.text for line in log.lines(stop - LINE_LIMIT, stop)[-3:]]
    if said := next(filter(_COMPLAINT.search, last), None):
        return _caused_by(failure, SETUP, said)
    return None


def _by_lack(log: LogFile, failure: Fault, alive: int, stop: int) -> Fault | None:
    """The verdict on a tool that aborts for want of a file or a variable, before any progress."""
    if failure.blame != "event" or failure.identity != "SIGABRT" or alive:
        return None
    said = complaint(log, 0, stop)
    return _caused_by(failure, SETUP, said) if _LACKS.search(said) else None


def acquit(
    log: LogFile, failure: Fault, hit: Hit | None, alive: int, *, exited: bool, started: bool | None
) -> Fault:
    """The same failure, blamed by what preceded it, where it happened, or how early it came.

    `alive` is the offset of the last progress line, or 0.
    """
    stop = hit.offset if hit else log.size
    return (
        _by_omen(log, failure, alive, stop)
        or _by_machinery(failure, hit, exited)
        or _by_start_up(log, failure, alive, stop, started)
        or (not started and _by_silence(log, failure, hit, alive, stop))
        or (not started and _by_lack(log, failure, alive, stop))
        or failure
    )
