"""The ways of giving up. Each has its exit status and its blame, chosen where it is raised.

A message names the file, the cause and the next step. It is shown without a traceback.
"""

import time
from typing import ClassVar

from spineboard.core.host import node_name
from spineboard.core.records import Failure, Stopped


class SpineboardError(Exception):
    """A failure that the user can act on. `failure` and `log` tell of the tool, if it failed."""

    exit_status: ClassVar[int]
    blame: ClassVar[str]

    def __init__(self, message: str, failure: Failure | None = None, log: str | None = None):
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


class SetupError(SpineboardError):
    """Bad usage or set-up. No file can succeed until it is mended."""

    exit_status, blame = 2, "setup"


class FileError(SpineboardError):
    """This file cannot be finished, and nothing shows its input to be at fault."""

    exit_status, blame = 3, "file"


class InputError(FileError):
    """The input is missing, damaged or of the wrong type. Another try would fail alike."""

    blame = "input_file"


class LossLimit(FileError):
    """More of the file's events crash the tool than it may lose."""

    blame = "loss_limit"


class TryAgain(SpineboardError):
    """Something outside got in the way, and the same command continues. Raise a subclass."""

    exit_status = 75


class NodeFault(TryAgain):
    """This node, or its GPU, fails where another may not."""

    blame = "node"


class StorageFault(TryAgain):
    """The storage is full, away or unreliable."""

    blame = "storage"


class Interrupted(TryAgain):
    """The scheduler, the user or another process ended the work."""

    blame = "scheduler"


BY_BLAME: dict[str, type[SpineboardError]] = {
    kind.blame: kind
    for kind in (SetupError, FileError, InputError, LossLimit, NodeFault, StorageFault, Interrupted)
}
