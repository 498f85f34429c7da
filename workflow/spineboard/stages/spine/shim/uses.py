"""What a run of SPINE depends on: its resolved config, its source, and the user's own files."""

from __future__ import annotations

import functools
import glob
import hashlib
import json
import os
import re
import sys
import sysconfig
from typing import Any, Iterable

from . import no_effect

_DIGITS = 16
# What Python, an editor or a build leaves beside the source.
_NOT_SOURCE = re.compile(r"^[.#]|^__pycache__$|(\.py[co]|\.nb[ic]|\.orig|\.bak|~)$")
_SYSTEM = ("/proc/", "/sys/", "/dev/")


class ResolvedConfig:
    """The settings that can change a result, and the files and folders that they name."""

    def __init__(self, user: dict[str, Any]) -> None:
        base = user.get("base") or {}
        self._anchors = [os.getcwd(), os.path.abspath(base.get("parent_path") or ".")]
        self.files: set[str] = set()
        self.folders: set[str] = set()
        content = self._content(user, "")
        if (base.get("iterations") or 0) > 0 or 0 < (base.get("epochs") or 0) < 1:
            # They count batches, so the size of a batch decides which entries are run.
            loader = (user.get("io") or {}).get("loader") or {}
            content = [content, loader.get("batch_size") or loader.get("minibatch_size")]
        self.digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:_DIGITS]

    def _content(self, value: Any, path: str) -> Any:
        if isinstance(value, dict):
            # Pairs, since order can matter and keys need not be text.
            pairs = []
            for key, item in value.items():
                below = no_effect.below(path, key)
                if below in no_effect.PATHS:
                    continue
                if key == "weight_path" and below.startswith("model."):
                    pairs.append([key, bool(item)])
                elif (content := self._content(item, below)) != {"pairs": []} or below != "base":
                    pairs.append([str(key), content])
            return {"pairs": pairs}
        if isinstance(value, (list, tuple)):
            return [self._content(item, no_effect.below(path, "*")) for item in value]
        if isinstance(value, (set, frozenset)):
            return sorted(map(str, value))
        if isinstance(value, (str, os.PathLike)):
            return self._without_location(os.fspath(value))
        return value if value is None or isinstance(value, (int, float)) else str(value)

    def _without_location(self, text: str) -> Any:
        """Note what a text names. A file is then known by its content, and not by its place."""
        if not text or "\0" in text:
            return text
        is_path = "/" in text or "." in text
        spelt = os.path.expanduser(os.path.expandvars(text))
        paths = [os.path.join(anchor, spelt) for anchor in self._anchors]
        if is_path and glob.has_magic(spelt):
            for anchor in self._anchors:
                paths += glob.glob(os.path.join(glob.escape(anchor), spelt))
        paths = [os.path.abspath(path) for path in paths]
        self.files.update(p for p in paths if os.path.isfile(p) and not p.startswith(_SYSTEM))
        self.folders.update(filter(os.path.isdir, paths))
        # Whether it exists must not count, since SPINE may be about to write it.
        return {"names": _file_name(spelt)} if os.path.isabs(spelt) else text


def _file_name(path: str) -> str:
    """Return the last part of a path, unless that seems to be a folder, which may be renamed."""
    name = os.path.basename(path)
    return name if re.search(r"\.[A-Za-z]\w*$", name) else ""


def _spine_folder() -> str:
    return os.path.realpath(next(iter(sys.modules["spine"].__path__)))


@functools.lru_cache(maxsize=None)
def source_digest() -> str:
    """Hash the code and data of SPINE's package, once: a process keeps what it has imported."""
    top, digest = _spine_folder(), hashlib.sha256()
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not _NOT_SOURCE.search(name))
        for name in sorted(names):
            path = os.path.join(folder, name)
            if not _NOT_SOURCE.search(name) and os.path.isfile(path) and os.access(path, os.R_OK):
                with open(path, "rb") as stream:
                    content = stream.read()
                digest.update(os.fsencode(f"{path[len(top) :]}\0{len(content)}\0") + content)
    return digest.hexdigest()[:_DIGITS]


@functools.lru_cache(maxsize=None)
def installed_folders() -> tuple[str, ...]:
    """Return the folders of Python, of what pip has installed, of SPINE and of spineboard."""
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    folders += [_spine_folder(), os.path.join(os.path.dirname(__file__), "../../..")]
    for folder in sys.path:
        is_site = os.path.basename(folder) in ("site-packages", "dist-packages")
        if is_site or glob.glob(os.path.join(glob.escape(folder), "*.dist-info")):
            folders.append(folder)
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


def _user_modules() -> set[str]:
    installed, paths = installed_folders(), set()
    for module in list(sys.modules.values()):
        try:
            # Not by `getattr`, which makes a lazy module load.
            path = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(path, str) and not path.startswith(installed):
            paths.add(path)
    return {
        os.path.abspath(path)
        for path in paths
        if os.path.isfile(path) and not os.path.realpath(path).startswith(installed)
    }


def named(config: ResolvedConfig, read: Iterable[str], known: Iterable[str]) -> list[str]:
    """Return the user's files that this process depends on, less those `known` in another way.

    Of a folder that the config names, the files count that have been `read`.
    """
    folders = tuple(os.path.join(folder, "") for folder in config.folders)
    passed_over = (*_SYSTEM, *installed_folders())
    in_folders = {
        path
        for path in read
        if path.startswith(folders)
        and not path.startswith(passed_over)
        and not _NOT_SOURCE.search(os.path.basename(path))
        and os.path.isfile(path)
    }
    others = {os.path.realpath(path) for path in known}
    paths = config.files | in_folders | _user_modules()
    return sorted(path for path in paths if os.path.realpath(path) not in others)
