"""Find a campaign's inputs, and name each by its own path alone, so that names never shift."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spineboard.config import Config
from spineboard.core.errors import SetupError
from spineboard.core.textfile import MEGABYTE, read_text

LIST_LIMIT = 256 * MEGABYTE
_HDF5 = (".hdf5", ".h5")
_DATA = (*_HDF5, ".root")
_ENDING = re.compile(r"(?<=.)(\.(FLOW|LARCV)(_[^.]*)?)?\.(hdf5|h5|root)$", re.IGNORECASE)
_COMMENT = re.compile(r"(^|\s)#(\s.*)?$|^\s*#.*")


class File(NamedTuple):
    """One input. `name` is REL/STEM, and `path` is absolute."""

    name: str
    path: str

    @property
    def source(self) -> Path:
        """The input itself, which may be missing."""
        return Path(self.path)


def absolute(path: str | Path, base: Path | str) -> str:
    """Anchor a path that a user typed. Symlinks are kept, since files move behind them."""
    return os.path.normpath(os.path.join(base, os.path.expanduser(path)))


def _below(path: str, root: str) -> str | None:
    prefix = root.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else None


class InputsGone(SetupError):
    """An entry of `inputs` names nothing."""


def walk(folder: str, endings: tuple[str, ...]) -> Iterator[str]:
    """Yield every file below the folder with one of these lower-case endings."""

    def refuse(error: OSError) -> None:
        raise SetupError(f"{error.filename}: {error.strerror}. Mend that, or change `inputs`.")

    seen = set()
    for parent, children, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            children.clear()
            continue
        seen.add(real)
        # Production keeps unfinished files under `tmp`.
        children[:] = sorted(name for name in children if name != "tmp" and name[0] != ".")
        yield from (f"{parent}/{n}" for n in names if n.lower().endswith(endings) and n[0] != ".")


def _split_glob(path: str) -> tuple[str, str]:
    """Return the fixed folder and the pattern. A folder such as `run[1]` is taken as it is."""
    root, steps = "/", path.strip("/").split("/")
    while steps[1:] and (not glob.has_magic(steps[0]) or os.path.isdir(f"{root}/{steps[0]}")):
        root = os.path.join(root, steps.pop(0))
    return root, "/".join(steps)


def _listed(path: str) -> Iterator[str]:
    folder = os.path.dirname(path)
    for line in read_text(Path(path), LIST_LIMIT).split("\n"):
        if text := (_COMMENT.sub("", line) if "#" in line else line).strip():
            yield absolute(text, folder)


def _expand(path: str, endings: tuple[str, ...]) -> tuple[str, Iterator[str]]:
    """Return the folder that names start at, and the files."""
    if os.path.isdir(path):
        return path, walk(path, endings)
    if os.path.lexists(path):
        return os.path.dirname(path), (
            iter([path]) if path.lower().endswith(_DATA) else _listed(path)
        )
    root, pattern = _split_glob(path)
    if not glob.has_magic(pattern):
        raise InputsGone(f"{path} does not exist. Check `inputs` in the config.")
    found = (os.path.join(root, n) for n in glob.iglob(pattern, root_dir=root, recursive=True))
    return root, (p for p in found if p.lower().endswith(_DATA) or os.path.isfile(p))


def find(
    config: Config, state_root: Path, reads_root: bool, may_be_gone: bool = False
) -> list[File]:
    """Return every input once, in name order, leaving out the campaign's own state."""
    endings = _DATA if reads_root else _HDF5
    given_root = config.input_root and absolute(config.input_root, config.folder)
    state = f"{state_root}/"
    names: dict[str, str] = {}
    for entry in config.inputs:
        try:
            root, paths = _expand(absolute(entry.strip(), config.folder), endings)
        except InputsGone:
            if may_be_gone:
                continue
            raise
        for path in paths:
            if path not in names and not path.startswith(state):
                name = _below(path, given_root or root) or os.path.basename(path)
                names[path] = _ENDING.sub("", name)
    return sorted(File(name, path) for path, name in names.items())
