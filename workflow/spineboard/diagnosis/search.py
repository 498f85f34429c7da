"""Moved: import these from `spineboard.diagnosis`."""

from spineboard.diagnosis.first_cause import first_hits

__all__ = ["first_hits"]
