"""What `quarantine reduce` needs from a stage: a crash whose input can be cut down."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from spineboard.config import Tool
from spineboard.stage.recipe import Recipe

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Specimen(ABC):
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
