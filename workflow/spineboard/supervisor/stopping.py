"""Why a file was not finished: the error for the user and the facts for `status`."""

import signal
import threading

from spineboard.core.errors import (
    BY_BLAME,
    Interrupted,
    SetupError,
    SpineboardError,
    StorageFault,
)
from spineboard.policy import Stop
from spineboard.supervisor.state import FileState

_AGAIN = "then run the same command"
_NEXT_STEPS = {
    "setup": f"Mend the set-up, {_AGAIN}.",
    "input_file": f"Make the input again, {_AGAIN}.",
    "file": "Read the log, or run the same command on another node.",
    "loss_limit": f"Fix the tool, or raise `max_lost_events` (`--max-lost-events`), {_AGAIN}.",
    "node": "Run the same command on another node.",
    "storage": f"Free space or mend the storage, {_AGAIN}.",
    "scheduler": "The same command continues.",
}


def from_policy(state: FileState, stop: Stop) -> SpineboardError:
    """Turn the policy's verdict into an error that carries its facts."""
    message = f"{state.task.name}: {stop.why}"
    failed = [attempt for attempt in state.timeline.attempts if attempt["failure"]]
    failure, log = None, None
    if stop.blame == "loss_limit":
        last = state.timeline.convictions[max(state.history.ledger.quarantined)]
        failed = [attempt for attempt in failed if attempt["log"] == last["log"]]
    if failed and (state.history.failure or stop.blame == "loss_limit"):
        failure, log = failed[-1]["failure"], failed[-1]["log"]
    if failure and log:
        message += f" ({failure['kind']}: {failure['headline']}; see {state.task.state / log})"
    message += f". Finished work is kept. {_NEXT_STEPS[stop.blame]}"
    return BY_BLAME[stop.blame](message, failure, log)


def while_waiting(name: str) -> SpineboardError:
    """Return the error for a stop request that came while another process had the file."""
    return Interrupted(f"{name}: asked to stop. {_NEXT_STEPS['scheduler']}")


def from_exception(name: str, error: SpineboardError | OSError) -> SpineboardError:
    """Blame an error of the system on the set-up or on the storage."""
    if isinstance(error, SpineboardError):
        return error
    if isinstance(
        error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError
    ):
        return SetupError(f"{name}: {error}. Mend the path or its permissions, {_AGAIN}.")
    return StorageFault(f"{name}: {error}. Finished work is kept. {_NEXT_STEPS['storage']}")


def stop_on_signals() -> threading.Event:
    """Return an event that a scheduler's warning, or Ctrl-C, sets.

    SIGURG is the warning that passes through Snakemake and bash without killing them.
    """
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGURG, signal.SIGUSR1, signal.SIGHUP):
        # `nohup` ignores SIGHUP on purpose.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            # Setting an event in a handler can deadlock with a wait on it in the same thread.
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
