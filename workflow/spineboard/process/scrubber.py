"""Take the values that may be secret out of what a tool prints."""

import contextlib
import json
import os
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from spineboard.config import Tool
from spineboard.config.tools import SECRET_NAMES, WITHHELD, is_secret, is_thread_count
from spineboard.process.handover import MOST_FILE_BYTES

_HIDDEN = WITHHELD.encode()
# Shorter values turn up in any log by chance.
_SHORTEST_SECRET, _SHORTEST_OTHER = 4, 8
# A plain word, a small number or a path. A diagnosis needs these, and they make poor secrets.
_ORDINARY = re.compile(r"[A-Z]?[a-z]{1,12}|[A-Z]{1,12}|[-+.,\d]{1,8}|[~.]{0,2}/.*")
# As in `DEBUG=1`, which is left as it is.
_SWITCH = re.compile(r"[\w.,-]{1,3}")
_WORD = re.compile(r"""'([^']*)'|"([^"$`]*)"|([^\s'";&|()<>=]+)""")
_ASSIGNMENT = re.compile(rf"\b([A-Za-z_]\w*)=(?:{_WORD.pattern})?")
# How `env`, `set -x`, `export -p` and Python print a variable.
_VALUE = rb"""\$?'(?:[^'\n]|'\\'')*'|"(?:[^"\\\n]|\\.)*"|\S+"""
_FROM_FILE = re.compile(r"""\b(\w+)="?(?:\$\(|`) *(?:cat +|< *)["']?([^\s"')`]+)""")
# A token that was fetched as the tool ran is known only by its look.
_TOKEN = re.compile(rb"(?<=Bearer )(?=\S*[\d.])[\w.~+/=-]{8,}|\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*")
_PATH = rb"""(?<![\w:/])/[^\s'"=?]*"""


def _spellings(value: str) -> set[bytes]:
    """Return each line of a value as a shell, JSON or a URL would spell it, and its password."""
    parts = {*value.splitlines(), *re.findall(r"://[^/:@\s]*:([^/@\s]+)@", value)}
    parts.update(re.findall(r"\b(?:Bearer|Basic|Token) +(\S+)", value))
    forms = set()
    for part in map(str.strip, parts):
        forms |= {part, part.replace("'", "'\\''"), json.dumps(part)[1:-1], repr(part)[1:-1]}
        forms.add(urllib.parse.quote(os.fsencode(part), safe=""))
    return {os.fsencode(form) for form in forms if len(form) >= _SHORTEST_SECRET}


def _stands_out(value: str) -> bool:
    # A key in base64 may start with a slash, but its first part is no folder.
    is_no_path = value.startswith("/") and not os.path.exists("/" + value.split("/")[1])
    is_key = is_no_path and re.fullmatch(r"(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/=]{16,}", value)
    return len(value) >= _SHORTEST_OTHER and (bool(is_key) or not _ORDINARY.fullmatch(value))


def _longest_first(values: Iterable[bytes]) -> list[bytes]:
    return sorted(values, key=lambda value: (-len(value), value))


def _text(path: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with path.open(errors="surrogateescape") as stream:
                return stream.read(MOST_FILE_BYTES)
    return ""


def _foreseen_secrets(tool: Tool, base: Path) -> list[str]:
    """Return the secrets that the set-up plainly assigns, or reads from a file.

    The shell sends the real ones only at the end of the set-up. This guess covers what is printed
    until then, and a set-up that hangs or unsets a secret after using it.
    """
    setup = _text(base / tool.setup) if tool.setup else ""
    script = "\n".join([*tool.container.prelude, setup])
    assigned = [(name, "".join(value)) for name, *value in _ASSIGNMENT.findall(script)]
    secrets = [value for name, value in assigned if is_secret(name)]
    secrets = [
        value for value in secrets if not (re.search("[$`]", value) or os.path.exists(value))
    ]
    variables = [*os.environ.items(), *tool.env.items(), *assigned]
    paths = [path for name, path in variables if name.upper().endswith("_TOKEN_FILE")]
    paths += [path for name, path in _FROM_FILE.findall(script) if tool.has_no_effect(name)]
    folder = base / (tool.workdir or "")
    return secrets + [_text(folder / os.path.expanduser(os.path.expandvars(p))) for p in paths]


class Scrubber:
    """Replaces values by `(withheld)`, and leaves a log fit to be diagnosed.

    Three things go: whatever is printed as `NAME=...` for one of the variables or for any secret;
    a secret's value, wherever it is; and any other value that stands out, except inside a path.
    """

    def __init__(
        self,
        variables: Mapping[str, str],
        shell_lines: Iterable[str] = (),
        secret: Iterable[str] = (),
        values: Iterable[str] = (),
    ) -> None:
        """`shell_lines` may set variables too. `secret` and `values` give more secrets."""
        given, others = list(variables.items()), set()
        for line in shell_lines:
            given += [(name, "".join(value)) for name, *value in _ASSIGNMENT.findall(line)]
            words = map("".join, _WORD.findall(line))
            others |= {word for word in words if re.search(r"\d", word) and "$" not in word}
        given = [(name, value) for name, value in given if not is_thread_count(name)]
        inherited = [(name, value) for name, value in os.environ.items() if is_secret(name)]
        named, secrets = set(secret), []
        for name, value in given + inherited:
            if is_secret(name) or (name in named and not _ORDINARY.fullmatch(value)):
                secrets.append((name, value))
            else:
                others.add(value)
        self._secrets = _longest_first({form for value in values for form in _spellings(value)})
        self.learn(secrets)
        self._others = _longest_first(
            {form for value in others if _stands_out(value) for form in _spellings(value)}
        )
        self._other = re.compile(b"|".join([b"(%b)" % _PATH, *map(re.escape, self._others)]))
        names = {name for name, value in given if not _SWITCH.fullmatch(value)}
        patterns = [*sorted(names), *SECRET_NAMES]
        # Looking for these is much quicker than the expression.
        self._endings = {pattern.lstrip("*").encode() for pattern in patterns}
        name_is = "|".join(pattern.replace("*", r"\w*") for pattern in patterns).encode()
        self._printed = re.compile(
            rb"""(?m)^((?:%b)=)[^\r\n]+|\b((?:%b)(?:=|['"]: ))(?:%b)""" % (name_is, name_is, _VALUE)
        )

    @classmethod
    def of(cls, tool: Tool | None, base: Path = Path()) -> "Scrubber":
        """Return the one for a tool's settings, and for the secrets that it inherits."""
        if tool is None:
            return cls({})
        named = filter(tool.has_no_effect, tool.env)
        return cls(tool.env, tool.container.prelude, named, _foreseen_secrets(tool, base))

    def learn(self, variables: Iterable[tuple[str, str]]) -> None:
        """Withhold these values too. Each is of a secret, or of a variable under `no_effect`."""
        secrets = set(self._secrets)
        for name, value in variables:
            # Some name the file that holds the secret.
            if (is_secret(name) or not _ORDINARY.fullmatch(value)) and not os.path.exists(value):
                secrets |= _spellings(value)
        self._secrets = _longest_first(secrets)

    def scrub(self, data: bytes) -> bytes:
        """Return whole lines of output without the values."""
        for secret in self._secrets:
            data = data.replace(secret, _HIDDEN)
        if any(value in data for value in self._others):
            data = self._other.sub(lambda match: match[1] or _HIDDEN, data)
        if b"Bearer " in data or b"eyJ" in data:
            data = _TOKEN.sub(_HIDDEN, data)
        if any(ending in data for ending in self._endings):
            data = self._printed.sub(lambda match: (match[1] or match[2]) + _HIDDEN, data)
        return data

    def scrub_all(self, value: Any) -> Any:
        """Do the same for every text in something that is to become JSON."""
        if isinstance(value, dict):
            return {key: self.scrub_all(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.scrub_all, value))
        return self.scrub_text(value) if isinstance(value, str) else value

    def scrub_text(self, text: str) -> str:
        """Do the same for text."""
        return self.scrub(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")
