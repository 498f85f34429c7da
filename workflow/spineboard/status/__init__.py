"""How a campaign stands, what it is doing and what it costs. It only reads, so jobs may run."""

from spineboard.status.causes import Cause
from spineboard.status.counts import exit_status
from spineboard.status.gather import Observation, Status, collect, observe
from spineboard.status.text import render

__all__ = ["Cause", "Observation", "Status", "collect", "exit_status", "observe", "render"]
