"""A failure as it is being worked out, before it becomes a diagnosis."""

import re
from dataclasses import dataclass, field

from spineboard.diagnosis.native_stack import NativeFrame
from spineboard.diagnosis.python_stack import Frame

# Paths, quoted values, words with a digit in them, and units of size.
_VARYING = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|(?<!\S)\S*/\S*|(?<![\w.-])[\w.-]*\d[\w.-]*|\b(?:[KMGTP]i?B|bytes)\b"
)


@dataclass
class Fault:
    """What failed, in whose words, and where."""

    kind: str
    blame: str
    message: str
    identity: str  # what like failures share, besides their place in the code
    signal: str | None = None
    python: list[Frame] = field(default_factory=list)
    native: list[NativeFrame] = field(default_factory=list)
    importing: bool = False


def constant_part(message: str) -> str:
    """The words of a message that like failures share."""
    return " ".join(re.findall("[A-Za-z_]+", _VARYING.sub(" ", message)))
