"""The former home of `events_in`."""

from spineboard.stages.command.outputs import events_in

__all__ = ["events_in"]
