"""Moved: import these from `spineboard.formats.open_files`."""

from spineboard.formats.open_files import Unreadable, reading

__all__ = ["Unreadable", "reading"]
