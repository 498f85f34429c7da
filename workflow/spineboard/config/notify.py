"""Moved: import these from `spineboard.config.campaign`."""

from spineboard.config.campaign import Notify

__all__ = ["Notify"]
