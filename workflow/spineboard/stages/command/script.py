"""Turn a command with fields into a bash script, in which a field's value is never code."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from spineboard.config import shell
from spineboard.diagnosis import STARTED

Values = Mapping[str, str | Sequence[str]]

# No field can have this name, since a field's starts with a letter.
BASE = "_base"
STRICT = "set -o errexit -o pipefail"


def variable(field: str) -> str:
    """Return the shell variable that holds a field."""
    return f"spineboard_{field}"


def _reference(field: str, quote: shell.Quote, is_list: bool) -> str:
    text = f"${{{variable(field)}{'[@]' if is_list else ''}}}"
    return {"": f'"{text}"', '"': text, "'": f"'\"{text}\"'"}[quote]


def _is_in(base: Path, word: str) -> bool:
    """Say whether a `./` word names something of the campaign's. Any other is the command's own."""
    if "$" not in word or os.path.lexists(base / word):
        return os.path.lexists(base / word)
    # Only the folder before a variable is known.
    folder = os.path.dirname(word.partition("$")[0])
    return folder != "." and os.path.lexists(base / folder)


def code(command: str, values: Values, base: Path) -> str:
    """Return the command with a variable in place of each field."""
    texts = []
    for kind, text, quote, _ in shell.pieces(command):
        if kind == "field":
            text = _reference(text, quote, not isinstance(values[text], str))
        elif kind == "local":
            text = _reference(BASE, quote, False) + "/" if _is_in(base, text) else ""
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
) -> str:
    """Return a script that runs the command in the folder. `stdout` gets what it prints.

    `limits` gets the file size limit and the TMPDIR that the set-up has left.
    """
    lines = [STRICT, *assignments({BASE: str(base), **values})]
    if limits:
        lines += [f'{{ ulimit -f; printf %s "${{TMPDIR-}}"; }} >{shlex.quote(str(limits))}']
    lines += [f"cd -- {shlex.quote(str(folder))}", f"printf '\\n%s\\n' '{STARTED}'"]
    lines += [f"exec >{shlex.quote(str(stdout))}"] if stdout else []
    return "\n".join([*lines, code(command, values, base), ""])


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
