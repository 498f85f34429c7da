"""The one schema of `config.yaml`, with its defaults."""

from spineboard.config.blocks import validate
from spineboard.config.campaign import FILE_NAME, Config, load, parse
from spineboard.config.notify import Notify
from spineboard.config.recovery import OnChange, Recovery
from spineboard.config.stages import CommandBlock, StageBlock
from spineboard.config.tools import Flow2supera, PerGpu, Spine, Tool

__all__ = [
    "FILE_NAME",
    "CommandBlock",
    "Config",
    "Flow2supera",
    "Notify",
    "OnChange",
    "PerGpu",
    "Recovery",
    "Spine",
    "StageBlock",
    "Tool",
    "load",
    "parse",
    "validate",
]
