"""For each format that SPINE reads: take entries out of a file, and then hits out of those."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spineboard.core.errors import FileError, SetupError
from spineboard.formats import events, larcv, spine_hdf5
from spineboard.formats.spine_hdf5.thinning import Thinner
from spineboard.process.run import blamed
from spineboard.stages.spine import reproduce, root_copy
from spineboard.stages.spine.stage import SpineStage

Masks = Sequence[NDArray[np.bool_]]
_INSTEAD = "`spineboard quarantine export` gives the whole event."


class Cutter(ABC):
    """It writes one file into the empty folder that it is given."""

    suffix: str

    def __init__(
        self, stage: SpineStage, source: Path, entries: Sequence[int], folder: Path
    ) -> None:
        self._stage = stage
        self._whole = self.take(source, entries, folder)
        found = [events.hits(source, entry) for entry in entries]
        self.hits = [np.empty((0, 4)) if own is None else own for own in found]
        if not any(map(len, self.hits)):
            raise SetupError(f"there are no hits to take away in {source}. {_INSTEAD}")

    def take(self, source: Path, entries: Sequence[int], folder: Path) -> Path:
        """Copy whole entries."""
        made = self._copy(source, entries, folder)
        if not reproduce.holds(made, source, entries):
            raise FileError(f"the event could not be copied out of {source} intact. {_INSTEAD}")
        return made[0]

    @abstractmethod
    def _copy(self, source: Path, entries: Sequence[int], folder: Path) -> list[Path]: ...

    @abstractmethod
    def thin(self, keep: Masks, folder: Path) -> Path:
        """Write the entries, each with the hits that its mask marks."""

    @abstractmethod
    def labels(self, folder: Path) -> dict[str, bool]:
        """Return each product that goes with the hits, and whether it is cut with them."""


class Hdf5Cutter(Cutter):
    suffix = ".h5"

    def __init__(
        self, stage: SpineStage, source: Path, entries: Sequence[int], folder: Path
    ) -> None:
        super().__init__(stage, source, entries, folder)
        self._thinner = Thinner(self._whole, self.hits)

    def _copy(self, source: Path, entries: Sequence[int], folder: Path) -> list[Path]:
        return reproduce.cut_hdf5(source, entries, folder)

    def thin(self, keep: Masks, folder: Path) -> Path:
        edited, target = folder / "edited.h5", folder / "thinned.h5"
        shutil.copyfile(self._whole, edited)
        try:
            self._thinner.thin(edited, keep)
            # HDF5 does not give back the room of what is deleted.
            spine_hdf5.merge([spine_hdf5.Slice(edited, 0, len(keep))], target)
        except spine_hdf5.DamagedOutput as error:
            raise FileError(f"{error}. {_INSTEAD}") from None
        return target

    def labels(self, folder: Path) -> dict[str, bool]:
        cut, left_whole = self._thinner.cut, self._thinner.left_whole
        return dict.fromkeys(cut, True) | dict.fromkeys(left_whole, False)


class LarcvCutter(Cutter):
    suffix = ".root"

    def _copy(
        self, source: Path, entries: Sequence[int], folder: Path, keep: Masks | None = None
    ) -> list[Path]:
        target = folder / root_copy.COPY
        rows = [np.flatnonzero(mask).tolist() for mask in keep] if keep else None
        if not larcv.has_classes(source):
            larcv.copy_leaves(source, entries, target, rows)
            return [target]
        image = larcv.image_tree(source) if rows else None
        ran = root_copy.copy(self._stage, source, entries, folder, image, rows or ())
        if ran.status != 0:
            raise blamed(ran.diagnosis, SetupError)(
                f"ROOT and LArCV could not copy the event in SPINE's environment: {ran.why}. "
                f"They must be importable by its `python3`. {_INSTEAD}"
            )
        return [target]

    def thin(self, keep: Masks, folder: Path) -> Path:
        [made] = self._copy(self._whole, range(len(keep)), folder, keep)
        # Another release of ROOT or LArCV might quietly ignore the edit.
        for entry, (own, mask) in enumerate(zip(self.hits, keep, strict=True)):
            found = events.hits(made, entry)
            if found is None or not np.array_equal(found, own[mask], equal_nan=True):
                raise FileError(f"a cut of the event holds other hits than it should. {_INSTEAD}")
        return made

    def labels(self, folder: Path) -> dict[str, bool]:
        image = str(larcv.image_tree(self._whole))
        if larcv.has_classes(self._whole):
            self.thin([np.ones(len(own), bool) for own in self.hits], folder)
            found = root_copy.labels(folder)
        else:
            trees = [f"{name}_tree" for name in larcv.products(self._whole)]
            found = {name: False for name in trees if name.startswith(("sparse3d_", "cluster3d_"))}
        return {name.removesuffix("_tree"): cut for name, cut in (found | {image: True}).items()}
