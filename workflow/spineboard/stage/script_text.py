"""Pick out of a script or a config whatever may be the name of a file. Nothing is run."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from spineboard.core.fingerprint import until_changed
from spineboard.core.textfile import MEGABYTE

_SHELL = (".sh", ".bash", ".env")
_CODE = (*_SHELL, ".py", ".C")
_CONFIGS = (".yaml", ".yml", ".cfg", ".conf", ".ini", ".fcl", ".xml", ".toml")
# Such a file is a script, a config or a table, and no file of events.
TEXT_ENDINGS = (*_CODE, *_CONFIGS, ".json", ".csv", ".txt")
_QUOTED = re.compile(r"""["']([^"'\n]*/[^"'\n]*)["']""")
_WORD = re.compile(r"[\w./+@~*-]+")
# What follows a variable or `$(dirname "$0")` most often lies beside the script.
_TAIL = re.compile(r"""(?:[)}"']|\$\w+)/([\w./+@*-]+)""")
_COMMENT = re.compile(r"(?:^|\s)#(?:\s.*)?$", re.MULTILINE)
_TARGET = r""" *((?:"[^"\n]*"|[^\s;&|)"])+)"""
_APPENDED = re.compile(rf"(?:>>|\btee -a ){_TARGET}")
_REPLACED = re.compile(rf"(?:(?<!>)>\|?(?!>)|\btee (?!-a)){_TARGET}")
_FROM = re.compile(r"^[ \t]*from +(\.*)([\w.]*) +import +(\([^)]*\)|.*)", re.MULTILINE)
_IMPORT = re.compile(r"(?:^[ \t]*import|\s-m) +([\w., ]+)", re.MULTILINE)
_SUBSTITUTION = r"\$\((?:[^()\n]|\([^()\n]*\))*\)"
_ASSIGNMENT = re.compile(
    rf"""\b([A-Za-z_]\w*)=((?:{_SUBSTITUTION}|"[^"\n]*"|'[^'\n]*'|[^\s;&|"'])+)"""
)
_WITH_DEFAULT = re.compile(r"\$\{(\w+):?[-=]((?:[^{}\n]|\{\w+\})*)\}")
# What is glued to the front of a path in `${TABLE:-/a/b}` and in `awk -f/a/b`.
_GLUE = re.compile(r"(?<=\w):[-=+]|(?<![\w/.-])-[A-Za-z](?=[/~$]|\.\.?/)")
_SETS_A_VARIABLE = re.compile(r"^(?:export +)?[A-Za-z_]\w*=", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


@until_changed
def text_of(path: Path) -> str:
    """Return the start of a text file, less its comments. Any other file gives nothing."""
    with contextlib.suppress(OSError), path.open("rb") as stream:
        if b"\0" not in (start := stream.read(1024)):
            return _COMMENT.sub("", (start + stream.read(MEGABYTE)).decode(errors="replace"))
    return ""


@until_changed
def _first_line(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return stream.readline(200)
    return b""


def is_shell(path: Path) -> bool:
    """Say whether a file is a shell script, or a bare list of variables for one to source."""
    if path.suffix in _SHELL:
        return True
    if (first := _first_line(path)).startswith(b"#!"):
        return bool(re.match(rb"#!.*sh\b", first))
    return not path.suffix and bool(_SETS_A_VARIABLE.search(text_of(path)))


def is_script(path: Path) -> bool:
    """Say whether a file is of a kind that a person edits, and a tool seldom writes."""
    return path.suffix in _CODE + _CONFIGS or _first_line(path).startswith(b"#!") or is_shell(path)


def shell_words(line: str) -> Iterator[str]:
    """Yield a line's words as a shell splits them, and the value of each `--flag=value`."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    # Not every text is a shell line, so a quote may be left open.
    with contextlib.suppress(ValueError):
        for word in words:
            yield from (word, word.partition("=")[2])


def filled(text: str, variables: Mapping[str, str]) -> str:
    """Put in the values of those variables that are known, and else their defaults."""
    text = _WITH_DEFAULT.sub(lambda variable: variables.get(variable[1]) or variable[2], text)
    return _VARIABLE.sub(lambda variable: variables.get(variable[1], variable[0]), text)


def words(text: str, variables: Mapping[str, str]) -> set[str]:
    """Return all that may be a path, or the end of one."""
    whole = "\n".join(filled(variant, variables) for variant in {text, _GLUE.sub(" ", text)})
    bare = _WORD.findall(f"""{text} {whole.replace('"', "")}""")
    return {*bare, *_QUOTED.findall(whole), *_TAIL.findall(text)}


def assignments(script: str) -> Iterator[tuple[str, str]]:
    """Yield each variable that shell lines set, and its value less any quotes."""
    for name, value in _ASSIGNMENT.findall(script):
        yield name, value.replace('"', "").replace("'", "")


def redirections(script: str) -> Iterator[tuple[str, bool]]:
    """Yield where shell lines send their output, and whether they do nothing but append to it."""
    appended = _APPENDED.findall(script)
    for target in appended:
        yield target, "/" not in target or script.count(target) == appended.count(target)
    for target in _REPLACED.findall(script):
        yield target, False


def imports(text: str) -> Iterator[tuple[int, str]]:
    """Yield the first name of each Python module, after the dots of a relative import."""
    for dots, module, names in _FROM.findall(text):
        for name in [module] if module else re.findall(r"\w+", names):
            yield len(dots), name.partition(".")[0]
    for names in _IMPORT.findall(text):
        yield from ((0, name) for name in re.findall(r"(?:^|,) *(\w+)", names))
