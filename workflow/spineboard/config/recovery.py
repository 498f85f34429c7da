"""The blocks that steer recovery."""

import typing
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from spineboard.config.blocks import Block, Texts, expression
from spineboard.core.vocabulary import BLAMES, KINDS

OnChange = Literal["stop", "keep", "mix", "redo"]
# The two loss limits count as the greater of them. Beside one that a user has set, the other must
# be small, or `max_lost_events: 0` would let a file lose a fifth.
_BESIDE_A_SET_LIMIT = {"max_lost_events": 3, "max_lost_fraction": 0.02}


def _one_of(words: typing.Collection[str]) -> AfterValidator:
    def check(word: str) -> str:
        if word not in words:
            raise ValueError(f"choose one of {', '.join(sorted(words))}")
        return word

    return AfterValidator(check)


class RaisedLimit(Block):
    """A higher loss limit for some files."""

    files: Texts = Field(
        min_length=1,
        description="The files, by name, path, folder or glob.",
        examples=[["run7/noisy_*"]],
    )
    max_lost_events: int = Field(
        default=0, ge=0, description="The events that each of them may lose.", examples=[40]
    )
    max_lost_fraction: float = Field(
        default=0,
        ge=0,
        le=1,
        description="Or this share of its events, if that is more.",
        examples=[0.5],
    )

    @model_validator(mode="after")
    def _raises_something(self) -> Self:
        if not (self.max_lost_events or self.max_lost_fraction):
            raise ValueError("give `max_lost_events` or `max_lost_fraction`, above 0")
        return self


class Recovery(Block):
    """The limits of recovery."""

    failures_to_quarantine: PositiveInt = Field(
        default=2, description="The fewest failed trials for which an event is quarantined."
    )
    max_lost_events: int = Field(
        default=5,
        ge=0,
        description="The events that one file may lose to quarantine. If you set only this, "
        "`max_lost_fraction` is 0.02.",
    )
    max_lost_fraction: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="Or this share of its events, if that is more. If you set only this, "
        "`max_lost_events` is 3.",
    )
    raised_limits: list[RaisedLimit] = Field(
        default_factory=list,
        description="Higher loss limits for chosen files. The highest that applies counts.",
    )
    max_attempts_without_progress: PositiveInt = Field(
        default=8, description="A run gives up on a file after this many failures in a row."
    )
    first_pause_seconds: float = Field(
        default=900,
        ge=0,
        description="How long later runs leave a file alone after a fault of a node, the storage "
        "or the set-up. The pause grows with each failed try. 0 means no pauses.",
    )
    startup_seconds: PositiveFloat = Field(
        default=900, description="The time that a tool may take to reach its first batch or row."
    )
    checkpoint_seconds: float = Field(
        default=180, ge=0, description="How often SPINE's open part is closed and synced."
    )

    @model_validator(mode="before")
    @classmethod
    def _one_set_limit_is_strict(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.keys() & _BESIDE_A_SET_LIMIT.keys():
            return _BESIDE_A_SET_LIMIT | values
        return values

    def at_least(self, events: int, fraction: float = 0) -> Self:
        """Return these limits, with the loss limits raised to the given ones."""
        raised = {
            "max_lost_events": max(self.max_lost_events, events),
            "max_lost_fraction": max(self.max_lost_fraction, fraction),
        }
        return self.model_copy(update=raised)


class Pattern(Block):
    """A site's own rule for reading logs."""

    pattern: Annotated[str, expression()] = Field(
        description="A regular expression to look for in a failed attempt's log.",
        examples=["cvmfs.* is not mounted"],
    )
    kind: Annotated[str, _one_of(KINDS)] = Field(
        description="The kind of failure that it shows.", examples=["node_fault"]
    )
    blame: Annotated[str, _one_of(BLAMES)] = Field(
        description="What is at fault then.", examples=["node"]
    )
