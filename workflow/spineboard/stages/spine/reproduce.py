"""A reproducer for SPINE: the events of one batch, and a config that needs no campaign."""

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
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


def prepare(
    stage: Stage, resolved: Path, crash: CrashingBatch, bundle: Path, remake: Remake | None = None
) -> Recipe:
    """Put the input, the config and the small files that it names into the bundle.

    `resolved` is the config that SPINE ran with on the day of the crash.
    """
    return recipe_for(
        stage, resolved, crash, bundle, partial(_extract, stage, crash, bundle, remake)
    )


def recipe_for(
    stage: Stage,
    resolved: Path,
    crash: CrashingBatch,
    bundle: Path,
    put_inputs: Callable[[Recipe], list[str]],
) -> Recipe:
    """Fill the bundle. If `put_inputs` names no files, it gets the crash's input whole."""
    recipe = Recipe(
        tool="SPINE",
        usual_command=Spine.model_fields["command"].default,
        variable="SPINE",
        arguments=[],
        passed=f'[ "$status" = 0 ] && [ -s {_OUTPUT} ]',
    )
    config = one_batch_config(stage, resolved, crash, partial(_into_bundle, stage, bundle, recipe))
    source = settings.source_block(config)
    source["file_keys"] = put_inputs(recipe)
    if not source["file_keys"]:
        source["file_keys"] = [_copy_whole(crash.source, INPUT, bundle, recipe)]
        before = 0
        if crash.lender:
            source["file_keys"].append(_copy_whole(crash.lender, ESCORT, bundle, recipe))
            before = events.count(crash.source)
        source["entry_list"] = [*crash.entries, *(before + entry for entry in crash.escort)]
    compat.parameters(config["io"]["writer"])["file_name"] = _OUTPUT
    (bundle / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    recipe.contents[CONFIG] = "SPINE's resolved config, set to run this input as one batch"
    recipe.arguments = ["--config", CONFIG, "--source", *source["file_keys"], "--output", _OUTPUT]
    return recipe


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


def _into_bundle(stage: Stage, bundle: Path, recipe: Recipe, named: Path, path: Path) -> str:
    if named not in recipe.renamed:
        name = f"{_FILES}/{path.name}"
        if name in recipe.renamed.values():
            name = f"{_FILES}/{len(recipe.renamed)}-{path.name}"
        recipe.renamed[named] = name
        if path != named:
            recipe.notes.append(f"{named} is gone, so the bundle has {path} in its place.")
        (bundle / _FILES).mkdir(exist_ok=True)
        may_be_secret = stage.settings.names_idle_file(path, stage.base)
        if path.stat().st_size <= COPY_BYTES and not may_be_secret:
            shutil.copyfile(path, bundle / name)
            recipe.contents[name] = "a file that the config names"
        else:
            recipe.borrowed[name] = path
    return recipe.renamed[named]


def _after_a_move(path: Path, base: Path) -> Path | None:
    """The config names its files where the campaign was on the day of the crash."""
    if not path.is_absolute():
        return None
    ends = (Path(*path.parts[start:]) for start in range(1, len(path.parts)))
    return next(filter(os.path.isfile, [path, *(base / end for end in ends)]), None)


def _extract(
    stage: Stage, crash: CrashingBatch, bundle: Path, remake: Remake | None, recipe: Recipe
) -> list[str]:
    """Return the input files, named so that SPINE's sorting keeps their order, or none."""
    ways: dict[str, _Extractor]
    if events.kind(crash.source) == "spine":
        suffix, ways = ".h5", {"cut from": cut_hdf5}
    else:
        suffix, ways = ".root", {"copied by ROOT from": partial(_copy_trees, stage)}
        if remake and not crash.lender:
            ways["converted again, as in"] = lambda _, entries, folder: remake(entries, folder)
    groups = {INPUT: (crash.source, crash.entries)} if crash.entries else {}
    if crash.escort:
        groups[ESCORT] = crash.lender or crash.source, crash.escort
    for how, extract in ways.items():
        with tempfile.TemporaryDirectory(dir=bundle) as scratch:
            files = _extract_groups(extract, groups, Path(scratch))
            names = []
            for stem, paths in files.items():
                source, entries = groups[stem]
                for number, path in enumerate(paths):
                    if len(paths) == 1:
                        name, own = stem + suffix, entries
                    else:
                        name, own = f"{stem}_{number:04}{suffix}", [entries[number]]
                    path.rename(bundle / name)
                    names.append(name)
                    recipe.contents[name] = describe(stem, own, how, source)
            if names:
                return names
    return []


def _extract_groups(
    extract: _Extractor, groups: dict[str, tuple[Path, Sequence[int]]], scratch: Path
) -> dict[str, list[Path]]:
    """Return each group's files, or nothing unless all of them hold just their events."""
    files = {}
    for stem, (source, entries) in groups.items():
        (scratch / stem).mkdir()
        files[stem] = extract(source, entries, scratch / stem)
        if not holds(files[stem], source, entries):
            return {}
    return files


def describe(stem: str, entries: Sequence[int], how: str, source: Path) -> str:
    """Say what one of the bundle's inputs holds."""
    what = f"{'entry' if len(entries) == 1 else 'entries'} {formatting.spans(entries)}"
    text = f"{what}, {how} {source.name}"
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

    target = folder / "cut.h5"
    try:
        spine_hdf5.merge([spine_hdf5.Slice(source, at, at + 1) for at in entries], target)
    except spine_hdf5.DamagedOutput:
        return []
    return [target]


def _copy_trees(stage: Stage, source: Path, entries: Sequence[int], folder: Path) -> list[Path]:
    ran = root_copy.copy(stage, source, entries, folder)
    return [folder / root_copy.COPY] if ran.status == 0 else []


def _copy_whole(source: Path, stem: str, bundle: Path, recipe: Recipe) -> str:
    name = f"{stem}{source.suffix}"
    shutil.copyfile(source, bundle / name)
    recipe.contents[name] = f"all of {source.name}; the config picks the entries"
    recipe.notes.append(
        f"The bundle holds all of {source.name} ({source.stat().st_size / 1e6:,.1f} MB), "
        "because the event could not be taken out of it. For a LArCV file that needs ROOT in "
        "SPINE's environment, or else its flow file and an escort that is not borrowed."
    )
    return name
