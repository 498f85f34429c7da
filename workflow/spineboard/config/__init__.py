"""The one schema of `config.yaml`, with its defaults."""

from spineboard.config.blocks import validate
from spineboard.config.campaign import Config, load, parse
from spineboard.config.notify import Notify
from spineboard.config.recovery import OnChange, Recovery
from spineboard.config.tools import Flow2supera, PerGpu, Spine, Tool

__all__ = [
    "Config",
    "Flow2supera",
    "Notify",
    "OnChange",
    "PerGpu",
    "Recovery",
    "Spine",
    "Tool",
    "load",
    "parse",
    "validate",
]
