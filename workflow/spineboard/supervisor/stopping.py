"""Why a file was not finished: the error for the user and the facts for `status`."""

import signal
import threading
import time

from spineboard.errors import FileError, SetupError, SpineboardError, TryAgain
from spineboard.policy import Stop
from spineboard.summary import Stopped
from spineboard.supervisor.state import FileState, node_name

_AGAIN = "then run the same command"
_NEXT_STEPS: dict[str, tuple[type[SpineboardError], str]] = {
    "setup": (SetupError, f"Mend the set-up, {_AGAIN}."),
    "input_file": (FileError, f"Make the input again, {_AGAIN}."),
    "file": (FileError, "Read the log, or run the same command on another node."),
    "loss_limit": (
        FileError,
        f"Fix the tool, or raise `max_lost_events` (`--max-lost-events`), {_AGAIN}.",
    ),
    "node": (TryAgain, "Run the same command on another node."),
    "storage": (TryAgain, f"Free space or mend the storage, {_AGAIN}."),
    "scheduler": (TryAgain, "The same command continues."),
}


def _facts(error: SpineboardError, blame: str) -> Stopped:
    return Stopped(
        exit_status=error.exit_status,
        message=str(error),
        blame=blame,
        failure=None,
        node=node_name(),
        log=None,
        time=round(time.time(), 3),
    )


def from_policy(state: FileState, stop: Stop) -> SpineboardError:
    """Turn the policy's verdict into an error that carries its facts."""
    kind, next_step = _NEXT_STEPS[stop.blame]
    message = f"{state.task.name}: {stop.why}"
    failed = [attempt for attempt in state.story.attempts if attempt["failure"]]
    failure, log = None, None
    if stop.blame == "loss_limit":
        last = state.story.convictions[max(state.history.ledger.quarantined)]
        failed = [attempt for attempt in failed if attempt["log"] == last["log"]]
    if failed and (state.history.failure or stop.blame == "loss_limit"):
        failure, log = failed[-1]["failure"], failed[-1]["log"]
    if failure and log:
        message += f" ({failure['kind']}: {failure['headline']}; see {state.task.state / log})"
    error = kind(f"{message}. Finished work is kept. {next_step}")
    error.stopped = _facts(error, stop.blame) | {"failure": failure, "log": log}
    return error


def while_waiting(name: str) -> SpineboardError:
    """Return the error for a stop request that came while another process had the file."""
    error = TryAgain(f"{name}: asked to stop. {_NEXT_STEPS['scheduler'][1]}")
    error.stopped = _facts(error, "scheduler")
    return error


def from_exception(name: str, error: SpineboardError | OSError) -> SpineboardError:
    """Give any other failure its facts."""
    if isinstance(
        error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError
    ):
        error = SetupError(f"{name}: {error}. Mend the path or its permissions, {_AGAIN}.")
    elif isinstance(error, OSError):
        error = TryAgain(f"{name}: {error}. Finished work is kept. {_NEXT_STEPS['storage'][1]}")
    if error.stopped is None:
        blames = {SetupError.exit_status: "setup", FileError.exit_status: "input_file"}
        error.stopped = _facts(error, blames.get(error.exit_status, "storage"))
    return error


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
