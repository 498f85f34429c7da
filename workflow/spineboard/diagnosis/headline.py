"""Moved: import these from `spineboard.diagnosis`."""

from spineboard.diagnosis.fault import shorten

__all__ = ["shorten"]
