"""Turn a command with fields into a bash script, in which a field's value is never code."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from spineboard.config import shell

Values = Mapping[str, str | Sequence[str]]

# No field can have this name, since a field's starts with a letter.
BASE = "_base"
# Printed once the container and the set-up have done their part.
STARTED = "[spineboard] started"
STRICT = "set -o errexit -o pipefail"
_SCRIPTS = (".sh", ".py", ".pl", ".C")


def variable(field: str) -> str:
    """Return the shell variable that holds a field."""
    return f"spineboard_{field}"


def _reference(field: str, quote: shell.Quote, is_list: bool) -> str:
    text = f"${{{variable(field)}{'[@]' if is_list else ''}}}"
    return {"": f'"{text}"', '"': text, "'": f"'\"{text}\"'"}[quote]


def code(command: str, values: Values) -> str:
    """Return the command with a variable in place of each field."""
    texts = []
    for kind, text, quote in shell.pieces(command):
        if kind == "field":
            text = _reference(text, quote, not isinstance(values[text], str))
        elif kind == "local":
            text = _reference(BASE, quote, False) + "/"
        texts.append(text)
    return "".join(texts)


def assignments(values: Values) -> list[str]:
    """Return the lines that set the variables."""
    return [
        f"{variable(field)}="
        + (shlex.quote(value) if isinstance(value, str) else f"({shlex.join(value)})")
        for field, value in values.items()
    ]


def text(command: str, values: Values, base: Path, folder: Path, stdout: Path | None) -> str:
    """Return a script that runs the command in the folder. `stdout` gets what it prints."""
    lines = [STRICT, *assignments({BASE: str(base), **values})]
    lines += [f"cd -- {shlex.quote(str(folder))}", f"printf '\\n%s\\n' '{STARTED}'"]
    lines += [f"exec >{shlex.quote(str(stdout))}"] if stdout else []
    return "\n".join([*lines, code(command, values), ""])


def shown(command: str, values: Values) -> str:
    """Return the command on one line, with its fields filled in, for a log."""
    texts = []
    for kind, text, _ in shell.pieces(command.strip()):
        if kind == "field":
            value = values[text]
            text = shlex.join([value] if isinstance(value, str) else value)
        if kind != "local":
            texts.append(text)
    return "".join(texts).replace("\n", "; ")


def programs(command: str, base: Path) -> list[str]:
    """Return the words that name a script or a program from the campaign's folder."""
    words = [piece.text for piece in shell.pieces(command) if piece.kind == "local"]
    files = [word for word in dict.fromkeys(words) if (base / word).is_file()]
    return [w for w in files if w.endswith(_SCRIPTS) or (base / w).stat().st_mode & 0o111]
