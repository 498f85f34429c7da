"""The files that a stage reads and writes for one input of the campaign.

`StagePaths` has them as text, for planning many files. `Task` has what the supervisor needs to run
one of them.
"""

import glob
import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from spineboard.core.fingerprint import Stamp, stamp
from spineboard.core.records import MadeWith, Summary
from spineboard.core.vocabulary import Unit

# The texts between the stars of a pattern.
Pattern = tuple[str, ...]
# The name of the one input of a stage that has no other.
SOURCE = "source"


class StageInput(NamedTuple):
    """One named input. Paths are absolute."""

    key: str
    paths: tuple[str | Pattern, ...]
    # The stage that makes it, and which of its further outputs it is.
    stage: str | None = None
    output: str | None = None
    optional: bool = False
    is_list: bool = False

    def find(self, stamp: Callable[[str], Stamp | None] = stamp) -> tuple[list[str], str | None]:
        """Return its files as they are now, and a path that it cannot do without and lacks."""
        # Most inputs are one file that is there, and planning asks for each.
        first = self.paths[0] if len(self.paths) == 1 else None
        if isinstance(first, str) and stamp(first):
            return [first], None
        files, missing = [], None
        for path in self.paths:
            if isinstance(path, str):
                named, shown = [path], path
            else:
                pattern, shown = "*".join(map(glob.escape, path)), "*".join(path)
                named = sorted(glob.glob(pattern, recursive=True))
            existing = list(filter(stamp, named))
            files += existing
            if not (existing or self.optional):
                missing = missing or shown
            elif len(existing) < len(named):
                # A link to nowhere is a file on storage that is away, and not one that never was.
                missing = missing or next(filter(is_broken_link, named), None)
        return files, missing


def is_broken_link(path: str) -> bool:
    """Say whether a path is a symbolic link to nothing."""
    return os.path.islink(path) and not os.path.exists(path)


class StageIO(NamedTuple):
    """A stage's inputs for one file, its further `outputs`, and the fields that the name gives."""

    inputs: tuple[StageInput, ...]
    outputs: tuple[tuple[str, str], ...] = ()
    words: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_one(cls, source: str, stage: str | None = None) -> "StageIO":
        """Return those of a stage that reads one file, which `stage` makes."""
        return cls((StageInput(SOURCE, (source,), stage),))

    @property
    def reads(self) -> list[str]:
        """The stages that make its inputs."""
        return list(dict.fromkeys(read.stage for read in self.inputs if read.stage))

    def files(self) -> dict[str, list[str]]:
        """Return each input's files as they are now."""
        return {read.key: read.find()[0] for read in self.inputs}


def joint_stamp(
    files: Mapping[str, Iterable[str]], stamp: Callable[[str], Stamp | None] = stamp
) -> Stamp | None:
    """Return one stamp for all these files. As in a file's own, a move keeps the first half."""
    stamps = [(key, s) for key in sorted(files) for s in map(stamp, files[key]) if s]
    if len(stamps) < 2:
        return stamps[0][1] if stamps else None
    written = zlib.crc32(repr([(key, *s[:2]) for key, s in stamps]).encode())
    return sum(s[0] for _, s in stamps), written, sum(s[2] + s[3] for _, s in stamps) % 2**62, 0


class Reused(NamedTuple):
    """Where a reused product comes from: the old campaign, and the file's state folder there."""

    campaign: str
    state: str
    # Returns the stage's settings there, if it has a config. They stand in for what a record lacks.
    settings: Callable[[], MadeWith | None]


class StagePaths(NamedTuple):
    """One file at one stage, as text, which is much cheaper than a `Task`.

    `source` is the main one of its inputs. `holds_record` and `follows_upstream` are traits of its
    `Stage`. If it is `reused`, the outputs are another campaign's, and the state is still its own.
    """

    name: str
    stage: str
    unit: Unit
    source: str
    output: str
    state: str
    io: StageIO
    holds_record: bool
    follows_upstream: bool
    reused: Reused | None = None

    @property
    def outputs(self) -> list[str]:
        """The product and the further outputs."""
        return [self.output, *(path for _, path in self.io.outputs)]

    @property
    def evidence(self) -> str:
        """The state folder in which the product was made."""
        return self.reused.state if self.reused else self.state

    def reading(self, moved: Mapping[str, str]) -> "StagePaths":
        """Return these paths for when some products of the stages before lie elsewhere."""
        inputs = tuple(
            read._replace(paths=(moved[path],))
            if read.stage and (path := str(read.paths[0])) in moved
            else read
            for read in self.io.inputs
        )
        source = moved.get(self.source, self.source)
        return self._replace(source=source, io=self.io._replace(inputs=inputs))


class ReusedProduct(NamedTuple):
    """Another campaign's product, with its summary."""

    paths: StagePaths
    summary: Summary


class Borrowed(NamedTuple):
    """An event of another file: its position in that file's selection, and its entry."""

    source: Path
    position: int
    entry: int


class Upstream(NamedTuple):
    """The same file at an earlier stage."""

    source: Path
    output: Path
    state: Path


@dataclass(frozen=True)
class Task:
    """One file at one stage: the supervisor's unit of work.

    All paths are absolute. `state` is this file's own folder for this stage.
    """

    name: str
    source: Path
    output: Path
    state: Path
    # The state folder of the stage that made `source`, which maps its entries to flow rows.
    upstream: Path | None = None
    # Where SPINE's CSV log goes.
    log_dir: Path | None = None
    # A file that the tool's output is appended to, beside the attempts' own logs.
    log: Path | None = None
    # A file that gets a line for each attempt, in the layout of production's TIMING files.
    timing: Path | None = None
    # Escorts from other files, by their positions in a plan, which are negative.
    borrowed: Mapping[int, Borrowed] = field(default_factory=dict, compare=False)
    # All that it reads, and what it writes besides `output`.
    io: StageIO = field(default_factory=lambda: StageIO(()))
    # The folder of its campaign, if it has one.
    campaign: Path | None = None
    # The stages that made its `source`, that one's `source` and so on, by which events are traced.
    lineage: tuple[Upstream, ...] = ()
    # The events, and the share of them, that this file may lose even where others may not.
    raised_limit: tuple[int, float] = (0, 0)
    # When a retry merges events into the output. Otherwise it only settles their fates.
    merges: Literal["always", "if_alike", "never"] = "always"
    # The product to take events from, so that only those which it lacks have to be run.
    reused: ReusedProduct | None = field(default=None, compare=False)

    @property
    def sources(self) -> list[Path]:
        """The input, and the files that its escorts come from."""
        return list(dict.fromkeys([self.source, *(e.source for e in self.borrowed.values())]))


def within(path: str, base: str) -> str:
    """Return a path as it is stored: from the campaign's folder, if it lies inside."""
    return path.removeprefix(f"{base}/")


def companion_path(output: Path | str, name: str) -> Path:
    """Return where a file that is published with a product goes."""
    return Path(os.path.normpath(Path(output).parent / name))


def companion_name(output: Path | str, path: Path | str) -> str:
    """Undo `companion_path`."""
    return os.path.relpath(path, os.path.dirname(output))


def default_state_root(output_dir: Path) -> Path:
    """Return the state's usual place. Production's rescue script skips paths holding `tmp`."""
    return output_dir / "tmp" / "spineboard"


def _folder_name(output: Path) -> str:
    digest = hashlib.sha256(bytes(output.parent.resolve() / output.name)).hexdigest()[:8]
    return f"{output.name[:50]}-{digest}"


def standalone(
    stage: str, source: Path, output: Path, root: Path, log_dir: Path | None = None
) -> Task:
    """Describe a file outside any campaign. Many files may share one state root."""
    source, output = source.absolute(), output.parent.resolve() / output.name
    # Whichever stage made the input has a folder under the same name.
    upstream = next(root.absolute().glob(f"*/{glob.escape(_folder_name(source))}"), None)
    state = root.absolute() / stage / _folder_name(output)
    logs, io = log_dir and log_dir.absolute(), StageIO.of_one(str(source))
    return Task(str(source), source, output, state, upstream, logs, io=io)
