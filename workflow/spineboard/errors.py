"""The ways of giving up, each with its exit status.

A message names the file, the cause and the next step. It is shown without a traceback.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spineboard.summary import Stopped


class SpineboardError(Exception):
    """A failure that the user can act on."""

    exit_status = 1
    # Set on every error that comes out of a supervisor.
    stopped: "Stopped | None" = None


class SetupError(SpineboardError):
    """Bad usage or set-up. No file can succeed until it is mended."""

    exit_status = 2


class FileError(SpineboardError):
    """This file cannot be finished. Its finished work is kept."""

    exit_status = 3


class TryAgain(SpineboardError):
    """The node, the storage or the scheduler got in the way. The same command continues."""

    exit_status = 75
