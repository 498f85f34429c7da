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
from spineboard.core.textfile import MEGABYTE
from spineboard.stage.base import Stage
from spineboard.stage.config_hash import essence
from spineboard.stage.named_files import Named, NamedFiles
from spineboard.stage.script_text import TEXT_ENDINGS, is_script, is_shell
from spineboard.stage.tables import pattern_of
from spineboard.state import summary, variables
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
    format: int
    stamp: Stamp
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


def settings_now(stage: Stage) -> MadeWith:
    """Return a record of all of a campaign's settings that can be seen without a launch."""
    used = Uses(stage, of_campaign=True, quiet=False).now()
    return _settings_of(stage, used) | {"listed": [_SCRIPTS]}


class Uses:
    """Takes stock of one stage's variables and files, and compares them with a record.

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
        self._taken: Used | None = None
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

    def _hidden(self, folder: Path) -> str:
        return f"${token('f', summary.within(str(folder), self._base))}"

    def _key(self, path: Path) -> str:
        how, named = self.named.found.get(path), self.named
        if not (how and how.privately):
            return summary.within(str(path), self._base)
        # `status` knows no input's own files, so it must be able to work their paths out.
        if root := named.of_the_input.get(path):
            return f"{self._hidden(root)}/./{path.relative_to(root)}"
        return f"{self._hidden(path.parent)}/{token('f', path.name)}"

    def _path(self, key: str) -> Path | None:
        if not key.startswith("$"):
            return self._stage.base / key
        folder, _, name = key.partition("/")
        if name.startswith("./"):
            return next((r / name for r in self.named.roots if self._hidden(r) == folder), None)
        alike = [path for path in self.named.found if token("f", path.name) == name]
        return next((path for path in alike if self._key(path) == key), None)

    def digest(self, path: Path, is_config: bool = False) -> str | None:
        """Return what stands for a file's content, or None if it cannot be seen from here."""
        if (listing := self.named.folders.get(path)) is not None:
            members = [(os.fsencode(f.relative_to(path)), self.digest(f)) for f in listing]
            return _hash(repr(members).encode())[:_DIGITS]
        if (seen := stamp(path)) is None:
            return None
        if self._digests.get((path, is_config), (None,))[0] != seen:
            try:
                self._digests[path, is_config] = seen, self._read(path, seen, is_config)[-_DIGITS:]
            except OSError:
                return None
        return self._digests[path, is_config][1]

    def _read(self, path: Path, seen: Stamp, is_config: bool) -> str:
        stage = self._stage
        if is_config and seen[0] <= MEGABYTE:
            return stage.meaning(path.read_bytes())
        if seen[0] <= MEGABYTE and path.suffix in _STRUCTURED:
            return essence(path.read_bytes())
        if seen[0] <= MEGABYTE and (
            is_shell(path) or path == stage.base / (stage.settings.setup or "")
        ):
            text = stage.settings.without_idle_variables(os.fsdecode(path.read_bytes()))
            return _hash(os.fsencode(text.replace(self._base, "{base}")))
        if is_small(seen[0]):
            return fingerprint(path)
        # An image or a table may be large, so one job reads it for all.
        cache = stage.root / "checksums.d" / f"{token('f', str(path))}.json"
        if (known := stored.load_cache(cache, _Checksum)) and known["stamp"] == seen:
            return known["fingerprint"]
        found = fingerprint(path)
        if not self._quiet:
            with contextlib.suppress(OSError):
                stored.save(cache, {"stamp": seen, "fingerprint": found})
        return found

    def now(self) -> Used:
        """Return the variables and the files as they are."""
        stage = self._stage
        configs = {*self._configs, *filter(None, [stage.config_path if stage.reads_yaml else None])}
        files = {
            self._key(path): UNSTEADY if self._own.has(path) else self.digest(path)
            for path in sorted({*self.named.found, *self.named.folders} - configs)
        }
        meanings = {self._key(path): self.digest(path, is_config=True) for path in sorted(configs)}
        return Used(
            variables=variables.digests(stage.settings, self._base),
            files={key: digest for key, digest in files.items() if digest},
            configs={key: digest for key, digest in meanings.items() if digest},
        )

    def _counts(self, path: Path) -> bool:
        return not (
            self._own.has(path) or self._stage.settings.names_idle_file(path, self._stage.base)
        )

    def changes(self, then: MadeWith) -> dict[str, str]:
        """Return each way in which today differs from a record, in words, under a name for it."""
        tool, found = self._stage.settings, {}
        if "variables" in then:
            now = variables.digests(tool, self._base)
            for name in variables.changes(then["variables"], now, tool):
                key = f"{name} {then['variables'].get(name)} {now.get(name)}"
                found[key] = f"{self._stage.block}.{name} has changed"
        for is_config, digests in (False, then.get("files", {})), (True, then.get("configs", {})):
            for key, old in digests.items():
                path = self._path(key)
                if not path or old == _UNUSED or not self._counts(path):
                    continue
                if (new := self.digest(path, is_config)) not in (None, old):
                    name = summary.within(str(path), self._base)
                    what = "has been edited"
                    if old == UNSTEADY:
                        what = "changed as the tool ran (if the tool writes it, see `no_effect`)"
                    elif path in self.named.tables:
                        what += " (if it cannot change a result, see `no_effect`)"
                    found[f"{key} {old} {new}"] = f"{name} {what}"
        if "files" in then:
            found |= self._come_or_gone(then["files"] | then["configs"], then.get("listed", ()))
        for name, old in then.get("samples", {}).items():
            path = self._stage.base / name
            if stamp(path) and not sample(path).startswith(old):
                found[f"{name} {old} {sample(path)}"] = f"{name} has been edited"
        return found

    def _come_or_gone(self, recorded: dict[str, str], listed: Collection[str]) -> dict[str, str]:
        """A file that has only moved is neither. One that this host cannot see is not gone."""
        found, named = {}, self.named
        # Its place in the search path may have changed, as after a `module load`.
        names = {os.path.basename(key) for key in recorded}
        for path in (path for path in named.found if self._key(path) not in recorded):
            replaces = not names.isdisjoint([path.name, token("f", path.name)])
            is_tool = self._stage.runs_shell_lines or not named.found[path].directly
            if (replaces and is_tool) or self._is_watched(path, listed):
                now = self.digest(path) if self._counts(path) else None
                if now and now not in recorded.values():
                    name = summary.within(str(path), self._base)
                    found[f"{self._key(path)} new {now}"] = f"{name} is new"
        visible = {self._hidden(folder) for folder in named.listings}.intersection(listed)
        for key, old in recorded.items():
            if old in (UNSTEADY, _UNUSED) or (
                (there := self._path(key)) and os.path.lexists(there)
            ):
                continue
            if there:
                is_near = key[0] not in "/." and key.endswith(TEXT_ENDINGS) and _SCRIPTS in listed
                in_folder = not visible.isdisjoint(map(self._hidden, there.parents))
                is_missed = (is_near or in_folder) and self._counts(there)
            else:
                is_missed = key.partition("/")[0] in visible
            if is_missed and old not in map(self.digest, named.found):
                found[f"{key} gone"] = f"{key if there else 'a file that `env` leads to'} is gone"
        return found

    def _is_watched(self, path: Path, listed: Collection[str]) -> bool:
        """Say whether a record with these folders would have had the file, had it been there."""
        named = self.named
        if path in named.redirected or path in named.tables or not size_of(path):
            return False
        if any(self._hidden(f) in listed for f, files in named.listings.items() if path in files):
            return True
        # A script may read a file if it is there. Any host sees the campaign's folder.
        is_near = path.is_relative_to(self._stage.base) and not named.found[path].directly
        return _SCRIPTS in listed and is_near and path.name.endswith(TEXT_ENDINGS)

    def before_launch(self, name: str, fields: Mapping[str, str]) -> bool:
        """Take stock for an attempt, and say whether a running process has read what is past."""
        self._own.reload()
        self._name, self._fields, self._named, self._starts = name, fields, None, {}
        before, self._taken = self._taken, self.now()
        self._note_starts()
        return before is not None and bool(self.changes(_settings_of(self._stage, before)))

    def _note_starts(self) -> None:
        for path in self.named.found.keys() - self._starts.keys():
            with contextlib.suppress(OSError):
                if seen := stamp(path):
                    self._starts[path] = _Start(seen, sample(path) if is_small(seen[0]) else "")

    def at_ready(self, named: Iterable[str], configs: Iterable[str]) -> Used:
        """Add the files that the tool itself reports, and return all that the attempt uses."""
        assert self._taken is not None
        new = {Path(path) for path in named} - self._reported
        self._reported |= new
        self._configs |= {Path(path) for path in configs}
        self.named.add(sorted(new), Named(directly=True))
        now, taken = self.now(), self._taken
        self._note_starts()
        files = {key: taken["files"].get(key, digest) for key, digest in now["files"].items()}
        self._taken = now | {"files": files, "configs": now["configs"] | taken["configs"]}
        return self._taken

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
        if path not in self.named.found or self._own.has(path) or not self._may_be_own(path):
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
        taken, files = self._taken["files"] if self._taken else {}, {}
        self._own.reload()
        self._named = None
        named = self.named
        stamps = {path: stamp(path) for path in named.found}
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
        for path in sorted({*named.found, *named.folders}):
            key = self._key(path)
            if key not in taken and path not in self._starts:
                self._learn(path, succeeded)
                if path in named.redirected:
                    # It may be a table that the tool fetches once, and from then on reads.
                    files[key] = self.digest(path) or UNSTEADY
                elif self._is_watched(path, listed):
                    files[key] = UNSTEADY
            elif path in written and path in named.tables and path.parent in logs:
                files[key] = _UNUSED
            elif taken.get(key) == UNSTEADY:
                if path not in written:
                    files[key] = self.digest(path) or UNSTEADY
            elif key in taken and self.digest(path) not in (None, taken[key]):
                files[key] = UNSTEADY
                self._learn(path, succeeded)
        self._own.save()
        return Afterwards(files=files, listed=sorted(listed))
