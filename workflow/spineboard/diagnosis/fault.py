"""A failure as it is being worked out, before it becomes a diagnosis."""

import re
from dataclasses import dataclass, field

from spineboard.diagnosis.native_stack import NativeFrame
from spineboard.diagnosis.python_stack import Frame

_NAME = r"(?P<name>(?<!\w)['\"][A-Za-z_][A-Za-z_.]*['\"])"
_VARYING = re.compile(
    "|".join(
        (
            _NAME,
            r"(?<!\w)b?'[^']*'|\"[^\"]*\"",
            # An array, as numpy or torch prints it.
            r"\b(?:tensor|array)\((?:[^()]|\([^()]*\))*\)",
            # A path, a file's name, and any word with a digit in it.
            r"(?<!\S)\S*/\S*|(?<![\w.-])[\w.-]+\.(?:root|hdf5|h5|npz|npy|csv|txt|log)\b",
            r"(?<![\w.-])[\w.-]*\d[\w.-]*",
            # Numbers and dates that are spelled in letters, and units of size.
            r"\b(?:(?i:nan|inf)|True|False|[KMGTP]i?B|bytes)\b",
            r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2}\b",
        )
    )
)
# What these put in quotes is a name in the code, and not a value from an event.
_QUOTES_NAMES = re.compile(r"(?:Attribute|Name|UnboundLocal|Import|ModuleNotFound)Error: ")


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
    # The offset of the log at which its report begins. The tool's reason may stand before it.
    offset: int = 0


def constant_part(text: str, *, is_code: bool = False) -> str:
    """The words of a message, or of a line of code, that like failures share."""
    keeps_names = is_code or bool(_QUOTES_NAMES.match(text))
    text = _VARYING.sub(lambda match: (keeps_names and match["name"]) or " ", text)
    # A count decides between "hit" and "hits".
    return " ".join(word.removesuffix("s") or word for word in re.findall("[A-Za-z_]+", text))


def is_heap_damage(message: str) -> bool:
    """Say whether glibc found its heap damaged. Which of its checks does is a matter of chance."""
    return bool(re.search(r"corrupt|(?:free|alloc|chunk|consolidate)\(\): ", message))
