"""Copy the files that a campaign's settings consist of, so that editing a copy changes no other."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from spineboard.campaign.layout import CampaignLayout
from spineboard.commands import init
from spineboard.config import FILE_NAME
from spineboard.core import durable
from spineboard.core.fingerprint import size_of
from spineboard.core.textfile import MEGABYTE, read_text
from spineboard.stage import script_text
from spineboard.stage.base import Stage
from spineboard.stage.named_files import NamedFiles
from spineboard.stage.tables import is_for_scratch
from spineboard.state import own_files

# A larger folder is an installation or a store. Only the files in it that are named are copied.
_MOST_FILES, _MOST_BYTES = 2_000, 256 * MEGABYTE
# A larger file, such as an image, is linked even if it is named.
_LARGEST_COPY = 2_000 * MEGABYTE
_OF_ONE_CAMPAIGN = {FILE_NAME, ".spineboard", ".snakemake", ".git", "__pycache__"}
_LOGS = (".log", ".out")
_RESULTS = (*_LOGS, ".html", ".hdf5", ".h5", ".root", ".spineboard")
_PROFILE_NAMES = ("profile.yaml", "config.yaml", "config.v8+.yaml")


def named_files(stage: Stage) -> set[Path]:
    """Return every file that a stage's settings lead to, with its tokens."""
    named = NamedFiles(stage)
    return {*named.files, *named.idle}.union(*named.folders.values())


def with_includes(config: Path) -> set[Path]:
    """Return a config, and whatever it and its includes name by a path from their own folders."""
    found, waiting = {config}, [config]
    while waiting:
        path = waiting.pop()
        for word in script_text.words(script_text.text_of(path), {}):
            other = Path(os.path.normpath(path.parent / word))
            if not os.path.isabs(word) and other not in found and os.path.isfile(other):
                found.add(other)
                waiting.append(other)
    return found


def mode_of_copy(source: Path, target: Path) -> int:
    """Return permissions under which nobody can read the copy who could not read its source."""
    info = source.stat()
    mode = stat.S_IMODE(info.st_mode) & 0o777 | stat.S_IWUSR
    above = set(Path(os.path.realpath(target)).parents)
    for folder in set(source.resolve().parents) - above:
        lets_in = folder.stat()
        if not lets_in.st_mode & stat.S_IXOTH:
            lets_group_in = lets_in.st_mode & stat.S_IXGRP and lets_in.st_gid == info.st_gid
            mode &= 0o770 if lets_group_in else 0o700
    home = next(folder for folder in target.absolute().parents if folder.exists()).stat()
    group = home.st_gid if home.st_mode & stat.S_ISGID else os.getegid()
    if group != info.st_gid:
        mode &= 0o707 | (mode & 0o007) << 3
    return mode


def copy_file(source: Path, target: Path) -> None:
    """Copy a file, or what a link leads to. No existing file is replaced."""
    if os.path.lexists(target):
        return
    if size_of(source) > _LARGEST_COPY:
        _link(source, target)
        return
    with durable.replacing(target) as copy:
        copy.touch(mode_of_copy(source, target))
        shutil.copyfile(source, copy)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        target.symlink_to(source)


def is_small(folder: Path) -> bool:
    """Say whether a folder is copied whole."""
    walk = os.walk(folder, followlinks=True)
    paths = (f"{parent}/{name}" for parent, folders, names in walk for name in folders + names)
    sizes = list(map(size_of, itertools.islice(paths, _MOST_FILES + 1)))
    return len(sizes) <= _MOST_FILES and sum(sizes) <= _MOST_BYTES


class SettingsCopy:
    """Copies what a campaign's folder holds, but for its inputs, its results and its state.

    That is the small files at its top, its profiles, and each folder that the settings lead to.
    Everything keeps its path from the campaign's folder, so no command has to be rewritten.
    """

    def __init__(self, old: CampaignLayout, target: Path) -> None:
        self._old, self._target = old.folder, target
        self.named: set[Path] = set().union(*map(named_files, map(old.stage, old.stages)))
        # The new campaign's folders that tools write to, and the old one's that are too large.
        self.empty_folders: set[Path] = set()
        self.left_out: list[Path] = []
        self._data = set(self._data_of(old))
        self._with_data = {old.output_dir, old.state_root}
        self._with_data.update(map(Path, {os.path.dirname(path) for path in self._data}))
        self._with_data.update(*[folder.parents for folder in self._with_data])
        self._with_named = {folder for path in self.named for folder in path.parents}
        texts = [read_text(old.folder / FILE_NAME), script_text.text_of(old.folder / "Snakefile")]
        own = (path for path in self.named if path.is_relative_to(old.folder))
        texts += map(script_text.text_of, filter(script_text.is_script, own))
        words = script_text.words("\n".join(filter(None, map(_uncommented, texts))), {})
        paths = (Path(os.path.normpath(old.folder / word)) for word in words)
        self._mentioned = {folder for path in paths for folder in (path, *path.parents)}

    @staticmethod
    def _data_of(old: CampaignLayout) -> Iterator[str]:
        yield from (os.path.normpath(old.folder / entry.strip()) for entry in old.config.inputs)
        yield from (file.path for file in old.excluded())
        for file in *old.files(), *old.archived():
            yield file.path
            for log in old.logs:
                yield log.fill(file)
            for paths in old.stage_paths(file):
                yield from paths.outputs
                yield f"{paths.output}.json"
                yield f"{os.path.splitext(paths.output)[0]}.json"
                for read in paths.io.inputs:
                    yield from (path if isinstance(path, str) else path[0] for path in read.paths)
            old.forget(file)

    def is_data(self, path: Path) -> bool:
        """Say whether a path is that of an input or a result, or of a folder that holds some."""
        return str(path) in self._data or (path in self._with_data and path != self._old)

    def mention(self, path: Path) -> None:
        """Have a file or a small folder copied too."""
        self._mentioned.update((path, *path.parents))
        if path.is_file():
            self.named.add(path)
            self._with_named.update(path.parents)

    def copy(self) -> None:
        """Copy it all."""
        # Without these, a file that a tool writes for itself would make every product stale.
        for path in self._old.glob(f".spineboard/{own_files.PREFIX}*"):
            copy_file(path, self._new(path))
        for folder in self.empty_folders:
            folder.mkdir(parents=True, exist_ok=True)
        for path in self._members(self._old):
            if path.is_dir():
                is_profile = any((path / name).is_file() for name in _PROFILE_NAMES)
                is_profile &= not (path / "Snakefile").exists()
                is_used = path in self._with_named or path in self._mentioned
                if is_used or is_profile or path.name == "profiles":
                    self._copy_folder(path)
            elif path in self.named or path in self._mentioned or _may_be_a_setting(path):
                copy_file(path, self._new(path))

    def _new(self, path: Path) -> Path:
        return self._target / path.relative_to(self._old)

    def _members(self, folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            # A profile's file may have the config's name.
            is_own = path.name in _OF_ONE_CAMPAIGN and (
                folder == self._old or path.name != FILE_NAME
            )
            is_readable = os.access(path, os.R_OK) and (path.is_file() or path.is_dir())
            if is_readable and not is_own and str(path) not in self._data:
                yield path

    def _copy_folder(self, folder: Path) -> None:
        if folder in self._with_data:
            self._copy_named(folder)
        elif is_small(folder):
            self._new(folder).mkdir(parents=True, exist_ok=True)
            for path in self._members(folder):
                if path.is_dir():
                    self._copy_folder(path)
                elif path.name == "scrontab":
                    self._copy_scrontab(path)
                elif not path.name.endswith(".log"):
                    copy_file(path, self._new(path))
        elif folder in self._with_named:
            for path in self._members(folder):
                if path in self._with_named:
                    self._copy_folder(path)
                elif path in self.named or (path.is_file() and _may_be_a_setting(path)):
                    copy_file(path, self._new(path))
                elif path.is_dir() and (path in self._mentioned or is_for_scratch(path.name)):
                    self._copy_folder(path)
                elif not path.name.endswith(_LOGS):
                    _link(path, self._new(path))
        else:
            # Through a link, a tool that writes there would change the old campaign.
            self._new(folder).mkdir(parents=True, exist_ok=True)
            self.left_out.append(folder)

    def _copy_scrontab(self, path: Path) -> None:
        """It must start the new campaign. If that cannot be had, `init` writes the usual one."""
        text, old, new = read_text(path), shlex.quote(str(self._old)), str(self._target)
        if f"cd {old} " in text and init.suits_cron(new) and not self._new(path).exists():
            copy_file(path, self._new(path))
            own = re.sub(rf"{re.escape(old)}(?![^\s/])", lambda _: shlex.quote(new), text)
            durable.write_text(self._new(path), own)

    def _copy_named(self, folder: Path) -> None:
        for path in self.named:
            if path.is_relative_to(folder) and str(path) not in self._data:
                copy_file(path, self._new(path))


def _uncommented(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))


def _may_be_a_setting(path: Path) -> bool:
    return size_of(path) <= MEGABYTE and not path.name.endswith(_RESULTS)
