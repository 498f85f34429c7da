"""Why a file was not finished: the error for the user and the facts for `status`."""

import threading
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
from spineboard.core.host import node_name
from spineboard.core.records import Failure, StopCode, Stopped
from spineboard.core.vocabulary import Unit
from spineboard.node import stop_request
from spineboard.node.health import NodeHealth
from spineboard.policy import Need, Stop
from spineboard.policy.evidence import MEMORY_KINDS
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


def _weigh_set_up(state: FileState, nodes: NodeHealth, signature: str) -> Stop | None:
    """Blame the node for what reads as a fault of the set-up, if the campaign knows better."""
    general = nodes.failed(state.task.name, signature)
    if general or not nodes.worked_elsewhere or nodes.may_be_the_file(state.task.name):
        return None
    # On a node that has worked, a failure that came along with the file is not the node's.
    for attempt in state.timeline.current_attempts if nodes.worked_here else ():
        failure = attempt["failure"]
        if failure and failure["signature"] == signature and attempt["node"] != node_name():
            return None
    return Stop("node", f"the tool fails on {node_name()}, though it has worked on other nodes")


def _weigh(state: FileState, stop: Stop, failure: Failure, nodes: NodeHealth) -> Stop:
    """The policy knows one file. Where else the set-up has worked may change its verdict."""
    if stop.blame == "setup" and failure["blame"] == "setup":
        return _weigh_set_up(state, nodes, failure["signature"]) or stop
    at_start = state.timeline.attempts[-1]["in_flight"] is None
    if at_start and stop.blame == failure["blame"] == "node":
        if not nodes.worked_here and nodes.failed(state.task.name, failure["signature"]):
            return Stop("setup", "several nodes fail alike")
    elif state.history.startup_failures and stop.blame in ("setup", "node", "file"):
        if failure["kind"] in MEMORY_KINDS:
            return stop
        # A tool that takes ranges reads all of its input as it starts.
        tool_ran = failure["signal"] or failure["python_stack"] or failure["kind"] == "hang"
        if state.stage.unit is Unit.RANGE and tool_ran and nodes.worked_here:
            return Stop("file", f"{stop.why}, though it starts on other files")
        gone_bad = stop.blame == "node" and nodes.worked_here and not nodes.worked_elsewhere
        otherwise = stop if gone_bad else Stop("setup", stop.why)
        return _weigh_set_up(state, nodes, failure["signature"]) or otherwise
    return stop


def from_policy(state: FileState, stop: Stop, code: StopCode | None = None) -> SpineboardError:
    """Turn the policy's verdict into an error. `code` is that of the stop request, if any."""
    name = state.task.name
    failed = [attempt for attempt in state.timeline.attempts if attempt["failure"]]
    failure, log, evidence = None, None, ""
    kind = BY_BLAME[stop.blame]
    if stop.blame == "loss_limit":
        last = state.timeline.convictions[max(state.history.ledger.quarantined)]
        failed = [attempt for attempt in failed if attempt["log"] == last["log"]]
    if failed and (state.history.failure or stop.blame == "loss_limit"):
        failure, log = failed[-1]["failure"], failed[-1]["log"]
    if stop.need in (Need.GPU, Need.NODE):
        wanted = OtherGpuWanted if stop.need is Need.GPU else OtherNodeWanted
        next_step = f"Run the same command on another {'GPU' if stop.need is Need.GPU else 'node'}."
        return wanted(f"{stop.why}.", file=name, detail=f"{_KEPT} {next_step}")
    if failure and log:
        nodes = NodeHealth(state.stage)
        stop = _weigh(state, stop, failure, nodes)
        no_batch_failed = failed[-1]["in_flight"] is None or failure["blame"] == "setup"
        unfit = stop.blame == "node" and no_batch_failed and not nodes.worked_here
        kind = UnfitNode if unfit else BY_BLAME[stop.blame]
        evidence = f"{failure['kind']}: {failure['headline']}; see {state.task.state / log}"
        if "time limit" in failure["headline"]:
            code = "time_limit"
    lenders = state.lenders if stop.need is Need.ESCORT else None
    error = (EscortWanted if lenders else kind)(
        f"{stop.why}.",
        file=name,
        evidence=evidence,
        detail=f"{_KEPT} {_NO_ESCORT if lenders else kind.next_step()}",
        code=code if stop.blame == "scheduler" else None,
        failure=failure,
        log=log,
    )
    if lenders and isinstance(error, EscortWanted):
        source = state.task.source
        error.can_borrow = lambda: bool(lenders.loans(source, search=False))
        error.stopped["lacks_escort"] = True
    return error


def from_launch(state: FileState, error: SetupError) -> SpineboardError:
    """Return the error for a tool that ended before it could look at its config or its input."""
    if stop := _weigh_set_up(state, NodeHealth(state.stage), token("s", "no launch")):
        return UnfitNode(
            f"{stop.why}.", file=state.task.name, evidence=str(error), detail=UnfitNode.next_step()
        )
    return error


def as_before(name: str, stopped: Stopped) -> SpineboardError:
    """Return the error of a held file's last run, for a run that leaves it alone."""
    kind = EscortWanted if stopped.get("lacks_escort") else BY_BLAME[stopped["blame"]]
    why = stopped["message"].removeprefix(f"{name}: ")
    error = kind(
        f"{name} was not run, since it failed at {formatting.moment(stopped['time'])}: {why}"
    )
    error.stopped = stopped
    return error


def add_hold(error: SpineboardError, until: str) -> None:
    """Tell the user of a single-file command how long the file is held, and how to end that."""
    error.args = (f"{error} It is held {until}. To try it again as it is, add `--retry-failed`.",)


def while_waiting(name: str, stop: threading.Event | None = None) -> SpineboardError:
    """Return the error for a stop request that came while another process had the file."""
    return Interrupted(f"{stop_request.reason(stop)}.", file=name, detail=Interrupted.next_step())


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
