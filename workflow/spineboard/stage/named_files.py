"""Find the files that a stage's settings name: its config, its scripts, and what those name."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from spineboard.config import FILE_NAME
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import Stamp, stamp, until_changed
from spineboard.core.textfile import MEGABYTE
from spineboard.launch import containers, runtime
from spineboard.stage.base import Stage

MOST_FILES = 20_000
# A larger folder that is not the campaign's is a store or an installation, and no set of tables.
_FEW_FILES = 200
# What lies here belongs to the host or the image, and may differ from node to node.
_OF_THE_SYSTEM = re.compile(r"/(bin|sbin|dev|etc|lib|lib64|proc|run|sys|usr(?!/local/))/")
_INTERPRETER = re.compile(r"(python|perl|ba|z|k|t?c)?(sh)?[\d.]*")
_SHELL, _PYTHON = (".sh", ".bash"), ".py"
# Files of these kinds are written by people, and may name further files.
_SCRIPTS = (*_SHELL, _PYTHON, ".yaml", ".yml", ".cfg", ".fcl", ".xml", ".C", ".toml")
_WORD = re.compile(r"[\w./+@~-]+")
_COMMENT = re.compile(r"(?:^|\s)#(?:\s.*)?$", re.MULTILINE)
_REDIRECTED = re.compile(r"""(?:[\s\d&]>>?\|?|\btee(?: -a)? ) *((?:"[^"\n]*"|[^\s;&|)"])+)""")
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +([\w., ]+)", re.MULTILINE)
_PROGRAM = re.compile(r"(?:^|[;&|(\n]|\b(?:then|do|else|exec) )\s*(?:\w+=\S* +)*([\w.+-]+)")
_SEARCH_PATH = re.compile(r"\b\w*(?:PATH|DIR)=(.*)")
_MODULE = re.compile(r"\s-m +([\w.]+)")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


class Named(NamedTuple):
    """How a file was found."""

    # The stage's block names it, and not only a script.
    directly: bool
    # Its path comes from `env` or `prelude`, and so may be secret.
    privately: bool


def is_shell(path: Path) -> bool:
    """Say whether a file is a shell script."""
    return path.suffix in _SHELL or bool(re.match(r"#!.*sh\b", _text(path)))


def is_script(path: Path) -> bool:
    """Say whether a file is of a kind that a person edits, and a tool seldom writes."""
    return path.suffix in _SCRIPTS or _text(path).startswith("#!")


@until_changed
def _text(path: Path) -> str:
    with contextlib.suppress(OSError), path.open("rb") as stream:
        if (start := stream.read(2)) == b"#!" or path.suffix in _SCRIPTS:
            return (start + stream.read(MEGABYTE)).decode(errors="replace")
    return ""


def _shell_words(line: str) -> Iterator[str]:
    """Yield a line's words as a shell splits them, and the value of each `--flag=value`."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    # Not every text is a shell line, so a quote may be left open.
    with contextlib.suppress(ValueError):
        for word in words:
            yield from (word, word.partition("=")[2])


def _modules(text: str) -> Iterator[str]:
    """Yield the paths that a Python script's imports may mean."""
    for package, names in _IMPORT.findall(text):
        for name in (each.split()[0] for each in names.split(",") if each.strip()):
            steps = f"{package}.{name}".strip(".").split(".")
            for stem in ("/".join(steps[:count]) for count in range(1, len(steps) + 1)):
                yield from (f"{stem}.py", f"{stem}/__init__.py")


class NamedFiles:
    """Every word of a stage's commands and scripts that is a file, taken as a file that it reads.

    No tool says what it reads, so this errs on the side of too many. What a shell line redirects
    its output to is left out. So are the system's own files, and the campaign's state.
    """

    def __init__(self, stage: Stage, follows_config: bool = True) -> None:
        self._stage, tool = stage, stage.settings
        self._folders = {stage.base, runtime.working_folder(tool, stage.base)}
        # The folders that variables name, where programs, modules and tables are looked for.
        self._search: set[Path] = set()
        self._written: set[Path] = set()
        self._stamps: dict[Path, Stamp | None] = {}
        self.found: dict[Path, Named] = {}
        # Those that have no effect on a result, though a new token may well end a failure.
        self.idle: set[Path] = set()
        # Each `./` folder that a command names, with its files.
        self.folders: dict[Path, list[Path]] = {}
        own = Named(directly=True, privately=False)
        values = [value for name, value in tool.env.items() if not tool.has_no_effect(name)]
        prelude = list(map(tool.without_idle_variables, tool.container.prelude))
        self._note_search([*values, *_SEARCH_PATH.findall("\n".join(prelude))], self._folders)
        files = [tool.setup and stage.base / tool.setup, follows_config and stage.config_path]
        files.append(containers.image_path(tool.container, stage.base))
        self.add((path for path in files if isinstance(path, Path)), own)
        for text in stage.deciding_texts():
            self._scan_line(text, own)
            self._add_folders(text)
            self.add(self._programs(text), own)
        for text in (*values, *prelude):
            self._scan_line(text, Named(directly=True, privately=True))
        for path, how in self.found.items():
            if any(len(value) > 1 and value in str(path) for value in tool.env.values()):
                self.found[path] = how._replace(privately=True)
        secrets = [value for name, value in tool.env.items() if tool.has_no_effect(name)]
        self.idle.update(filter(stamp, self._paths(secrets, self._folders)))
        for path in self._written:
            self.found.pop(path, None)

    @property
    def is_outdated(self) -> bool:
        """Whether a script or a folder has changed, and so may name other files by now."""
        if any(stamp(path) != then for path, then in self._stamps.items()):
            return True
        return any(self._listing(folder) != then for folder, then in self.folders.items())

    def add(self, paths: Iterable[Path], how: Named) -> None:
        """Take in those of the paths that are files, and all that they name in turn."""
        waiting = [(path, how) for path in paths]
        while waiting:
            path, how = waiting.pop()
            if (path := Path(os.path.normpath(path))) in self.found:
                old = self.found[path]
                self.found[path] = Named(
                    old.directly or how.directly, old.privately and how.privately
                )
            elif self._counts(path):
                self.found[path], further = how, how._replace(directly=False)
                waiting += ((each, further) for each in self._named_in(path))
            if len(self.found) > MOST_FILES:
                raise self._too_many(path.parent)

    def _too_many(self, folder: Path) -> SetupError:
        return SetupError(
            f"{self._stage.block} names more than {MOST_FILES:,} files, such as those in {folder}. "
            "Name the files that it needs, or put that folder under `no_effect`."
        )

    def _counts(self, path: Path) -> bool:
        stage = self._stage
        # With `--state .`, the state lies among the user's files.
        state = stage.root / stage.name if stage.base.is_relative_to(stage.root) else stage.root
        if not stamp(path) or path == stage.base / FILE_NAME or path.is_relative_to(state):
            return False
        if stage.settings.names_idle_file(path, stage.base):
            self.idle.update([path] if path.suffix != ".log" else [])
            return False
        if path.is_relative_to(stage.base) and not path.is_symlink():
            return True
        real = os.path.realpath(path)
        return not (_OF_THE_SYSTEM.match(real) or _INTERPRETER.fullmatch(os.path.basename(real)))

    def _paths(self, words: Iterable[str], folders: Iterable[Path]) -> set[Path]:
        expanded = {os.path.expanduser(word) for word in words if word and "\0" not in word}
        return {Path(os.path.normpath(folder / word)) for folder in folders for word in expanded}

    def _words(self, text: str) -> set[str]:
        env = self._stage.settings.env
        filled = _VARIABLE.sub(lambda variable: env.get(variable[1], variable[0]), text)
        words = {*_WORD.findall(text), *(_WORD.findall(filled) if env else ())}
        # What follows a variable or `$(dirname "$0")` most often lies beside the script.
        tails = re.findall(r"""(?:[)}"]|\$\w+)/([\w./+@-]+)""", text)
        return words.union(tails)

    def _note_search(self, values: Iterable[str], folders: Collection[Path]) -> None:
        words = (word for value in values for word in self._words(value))
        for path in self._paths(words, folders):
            if os.path.isdir(path) and not _OF_THE_SYSTEM.match(f"{path}/") and path.name:
                self._search.add(path)

    def _programs(self, text: str) -> list[Path]:
        """Return what a command's bare names, and its `python -m`, may mean."""
        tool, names = self._stage.settings, _PROGRAM.findall(text)
        modules = list(_modules("".join(f"import {name}\n" for name in _MODULE.findall(text))))
        found = self._paths(names, self._search) | self._paths(
            modules, self._search | self._folders
        )
        if tool.container.runtime == "none":
            found.update(
                map(Path, filter(None, (shutil.which(n, path=tool.env.get("PATH")) for n in names)))
            )
        return sorted(found)

    def _note_written(self, text: str, folders: Iterable[Path]) -> None:
        targets = (w for target in _REDIRECTED.findall(text) for w in self._words(target))
        self._written |= self._paths(targets, folders)

    def _scan_line(self, text: str, how: Named) -> None:
        self._note_written(f" {text}", self._folders)
        # A command's bare word is a file of its own fresh folder, unless the tool runs here.
        words = {text, *_shell_words(text), *self._words(text)}
        if self._stage.runs_shell_lines and not how.privately:
            words = {word for word in words if word.startswith(("/", "./", "../", "~"))}
        self.add(sorted(self._paths(words, self._folders)), how)

    def _named_in(self, path: Path) -> list[Path]:
        if not (text := _text(path)):
            return []
        self._stamps[path] = stamp(path)
        text, beside = _COMMENT.sub("", text), path.resolve().parent
        folders = {path.parent, beside, *self._folders}
        if is_shell(path):
            text = self._stage.settings.without_idle_variables(text)
            self._note_written(text, folders)
            self._note_search(_SEARCH_PATH.findall(text), folders)
        words = self._words(text)
        found = self._paths((w for w in words if "." in w or "/" in w), folders | self._search)
        if is_shell(path):
            found |= self._paths(words, [beside]) | set(self._programs(text))
        else:
            found |= self._paths(_modules(text), {beside, *self._search})
        return sorted(found)

    def _add_folders(self, text: str) -> None:
        stage = self._stage
        for word in (word for word in _shell_words(text) if word.startswith(("./", "../", "/"))):
            folder = Path(os.path.normpath(stage.base / word))
            holds_results = stage.base.is_relative_to(folder) or stage.root.is_relative_to(folder)
            is_idle = stage.settings.names_idle_file(folder, stage.base)
            if holds_results or is_idle or not os.path.isdir(folder):
                continue
            if not word.startswith("/"):
                self.folders[folder] = self._listing(folder)
                self.add(self.folders[folder], Named(directly=True, privately=False))
                continue
            # Another folder may be a place for scratch files, or for products, which have sidecars.
            files = set(itertools.islice(folder.glob("*"), _FEW_FILES + 1))
            if len(files) <= _FEW_FILES and files.isdisjoint(Path(f"{f}.json") for f in files):
                self.add(sorted(files), Named(directly=False, privately=False))

    def _listing(self, folder: Path) -> list[Path]:
        found: list[Path] = []
        for parent, children, names in os.walk(folder):
            children[:] = sorted(set(children) - {"__pycache__", ".git"})
            found += filter(self._counts, (Path(parent, name) for name in sorted(names)))
            if len(found) > MOST_FILES:
                raise self._too_many(folder)
        return found
