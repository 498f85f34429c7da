"""Moved: import these from `spineboard.config.campaign`."""

from spineboard.config.blocks import MEASURED
from spineboard.config.campaign import Catalogue

__all__ = ["MEASURED", "Catalogue"]
