"""Find the fields and the local paths in a stage's command, which is a line of bash."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Quote = Literal["", "'", '"']

# What is not shaped like this is the shell's or awk's own brace.
_FIELD = re.compile(r"\{(\w[\w.:!\[\]-]*)\}")
_RANGE = re.compile(r"\w+\.\.\w+")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""", re.DOTALL)
_WORD = re.compile(rf"""(?:{_QUOTED.pattern}|[^\s;&|()<>"'`\\])*""", re.DOTALL)
# What comes before a word that is run as a program, and before a script for another program.
_BEFORE_PROGRAM = re.compile(
    r"(?:^|[;&|(`\n])\s*(?:(?:if|then|elif|else|while|until|do|time|exec|[!{]|\w+=\S*)\s+)*\Z"
)
_BEFORE_SCRIPT = re.compile(r"(?:\s-[a-z]*[ce]|\beval)\s+\Z")
_OPTION = re.compile(r"--?\w[\w-]*=")
_BETWEEN_WORDS = " \t\n;&|(<>`"


class Piece(NamedTuple):
    """A stretch of a command. `quote` is the one that is open there.

    A `local` piece takes no room. It comes just before a word or an option's value that starts
    with `./` or `../`, and its text is that, less its quotes. `problem` says why it cannot be the
    campaign's.

    `is_code` says of a `local` piece that it is the program to run, and of a field that it is a
    part of a quoted script, as of `sh -c`.
    """

    kind: Literal["text", "field", "local"]
    text: str
    quote: Quote
    problem: str = ""
    is_code: bool = False


def _local(command: str, start: int, quote: Quote) -> Piece:
    """`start` is where the word starts, or the quote that opens it."""
    typed = word[0] if (word := _WORD.match(command, start)) else ""
    text = _QUOTED.sub(lambda m: m[0][1:] if m[0][0] == "\\" else m[0][1:-1], typed)
    has_field = _FIELD.search(re.sub(r"\{\{|\$\{", "", text))
    text, problem = text.replace("{{", "{").replace("}}", "}"), ""
    if text in ("./", "../"):
        problem = (
            f"{text} may mean either folder. Write `{text[:-1]}` to start from the fresh one, or "
            f"`{text}.` from the campaign's"
        )
    elif has_field or re.search(r"[*?\[]", _QUOTED.sub("", typed)):
        problem = (
            f"{text} may mean either folder. For files of the fresh one, leave out the `./`. "
            "Name the campaign's files under `inputs`, where a path may have fields and `*`"
        )
    is_program = _BEFORE_PROGRAM.search(command[:start].replace("\\\n", " "))
    return Piece("local", text, quote, problem, bool(is_program))


def _is_script(command: str, start: int) -> bool:
    """Say whether the word that starts here is a script, and not just a path after an option."""
    word = _WORD.match(command, start)
    return bool(word and re.search(r"[\s(<>]", word[0]) and _BEFORE_SCRIPT.search(command[:start]))


def pieces(command: str) -> Iterator[Piece]:
    """Cut a command up. Raise ValueError if a quote is left open."""
    # Each `(` starts afresh, even inside double quotes.
    quotes: list[Quote] = [""]
    at, starts_word, doubled, word_start = 0, True, 0, 0
    while at < len(command):
        quote, rest = quotes[-1], command[at:]
        text, size = rest[0], 1
        if starts_word and not quote:
            word_start = at
        is_path = rest.startswith(("./", "../"))
        if is_path and (starts_word or _OPTION.fullmatch(command, word_start, at)):
            local = _local(command, at - len(quote), quote)
            # An option's value that cannot be the campaign's is the command's own.
            if starts_word or not local.problem:
                yield local
        if rest.startswith("{{") or (doubled and rest.startswith("}}")):
            size, doubled = 2, doubled + (1 if text == "{" else -1)
        elif (field := _FIELD.match(rest)) and not _RANGE.fullmatch(field[1]):
            yield Piece("field", field[1], quote, is_code=_is_script(command, word_start))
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
