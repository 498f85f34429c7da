"""Moved: import these from `spineboard.formats.record`."""

from spineboard.formats.record import add_seal as add
from spineboard.formats.record import is_sealed as holds
from spineboard.formats.record import remove_seal as remove

__all__ = ["add", "holds", "remove"]
