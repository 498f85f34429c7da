"""Give a command private copies of the files that it names, so that it cannot harm the originals.

A copy has the original's whole path, below a folder of the launch's own. Links to the original's
neighbours lie around it, since tools look beside a file. What is costly to copy is copied only
until the command has shown that it leaves it alone. The originals are watched either way.
"""

import contextlib
import filecmp
import fnmatch
import itertools
import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from spineboard.core.fingerprint import token

# Up to these, what a field or a word names is copied for every launch.
SMALL_BYTES, FEW_FILES = 16 << 20, 200
# Past these nothing is copied, even once.
MOST_BYTES, MOST_FILES = 32 << 30, 5000
# So many names that differ only in their digits are other inputs, and no neighbours.
_SERIES = 10

# The size and the time of each file.
Stamps = dict[Path, tuple[int, int]]


class TrialResults:
    """What a command has shown of itself, so that a costly trial is made once a campaign.

    Each result is an empty file, so that slots need no lock. A failure outranks any pass.
    """

    def __init__(self, folder: Path, command: str) -> None:
        """`command` holds all that a result depends on."""
        self._folder, self._command = folder, command

    def _path(self, trial: str, result: str) -> Path:
        return self._folder / f"{token('t', f'{self._command} {trial}')}.{result}"

    def has_passed(self, trial: str) -> bool:
        """Say whether the trial need not be made again."""
        return self._path(trial, "passed").exists() and not self.has_failed(trial)

    def has_failed(self, trial: str) -> bool:
        """Say whether the command has ever failed the trial."""
        return self._path(trial, "failed").exists()

    def record_pass(self, trial: str) -> None:
        """Note that the command passed."""
        self._record(self._path(trial, "passed"))

    def record_failure(self, trial: str) -> None:
        """Note that the command failed, now or after a pass."""
        self._record(self._path(trial, "failed"))

    def _record(self, path: Path) -> None:
        # A lost result costs only another trial.
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            path.touch()


def _files(path: Path, above: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield a file, or a folder and all that is below it. Links are followed, but not in rings."""
    yield path
    if path.is_dir() and (real := os.path.realpath(path)) not in above:
        for name in _names(path):
            if name != "__pycache__":
                yield from _files(path / name, (*above, real))


def _names(folder: Path, most: int | None = None) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in itertools.islice(entries, most)]
    return []


def _stamps(paths: Iterable[Path]) -> Stamps:
    stamps = {}
    for path in paths:
        with contextlib.suppress(OSError):
            stat = path.stat()
            # A folder's own size and time say nothing that its files do not.
            stamps[path] = (0, 0) if path.is_dir() else (stat.st_size, stat.st_mtime_ns)
    return stamps


def _differences(before: Stamps, after: Stamps) -> list[Path]:
    return sorted({path for path, _ in before.items() ^ after.items()})


def _neighbours(folder: Path, stems: tuple[str, ...]) -> list[str]:
    """Return a folder's names. Of a crowded one, return those that a tool may look for."""
    names = _names(folder)
    if len(names) <= FEW_FILES:
        return names
    shapes = {name: re.sub(r"\d+", "0", name) for name in names}
    alike = Counter(shapes.values())
    own = [name for name in names if name.startswith(stems)]
    return [*own, *sorted(name for name in names if alike[shapes[name]] < _SERIES)][:FEW_FILES]


class Copies:
    """The copies of one launch. Call `provide` and `watch`, then `surround`, and later `review`."""

    def __init__(
        self, root: Path, base: Path, in_use: Collection[Path], trials: TrialResults
    ) -> None:
        """`in_use` are places at which the campaign itself writes."""
        self.root, self._base, self._trials = root, base, trials
        self._in_use = [Path(os.path.realpath(path)) for path in in_use]
        self._watched: dict[Path, tuple[str, Stamps]] = {}
        self._copied: dict[str, list[Path]] = {}
        self._costly: set[str] = set()
        self._before: Stamps = {}

    def copy_of(self, path: Path) -> Path:
        """Return where the copy of a path lies."""
        return self.root / path.relative_to("/")

    def watch(self, name: str, path: Path) -> Stamps | None:
        """Note the state of a file or a folder, unless it is too large or is the campaign's own."""
        real = os.path.realpath(path)
        if path.is_dir() and any(used.is_relative_to(real) for used in self._in_use):
            return None
        files = list(itertools.islice(_files(path), MOST_FILES + 1))
        if len(files) > MOST_FILES:
            return None
        stamps = _stamps(files)
        self._watched[path] = name, stamps
        return stamps

    def provide(self, name: str, paths: Sequence[Path]) -> list[Path]:
        """Return the paths to give to the command for what it calls `name`."""
        watched = {path: self.watch(name, path) for path in paths}
        sizes = [size for stamps in watched.values() for size, _ in (stamps or {}).values()]
        folders = {path.parent for path in paths}
        crowded = any(len(_names(folder, FEW_FILES + 1)) > FEW_FILES for folder in folders)
        if crowded or len(sizes) > FEW_FILES or sum(sizes) > SMALL_BYTES:
            if self._trials.has_passed(name):
                return list(paths)
            self._costly.add(name)
        self.root.mkdir(mode=0o700, exist_ok=True)
        fits = sum(sizes) <= min(MOST_BYTES, shutil.disk_usage(self.root).free // 2)
        copied = self._copied.setdefault(name, [])
        for path, stamps in watched.items():
            self.copy_of(path).parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink() and path.is_file():
                # A script may look beside the file that it really is.
                target = path.resolve()
                copied.append(target)
                self.copy_of(target).parent.mkdir(parents=True, exist_ok=True)
                self._copy(target, fits)
                self._link(path, self.copy_of(target))
            for member in stamps or [path]:
                self._copy(member, fits)
            copied.append(path)
        return [self.copy_of(path) for path in paths]

    def _link(self, path: Path, target: Path) -> None:
        with contextlib.suppress(FileExistsError):
            self.copy_of(path).symlink_to(target)

    def _copy(self, path: Path, fits: bool) -> None:
        """What cannot be copied is linked to. That still keeps `rm` and `mv` from it."""
        copy = self.copy_of(path)
        if path.is_dir():
            copy.mkdir(exist_ok=True)
        elif not os.path.lexists(copy):
            try:
                if fits and path.is_file():
                    shutil.copy2(path, copy)
            except OSError:
                copy.unlink(missing_ok=True)
            self._link(path, path)

    def _fill(self, folder: Path, names: Iterable[str], stems: tuple[str, ...]) -> None:
        """Link to these files of a folder, but copy the small ones that start with a stem."""
        room = SMALL_BYTES
        for name in names:
            path = folder / name
            if name.startswith(stems) and path.is_file():
                size = sum(size for size, _ in _stamps([path]).values())
                fits = size <= room
                self._copy(path, fits)
                if fits:
                    room -= size
            else:
                self._link(path, path)

    def surround(self) -> None:
        """Put the neighbours beside the copies: two folders up, and all the way to the campaign."""
        stems: dict[Path, tuple[str, ...]] = {}
        paths = set(itertools.chain(*self._copied.values()))
        for path in paths:
            if path.is_dir() and path not in self._watched:
                self._fill(path, _names(path), ("",))
            for level, folder in enumerate(path.parents):
                if level < 2 or folder.is_relative_to(self._base):
                    # An index, or another companion, starts as the file's own name does.
                    own: tuple[str, ...] = () if level else tuple(path.stem + c for c in "._-")
                    stems[folder] = (*stems.get(folder, ()), *own)
        for folder, own in stems.items():
            self._fill(folder, _neighbours(folder, own), own)
        self._before = self._stamp_copies()

    def _stamp_copies(self) -> Stamps:
        paths = []
        for folder, folders, files in os.walk(self.root):
            folders[:] = [name for name in folders if name != "__pycache__"]
            paths += [Path(folder, name) for name in (*folders, *files)]
        stamps = _stamps([path for path in paths if not path.is_symlink()])
        stamps |= {path: (0, 0) for path in paths if path.is_symlink()}
        return {"/" / path.relative_to(self.root): stamp for path, stamp in stamps.items()}

    def harmed_before(self) -> Path | None:
        """Return an input that changed while a launch had it, and is still as that left it."""
        for name, stamps in self._watched.values():
            if name.startswith("{") and self._trials.has_failed(name):
                for path, stamp in stamps.items():
                    if self._trials.has_failed(repr({path: stamp})):
                        return path
        return None

    def _is_as_its_copy(self, path: Path) -> bool:
        """Somebody may only have touched it."""
        with contextlib.suppress(OSError):
            copy = self.copy_of(path)
            return not copy.samefile(path) and filecmp.cmp(path, copy, shallow=False)
        return False

    def review(self, passed: bool, no_effect: Sequence[str]) -> tuple[Path | None, dict[str, Path]]:
        """Return an original that has changed, and under each name a file whose copy has.

        `passed` says whether the command came to its end, and so has shown all that it does.
        """

        def counts(path: Path) -> bool:
            name = os.path.relpath(path, self._base)
            return not any(fnmatch.fnmatchcase(name, os.path.normpath(p)) for p in no_effect)

        harmed = None
        written: dict[str, Path] = {}
        changes = _differences(self._before, self._stamp_copies())
        for path, (name, before) in self._watched.items():
            for changed in filter(counts, _differences(before, _stamps(_files(path)))):
                if changed in changes or not self._is_as_its_copy(changed):
                    harmed = harmed or changed
                    self._trials.record_failure(name)
                    if changed not in self._before or self.copy_of(changed).is_symlink():
                        # The command had the original, so it is not to be used as it is now.
                        self._trials.record_failure(repr(_stamps([changed])))
        for name, paths in self._copied.items():
            own, folders = set(paths), {path.parent for path in paths}
            within = [change for change in changes if not own.isdisjoint((change, *change.parents))]
            if within or any(change.parent in folders for change in changes):
                self._trials.record_failure(name)
            elif passed and name in self._costly and not harmed:
                self._trials.record_pass(name)
            # An empty folder holds nothing that could get into a result.
            if not all(path.is_dir() and not _names(path, 1) for path in paths):
                for change in filter(counts, within):
                    written.setdefault(name, change)
        return harmed, written

    def restore_paths(self, output: Path) -> None:
        """Make a text output that names a copy name the original, which will still be there."""
        if not self._copied or output.is_symlink() or not output.is_file():
            return
        if output.stat().st_size <= SMALL_BYTES:
            text, root = output.read_bytes(), os.fsencode(self.root)
            if root in text and b"\0" not in text:
                output.write_bytes(text.replace(root, b""))
