"""A reproducer for SPINE: the events of one batch, and a config that needs no campaign."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from spineboard.config import Spine
from spineboard.core import formatting
from spineboard.core.errors import FileError
from spineboard.formats import events
from spineboard.process import runtime
from spineboard.stage import reproducer
from spineboard.stage.base import Stage
from spineboard.stage.reproducer import CrashingBatch, Recipe, Remake
from spineboard.stages.spine import root_copy
from spineboard.stages.spine.shim import compat, settings

# Larger files that the config names, such as real weights, stay where they are.
COPY_BYTES = 20 << 20
CONFIG, _FILES = "config.yaml", "files"
# SPINE sorts its inputs, and the escort comes last.
INPUT, ESCORT = "input", "input_escort"
_OUTPUT = f"{reproducer.SCRATCH}/output.h5"
_SELECTION = (
    *("n_entry", "n_skip", "entry_list", "skip_entry_list", "run_event_list"),
    *("skip_run_event_list", "entry_filter", "entry_fraction_range"),
    *("file_list", "limit_num_files"),
)
_FOR_WORKERS = ("prefetch_factor", "persistent_workers", "timeout", "multiprocessing_context")

# Is given where the config names a file and where that is now, and returns its new name.
Renamer = Callable[[Path, Path], str]
# Copies these entries of a file into a folder, and returns the files that it wrote.
_Extractor = Callable[[Path, Sequence[int], Path], list[Path]]


class SpineBundle:
    """A reproducer in the making. Add its inputs, by `extract` or `recipe.add`, then `finish`."""

    def __init__(self, stage: Stage, resolved: Path, crash: CrashingBatch, folder: Path) -> None:
        """`resolved` is the config that SPINE ran with on the day of the crash."""
        self._stage, self._crash, self._folder = stage, crash, folder
        self.recipe = Recipe(
            tool="SPINE",
            usual_command=Spine.model_fields["command"].default,
            variable="SPINE",
            arguments=[],
            passed=f'[ "$status" = 0 ] && [ -s {_OUTPUT} ]',
        )
        self._config = one_batch_config(stage, resolved, crash, self._add_named_file)

    def finish(self, inputs: list[str]) -> Recipe:
        """Write the config that runs these files. Given none, copy the crash's input whole."""
        crash, recipe, source = self._crash, self.recipe, settings.source_block(self._config)
        source["file_keys"] = inputs or [self._add_whole(crash.source, INPUT)]
        if not inputs:
            before = 0
            if crash.lender:
                source["file_keys"].append(self._add_whole(crash.lender, ESCORT))
                before = events.count(crash.source)
            source["entry_list"] = [*crash.entries, *(before + entry for entry in crash.escort)]
        compat.parameters(self._config["io"]["writer"])["file_name"] = _OUTPUT
        text = yaml.safe_dump(self._config, sort_keys=False)
        (self._folder / CONFIG).write_text(text, encoding="utf-8")
        recipe.contents[CONFIG] = "SPINE's resolved config, set to run this input as one batch"
        sources = source["file_keys"]
        recipe.arguments = ["--config", CONFIG, "--source", *sources, "--output", _OUTPUT]
        return recipe

    def extract(self, remake: Remake | None) -> list[str]:
        """Take out the crash's events, in the first way that works. Return their files, or none."""
        crash = self._crash
        if events.kind(crash.source) == "spine":
            return self._extract(cut_hdf5, ".h5", "cut from")
        names = self._extract(self._copy_trees, ".root", "copied by ROOT from")
        if names or not remake or crash.lender:
            return names
        return self._extract(lambda _, *where: remake(*where), ".root", "converted again, as in")

    def _extract(self, extract: _Extractor, suffix: str, how: str) -> list[str]:
        """Add nothing unless every file holds just its events. The names sort as the events do."""
        crash = self._crash
        groups = {
            INPUT: (crash.source, crash.entries),
            ESCORT: (crash.lender or crash.source, crash.escort),
        }
        files = []
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            for stem, (source, entries) in groups.items():
                if not entries:
                    continue
                paths = extract(source, entries, Path(tempfile.mkdtemp(dir=scratch)))
                if not holds(paths, source, entries):
                    return []
                for number, path in enumerate(paths):
                    if len(paths) == 1:
                        name, own = stem + suffix, entries
                    else:
                        name, own = f"{stem}_{number:04}{suffix}", [entries[number]]
                    files.append((path, name, describe(stem, own, how, source)))
            return [self.recipe.add(path, self._folder, name, what) for path, name, what in files]

    def _copy_trees(self, source: Path, entries: Sequence[int], folder: Path) -> list[Path]:
        ran = root_copy.copy(self._stage, source, entries, folder)
        return [folder / root_copy.COPY] if ran.status == 0 else []

    def _add_whole(self, source: Path, stem: str) -> str:
        self.recipe.notes.append(
            f"The bundle holds all of {source.name} ({source.stat().st_size / 1e6:,.1f} MB), "
            "because the event could not be taken out of it. For a LArCV file that needs ROOT in "
            "SPINE's environment, or else its flow file and an escort that is not borrowed."
        )
        what = f"all of {source.name}; the config picks the entries"
        return self.recipe.add(source, self._folder, f"{stem}{source.suffix}", what)

    def _add_named_file(self, named: Path, path: Path) -> str:
        recipe, stage = self.recipe, self._stage
        if named in recipe.renamed:
            return recipe.renamed[named]
        name = f"{_FILES}/{path.name}"
        if name in recipe.renamed.values():
            name = f"{_FILES}/{len(recipe.renamed)}-{path.name}"
        recipe.renamed[named] = name
        if path != named:
            recipe.notes.append(f"{named} is gone, so the bundle has {path} in its place.")
        may_be_secret = stage.settings.names_idle_file(path, stage.base)
        copy = path.stat().st_size <= COPY_BYTES and not may_be_secret
        return recipe.add(path, self._folder, name, "a file that the config names", copy)


def one_batch_config(
    stage: Stage, resolved: Path, crash: CrashingBatch, rename: Renamer
) -> dict[str, Any]:
    """Return the config of the day of the crash, with no input, output or selection of entries."""
    config = _resolved_config(resolved)
    folders = [runtime.working_folder(stage.settings, stage.base)]
    folders += map(Path, filter(None, [config["base"].pop("parent_path", None)]))
    folders += [stage.config_path.parent] if stage.config_path else []
    _make_one_batch(config, crash)
    return dict(_with_files_renamed(config, stage.base, folders, rename))


def _resolved_config(path: Path) -> dict[str, Any]:
    try:
        # A resolved config may hold tuples, which SPINE's loader would not read back.
        config: dict[str, Any] = yaml.safe_load(path.read_bytes().replace(b"!!python/tuple", b""))
        settings.source_block(config)
    except (FileNotFoundError, yaml.YAMLError, LookupError, TypeError):
        raise FileError(
            f"{path} is missing or damaged. `spineboard quarantine retry` writes it again."
        ) from None
    return config


def _make_one_batch(config: dict[str, Any], crash: CrashingBatch) -> None:
    config["base"]["log_dir"] = reproducer.SCRATCH
    source, loader = settings.source_block(config), config["io"].get("loader")
    for key in (*_SELECTION, "file_keys"):
        source.pop(key, None)
    compat.parameters(config["io"]["writer"]).pop("file_name", None)
    if loader:
        for key in ("entry_list", "minibatch_size", *_FOR_WORKERS):
            loader.pop(key, None)
        loader.update(batch_size=len(crash.entries) + len(crash.escort), num_workers=crash.workers)


def _with_files_renamed(value: Any, base: Path, folders: list[Path], rename: Renamer) -> Any:
    """Return the config with a new name for every file that it names."""
    if isinstance(value, dict):
        return {
            key: _with_files_renamed(item, base, folders, rename) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_with_files_renamed(item, base, folders, rename) for item in value]
    # A plain word is a setting, even if some file has that name.
    if not isinstance(value, str) or not {".", "/"} & set(value):
        return value
    candidates = (Path(os.path.abspath(folder / value)) for folder in folders)
    named = next(filter(os.path.isfile, candidates), Path(value))
    if (path := _after_a_move(named, base)) is None:
        return value
    return rename(named, path)


def _after_a_move(path: Path, base: Path) -> Path | None:
    """The config names its files where the campaign was on the day of the crash."""
    if not path.is_absolute():
        return None
    ends = (Path(*path.parts[start:]) for start in range(1, len(path.parts)))
    return next(filter(os.path.isfile, [path, *(base / end for end in ends)]), None)


def describe(stem: str, entries: Sequence[int], how: str, source: Path) -> str:
    """Say what one of the bundle's inputs holds."""
    text = f"{formatting.entries(entries)}, {how} {source.name}"
    if stem == ESCORT:
        text += ": known to pass, and here because sparse events crash some versions "
        text += "without company"
    return text


def holds(paths: list[Path], source: Path, entries: Sequence[int]) -> bool:
    """Say whether the files hold just these events of the source, hit for hit."""
    import numpy as np

    try:
        copies = [(path, entry) for path in paths for entry in range(events.count(path))]
    except FileError:
        return False

    def same(copy: tuple[Path, int], entry: int) -> bool:
        ours, theirs = events.hits(*copy), events.hits(source, entry)
        alike = ours is theirs or (
            ours is not None and theirs is not None and np.array_equal(ours, theirs, equal_nan=True)
        )
        return alike and events.identify(*copy) == events.identify(source, entry)

    return len(copies) == len(entries) and all(map(same, copies, entries))


def cut_hdf5(source: Path, entries: Sequence[int], folder: Path) -> list[Path]:
    """Copy entries of SPINE's HDF5 into one file, or into none if they do not read back."""
    from spineboard.formats import spine_hdf5

    target = folder.absolute() / "cut.h5"
    try:
        events.guarded(_copy_entries, source, entries, target)
    except (spine_hdf5.DamagedOutput, FileError):
        return []
    return [target]


def _copy_entries(source: Path, entries: Sequence[int], target: Path) -> None:
    from spineboard.formats import spine_hdf5

    spine_hdf5.merge([spine_hdf5.Slice(source, at, at + 1) for at in entries], target)
