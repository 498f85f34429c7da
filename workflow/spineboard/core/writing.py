"""Moved: import these from `spineboard.core.host`."""

from spineboard.core.host import still_written, written_by

__all__ = ["still_written", "written_by"]
