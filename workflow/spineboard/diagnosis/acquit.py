"""Take the blame from the event when the structure of a failure shows that it lies elsewhere."""

from dataclasses import replace

from spineboard.diagnosis.fault import Fault, constant_part
from spineboard.diagnosis.logfile import LogFile
from spineboard.diagnosis.omens import find_omen
from spineboard.diagnosis.origin import NODE, SETUP, WORKERS, machinery_verdict, start_up_verdict
from spineboard.diagnosis.rule import Rank
from spineboard.diagnosis.search import Hit


def _by_omen(log: LogFile, failure: Fault, alive: int, stop: int) -> Fault | None:
    """The earlier line that this failure is only a consequence of."""
    if failure.blame not in ("event", "setup"):
        return None
    if found := find_omen(log, alive, stop, f"{failure.kind}: {failure.message}"):
        (kind, blame), text = found
        return replace(failure, kind=kind, blame=blame, message=text, identity=constant_part(text))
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
    kind, blame = verdict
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
        or failure
    )
