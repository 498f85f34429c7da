"""Why a file was not finished: the error for the user and the facts for `status`."""

from collections.abc import Callable

from spineboard.core import formatting
from spineboard.core.errors import (
    BY_BLAME,
    FileError,
    InputError,
    Interrupted,
    NodeFault,
    SetupError,
    SpineboardError,
    StorageFault,
)
from spineboard.core.fingerprint import token
from spineboard.core.records import AttemptSummary, StopCode, Stopped
from spineboard.node.health import NodeHealth
from spineboard.node.stop_request import StopRequest
from spineboard.policy.plans import Need, Stop
from spineboard.supervisor.file_state import FileState

_KEPT = "Finished work is kept."
_NO_ESCORT = (
    "Read the log. If the tool is sound, run the same command once another file has finished with "
    "the same state folder, which then lends this one an escort."
)


class UnfitNode(NodeFault):
    """The tool has never worked on this node, so the failure says nothing about the file."""


class OtherGpuWanted(NodeFault):
    """The file needs a second opinion from another GPU. Nothing is wrong with this one."""


class OtherNodeWanted(NodeFault):
    """The file needs a second opinion from another node. Nothing is wrong with this one."""


class StillArriving(InputError):
    """An input is still being written. Any later run may find it whole."""


class EscortWanted(FileError):
    """No event of the file passes, and no other file has one to lend so far."""

    can_borrow: Callable[[], bool]


def from_policy(state: FileState, stop: Stop, code: StopCode | None) -> SpineboardError:
    """Turn the policy's verdict into an error. `code` is that of the stop request, if any."""
    name, timeline = state.task.name, state.timeline
    if stop.need in (Need.GPU, Need.NODE):
        wanted = OtherGpuWanted if stop.need is Need.GPU else OtherNodeWanted
        next_step = f"Run the same command on another {'GPU' if stop.need is Need.GPU else 'node'}."
        return wanted(f"{stop.why}.", file=name, detail=f"{_KEPT} {next_step}")
    attempt = _attempt_behind(state, stop)
    failure, log = (attempt["failure"], attempt["log"]) if attempt else (None, None)
    kind, evidence = BY_BLAME[stop.blame], ""
    if attempt and failure:
        nodes, fails_to_start = NodeHealth(state.stage), bool(state.history.startup_failures)
        stop = nodes.weigh(stop, failure, name, timeline.current_attempts, fails_to_start)
        no_batch_failed = attempt["in_flight"] is None or failure["blame"] == "setup"
        unfit = stop.blame == "node" and no_batch_failed and not nodes.worked_here
        kind = UnfitNode if unfit else BY_BLAME[stop.blame]
        evidence = f"{failure['kind']}: {failure['headline']}; see {state.task.state}/{log}"
        # A headline is a line of the tool's log.
        if "time limit" in failure["headline"]:
            code = "time_limit"
    store = state.escort_store if stop.need is Need.ESCORT else None
    error = (EscortWanted if store else kind)(
        f"{stop.why}.",
        file=name,
        evidence=evidence,
        detail=f"{_KEPT} {_NO_ESCORT if store else kind.next_step()}",
        code=code if stop.blame == "scheduler" else None,
        failure=failure,
        log=log,
    )
    if store and isinstance(error, EscortWanted):
        source = state.task.source
        error.can_borrow = lambda: bool(store.escorts_for(source, search=False))
        error.stopped["lacks_escort"] = True
    return error


def _attempt_behind(state: FileState, stop: Stop) -> AttemptSummary | None:
    """Return the failed attempt that shows why the file stops, if one does."""
    failed = [attempt for attempt in state.timeline.attempts if attempt["failure"]]
    if stop.blame == "loss_limit":
        last = state.timeline.convictions[max(state.history.ledger.quarantined)]
        return next((attempt for attempt in failed if attempt["log"] == last["log"]), None)
    return failed[-1] if failed and state.history.failure else None


def from_launch(state: FileState, error: SetupError) -> SpineboardError:
    """Return the error for a tool that ended before it could look at its config or its input."""
    name, attempts = state.task.name, state.timeline.current_attempts
    stop = NodeHealth(state.stage).weigh_set_up(name, token("s", "no launch"), attempts)
    if not stop:
        return error
    return UnfitNode(f"{stop.why}.", file=name, evidence=str(error), detail=UnfitNode.next_step())


def as_before(name: str, stopped: Stopped) -> SpineboardError:
    """Return the error of a held file's last run, for a run that leaves it alone."""
    kind = EscortWanted if stopped.get("lacks_escort") else BY_BLAME[stopped["blame"]]
    why = stopped["message"].removeprefix(f"{name}: ")
    error = kind(
        f"{name} was not run, since it failed at {formatting.moment(stopped['time'])}: {why}"
    )
    error.stopped = stopped
    return error


def while_waiting(name: str, stop: StopRequest) -> SpineboardError:
    """Return the error for a stop request that came while another process had the file."""
    return Interrupted(f"{stop.why}.", file=name, detail=Interrupted.next_step())


def from_exception(name: str, error: SpineboardError | OSError) -> SpineboardError:
    """Blame an error of the system on the set-up or on the storage."""
    if isinstance(error, SpineboardError):
        return error
    if isinstance(
        error, PermissionError | NotADirectoryError | IsADirectoryError | FileExistsError
    ):
        return SetupError(
            f"{error}.",
            file=name,
            detail="Fix the path or its permissions, then run the same command.",
        )
    return StorageFault(f"{error}.", file=name, detail=f"{_KEPT} {StorageFault.next_step()}")
