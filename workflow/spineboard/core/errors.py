"""The ways of giving up. Each has its exit status and its blame, chosen where it is raised.

A message names the file, the cause and the next step. It is shown without a traceback.
"""

import re
import time
from typing import Any, ClassVar

from spineboard.core.host import node_name
from spineboard.core.records import Failure, StopCode, Stopped
from spineboard.core.task import StagePaths


class SpineboardError(Exception):
    """A failure that the user can act on. `stopped` is what the state keeps of it.

    An error that can stop a file is given in parts, which `status` shows separately. Its message
    is "FILE: CAUSE (EVIDENCE). DETAIL REMEDY". Any other error is given as its whole message.

    - `cause`: one sentence on what went wrong. `status` groups files by it.
    - `detail`: sentences for the message alone, such as "Then run the same command."
    - `remedy`: what to do, which `status` shows in place of its own advice.
    - `failure`, `log`: how the tool failed, if it did.
    """

    exit_status: ClassVar[int]
    blame: ClassVar[str]
    # What an operator usually has to do before the file is run again.
    repair: ClassVar[str] = ""

    def __init__(
        self,
        cause: str,
        failure: Failure | None = None,
        log: str | None = None,
        *,
        file: str = "",
        evidence: str = "",
        detail: str = "",
        remedy: str = "",
        code: StopCode | None = None,
    ):
        # The message, as far as it says what went wrong.
        self.problem = f"{cause.removesuffix('.')} ({evidence})." if evidence else cause
        if file:
            self.problem = f"{file}: {self.problem}"
        message = " ".join(part for part in (self.problem, detail, remedy) if part)
        super().__init__(message)
        self.stopped = Stopped(
            exit_status=self.exit_status,
            message=message,
            blame=self.blame,
            failure=failure,
            node=node_name(),
            log=log,
            time=round(time.time(), 3),
        )
        if message != cause:
            self.stopped |= {"cause": cause, "remedy": remedy}
        if code:
            self.stopped["code"] = code

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would call the class with the message, which is not what every subclass takes.
        return Exception.__new__, (type(self), *self.args), vars(self)

    @classmethod
    def next_step(cls) -> str:
        """Return the usual last sentence of this kind of error."""
        if not cls.repair:
            return "The same command continues."
        return f"{cls.repair.capitalize()}, then run the same command."


class SetupError(SpineboardError):
    """Bad usage or set-up. No file can succeed until it is fixed."""

    exit_status, blame = 2, "setup"
    repair = "fix the set-up"


class FileError(SpineboardError):
    """This file cannot be finished, and nothing shows its input to be at fault."""

    exit_status, blame = 3, "file"
    repair = "fix the tool"


class InputError(FileError):
    """The input is missing, damaged or of the wrong type. Another try would fail alike."""

    blame = "input_file"
    repair = "make the input again"


class LossLimit(FileError):
    """More of the file's events crash the tool than it may lose."""

    blame = "loss_limit"
    repair = "fix the tool, or raise `max_lost_events` or `max_lost_fraction`"


class TryAgain(SpineboardError):
    """Something outside got in the way, and the same command continues. Raise a subclass."""

    exit_status = 75


class NodeFault(TryAgain):
    """This node, or its GPU, fails where another may not."""

    blame = "node"

    @classmethod
    def next_step(cls) -> str:
        return "Run the same command on another node."


class StorageFault(TryAgain):
    """The storage is full, away or unreliable."""

    blame = "storage"
    repair = "free space or repair the storage"


class Interrupted(TryAgain):
    """The scheduler, the user or another process ended the work."""

    blame = "scheduler"


BY_BLAME: dict[str, type[SpineboardError]] = {
    kind.blame: kind
    for kind in (SetupError, FileError, InputError, LossLimit, NodeFault, StorageFault, Interrupted)
}


def with_key(stopped: Stopped, paths: StagePaths) -> Stopped:
    """Add what a stop's cause has in common with other files', while its paths are still today's.

    A cause may quote a library or the system, so no list of its varying parts could be complete.
    """
    key = stopped["cause"]
    for own in (paths.source, paths.output, paths.state):
        key = key.replace(own, "")
    key = re.sub(r"\d+", "", key)
    if stopped.get("code") == "not_adopted":
        key = key.replace(paths.name, "")
    return stopped | {"key": key}
