"""The blocks that steer recovery."""

import re
import typing
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
)

from spineboard.config.blocks import Block
from spineboard.core.vocabulary import BLAMES, KINDS

OnChange = Literal["stop", "keep", "mix", "redo"]


def _expression(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None
    return text


def _one_of(words: typing.Collection[str]) -> AfterValidator:
    def check(word: str) -> str:
        if word not in words:
            raise ValueError(f"choose one of {', '.join(sorted(words))}")
        return word

    return AfterValidator(check)


class Recovery(Block):
    """The limits of recovery."""

    failures_to_quarantine: PositiveInt = 2
    max_lost_events: Annotated[int, Field(ge=0)] = 3
    max_lost_fraction: Annotated[float, Field(ge=0, le=1)] = 0.02
    max_attempts_without_progress: PositiveInt = 8
    startup_seconds: PositiveFloat = 900
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 180


class Pattern(Block):
    """A site's own rule for reading logs."""

    pattern: Annotated[str, AfterValidator(_expression)]
    kind: Annotated[str, _one_of(KINDS)]
    blame: Annotated[str, _one_of(BLAMES)]
