"""The variables and the files that a stage's results depend on, beside its inputs."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from typing_extensions import TypedDict

from spineboard.core.fingerprint import Stamp, fingerprint, is_small, sample, stamp, token
from spineboard.core.records import MadeWith, Used
from spineboard.core.textfile import MEGABYTE
from spineboard.stage.base import Stage
from spineboard.stage.essence import essence
from spineboard.stage.named_files import Named, NamedFiles
from spineboard.stage.script_text import is_script, is_shell
from spineboard.store import stored, summary, variables

logger = logging.getLogger(__name__)

# In place of the digest of a file that changed as the tool ran, which no later digest equals.
UNSTEADY = "changed"
_DIGITS = 16
_SOURCED = (".sh", ".bash", ".env", ".py", ".fcl")
_STRUCTURED = (".yaml", ".yml", ".json")


class _Checksum(TypedDict):
    format: int
    stamp: Stamp
    fingerprint: str


class _Habits(TypedDict):
    format: int
    # The files that the tool itself writes, and those that have stayed as they were while it ran.
    written: list[str]
    steady: list[str]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def settings_of(stage: Stage, used: Used) -> MadeWith:
    """Return a record of all the settings that can be seen without a launch."""
    return cast(MadeWith, {"request": stage.request(), "includes": {}, "weights": {}, **used})


class Uses:
    """Takes stock of one stage's variables and files, and compares them with a record.

    A file is known by its content. It is recorded under its path from the campaign's folder, or
    under a hash of that if the path may be secret. A `quiet` one writes nothing to the state.
    """

    def __init__(self, stage: Stage, quiet: bool = True) -> None:
        self._stage, self._quiet, self._base = stage, quiet, str(stage.base)
        self._named: NamedFiles | None = None
        self._reported: set[Path] = set()
        self._configs: set[Path] = set()
        # The named files that only the input in hand has.
        self._its_own: list[Path] = []
        self._digests: dict[tuple[Path, bool], tuple[Stamp, str]] = {}
        self._habits_path = stage.root / f"named-files-{stage.name}.json"
        # What the tool's process may have read so far, with each file's size and hash then.
        self._taken: Used | None = None
        self._starts: dict[str, tuple[int, str]] = {}

    @property
    def named(self) -> NamedFiles:
        """The files that the settings name."""
        if self._named is None:
            self._named = NamedFiles(self._stage, not self._stage.reports_named_files)
            self._named.add(sorted(self._reported), Named(directly=True))
        return self._named

    def _key(self, path: Path) -> str:
        name, how = summary.within(str(path), self._base), self.named.found.get(path)
        return f"${token('f', name)}" if how and how.privately else name

    def _path(self, key: str) -> Path | None:
        if not key.startswith("$"):
            return self._stage.base / key
        return next((path for path in self.named.found if self._key(path) == key), None)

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

    def _habits(self) -> _Habits:
        known = stored.load_cache(self._habits_path, _Habits)
        return known or _Habits(format=stored.FORMAT, written=[], steady=[])

    def now(self) -> Used:
        """Return the variables and the files as they are."""
        stage = self._stage
        if self._named and self._named.is_outdated:
            self._named = None
        configs = {*self._configs, *filter(None, [stage.config_path if stage.reads_yaml else None])}
        others = {*self.named.found, *self.named.folders, *self._its_own} - configs
        paths, written = (
            {self._key(path): path for path in sorted(others)},
            self._habits()["written"],
        )
        files = {key: self.digest(path) for key, path in paths.items() if key not in written}
        meanings = {self._key(path): self.digest(path, is_config=True) for path in sorted(configs)}
        return Used(
            variables=variables.digests(stage.settings, self._base),
            files={key: digest for key, digest in files.items() if digest},
            configs={key: digest for key, digest in meanings.items() if digest},
        )

    def changes(self, then: MadeWith) -> dict[str, str]:
        """Return each way in which today differs from a record, in words, under a name for it."""
        tool, found = self._stage.settings, {}
        if "variables" in then:
            now = variables.digests(tool, self._base)
            for name in variables.changes(then["variables"], now, tool):
                key = f"{name} {then['variables'].get(name)} {now.get(name)}"
                found[key] = f"{self._stage.block}.{name} has changed"
        written = self._habits()["written"]
        for is_config, digests in (False, then.get("files", {})), (True, then.get("configs", {})):
            for key, old in digests.items():
                path = self._path(key)
                if not path or key in written or tool.names_idle_file(path, self._stage.base):
                    continue
                # A file that is gone, or that only a job can see, is judged when the tool starts.
                if (new := self.digest(path, is_config)) not in (None, old):
                    name = summary.within(str(path), self._base)
                    found[f"{key} {old} {new}"] = (
                        f"{name} changed as the tool ran (if the tool writes it, see `no_effect`)"
                        if old == UNSTEADY
                        else f"{name} has been edited"
                    )
        if "files" in then:
            found |= self._scripts_come_or_gone({*then["files"], *then["configs"], *written})
        for name, old in then.get("samples", {}).items():
            path = self._stage.base / name
            if stamp(path) and not sample(path).startswith(old):
                found[f"{name} {old} {sample(path)}"] = f"{name} has been edited"
        return found

    def _scripts_come_or_gone(self, recorded: set[str]) -> dict[str, str]:
        """A script may source another if it is there. Any host sees the campaign's folder."""
        base, found = self._stage.base, {}
        for path, how in self.named.found.items():
            key = self._key(path)
            is_optional = not how.directly and path.is_relative_to(base) and is_script(path)
            if is_optional and key not in recorded and path not in self.named.redirected:
                found[f"{key} new"] = f"{path.relative_to(base)} is new"
        for key in (key for key in recorded if key.endswith(_SOURCED) and key[0] not in "/$."):
            if not (
                os.path.lexists(base / key)
                or self._stage.settings.names_idle_file(base / key, base)
            ):
                found[f"{key} gone"] = f"{key} is gone"
        return found

    def before_launch(self, fields: Mapping[str, str]) -> bool:
        """Take stock for an attempt, and say whether a running process has read what is past.

        `fields` are those that the input's name gives.
        """
        self._its_own = self.named.of_one_file(fields)
        before, self._taken = self._taken, self.now()
        self._note_starts(self._taken["files"])
        return before is not None and bool(self.changes(settings_of(self._stage, before)))

    def _note_starts(self, keys: Iterable[str]) -> None:
        for key in keys:
            path = self._path(key)
            if path and (seen := stamp(path)) and is_small(seen[0]):
                with contextlib.suppress(OSError):
                    self._starts[key] = seen[0], sample(path)

    def at_ready(self, named: Iterable[str], configs: Iterable[str]) -> Used:
        """Add the files that the tool itself reports, and return all that the attempt uses."""
        assert self._taken is not None
        new = {Path(path) for path in named} - self._reported
        self._reported |= new
        self._configs |= {Path(path) for path in configs}
        self.named.add(sorted(new), Named(directly=True))
        now, taken = self.now(), self._taken
        self._note_starts(now["files"].keys() - taken["files"].keys())
        files = {key: taken["files"].get(key, digest) for key, digest in now["files"].items()}
        self._taken = now | {"files": files, "configs": now["configs"] | taken["configs"]}
        return self._taken

    def _is_written_by_the_tool(self, key: str, path: Path) -> bool:
        """A log only grows. Any file that only a script names may be that script's own notes."""
        how = self.named.found.get(path) or (
            Named(directly=False) if path in self._its_own else None
        )
        if not how or is_script(path):
            return False
        if not how.directly:
            return True
        size, start = self._starts.get(key, (0, ""))
        with path.open("rb") as stream:
            return _hash(b"%d%s" % (size, stream.read(size))).startswith(start or "?")

    def after_attempt(self) -> list[str]:
        """Return the files that somebody else changed as the tool ran. Learn which are its own."""
        habits, unsteady = self._habits(), []
        written, steady = set(habits["written"]), set(habits["steady"])
        for key, old in self._taken["files"].items() if self._taken else ():
            if key in written or not (path := self._path(key)):
                continue
            if (new := self.digest(path)) == old:
                steady.update([] if path in self._its_own else [key])
            elif new and (
                path in self.named.redirected
                or (key not in steady and self._is_written_by_the_tool(key, path))
            ):
                written.add(key)
                logger.warning(
                    f"{path} changed as {self._stage.tool} ran, so it is taken for that tool's own "
                    f"log. If it is not, delete {self._habits_path}."
                )
            elif new:
                unsteady.append(key)
        if (sorted(written), sorted(steady)) != (habits["written"], habits["steady"]):
            with contextlib.suppress(OSError):
                stored.save(
                    self._habits_path, {"written": sorted(written), "steady": sorted(steady)}
                )
        return unsteady
