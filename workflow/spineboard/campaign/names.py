"""Find files by what a user types: a name, a glob of names, or an input's or a product's path."""

import difflib
import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from spineboard.campaign.file_set import FileSet
from spineboard.campaign.inputs import InputFile, absolute
from spineboard.core import formatting
from spineboard.core.errors import SetupError

# More names than this would make a suggestion slow.
_MOST_COMPARED = 5000


class Patterns:
    """Names, paths, folders and globs of them. A text that looks like a glob also means itself."""

    def __init__(self, texts: Iterable[str], folder: Path) -> None:
        self._literal: dict[str, str] = {}
        self._globs: dict[str, re.Pattern[str]] = {}
        for text in filter(None, map(str.strip, texts)):
            self._literal |= dict.fromkeys((text.rstrip("/"), absolute(text, folder)), text)
            if glob.has_magic(text):
                forms = text, absolute(text, glob.escape(str(folder)))
                self._globs[text] = re.compile("|".join(map(fnmatch.translate, forms)))
        self.unused = set(self._literal.values())

    def match(self, name: str, paths: Sequence[str]) -> bool:
        """Say whether any pattern names the file, and take those that do out of `unused`."""
        if not self._literal:
            return False
        own = [name, *paths, *map(os.path.basename, paths)]
        folders = [*_folders_above(name), *_folders_above(paths[0])]
        matches = [self._literal[text] for text in own + folders if text in self._literal]
        matches += [text for text, form in self._globs.items() if any(map(form.match, own))]
        self.unused.difference_update(matches)
        return bool(matches)


def _folders_above(path: str) -> list[str]:
    return [path[:end] for end, character in enumerate(path) if character == "/" and end]


def paths_of(file_set: FileSet, file: InputFile) -> list[str]:
    """Return the paths of a file's input and of its products."""
    steps = file_set.stage_paths(file)
    return [steps[0].source, *(path for paths in steps for path in paths.outputs)]


def matching(file_set: FileSet, patterns: Patterns) -> list[InputFile]:
    """Return the inputs that the patterns name."""
    return [
        file for file in file_set.files() if patterns.match(file.name, paths_of(file_set, file))
    ]


def find(file_set: FileSet, text: str) -> InputFile:
    """Return the one file with this name, last part of a name, path or file name."""
    files, text = [*file_set.files(), *file_set.archived()], text.strip()
    typed = {text, absolute(text, Path.cwd()), absolute(text, file_set.folder)}
    matches = [file for file in files if file.name == text]
    matches = matches or [file for file in files if typed.intersection(paths_of(file_set, file))]
    matches = matches or [
        file
        for file in files
        if text in map(os.path.basename, (file.name, *paths_of(file_set, file)))
    ]
    if len(matches) > 1:
        some = formatting.some([file.name for file in matches])
        raise SetupError(f"'{text}' could be {some}. Give the whole name, or the output's path.")
    if matches:
        return matches[0]
    for file in file_set.excluded():
        if text in (file.name, os.path.basename(file.path)) or file.path in typed:
            raise SetupError(f"'{text}' is excluded, and has not run. See `exclude` in the config.")
    close = difflib.get_close_matches(text, [file.name for file in files[:_MOST_COMPARED]], n=1)
    hint = f"Did you mean '{close[0]}'?" if close else "Give its name, or its input's path."
    raise SetupError(f"there is no file '{text}' here. {hint}")
