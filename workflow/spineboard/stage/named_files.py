"""Find the files that a stage's settings name: its config, its scripts, and what those name."""

import functools
import glob
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from spineboard.config import FILE_NAME
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import size_of, stamp
from spineboard.process import containers, runtime
from spineboard.stage import script_text, tables
from spineboard.stage.base import Stage

MOST_FILES = 20_000
# A folder, a glob or a list with more, outside the campaign, is a store and no set of tables.
_FEW_FILES = 200
_FEW_BYTES = 4 << 30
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
    """The files that a stage may read: every word of its commands and scripts that is a file.

    1. Words are picked out of `env`, `prelude`, the set-up script, the config and the commands.
    2. Each is looked up in the campaign's folder, the working folder and those that variables name.
    3. Each script or list that turns up is searched in the same way, with the modules it imports.
    4. A folder that is named with no file in it gives its `tables`.

    No tool says what it reads, so this errs on the side of too many. The system's own files are
    left out, and so are the campaign's state and what a shell line only appends to. `fields` are
    those of one input's name. The tool's own logs are not searched for the names of files.
    """

    def __init__(
        self,
        stage: Stage,
        follows_config: bool = True,
        fields: Mapping[str, str] | None = None,
        is_own: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self._stage, self._is_own = stage, is_own
        working = runtime.working_folder(stage.settings, stage.base)
        self._homes, self._variables = {stage.base, working}, {"PWD": str(working)}
        # The folders that variables name, where programs, modules and tables are looked for.
        self._search: set[Path] = set()
        # The Python environments that hold a program which the settings name.
        self._environments: set[Path] = set()
        self._names_in = functools.cache(_names_in)
        # Many scripts may import one package.
        self._sources_of = functools.cache(self._list_sources)
        self._appended: set[Path] = set()
        # Each folder that is named with no whole file name, and how the names in it begin.
        self._name_starts: dict[tuple[Path, str], Named] = {}
        self._scratch: set[Path] = set()
        self.files: dict[Path, Named] = {}
        # Each `./` folder and Python package, with its files, which count as one.
        self.folders: dict[Path, list[Path]] = {}
        # Each other folder whose files were taken in, all of them or those that fit a glob.
        self.listings: dict[Path, set[Path]] = {}
        # The files that count only for lying in such a folder, which may gain others at will.
        self.tables: set[Path] = set()
        # The folders below which paths are made from the `fields`, and each such file's folder.
        self.roots: set[Path] = set()
        self.of_the_input: dict[Path, Path] = {}
        # Those that a shell line may write to, and those that have no effect on a result.
        self.redirected: set[Path] = set()
        self.idle: set[Path] = set()
        self._scan_settings(follows_config, fields or {})

    def _scan_settings(self, follows_config: bool, fields: Mapping[str, str]) -> None:
        stage, tool = self._stage, self._stage.settings
        public, private = Named(directly=True), Named(directly=True, privately=True)
        for name, value in tool.env.items():
            if tool.has_no_effect(name):
                self.idle.update(self._files_of([value], self._homes))
            else:
                self._note_variable(name, value, self._homes)
                line = f'{name}="{value}"'
                self._note_name_starts(line, script_text.words(line, self._variables), private)
                self._scan_line(value, private)
        for line in map(tool.without_idle_variables, tool.container.prelude):
            self._scan_line(line, private)
        if tool.setup:
            self.add([stage.base / tool.setup], public, is_text=True)
        if follows_config and stage.config_path:
            self.add([stage.config_path], public, is_text=True)
        if image := containers.image_path(tool.container, stage.base):
            self.add([image], public)
        # Activating a Python environment puts its programs on the PATH.
        self._search.update(path.parent for path in self.files if path.name == "activate")
        if tool.container.runtime == "conda":
            self._search.add(stage.base / tool.container.image / "bin")
        for text in stage.deciding_texts():
            self._scan_line(text, public)
            self._add_folders(text)
            self._add_filled(text, fields)
        self._add_tables(fields.get("name", ""))
        for path, how in list(self.files.items()):
            if path in self._appended:
                del self.files[path]
            elif any(len(value) > 1 and value in str(path) for value in tool.env.values()):
                self.files[path] = how._replace(privately=True)

    def _add_filled(self, text: str, fields: Mapping[str, str]) -> None:
        """Take in the files whose paths a command makes from the fields of an input's name."""
        words = {
            script_text.filled(word, self._variables) for word in script_text.shell_words(text)
        }
        for word in sorted(words):
            if word.startswith(("/", "./", "../")) and (field := _FIELD.search(word)):
                start = os.path.dirname(word[: field.start()])
                self.roots.add(root := Path(os.path.normpath(self._stage.base / start)))
                path = _FIELD.sub(lambda field: fields.get(field[1], "\0"), word)
                files = sorted(self._files_of([path], [self._stage.base]) - self.files.keys())
                self.of_the_input |= {file: root for file in files if file.is_relative_to(root)}
                self.add(files, Named(directly=False))

    def _note_name_starts(self, text: str, words: Iterable[str], how: Named) -> None:
        self._scratch.update(tables.scratch_folders(script_text.filled(text, self._variables)))
        for path in self._paths(words, ()):
            if os.path.isdir(path):
                self._name_starts.setdefault((path, ""), how)
            elif not os.path.lexists(path):
                self._name_starts.setdefault((path.parent, path.name), how)

    def _may_hold_tables(self, folder: Path) -> bool:
        if folder in self._scratch or tables.is_for_scratch(folder.name):
            return False
        return _is_own_folder(folder) and not self._holds_results(folder)

    def _add_tables(self, input_name: str) -> None:
        """Take in the tables of each named folder, unless the settings pick one by its name."""
        picked = {path.parent for path in self.files if tables.is_table(path)}
        picked |= {*self.roots, *self.listings, *self.folders}
        for (folder, start), how in sorted(self._name_starts.items()):
            if not self._may_hold_tables(folder) or (folder in picked and not start):
                continue
            paths = (folder / name for name in self._names_in(folder) if name.startswith(start))
            for path in filter(self._counts, tables.among(sorted(self._few(paths)), input_name)):
                if path not in self.files:
                    self.files[path] = how._replace(directly=False)
                    self.tables.add(path)

    def add(self, paths: Iterable[Path], how: Named, is_text: bool = False) -> None:
        """Take in those of the paths that are files, and all that they name in turn."""
        waiting = [(Path(os.path.normpath(path)), how) for path in paths]
        scripts: list[tuple[Path, Named]] = []
        searched = len(self._search)
        while waiting:
            path, how = waiting.pop()
            if old := self.files.get(path):
                directly, privately = old.directly or how.directly, old.privately and how.privately
                self.files[path] = Named(directly, privately)
            elif self._counts(path):
                self.files[path] = how
                if self._is_own(path):
                    pass
                elif (is_text and how.directly) or script_text.is_script(path):
                    scripts.append((path, how))
                    waiting += self._named_by_script(path, how)
                elif self._may_be_a_list(path, how):
                    listed = sorted(self._few(self._named_in(path)))
                    waiting += ((member, how._replace(directly=False)) for member in listed)
            if len(self.files) > MOST_FILES:
                raise self._too_many(path.parent)
            # A script may use a folder that only a file which it sources has named.
            if not waiting and len(scripts) > 1 and len(self._search) > searched:
                searched = len(self._search)
                waiting = [pair for script in scripts for pair in self._named_by_script(*script)]

    def _named_by_script(self, path: Path, how: Named) -> list[tuple[Path, Named]]:
        return [(named, how._replace(directly=False)) for named in self._named_in(path, how)]

    def _may_be_a_list(self, path: Path, how: Named) -> bool:
        if path in self.redirected or path in self._appended:
            return False
        return how.directly or path.suffix == ".json" or "/" in script_text.text_of(path)

    def _too_many(self, folder: Path) -> SetupError:
        return SetupError(
            f"{self._stage.block} names more than {MOST_FILES:,} files, such as those in {folder}.",
            remedy="Name the files that it needs, or put that folder under `no_effect`.",
        )

    def _counts(self, path: Path) -> bool:
        stage = self._stage
        # With `--state .`, the state lies among the user's files.
        state = stage.root / stage.name if stage.base.is_relative_to(stage.root) else stage.root
        if not stamp(path) or path == stage.base / FILE_NAME or path.is_relative_to(state):
            return False
        if stage.settings.names_idle_file(path, stage.base):
            if path.suffix != ".log":
                self.idle.add(path)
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

    def _files_of(self, words: Iterable[str], folders: Collection[Path]) -> set[Path]:
        files = set()
        for path in self._paths(words, folders):
            if stamp(path):
                files.add(path)
            elif "*" in str(path):
                top = next(folder for folder in path.parents if "*" not in str(folder))
                if top.name:
                    files.update(self._list(top, map(Path, glob.iglob(str(path)))))
        return files

    def _few(self, paths: Iterable[Path]) -> set[Path]:
        """Return the paths, unless they are those of a store of data, or of products."""
        files = set(itertools.islice(paths, _FEW_FILES + 1))
        if len(files) > _FEW_FILES or sum(map(size_of, files)) > _FEW_BYTES:
            return set()
        if any(self._holds_results(path) or _is_product(path) for path in files):
            return set()
        return {path for path in files if not _LEFTOVER.fullmatch(path.name)}

    def _list(self, folder: Path, paths: Iterable[Path]) -> set[Path]:
        """Return the files of a folder or a glob, if they are few, and note that they are all."""
        if str(folder) in ("/tmp", "/var/tmp", tempfile.gettempdir()):
            return set()
        paths = list(itertools.islice(paths, _FEW_FILES + 1))
        files = self._few(paths)
        if (files or not paths) and os.path.isdir(folder):
            self.listings.setdefault(folder, set()).update(files)
        return files

    def _holds_results(self, folder: Path) -> bool:
        return self._stage.base.is_relative_to(folder) or self._stage.root.is_relative_to(folder)

    def _note_variable(self, name: str, value: str, folders: Collection[Path]) -> None:
        self._variables[name] = script_text.filled(value, self._variables)
        for path in self._paths(script_text.words(value, self._variables), folders):
            if _is_own_folder(path):
                self._search.add(path)

    def _note_shell(self, script: str, folders: Collection[Path]) -> None:
        for name, value in script_text.assignments(script):
            self._note_variable(name, value, folders)
        for target, is_log in script_text.redirections(script):
            # A command's bare word is a file of its own fresh folder.
            if "/" in target or not self._stage.runs_shell_lines:
                files = self._files_of(script_text.words(target, self._variables), folders)
                (self._appended if is_log else self.redirected).update(files)

    def _scan_line(self, text: str, how: Named) -> None:
        self._note_shell(text, self._homes)
        words = script_text.words(text, self._variables)
        self._note_name_starts(text, words, how)
        words |= {text, *script_text.shell_words(text)}
        is_fresh = self._stage.runs_shell_lines and not how.privately
        local = {word for word in words if not is_fresh or word.startswith(("./", "../"))}
        files = self._files_of(words, self._search) | self._files_of(local, self._homes)
        tool = self._stage.settings
        if tool.container.runtime == "none" and "PATH" not in tool.env:
            files |= self._files_of(filter(None, map(shutil.which, filter(_is_bare, words))), ())
        self._environments.update(path.parents[1] for path in files if path.parent.name == "bin")
        self.add(sorted(files | self._modules(text, self._stage.base)), how)

    def _modules(
        self, text: str, beside: Path, script: Path | None = None, more: Collection[Path] = ()
    ) -> set[Path]:
        """Return the Python modules that a text imports, and take in the packages."""
        files = set()
        for dots, name in set(script_text.imports(text)):
            roots = [beside, *beside.parents][dots - 1 : dots] or [beside, *more, *self._search]
            files |= self._files_of([f"{name}.py"], roots)
            for package in filter(os.path.isdir, self._paths([name], roots)):
                if not self._holds_results(package):
                    sources = self._sources_of(package)
                    files.update(sources if len(sources) <= _FEW_FILES else self._as_one(package))
            # A tool that reports its files also reports on its own source.
            if name and not dots and not self._stage.reports_named_files:
                for prefix in self._environments:
                    for package in _own_packages(prefix, name, script):
                        self._as_one(package)
        return files

    def _list_sources(self, package: Path) -> list[Path]:
        return sorted(filter(self._counts, package.rglob("*.py")))

    def _named_in(self, path: Path, as_script: Named | None = None) -> list[Path]:
        """Return the files that a file names. A script may also make names in a folder itself."""
        text = script_text.text_of(path)
        if not text:
            return []
        beside, is_shell = path.resolve().parent, script_text.is_shell(path)
        folders = {path.parent, beside, *self._homes}
        if is_shell:
            text = self._stage.settings.without_idle_variables(text)
            self._note_shell(text, folders)
        words = script_text.words(text, self._variables)
        if as_script:
            self._note_name_starts(text, words, as_script)
        # Code may join a path from the name of a folder and that of a file.
        below = set(filter(os.path.isdir, self._paths(words, [beside]))) - {Path("/")}
        below = {folder for folder in below if folder.parent == beside}
        below.update(filter(_is_own_folder, self._paths(words, ())))
        below = set(itertools.filterfalse(self._holds_results, below))
        paths = {word for word in words if "." in word or "/" in word}
        files = self._files_of(paths, folders | below | self._search)
        if is_shell:
            files |= self._files_of(words, {beside, *self._search})
        self._environments.update(
            folder.parent for folder in (beside, *self._search) if folder.name == "bin"
        )
        return sorted(files | self._modules(text, beside, path, below))

    def _add_folders(self, text: str) -> None:
        words = [w for w in script_text.shell_words(text) if w.startswith(("./", "../", "/"))]
        for word in words:
            folder = Path(os.path.normpath(self._stage.base / word))
            is_idle = self._stage.settings.names_idle_file(folder, self._stage.base)
            if not os.path.isdir(folder) or self._holds_results(folder) or is_idle:
                continue
            # The tool may keep its scratch files in any folder but the campaign's own.
            if word.startswith("/"):
                self.add(sorted(self._list(folder, _walk(folder))), Named(directly=False))
            else:
                self.add(self._as_one(folder), Named(directly=False))

    def _as_one(self, folder: Path) -> list[Path]:
        """Take in a folder, and return those of its files that are worth searching in turn."""
        if folder not in self.folders:
            self.folders[folder] = self._listing(folder)
        files = self.folders[folder]
        return list(filter(script_text.is_script, files)) if len(files) <= _FEW_FILES else []

    def _listing(self, folder: Path) -> list[Path]:
        files = list(itertools.islice(filter(self._counts, _walk(folder)), MOST_FILES + 1))
        if len(files) > MOST_FILES:
            raise self._too_many(folder)
        return files


def _walk(folder: Path) -> Iterator[Path]:
    """Yield a folder's files in order, through links too."""
    entered = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in entered:
            children.clear()
            continue
        entered.add(real)
        children[:] = sorted(itertools.filterfalse(_LEFTOVER.fullmatch, children))
        yield from (Path(parent, name) for name in sorted(names) if not _LEFTOVER.fullmatch(name))


def _is_own_folder(path: Path) -> bool:
    """Say whether a path is a folder of the user's, and not the system's or Python's."""
    is_installed = _OF_THE_SYSTEM.match(f"{path}/") or path.name.endswith("-packages")
    return bool(path.name) and not is_installed and os.path.isdir(path)


def _is_product(path: Path) -> bool:
    has_record = os.path.exists(path.parent / f".{path.name}.spineboard")
    return has_record or '"checksums"' in script_text.text_of(f"{path}.json")


def _is_bare(word: str) -> bool:
    return word.isprintable() and "/" not in word


def _names_in(folder: Path) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()


def _own_packages(prefix: Path, name: str, script: Path | None) -> Iterator[Path]:
    """Yield a package's folder if it is the tool itself, and not a library that the tool uses.

    That is so if it came with `script`, or was installed from a folder or a repository.
    """
    # An upgrade of spineboard must make nothing stale.
    if name == "spineboard":
        return
    for site in sorted(prefix.glob("lib/python3*/*-packages")):
        for package in distributions(name=name, path=[str(site)]):
            try:
                origin = json.loads(package.read_text("direct_url.json") or "{}")
            except ValueError:
                continue
            has_script = script and f"/bin/{script.name}," in (package.read_text("RECORD") or "")
            homes = [site]
            if origin.get("dir_info", {}).get("editable"):
                checkout = Path(unquote(urlparse(origin["url"]).path))
                homes = [checkout / "src", checkout / "python", checkout]
            if has_script or "dir_info" in origin or "vcs_info" in origin:
                yield from [home / name for home in homes if (home / name).is_dir()][:1]
