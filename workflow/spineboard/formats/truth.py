"""Moved: import these from `spineboard.formats.events`."""

from spineboard.formats.events import is_data
from spineboard.formats.larcv import TRUTH_PRODUCTS as TREES

__all__ = ["TREES", "is_data"]
