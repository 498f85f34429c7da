"""Find the files that a stage's settings name: its config, its scripts, and what those name."""

import functools
import glob
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from spineboard.config import FILE_NAME
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import Stamp, stamp
from spineboard.launch import containers, runtime
from spineboard.stage import script_text
from spineboard.stage.base import Stage

MOST_FILES = 20_000
# A folder or a glob with more files, outside the campaign, is a store and no set of tables.
_FEW_FILES = 200
# What lies here belongs to the host or the image, and may differ from node to node.
_OF_THE_SYSTEM = re.compile(r"/(bin|sbin|dev|etc|lib|lib64|proc|run|sys|usr(?!/local/))/")
_INTERPRETER = re.compile(r"(python|perl|ba|z|k|t?c)?(sh)?[\d.]*")
# What an editor, Python or git leaves in a folder.
_LEFTOVER = re.compile(r"\..*|.*~|#.*#|__pycache__")
_FIELD = re.compile(r"\{(\w+)\}")


class Named(NamedTuple):
    """How a file was found."""

    # The stage's block names it, and not only a script.
    directly: bool
    # Its path comes from `env` or `prelude`, and so may be secret.
    privately: bool = False


class NamedFiles:
    """Every word of a stage's commands and scripts that is a file, taken as a file that it reads.

    No tool says what it reads, so this errs on the side of too many. The system's own files are
    left out, and so are the campaign's state and what a shell line appends to.
    """

    def __init__(self, stage: Stage, follows_config: bool = True) -> None:
        self._stage, tool = stage, stage.settings
        working = runtime.working_folder(tool, stage.base)
        self._homes, self._variables = {stage.base, working}, {"PWD": str(working)}
        # The folders that variables name, where programs, modules and tables are looked for.
        self._search: set[Path] = set()
        self._names_in = functools.cache(_names_in)
        self._appended: set[Path] = set()
        self._stamps: dict[Path, Stamp | None] = {}
        self.found: dict[Path, Named] = {}
        # Each `./` folder and Python package, with its files, which count as one.
        self.folders: dict[Path, list[Path]] = {}
        # Those that a shell line may write to, and those that have no effect on a result.
        self.redirected: set[Path] = set()
        self.idle: set[Path] = set()

        for name, value in tool.env.items():
            if tool.has_no_effect(name):
                self.idle.update(self._files([value], self._homes))
            else:
                self._note_variable(name, value, self._homes)
                self._scan_line(value, Named(directly=True, privately=True))
        for line in map(tool.without_idle_variables, tool.container.prelude):
            self._scan_line(line, Named(directly=True, privately=True))
        for path in tool.setup and stage.base / tool.setup, follows_config and stage.config_path:
            if isinstance(path, Path):
                self.add([path], Named(directly=True), is_text=True)
        self.add(filter(None, [containers.image_path(tool.container, stage.base)]), Named(True))
        for text in stage.deciding_texts():
            self._scan_line(text, Named(directly=True))
            self._add_folders(text)
        for path, how in list(self.found.items()):
            if path in self._appended:
                del self.found[path]
            elif any(len(value) > 1 and value in str(path) for value in tool.env.values()):
                self.found[path] = how._replace(privately=True)

    @property
    def is_outdated(self) -> bool:
        """Whether a script or a folder has changed, and so may name other files by now."""
        if any(stamp(path) != then for path, then in self._stamps.items()):
            return True
        return any(self._listing(folder) != then for folder, then in self.folders.items())

    def of_one_file(self, fields: Mapping[str, str]) -> list[Path]:
        """Return the files whose absolute paths the commands make from the fields of a name."""
        texts = self._stage.deciding_texts() if fields else ()
        words = (word for text in texts for word in script_text.shell_words(text))
        templates = (word for word in words if word.startswith("/") and _FIELD.search(word))
        paths = (_FIELD.sub(lambda field: fields.get(field[1], "\0"), each) for each in templates)
        return sorted(filter(self._counts, self._files(paths, ())))

    def add(self, paths: Iterable[Path], how: Named, is_text: bool = False) -> None:
        """Take in those of the paths that are files, and all that they name in turn."""
        waiting = [(Path(os.path.normpath(path)), how) for path in paths]
        while waiting:
            path, how = waiting.pop()
            if old := self.found.get(path):
                directly, privately = old.directly or how.directly, old.privately and how.privately
                self.found[path] = Named(directly, privately)
            elif self._counts(path):
                self.found[path] = how
                if (is_text and how.directly) or script_text.is_script(path):
                    waiting += (
                        (each, how._replace(directly=False)) for each in self._named_in(path)
                    )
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

    def _paths(self, words: Iterable[str], folders: Collection[Path]) -> Iterator[Path]:
        """Yield what the words may mean from these folders. A listing spares most of the looks."""
        for word in (os.path.expanduser(word) for word in words if word and "\0" not in word):
            if word.startswith("/"):
                yield Path(os.path.normpath(word))
                continue
            first = word.partition("/")[0]
            for folder in folders:
                if first in (".", "..") or first in self._names_in(folder):
                    yield Path(os.path.normpath(folder / word))

    def _files(self, words: Iterable[str], folders: Collection[Path]) -> set[Path]:
        found = set()
        for path in self._paths(words, folders):
            if stamp(path):
                found.add(path)
            elif "*" in path.name and len(path.parts) > 2:
                found.update(self._few(map(Path, glob.iglob(str(path)))))
        return found

    def _few(self, paths: Iterable[Path]) -> set[Path]:
        """Return the files of a folder or a glob, unless they are many, or may be products."""
        files = set(itertools.islice(paths, _FEW_FILES + 1))
        has_sidecars = not files.isdisjoint(Path(f"{path}.json") for path in files)
        if len(files) > _FEW_FILES or has_sidecars or any(map(self._holds_results, files)):
            return set()
        return {path for path in files if not _LEFTOVER.fullmatch(path.name)}

    def _holds_results(self, folder: Path) -> bool:
        return self._stage.base.is_relative_to(folder) or self._stage.root.is_relative_to(folder)

    def _note_variable(self, name: str, value: str, folders: Collection[Path]) -> None:
        self._variables[name] = script_text.filled(value, self._variables)
        for path in self._paths(script_text.words(value, self._variables), folders):
            is_installed = _OF_THE_SYSTEM.match(f"{path}/") or path.name.endswith("-packages")
            if os.path.isdir(path) and path.name and not is_installed:
                self._search.add(path)

    def _note_shell(self, script: str, folders: Collection[Path]) -> None:
        for name, value in script_text.assignments(script):
            self._note_variable(name, value, folders)
        for appending, known in (True, self._appended), (False, self.redirected):
            for target in script_text.redirections(script, appending):
                # A command's bare word is a file of its own fresh folder.
                if "/" in target or not self._stage.runs_shell_lines:
                    known.update(self._files(script_text.words(target, self._variables), folders))

    def _scan_line(self, text: str, how: Named) -> None:
        self._note_shell(text, self._homes)
        words = {text, *script_text.shell_words(text), *script_text.words(text, self._variables)}
        is_fresh = self._stage.runs_shell_lines and not how.privately
        local = {word for word in words if not is_fresh or word.startswith(("./", "../"))}
        found = self._files(words, self._search) | self._files(local, self._homes)
        if (
            self._stage.settings.container.runtime == "none"
            and "PATH" not in self._stage.settings.env
        ):
            found |= self._files(
                (w for w in words if "/" not in w), list(map(Path, os.get_exec_path()))
            )
        self.add(sorted(found | self._modules(text, self._stage.base)), how)

    def _modules(self, text: str, beside: Path) -> set[Path]:
        """Return the Python modules that a text imports, and take in the packages."""
        found = set()
        for dots, name in script_text.imports(text):
            roots = [beside, *beside.parents][dots - 1 : dots] or [beside, *self._search]
            found |= self._files([f"{name}.py"], roots)
            for package in filter(os.path.isdir, self._paths([name], roots)):
                if not self._holds_results(package):
                    files = sorted(filter(self._counts, package.rglob("*.py")))
                    found.update(files if len(files) <= _FEW_FILES else self._as_one(package))
        return found

    def _named_in(self, path: Path) -> list[Path]:
        self._stamps[path], text = stamp(path), script_text.text_of(path)
        beside, is_shell = path.resolve().parent, script_text.is_shell(path)
        folders = {path.parent, beside, *self._homes}
        if is_shell:
            text = self._stage.settings.without_idle_variables(text)
            self._note_shell(text, folders)
        words = script_text.words(text, self._variables)
        # Code may join a path from the name of a folder and that of a file.
        below = set(filter(os.path.isdir, self._paths(words, [beside]))) - {Path("/")}
        below = {each for each in below if each.parent == beside and not self._holds_results(each)}
        paths = {word for word in words if "." in word or "/" in word}
        found = self._files(paths, folders | below | self._search)
        if is_shell:
            found |= self._files(words, {beside, *self._search})
        return sorted(found | self._modules(text, beside))

    def _add_folders(self, text: str) -> None:
        words = [w for w in script_text.shell_words(text) if w.startswith(("./", "../", "/"))]
        for word in words:
            folder = Path(os.path.normpath(self._stage.base / word))
            is_idle = self._stage.settings.names_idle_file(folder, self._stage.base)
            if not os.path.isdir(folder) or self._holds_results(folder) or is_idle:
                continue
            # The tool may keep its scratch files in any folder but the campaign's own.
            files = self._few(folder.rglob("*")) if word.startswith("/") else self._as_one(folder)
            self.add(sorted(files), Named(directly=False))

    def _as_one(self, folder: Path) -> list[Path]:
        """Take in a folder, and return those of its files that are worth searching in turn."""
        self.folders[folder] = files = self._listing(folder)
        return list(filter(script_text.is_script, files)) if len(files) <= _FEW_FILES else []

    def _listing(self, folder: Path) -> list[Path]:
        found: list[Path] = []
        for parent, children, names in os.walk(folder):
            children[:] = sorted(itertools.filterfalse(_LEFTOVER.fullmatch, children))
            kept = sorted(itertools.filterfalse(_LEFTOVER.fullmatch, names))
            found += filter(self._counts, (Path(parent, name) for name in kept))
            if len(found) > MOST_FILES:
                raise self._too_many(folder)
        return found


def _names_in(folder: Path) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()
