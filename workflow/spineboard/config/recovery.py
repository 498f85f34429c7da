"""The blocks that steer recovery."""

import typing
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
)

from spineboard.config.blocks import Block, groups_in
from spineboard.core.vocabulary import BLAMES, KINDS

OnChange = Literal["stop", "keep", "mix", "redo"]


def _expression(text: str) -> str:
    groups_in(text)
    return text


def _one_of(words: typing.Collection[str]) -> AfterValidator:
    def check(word: str) -> str:
        if word not in words:
            raise ValueError(f"choose one of {', '.join(sorted(words))}")
        return word

    return AfterValidator(check)


class Recovery(Block):
    """The limits of recovery."""

    failures_to_quarantine: PositiveInt = Field(
        default=2, description="The fewest failed trials for which an event is quarantined."
    )
    max_lost_events: int = Field(
        default=3, ge=0, description="The events that one file may lose to quarantine."
    )
    max_lost_fraction: float = Field(
        default=0.02, ge=0, le=1, description="Or this share of its events, if that is more."
    )
    max_attempts_without_progress: PositiveInt = Field(
        default=8, description="A run gives up on a file after this many failures in a row."
    )
    startup_seconds: PositiveFloat = Field(
        default=900, description="The time that a tool may take to reach its first batch or row."
    )
    checkpoint_seconds: float = Field(
        default=180, ge=0, description="How often SPINE's open part is closed and synced."
    )


class Pattern(Block):
    """A site's own rule for reading logs."""

    pattern: Annotated[str, AfterValidator(_expression)] = Field(
        description="A regular expression to look for in a failed attempt's log.",
        examples=["cvmfs.* is not mounted"],
    )
    kind: Annotated[str, _one_of(KINDS)] = Field(
        description="The kind of failure that it shows.", examples=["node_fault"]
    )
    blame: Annotated[str, _one_of(BLAMES)] = Field(
        description="What is at fault then.", examples=["node"]
    )
