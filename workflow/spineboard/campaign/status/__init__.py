"""How a campaign stands, what it is doing and what it costs. It only reads, so jobs may run."""

from typing import Any

from spineboard.campaign.status import counts
from spineboard.campaign.status.causes import Cause
from spineboard.campaign.status.counts import exit_status, has_no_inputs
from spineboard.campaign.status.gather import Status, collect
from spineboard.campaign.status.text import render

__all__ = ["Cause", "Status", "collect", "exit_status", "has_no_inputs", "render"]


def count(stages: Any, files_found: Any) -> Any:
    """The report's old way in."""
    return counts.count(stages, files_found)[0]
