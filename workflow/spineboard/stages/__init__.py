"""The stages, in the order of the chain. Only their own packages know their tools."""

from spineboard.stage.base import Stage
from spineboard.stages.flow2supera.stage import Flow2superaStage
from spineboard.stages.spine.stage import SpineStage

STAGES: dict[str, type[Stage]] = {kind.name: kind for kind in (Flow2superaStage, SpineStage)}
