"""Moved: import these from `spineboard.diagnosis`."""

from spineboard.diagnosis.stored_failures import own_frames

__all__ = ["own_frames"]
