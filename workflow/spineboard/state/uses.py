"""The variables and the files that a stage's results depend on, beside its inputs."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, cast

from typing_extensions import TypedDict

from spineboard.core import stored
from spineboard.core.fingerprint import Stamp, fingerprint, is_small, sample, size_of, stamp, token
from spineboard.core.records import MadeWith, Used
from spineboard.core.task import within
from spineboard.core.textfile import MEGABYTE
from spineboard.stage.base import Stage
from spineboard.stage.config_hash import hash_config
from spineboard.stage.named_files import Named, NamedFiles
from spineboard.stage.script_text import TEXT_ENDINGS, is_script, is_shell
from spineboard.stage.tables import pattern_of
from spineboard.state import upgrade, variables
from spineboard.state.own_files import OwnFiles

logger = logging.getLogger(__name__)

# In place of the digest of a file that changed as the tool ran, which no later digest equals.
UNSTEADY = "changed"
# In place of the digest of a file that has turned out to be a log.
_UNUSED = "unused"
_DIGITS = 16
# Among the folders that a record lists in full, it stands for the files that scripts name.
_SCRIPTS = "."
_STRUCTURED = (".yaml", ".yml", ".json")


class _Checksum(TypedDict):
    """The fingerprint of a large file, which is kept while its stamp stays the same."""

    fingerprint: str


class _Start(NamedTuple):
    """A file as an attempt found it. `sample` is empty for a large one."""

    stamp: Stamp
    sample: str


class Afterwards(TypedDict):
    """What the end of an attempt adds to the record of what it used."""

    files: dict[str, str]
    listed: list[str]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _settings_of(stage: Stage, used: Used) -> MadeWith:
    return cast(MadeWith, {"request": stage.request(), "includes": {}, "weights": {}, **used})


def settings_now(stage: Stage, quiet: bool = False) -> MadeWith:
    """Return a record of all of a campaign's settings that can be seen without a launch."""
    used = Uses(stage, of_campaign=True, quiet=quiet).now()
    return _settings_of(stage, used) | {"listed": [_SCRIPTS]}


class Uses:
    """Records one stage's variables and named files, and compares them with an earlier record.

    Staleness needs only `now` and `changes`. Around each attempt the supervisor calls:

    1. `before_launch`, which records them as the tool is going to find them;
    2. `at_ready`, which adds the files that the tool itself reports;
    3. `after_attempt`, which marks those that changed meanwhile, and learns which of them are
       the tool's own logs.

    A file is known by its content. It is recorded under its path from the campaign's folder, or
    under a hash of that if the path may be secret. A `quiet` one writes nothing to the state.
    """

    def __init__(self, stage: Stage, of_campaign: bool, quiet: bool = True) -> None:
        self._stage, self._quiet, self._base = stage, quiet, str(stage.base)
        self._own = OwnFiles(stage, of_campaign)
        self._named: NamedFiles | None = None
        self._reported: set[Path] = set()
        self._configs: set[Path] = set()
        self._digests: dict[tuple[Path, bool], tuple[Stamp, str]] = {}
        # The input in hand: its name, and the fields that the name gives.
        self._name = ""
        self._fields: Mapping[str, str] = {}
        # What the tool's process may have read so far, and how it found each file.
        self._recorded: Used | None = None
        self._starts: dict[Path, _Start] = {}
        self._is_first = True

    @property
    def named(self) -> NamedFiles:
        """The files that the settings name."""
        if self._named is None:
            follows_config = not self._stage.reports_named_files
            self._named = NamedFiles(self._stage, follows_config, self._fields, self._own.has)
            self._named.add(sorted(self._reported), Named(directly=True))
        return self._named

    def _relative(self, path: Path) -> str:
        return within(str(path), self._base)

    def _hidden(self, folder: Path) -> str:
        return f"${token('f', self._relative(folder))}"

    def _key(self, path: Path) -> str:
        """Return the name that a file is recorded under."""
        how = self.named.files.get(path)
        if not (how and how.privately):
            return self._relative(path)
        # `status` knows no input's own files, so it must be able to work their paths out.
        if root := self.named.of_the_input.get(path):
            return f"{self._hidden(root)}/./{path.relative_to(root)}"
        return f"{self._hidden(path.parent)}/{token('f', path.name)}"

    def _path(self, key: str) -> Path | None:
        """Undo `_key`. A hidden path is known only while the settings still name it."""
        if not key.startswith("$"):
            return self._stage.base / key
        folder, _, name = key.partition("/")
        if name.startswith("./"):
            paths = (root / name for root in self.named.roots if self._hidden(root) == folder)
            return next(paths, None)
        alike = [path for path in self.named.files if token("f", path.name) == name]
        return next((path for path in alike if self._key(path) == key), None)

    def _digest(self, path: Path, is_config: bool = False) -> str | None:
        """Return what stands for a file's content, or None if it cannot be seen from here."""
        if (listing := self.named.folders.get(path)) is not None:
            members = [(os.fsencode(f.relative_to(path)), self._digest(f)) for f in listing]
            return _hash(repr(members).encode())[:_DIGITS]
        if (now := stamp(path)) is None:
            return None
        then, digest = self._digests.get((path, is_config), (None, ""))
        if then != now:
            try:
                digest = self._read(path, now, is_config)[-_DIGITS:]
            except OSError:
                return None
            self._digests[path, is_config] = now, digest
        return digest

    def _read(self, path: Path, now: Stamp, is_config: bool) -> str:
        """Hash a file. Of a config or a script, leave out what cannot change a result."""
        stage, size = self._stage, now[0]
        if size <= MEGABYTE:
            if is_config:
                return stage.meaning(path.read_bytes())
            if path.suffix in _STRUCTURED:
                return hash_config(path.read_bytes())
            if is_shell(path) or path == stage.base / (stage.settings.setup or ""):
                text = stage.settings.without_idle_variables(os.fsdecode(path.read_bytes()))
                return _hash(os.fsencode(text.replace(self._base, "{base}")))
        if is_small(size):
            return fingerprint(path)
        # An image or a table may be large, so one job reads it for all.
        name = f"{token('f', str(path))}.json"
        cache = stored.Cache(stage.root / "checksums.d" / name, _Checksum, stamp=list(now))
        if not (checksum := cache.load()):
            checksum = _Checksum(fingerprint=fingerprint(path))
            if not self._quiet:
                cache.save(checksum)
        return checksum["fingerprint"]

    def now(self) -> Used:
        """Return the variables and the files as they are."""
        stage = self._stage
        configs = set(self._configs)
        if stage.reads_yaml and stage.config_path:
            configs.add(stage.config_path)
        files = {
            self._key(path): UNSTEADY if self._own.has(path) else self._digest(path)
            for path in sorted({*self.named.files, *self.named.folders} - configs)
        }
        meanings = {self._key(path): self._digest(path, is_config=True) for path in sorted(configs)}
        return Used(
            variables=variables.digests(stage.settings, self._base),
            files={key: digest for key, digest in files.items() if digest},
            configs={key: digest for key, digest in meanings.items() if digest},
        )

    def _counts(self, path: Path) -> bool:
        """Say whether a change of this file can change a result."""
        stage = self._stage
        return not (self._own.has(path) or stage.settings.names_idle_file(path, stage.base))

    def changes(self, then: MadeWith) -> dict[str, str]:
        """Return each way in which today differs from a record, in words, under a name for it."""
        changes = {}
        if "variables" in then:
            tool, old = self._stage.settings, then["variables"]
            now = variables.digests(tool, self._base)
            for name in variables.changes(old, now, tool):
                key = f"{name} {old.get(name)} {now.get(name)}"
                changes[key] = f"{self._stage.block}.{name} has changed"
        changes |= self._edited(then.get("files", {}), is_config=False)
        changes |= self._edited(then.get("configs", {}), is_config=True)
        if "files" in then:
            recorded, listed = then["files"] | then["configs"], then.get("listed", ())
            changes |= self._new(recorded, listed) | self._gone(recorded, listed)
        return changes | upgrade.edited_samples(then, self._stage.base)

    def _edited(self, recorded: dict[str, str], is_config: bool) -> dict[str, str]:
        changes = {}
        for key, old in recorded.items():
            path = self._path(key)
            if not path or old == _UNUSED or not self._counts(path):
                continue
            if (new := self._digest(path, is_config)) in (None, old):
                continue
            what = "has been edited"
            if old == UNSTEADY:
                what = "changed as the tool ran (if the tool writes it, see `no_effect`)"
            elif path in self.named.tables:
                what += " (if it cannot change a result, see `no_effect`)"
            changes[f"{key} {old} {new}"] = f"{self._relative(path)} {what}"
        return changes

    def _new(self, recorded: dict[str, str], listed: Collection[str]) -> dict[str, str]:
        """Return the files that have appeared. One that has only moved is not new."""
        changes, names = {}, {os.path.basename(key) for key in recorded}
        for path, how in self.named.files.items():
            if (key := self._key(path)) in recorded:
                continue
            # Another build of a tool may have come first in the search path, as by `module load`.
            has_known_name = path.name in names or token("f", path.name) in names
            is_tool = self._stage.runs_shell_lines or not how.directly
            is_noticed = (has_known_name and is_tool) or self._is_watched(path, listed)
            digest = self._digest(path) if is_noticed and self._counts(path) else None
            if digest and digest not in recorded.values():
                changes[f"{key} new {digest}"] = f"{self._relative(path)} is new"
        return changes

    def _gone(self, recorded: dict[str, str], listed: Collection[str]) -> dict[str, str]:
        """Return the files that are gone, but not those that moved or that this host cannot see."""
        changes = {}
        visible = {self._hidden(folder) for folder in self.named.listings}.intersection(listed)
        for key, old in recorded.items():
            if old in (UNSTEADY, _UNUSED):
                continue
            if (path := self._path(key)) is None:
                is_gone = key.partition("/")[0] in visible
            elif os.path.lexists(path):
                is_gone = False
            else:
                is_near = key[0] not in "/." and key.endswith(TEXT_ENDINGS) and _SCRIPTS in listed
                in_folder = not visible.isdisjoint(map(self._hidden, path.parents))
                is_gone = (is_near or in_folder) and self._counts(path)
            if is_gone and old not in map(self._digest, self.named.files):
                changes[f"{key} gone"] = f"{key if path else 'a file that `env` leads to'} is gone"
        return changes

    def _is_watched(self, path: Path, listed: Collection[str]) -> bool:
        """Say whether a record with these folders would have had the file, had it been there."""
        named = self.named
        if path in named.redirected or path in named.tables or not size_of(path):
            return False
        for folder, members in named.listings.items():
            if path in members and self._hidden(folder) in listed:
                return True
        # A script may read a file if it is there. Any host sees the campaign's folder.
        is_near = path.is_relative_to(self._stage.base) and not named.files[path].directly
        return _SCRIPTS in listed and is_near and path.name.endswith(TEXT_ENDINGS)

    def before_launch(self, name: str, fields: Mapping[str, str]) -> bool:
        """Record what an attempt starts with. Say whether a warm process has read older files."""
        self._own.reload()
        self._name, self._fields, self._named, self._starts = name, fields, None, {}
        before, self._recorded = self._recorded, self.now()
        self._note_starts()
        return before is not None and bool(self.changes(_settings_of(self._stage, before)))

    def _note_starts(self) -> None:
        for path in self.named.files.keys() - self._starts.keys():
            with contextlib.suppress(OSError):
                if now := stamp(path):
                    self._starts[path] = _Start(now, sample(path) if is_small(now[0]) else "")

    def at_ready(self, named: Iterable[str], configs: Iterable[str]) -> Used:
        """Add the files that the tool itself reports, and return all that the attempt uses."""
        assert self._recorded is not None
        new = {Path(path) for path in named} - self._reported
        self._reported |= new
        self._configs |= {Path(path) for path in configs}
        self.named.add(sorted(new), Named(directly=True))
        now, recorded = self.now(), self._recorded
        self._note_starts()
        files = {key: recorded["files"].get(key, digest) for key, digest in now["files"].items()}
        self._recorded = now | {"files": files, "configs": now["configs"] | recorded["configs"]}
        return self._recorded

    def _may_be_own(self, path: Path) -> bool:
        """A log or a counter is made by its tool, or only grows."""
        if self._own.was_steady(path):
            return False
        if not (start := self._starts.get(path)):
            return True
        if is_script(path) or not start.sample:
            return False
        with path.open("rb") as stream:
            size = start.stamp[0]
            return _hash(b"%d%s" % (size, stream.read(size))).startswith(start.sample)

    def _learn(self, path: Path, succeeded: bool) -> None:
        """Take a file that has changed in this attempt for the tool's own, if it can be."""
        if path not in self.named.files or self._own.has(path) or not self._may_be_own(path):
            return
        # A person may be adding the tables for want of which the attempt has failed.
        if succeeded and (pattern := pattern_of(path, self._name)):
            self._own.note_pattern(path.parent, pattern)
        else:
            self._own.note_written(path)
        logger.warning(
            f"{path} was written as {self._stage.tool} ran, so it is taken for that tool's own log."
        )

    def after_attempt(self, succeeded: bool) -> Afterwards:
        """Learn which files are the tool's own, and mark those that changed as it ran."""
        recorded = self._recorded["files"] if self._recorded else {}
        files = {}
        self._own.reload()
        self._named = None
        named = self.named
        stamps = {path: stamp(path) for path in named.files}
        written = {p for p in stamps if p not in self._starts or self._starts[p].stamp != stamps[p]}
        # Only a whole run of the tool shows what it leaves alone. A warm process skips its start.
        if succeeded and (self._stage.runs_shell_lines or self._is_first):
            for path in stamps.keys() - written - named.of_the_input.keys():
                self._own.note_steady(path)
        self._is_first = False
        for path in written & named.redirected & self._starts.keys():
            self._own.note_rewritten(path)
        # Such a folder has a file for each input, and so gains and loses some that do not count.
        listed = [_SCRIPTS] + [
            self._hidden(folder)
            for folder, members in named.listings.items()
            if not any(pattern_of(path, self._name) for path in members)
        ]
        # Where the tool leaves files, those that change meanwhile are its other processes' logs.
        logs = {path.parent for path in named.tables - self._starts.keys()}
        for path in sorted({*named.files, *named.folders}):
            key = self._key(path)
            if key not in recorded and path not in self._starts:
                # It has appeared during the attempt.
                self._learn(path, succeeded)
                if path in named.redirected:
                    # It may be a table that the tool fetches once, and from then on reads.
                    files[key] = self._digest(path) or UNSTEADY
                elif self._is_watched(path, listed):
                    files[key] = UNSTEADY
            elif path in written and path in named.tables and path.parent in logs:
                files[key] = _UNUSED
            elif recorded.get(key) == UNSTEADY:
                # It was taken for the tool's own, but this attempt may have only read it.
                if path not in written:
                    files[key] = self._digest(path) or UNSTEADY
            elif key in recorded and self._digest(path) not in (None, recorded[key]):
                files[key] = UNSTEADY
                self._learn(path, succeeded)
        self._own.save()
        return Afterwards(files=files, listed=sorted(listed))
