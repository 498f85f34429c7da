"""A crash of SPINE, made ready to be cut down: its entries, its escort and a config for trials."""

import functools
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from spineboard.config import Tool
from spineboard.core.errors import FileError, SetupError
from spineboard.formats import events, larcv, spine_hdf5
from spineboard.formats.spine_hdf5.thinning import Thinner
from spineboard.process import runtime
from spineboard.process.run import blamed
from spineboard.stage.base import Stage
from spineboard.stage.reproducer import CrashingBatch, Recipe, Reducible
from spineboard.stages.spine import reproduce, root_copy

Masks = Sequence[NDArray[np.bool_]]
_INSTEAD = "`spineboard quarantine export` gives the whole event."


class ReducibleSpineCrash(Reducible):
    """A crash of SPINE whose hits can be taken away. A subclass knows the input's format."""

    # How the files that it writes end.
    _suffix: str

    def __init__(self, stage: Stage, resolved: Path, crash: CrashingBatch, scratch: Path) -> None:
        """Its files live in the scratch folder. `resolved` is the config of the crash."""
        self._stage, self._resolved, self._crash, self._scratch = stage, resolved, crash, scratch
        self.settings = self._settings_for_trials()
        self._whole = self._take(crash.source, crash.entries)
        hits = [events.hits(crash.source, entry) for entry in crash.entries]
        self.hits = [np.empty((0, 4)) if own is None else own for own in hits]
        if not any(map(len, self.hits)):
            raise SetupError(f"there are no hits to take away in {crash.source}. {_INSTEAD}")
        self.escort = None
        if crash.escort:
            self.escort = self._take(crash.lender or crash.source, crash.escort)
        labels = self._labels()
        self.labels_consistent = all(labels.values())
        has_particles = isinstance(self, LarcvCrash) and not events.is_data(crash.source)
        self.notes = _notes(labels, has_particles)

    def _take(self, source: Path, entries: Sequence[int]) -> Path:
        copies = self._copy(source, entries, self._folder())
        if not reproduce.holds(copies, source, entries):
            raise FileError(f"the event could not be copied out of {source} intact. {_INSTEAD}")
        return copies[0]

    @abstractmethod
    def _copy(self, source: Path, entries: Sequence[int], folder: Path) -> list[Path]:
        """Copy whole entries into one file in an empty folder, or into none if that fails."""

    @abstractmethod
    def _thin(self, keep: Masks, folder: Path) -> Path:
        """Write the entries, each with the hits that its mask marks."""

    @abstractmethod
    def _labels(self) -> dict[str, bool]:
        """Return each product that goes with the hits, and whether it is cut with them."""

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _settings_for_trials(self) -> Tool:
        named: list[Path] = []

        def in_place(_: Path, path: Path) -> str:
            named.append(path)
            return str(path)

        config = reproduce.one_batch_config(self._stage, self._resolved, self._crash, in_place)
        config["base"]["log_dir"] = str(self._folder())
        path = self._scratch / reproduce.CONFIG
        path.write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
        tool = self._stage.settings
        # The resolved config holds all that the arguments said.
        changes: dict[str, object] = {"config": str(path), "args": []}
        if runtime.hides_files(tool):
            # A container sees the config's folder, and that is now another.
            folders = sorted({str(file.parent) for file in named} - set(tool.container.mounts))
            mounts = [*tool.container.mounts, *folders]
            changes["container"] = tool.container.model_copy(update={"mounts": mounts})
        return tool.model_copy(update=changes)

    def cut(self, keep: Sequence[int], folder: Path) -> Path:
        ends = np.cumsum([len(own) for own in self.hits])
        mask = np.zeros(ends[-1], bool)
        mask[list(keep)] = True
        return self._thin(np.split(mask, ends[:-1]), folder)

    def reproduce(self, keep: Sequence[int], bundle: Path) -> Recipe:
        crash = self._crash
        filling = reproduce.SpineBundle(self._stage, self._resolved, crash, bundle)

        def add(path: Path, stem: str, entries: Sequence[int], how: str, source: Path) -> str:
            what = reproduce.describe(stem, entries, how, source)
            return filling.recipe.add(path, bundle, stem + self._suffix, what)

        thinned = self.cut(keep, self._folder())
        how = f"with {len(keep):,} of {sum(map(len, self.hits)):,} hits, cut from"
        names = [add(thinned, reproduce.INPUT, crash.entries, how, crash.source)]
        if self.escort:
            lender = crash.lender or crash.source
            names.append(add(self.escort, reproduce.ESCORT, crash.escort, "copied from", lender))
        return filling.finish(names)


def _notes(labels: dict[str, bool], has_particles: bool) -> list[str]:
    notes = []
    cut = [name for name, is_cut in labels.items() if is_cut]
    if len(cut) > 1:
        notes.append(f"These lose a hit together, and so stay consistent: {', '.join(cut)}.")
    if whole := [name for name in labels if name not in cut]:
        notes.append(
            f"These cannot be matched to the hits, and are left whole: {', '.join(whole)}. "
            "If SPINE reads them, it gets labels that are not consistent with the hits."
        )
    if has_particles:
        notes.append("The true particles are all kept, with the totals of the whole event.")
    return notes


class Hdf5Crash(ReducibleSpineCrash):
    """A crash on SPINE's own HDF5, which is edited here."""

    _suffix = ".h5"

    @functools.cached_property
    def _thinner(self) -> Thinner:
        return Thinner(self._whole, self.hits)

    def _copy(self, source: Path, entries: Sequence[int], folder: Path) -> list[Path]:
        return reproduce.cut_hdf5(source, entries, folder)

    def _thin(self, keep: Masks, folder: Path) -> Path:
        edited, target = folder / "edited.h5", folder / "thinned.h5"
        shutil.copyfile(self._whole, edited)
        try:
            self._thinner.thin(edited, keep)
            # HDF5 does not give back the room of what is deleted.
            spine_hdf5.merge([spine_hdf5.Slice(edited, 0, len(keep))], target)
        except spine_hdf5.DamagedOutput as error:
            raise FileError(f"{error}. {_INSTEAD}") from None
        return target

    def _labels(self) -> dict[str, bool]:
        cut, left_whole = self._thinner.cut, self._thinner.left_whole
        return dict.fromkeys(cut, True) | dict.fromkeys(left_whole, False)


class LarcvCrash(ReducibleSpineCrash):
    """A crash on a LArCV file, which ROOT edits if it holds LArCV's classes."""

    _suffix = ".root"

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

    def _thin(self, keep: Masks, folder: Path) -> Path:
        [thinned] = self._copy(self._whole, range(len(keep)), folder, keep)
        # Another release of ROOT or LArCV might quietly ignore the edit.
        for entry, (own, mask) in enumerate(zip(self.hits, keep, strict=True)):
            hits = events.hits(thinned, entry)
            if hits is None or not np.array_equal(hits, own[mask], equal_nan=True):
                raise FileError(f"a cut of the event holds other hits than it should. {_INSTEAD}")
        return thinned

    def _labels(self) -> dict[str, bool]:
        image = str(larcv.image_tree(self._whole))
        if larcv.has_classes(self._whole):
            folder = self._folder()
            self._thin([np.ones(len(own), bool) for own in self.hits], folder)
            is_cut = root_copy.labels(folder)
        else:
            trees = [f"{name}_tree" for name in larcv.products(self._whole)]
            is_cut = {name: False for name in trees if name.startswith(("sparse3d_", "cluster3d_"))}
        return {name.removesuffix("_tree"): cut for name, cut in (is_cut | {image: True}).items()}
