"""The one schema of `config.yaml`, with its defaults.

A key is a field of a block in campaign.py, tools.py, stages.py or recovery.py. Its `description` is
also its comment in a new config and its row in the manual: run scripts/update-docs after a change.
presets.py and fireworks.py make whole configs for ND_Production.
"""

from spineboard.config.blocks import validate
from spineboard.config.campaign import FILE_NAME, Config, Notify, load, parse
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
