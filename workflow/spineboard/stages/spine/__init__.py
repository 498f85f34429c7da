"""The infer stage: SPINE."""

from spineboard.stages.spine import probe
from spineboard.stages.spine.stage import SpineStage

# These two belong in the class.
SpineStage.ask_tool = lambda self, scratch, sample: probe.ask(self, scratch)  # type: ignore
SpineStage.limited_to = lambda self, entries: probe.limited(self.settings, entries)  # type: ignore
