"""What a rule is: the spellings of one failure, and how much they explain.

A phrase is whole words on one line, in any case; " ... " stands for any text between them.
Of two rules that match one line, the one listed first wins.
"""

from dataclasses import dataclass
from enum import IntEnum


class Rank(IntEnum):
    """How much a line explains. The lowest rank wins, and within it the earliest line."""

    CAUSE = 0
    SYMPTOM = 1  # something died, and the reason may be elsewhere in the log
    HINT = 2  # tells one exception from another, and is often survived
    TRACEBACK = 3


@dataclass(frozen=True, eq=False)
class Rule:
    """The spellings of one failure."""

    kind: str
    blame: str
    phrases: tuple[str, ...]
    rank: Rank = Rank.CAUSE
    lasting: bool = False  # the harm stays although the tool goes on, perhaps to exit 0
    line: str = ""  # a regular expression that the line must match too
    near: str = ""  # text that must stand within a few pages of the line


def listed(text: str) -> tuple[str, ...]:
    """One phrase a line, or several with " | " between them."""
    return tuple(part.strip() for row in text.strip().splitlines() for part in row.split(" | "))
