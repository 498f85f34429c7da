"""How a campaign stands, what it is doing and what it costs. It only reads, so jobs may run."""

from spineboard.campaign.status.causes import Cause
from spineboard.campaign.status.counts import exit_status
from spineboard.campaign.status.gather import Status, collect
from spineboard.campaign.status.text import render

__all__ = ["Cause", "Status", "collect", "exit_status", "render"]
