"""Moved: import these from `spineboard.formats.events`."""

from spineboard.formats.events import Trigger, triggers
from spineboard.formats.events import same_trigger as are_same

__all__ = ["Trigger", "are_same", "triggers"]
