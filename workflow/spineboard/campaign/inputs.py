"""Find a campaign's inputs, each real file once, and name them so that names never shift."""

import fnmatch
import functools
import glob
import itertools
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from spineboard.config import Config
from spineboard.core import urls
from spineboard.core.errors import SetupError
from spineboard.core.task import is_broken_link
from spineboard.core.textfile import MEGABYTE, read_lines

MOST_INPUTS = 1_000_000
LIST_BYTES, LIST_LINES = 256 * MEGABYTE, 2_000_000
_HDF5 = (".hdf5", ".h5")
_DATA = (*_HDF5, ".root")
_ENDING = re.compile(r"(?<=.)(\.(FLOW|LARCV)(_[^.]*)?)?\.(hdf5|h5|root)$", re.IGNORECASE)
_FILE_ENDING = re.compile(r"\.(txt|log|json|ya?ml|csv|md|py|sh|time|pdf|png|h5|hdf5|root)$")
_COMMENT = re.compile(r"(^|\s)#(\s.*)?$|^\s*#.*")


class InputFile(NamedTuple):
    """One input. `name` is REL/STEM, and `path` is absolute."""

    name: str
    path: str

    @property
    def source(self) -> Path:
        """The input itself, which may be missing."""
        return Path(self.path)


def absolute(path: str | Path, base: Path | str) -> str:
    """Anchor a path that a user typed. Symlinks are kept, since files move behind them."""
    urls.refuse(path)
    return os.path.normpath(os.path.join(base, os.path.expanduser(path)))


def _below(path: str, root: str) -> str | None:
    prefix = root.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else None


class InputsGone(SetupError):
    """An entry of `inputs` names nothing."""


def _at_most(items: Iterable[str], origin: str, most: int) -> list[str]:
    """Stop reading as soon as there are too many."""
    paths = list(itertools.islice(items, most + 1))
    if len(paths) > most:
        raise SetupError(
            f"{origin} takes the campaign over the limit of {MOST_INPUTS:,} inputs. "
            "Split them among several campaigns."
        )
    return paths


def _scan(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise SetupError(f"{folder}: {error.strerror}. Fix that, or change `inputs`.") from None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _may_be_lost_folder(entry: os.DirEntry[str]) -> bool:
    """Such a link is passed on as an input, so that it is reported as missing."""
    return entry.is_symlink() and not _FILE_ENDING.search(entry.name) and is_broken_link(entry.path)


def _tree(top: str, skipped: Collection[str] = ()) -> Iterator[os.DirEntry[str]]:
    """Yield all that is below a folder and is not hidden. Each link is followed once.

    Links come last, so that whatever can be reached without one is found under that path first.
    """
    folders, followed = deque([top]), set()
    while folders:
        children: list[str] = []
        links: list[str] = []
        for entry in _scan(folders.popleft()):
            if entry.name[0] == "." or entry.name in skipped:
                continue
            yield entry
            if _is_folder(entry):
                (links if entry.is_symlink() else children).append(entry.path)
        folders.extendleft(sorted(children, reverse=True))
        for link in sorted(links):
            parent = os.path.realpath(os.path.dirname(link))
            leads_back = _below(f"{parent}/", os.path.realpath(link)) is not None
            own = parent, os.path.basename(link)
            if not leads_back and own not in followed:
                followed.add(own)
                folders.append(link)


def walk(folder: str, endings: tuple[str, ...]) -> Iterator[str]:
    """Yield every file below the folder with one of these lower-case endings."""
    # Production keeps unfinished files under `tmp`.
    for entry in _tree(folder, ["tmp"]):
        is_wanted = entry.name.lower().endswith(endings) and not _is_folder(entry)
        if is_wanted or _may_be_lost_folder(entry):
            yield entry.path


def _glob(folder: str, steps: Sequence[str]) -> Iterator[str]:
    """Python's own would follow links in circles, and pass over what it cannot read."""
    step, *rest = steps
    if step == "**":
        yield from _glob(folder, rest or ["*"])
        for entry in _tree(folder):
            if _is_folder(entry):
                yield from _glob(entry.path, rest or ["*"])
            elif _may_be_lost_folder(entry):
                yield entry.path
    elif not glob.has_magic(step):
        path = os.path.join(folder, step)
        if rest and not is_broken_link(path):
            yield from _glob(path, rest)
        elif os.path.lexists(path) and not os.path.isdir(path):
            yield path
    else:
        matches = re.compile(fnmatch.translate(step)).match
        for entry in _scan(folder):
            if not matches(entry.name) or (entry.name[0] == "." and step[0] != "."):
                continue
            if _is_folder(entry):
                if rest:
                    yield from _glob(entry.path, rest)
            elif not rest or _may_be_lost_folder(entry):
                yield entry.path


def _split_glob(path: str) -> tuple[str, str]:
    """Return the fixed folder and the pattern. A folder such as `run[1]` is taken as it is."""
    root, steps = "/", path.strip("/").split("/")
    while steps[1:] and (not glob.has_magic(steps[0]) or os.path.isdir(f"{root}/{steps[0]}")):
        root = os.path.join(root, steps.pop(0))
    return root, "/".join(steps)


def _listed(path: str) -> Iterator[str]:
    """Yield the lines of a list as they were typed, but for comments."""
    for number, line in enumerate(read_lines(Path(path), LIST_BYTES, LIST_LINES), 1):
        if text := (_COMMENT.sub("", line) if "#" in line else line).strip():
            if ":/" in text:
                urls.refuse(text, f"{path}, line {number}")
            yield text


def _expand(path: str, endings: tuple[str, ...]) -> tuple[str, Iterable[str]]:
    """Return the folder that names start at, and the files, which may start there too."""
    if os.path.isdir(path):
        return path, walk(path, endings)
    if os.path.lexists(path):
        return os.path.dirname(path), [path] if path.lower().endswith(_DATA) else _listed(path)
    root, pattern = _split_glob(path)
    if not glob.has_magic(pattern):
        raise InputsGone(f"{path} does not exist. Check `inputs` in the config.")
    for link in Path(root), *Path(root).parents:
        if is_broken_link(str(link)):
            raise InputsGone(f"{link} is a link to nothing. Mount its storage, or check `inputs`.")
    return root, _glob(root, pattern.split("/"))


def _once_each(files: list[InputFile], state_root: Path) -> list[InputFile]:
    """Keep one of the paths that lead to the same file, through links of either kind."""
    first: dict[int, InputFile] = {}
    same: dict[int, list[InputFile]] = {}
    missing = []
    for file in files:
        try:
            info = os.stat(file.path)
        except OSError:
            missing.append(file)
            continue
        # Some network file systems repeat inode numbers. One number takes less room than four.
        key = (info.st_mtime_ns << 192) + (info.st_size << 128) + (info.st_dev << 64)
        key += info.st_ino
        if (other := first.setdefault(key, file)) is not file:
            same.setdefault(key, [other]).append(file)
    stages = [entry.path for entry in _scan(str(state_root))] if same else []

    @functools.cache
    def links_in(folder: str) -> int:
        parent = os.path.dirname(folder)
        return 0 if parent == folder else os.path.islink(folder) + links_in(parent)

    def rank(file: InputFile) -> tuple[bool, int, InputFile]:
        """A file keeps the name that it has run under. A new one gets its plainest."""
        has_run = any(os.path.isdir(f"{stage}/{file.name}") for stage in stages)
        return not has_run, os.path.islink(file.path) + links_in(os.path.dirname(file.path)), file

    first.update((key, min(paths, key=rank)) for key, paths in same.items())
    return [*first.values(), *missing]


def find(
    config: Config, state_root: Path, reads_root: bool, may_be_gone: bool = False
) -> list[InputFile]:
    """Return every input once, in name order, leaving out the campaign's own state."""
    endings = _DATA if reads_root else _HDF5
    given_root = config.input_root and absolute(config.input_root, config.folder)
    # All are counted before any is looked at, so that a refusal is quick.
    expanded, room = [], MOST_INPUTS
    for entry in config.inputs:
        try:
            root, paths = _expand(absolute(entry.strip(), config.folder), endings)
        except InputsGone:
            if may_be_gone:
                continue
            raise
        paths = _at_most(paths, entry, room)
        expanded.append((root, paths))
        room -= len(paths)
    state = f"{state_root}/"
    names: dict[str, str] = {}
    for root, paths in expanded:
        for typed in paths:
            path = absolute(typed, root)
            if path not in names and not path.startswith(state):
                name = _below(path, given_root or root) or os.path.basename(path)
                names[path] = _ENDING.sub("", name)
    return sorted(_once_each([InputFile(name, path) for path, name in names.items()], state_root))
