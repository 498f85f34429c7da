"""Find the fields and the local paths in a stage's command, which is a line of bash."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Quote = Literal["", "'", '"']

# What is not shaped like this is the shell's or awk's own brace.
_FIELD = re.compile(r"\{(\w[\w.:!\[\]-]*)\}")
_RANGE = re.compile(r"\w+\.\.\w+")
_LOCAL = {
    "": re.compile(r"\.\.?/[^\s;&|()<>\"'`]*"),
    "'": re.compile(r"\.\.?/[^']*"),
    '"': re.compile(r'\.\.?/[^"]*'),
}
_BETWEEN_WORDS = " \t\n;&|(<>`"


class Piece(NamedTuple):
    """`quote` is the one that is open there.

    A `local` piece takes no room. It comes just before a word that starts with `./` or `../`, and
    its text is that word.
    """

    kind: Literal["text", "field", "local"]
    text: str
    quote: Quote


def pieces(command: str) -> Iterator[Piece]:
    """Cut a command up. Raise ValueError if a quote is left open."""
    # Each `(` starts afresh, even inside double quotes.
    quotes: list[Quote] = [""]
    at, starts_word, doubled = 0, True, 0
    while at < len(command):
        quote, rest = quotes[-1], command[at:]
        text, size = rest[0], 1
        if starts_word and (local := _LOCAL[quote].match(rest)):
            yield Piece("local", local[0], quote)
        if rest.startswith("{{") or (doubled and rest.startswith("}}")):
            size, doubled = 2, doubled + (1 if text == "{" else -1)
        elif (field := _FIELD.match(rest)) and not _RANGE.fullmatch(field[1]):
            yield Piece("field", field[1], quote)
            at, starts_word = at + field.end(), False
            continue
        elif rest.startswith("${") and not rest.startswith("${{"):
            text, size = "${", 2
        elif quote == "'":
            quotes[-1] = "" if text == "'" else quote
        elif text == "\\":
            text, size = rest[:2], 2
        elif text == '"':
            quotes[-1] = "" if quote else '"'
        elif rest.startswith("$(") or (text == "(" and not quote):
            size = rest.index("(") + 1
            text = rest[:size]
            quotes.append("")
        elif not quote and text == ")" and quotes[1:]:
            quotes.pop()
        elif not quote and text == "'":
            quotes[-1] = "'"
        elif not quote and text == "#" and starts_word:
            text = rest.partition("\n")[0]
            size = len(text)
        yield Piece("text", text, quote)
        opens_quote = starts_word and not quote and bool(quotes[-1])
        is_gap = not quotes[-1] and text[-1] in _BETWEEN_WORDS and text != "\\ "
        at, starts_word = at + size, opens_quote or is_gap
    if any(quotes):
        raise ValueError("a quote is never closed")


def fields(command: str) -> list[str]:
    """Return the names of a command's fields, in order."""
    return [piece.text for piece in pieces(command) if piece.kind == "field"]
