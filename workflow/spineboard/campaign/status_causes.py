"""The report's old way in."""

from spineboard.campaign.status.causes import Cause, stale_causes

__all__ = ["Cause", "stale_causes"]
