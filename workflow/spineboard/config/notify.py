"""The block that says whom to tell."""

from pydantic import Field, PositiveFloat

from spineboard.config.blocks import Block
from spineboard.config.tools import Command


class Notify(Block):
    """A command that passes a message on."""

    command: Command = Field(
        description="Runs in the campaign's folder, and gets one JSON object on its standard "
        "input: `event`, `text`, `folder` and `status`.",
        examples=["./tell.sh"],
    )
    timeout_seconds: PositiveFloat = Field(
        default=20, description="A command that takes longer than this is ended."
    )
