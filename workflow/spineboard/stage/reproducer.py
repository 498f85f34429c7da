"""What `quarantine export` and `quarantine reduce` need from a stage to reproduce a crash."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.config import Tool
from spineboard.core.task import Task

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# The folder of a bundle that the tool writes to, and its log there.
SCRATCH = "out"
LOG = f"{SCRATCH}/log"

# Makes files of these entries again in a folder, from whatever they were made from.
Remake = Callable[[Sequence[int], Path], list[Path]]


@dataclass(frozen=True)
class CrashingBatch:
    """The batch to run again. `escort` is there only to keep `entries` company."""

    source: Path
    entries: Sequence[int]
    escort: Sequence[int] = ()
    workers: int = 0
    # The input whose entries `escort` names, if it is borrowed.
    lender: Path | None = None
    # The file at its stage, for a tool that reads more than `source`.
    task: Task | None = None


@dataclass
class Recipe:
    """How to run the files that a stage has put into a bundle. Paths start at the bundle."""

    tool: str
    # Its command on the PATH of a plain installation.
    usual_command: str
    # The environment variable that names another command.
    variable: str
    arguments: list[str]
    # A shell condition: the tool did its work. `$status` is its exit status.
    passed: str
    # What each file is.
    contents: dict[str, str] = field(default_factory=dict)
    # Files too large to copy: where the config expects each, and where it was.
    borrowed: dict[str, Path] = field(default_factory=dict)
    # The name in the bundle of each file that the config names.
    renamed: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # What to run, if that is not the `command` of the settings.
    command: list[str] = field(default_factory=list)

    def add(self, path: Path, bundle: Path, name: str, what: str, copy: bool = True) -> str:
        """Copy a file into the bundle, or else note where to borrow it. Return its name there."""
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        if not copy:
            self.borrowed[name] = path
            return name
        shutil.copyfile(path, bundle / name)
        if os.access(path, os.X_OK):
            shutil.copymode(path, bundle / name)
        self.contents[name] = what
        return name


class Reducible(ABC):
    """The entries of a crash, taken out of their file. Hits count on from entry to entry."""

    # Each entry's hits, as rows of x, y, z and charge.
    hits: "list[NDArray[np.float64]]"
    # A file that holds just the escort, if there is one.
    escort: Path | None
    # The stage's settings for a trial: as on the day of the crash, with no selection of entries.
    settings: Tool
    # What the cut does to the hits' labels, and which it cannot keep consistent.
    notes: list[str]
    labels_consistent: bool

    @abstractmethod
    def cut(self, keep: Sequence[int], folder: Path) -> Path:
        """Write an input, in an empty folder, whose entries have only these hits."""

    @abstractmethod
    def reproduce(self, keep: Sequence[int], bundle: Path) -> Recipe:
        """Put those hits and the escort into the bundle, and say how to run them."""
