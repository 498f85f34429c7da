"""Turn a command with fields into a bash script, in which a field's value is never code."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from spineboard.config import shell
from spineboard.diagnosis import STARTED

Values = Mapping[str, str | Sequence[str]]

# The campaign's folder, and its place among the copies. A field's name starts with a letter.
BASE, COPIES = "_base", "_copies"
STRICT = "set -o errexit -o pipefail"


def variable(field: str) -> str:
    """Return the shell variable that holds a field."""
    return f"spineboard_{field}"


def _reference(field: str, quote: shell.Quote, is_list: bool) -> str:
    text = f"${{{variable(field)}{'[@]' if is_list else ''}}}"
    return {"": f'"{text}"', '"': text, "'": f"'\"{text}\"'"}[quote]


def named(base: Path, word: str) -> str | None:
    """Return what a `./` word names of the campaign's. Any other word is the command's own."""
    if os.path.lexists(base / word):
        return word
    # Only the folder before a variable is known.
    folder = os.path.dirname(word.partition("$")[0]) if "$" in word else "."
    return folder if folder != "." and os.path.lexists(base / folder) else None


def code(command: str, values: Values, base: Path, copied: Collection[str] = ()) -> str:
    """Return the command with a variable in place of each field. `copied` are `./` words."""
    texts = []
    for kind, text, quote, *_ in shell.pieces(command):
        if kind == "field":
            text = _reference(text, quote, not isinstance(values[text], str))
        elif kind == "local":
            folder = _reference(COPIES if text in copied else BASE, quote, False)
            text = f"{folder}/" if named(base, text) else ""
        texts.append(text)
    return "".join(texts)


def assignments(values: Values) -> list[str]:
    """Return the lines that set the variables."""
    return [
        f"{variable(field)}="
        + (shlex.quote(value) if isinstance(value, str) else f"({shlex.join(value)})")
        for field, value in values.items()
    ]


def text(
    command: str,
    values: Values,
    base: Path,
    folder: Path,
    stdout: Path | None,
    limits: Path | None = None,
    copied: Collection[str] = (),
) -> str:
    """Return a script that runs the command in the folder. `stdout` gets what it prints.

    `limits` gets the file size limit and the TMPDIR that the set-up has left.
    """
    lines = [STRICT, *assignments({BASE: str(base), **values})]
    if limits:
        lines += [f'{{ ulimit -f; printf %s "${{TMPDIR-}}"; }} >{shlex.quote(str(limits))}']
    lines += [f"cd -- {shlex.quote(str(folder))}", f"printf '\\n%s\\n' '{STARTED}'"]
    lines += [f"exec >{shlex.quote(str(stdout))}"] if stdout else []
    return "\n".join([*lines, code(command, values, base, copied), ""])


def shown(command: str, values: Values) -> str:
    """Return the command on one line, with its fields filled in, for a log."""
    texts = []
    for kind, text, *_ in shell.pieces(command.strip()):
        if kind == "field":
            value = values[text]
            text = shlex.join([value] if isinstance(value, str) else value)
        if kind != "local":
            texts.append(text)
    return "".join(texts).replace("\n", "; ")


def local_files(command: str, base: Path) -> list[str]:
    """Return the words that name a file from the campaign's folder: a script, or its data."""
    words = [piece.text for piece in shell.pieces(command) if piece.kind == "local"]
    return [word for word in dict.fromkeys(words) if os.path.isfile(base / word)]
