"""One file at one stage: the supervisor's unit of work."""

import glob
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from spineboard.core.links import Links
from spineboard.core.vocabulary import Unit


class Place(NamedTuple):
    """One file at one stage, as text, which is much cheaper than a `Task`.

    `source` is the main one of its inputs. The last two fields are traits of its `Stage`.
    """

    name: str
    stage: str
    unit: Unit
    source: str
    output: str
    state: str
    links: Links
    holds_record: bool
    follows_makers: bool

    def output_named(self, key: str | None) -> str:
        """Return one of the further outputs, or else the product."""
        return dict(self.links.outputs)[key] if key else self.output

    @property
    def outputs(self) -> list[str]:
        """The product and the further outputs."""
        return [self.output, *(path for _, path in self.links.outputs)]


class Borrowed(NamedTuple):
    """An event of another file: its position in that file's selection, and its entry."""

    source: Path
    position: int
    entry: int


class Maker(NamedTuple):
    """The same file at an earlier stage."""

    source: Path
    output: Path
    state: Path


@dataclass(frozen=True)
class Task:
    """All paths are absolute. `state` is this file's own folder for this stage."""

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
    links: Links = field(default_factory=lambda: Links(()))
    # The folder of its campaign, if it has one.
    campaign: Path | None = None
    # The stages that made its `source`, that one's `source` and so on, by which events are traced.
    makers: tuple[Maker, ...] = ()
    # The events, and the share of them, that this file may lose even where others may not.
    raised_limit: tuple[int, float] = (0, 0)

    @property
    def sources(self) -> list[Path]:
        """The input, and the files that lend it events."""
        return list(dict.fromkeys([self.source, *(e.source for e in self.borrowed.values())]))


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
    logs, links = log_dir and log_dir.absolute(), Links.of_one(str(source))
    return Task(str(source), source, output, state, upstream, logs, links=links)
