"""What asks a supervisor to commit its work and give up: a signal, or the job's own deadline."""

import logging
import os
import signal
import threading
import time

from spineboard.core.records import StopCode

logger = logging.getLogger(__name__)

# SIGURG is the warning that passes through Snakemake and bash without killing them.
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGURG, signal.SIGUSR1, signal.SIGHUP)
_ASKED = "asked to stop"
_TIME_LIMIT = "the job's time limit is near"
# The margin is this share of the job's length, within these bounds.
_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 1 / 12, 20.0, 180.0
# Slurm may send its own warning this much too early.
_EARLY_SECONDS = 60.0


class StopRequest(threading.Event):
    """An event that remembers what first set it, in words and as a code for `status`."""

    why = _ASKED
    code: StopCode | None = None

    def ask(self, why: str, code: StopCode | None = None) -> None:
        """Set the event."""
        if not self.is_set():
            self.why, self.code = why, code
            self.set()


def margin(length: float) -> float:
    """Return how long before its end a job of this many seconds begins to commit."""
    return min(max(_SHARE * length, _LEAST_SECONDS), _MOST_SECONDS, length / 2)


def epoch(name: str) -> float | None:
    """Return the time in an environment variable."""
    text = os.environ.get(name, "")
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    if text:
        logger.warning(f"{name} is ignored: {text!r} is not a number of seconds since 1970.")
    return None


def deadline() -> float | None:
    """Return when the scheduler will end this job, if that is known."""
    return epoch("SLURM_JOB_END_TIME") or epoch("SPINEBOARD_DEADLINE")


def _stop_before_deadline(stop: StopRequest) -> float | None:
    """Return when the request will be made, if the job has a deadline."""
    now, end = time.time(), deadline()
    # A job that outlives its deadline has been given more time.
    if end is None or end <= now:
        return None
    stop_at = end - margin(end - min(epoch("SLURM_JOB_START_TIME") or now, now))
    seconds = min(stop_at - now, threading.TIMEOUT_MAX / 2)
    timer = threading.Timer(seconds, stop.ask, [_TIME_LIMIT, "time_limit"])
    timer.daemon = True
    timer.start()
    return stop_at


def stop_on_signals() -> StopRequest:
    """Return an event that is set by a scheduler's warning, by Ctrl-C, and before the deadline."""
    stop = StopRequest()
    stop_at = _stop_before_deadline(stop)

    def on_signal(number: int, _: object) -> None:
        why = f"{_ASKED} by {signal.Signals(number).name}"
        is_near = stop_at and time.time() > stop_at - _EARLY_SECONDS
        if is_near:
            why += f", and {_TIME_LIMIT}"
        code = "time_limit" if is_near or number == signal.SIGURG else None
        # Setting an event in a handler can deadlock with a wait on it in the same thread.
        threading.Thread(target=stop.ask, args=[why, code]).start()

    for number in _SIGNALS:
        # `nohup` ignores SIGHUP on purpose.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, on_signal)
    return stop
