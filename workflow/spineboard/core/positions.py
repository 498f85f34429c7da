"""Moved: import these from `spineboard.core.vocabulary`."""

from spineboard.core.vocabulary import Positions, chunks, ranges

__all__ = ["Positions", "chunks", "ranges"]
