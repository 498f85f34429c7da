"""A crash of SPINE, made ready to be cut down: its entries, its escort and a config for trials."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from spineboard.config import Tool
from spineboard.formats import events, truth
from spineboard.process import runtime
from spineboard.stage.reproducer import CrashingBatch, Recipe, Reducible
from spineboard.stages.spine import reproduce
from spineboard.stages.spine.cutters import Hdf5Cutter, LarcvCutter
from spineboard.stages.spine.stage import SpineStage


class ReducibleSpineCrash(Reducible):
    """Its files live in the scratch folder."""

    def __init__(self, stage: SpineStage, state: Path, crash: CrashingBatch, scratch: Path) -> None:
        self._stage, self._state, self._crash, self._scratch = stage, state, crash, scratch
        self.settings = self._settings_for_trials()
        kind = Hdf5Cutter if events.kind(crash.source) == "spine" else LarcvCutter
        self._cutter = kind(stage, crash.source, crash.entries, self._folder())
        self.hits, self.escort = self._cutter.hits, None
        if crash.escort:
            lender = crash.lender or crash.source
            self.escort = self._cutter.take(lender, crash.escort, self._folder())
        labels = self._cutter.labels(self._folder())
        self.labels_consistent = all(labels.values())
        self.notes = _notes(labels, kind is LarcvCutter and not truth.is_data(crash.source))

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _settings_for_trials(self) -> Tool:
        named: list[Path] = []

        def in_place(_: Path, path: Path) -> str:
            named.append(path)
            return str(path)

        config = reproduce.one_batch_config(self._stage, self._state, self._crash, in_place)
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
        return self._cutter.thin(np.split(mask, ends[:-1]), folder)

    def reproduce(self, keep: Sequence[int], bundle: Path) -> Recipe:
        crash, suffix = self._crash, self._cutter.suffix

        def put_inputs(recipe: Recipe) -> list[str]:
            names = [f"{reproduce.INPUT}{suffix}"]
            shutil.copyfile(self.cut(keep, self._folder()), bundle / names[0])
            how = f"with {len(keep):,} of {sum(map(len, self.hits)):,} hits, cut from"
            what = reproduce.describe(reproduce.INPUT, crash.entries, how, crash.source)
            recipe.contents[names[0]] = what
            if self.escort:
                names.append(f"{reproduce.ESCORT}{suffix}")
                shutil.copyfile(self.escort, bundle / names[1])
                lender = crash.lender or crash.source
                what = reproduce.describe(reproduce.ESCORT, crash.escort, "copied from", lender)
                recipe.contents[names[1]] = what
            return names

        return reproduce.recipe_for(self._stage, self._state, crash, bundle, put_inputs)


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
