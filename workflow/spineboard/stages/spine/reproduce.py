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
from spineboard.stage.reproducer import CrashingBatch, Recipe, Remake
from spineboard.stages.spine import root_copy
from spineboard.stages.spine.shim import compat, settings
from spineboard.stages.spine.stage import RESOLVED_CONFIG, SpineStage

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
Placer = Callable[[Path, Path], str]


def prepare(
    stage: SpineStage, state: Path, case: CrashingBatch, bundle: Path, remake: Remake | None = None
) -> Recipe:
    """Put the input, the config and the small files that it names into the bundle."""
    return recipe_for(stage, state, case, bundle, partial(_extract, stage, case, bundle, remake))


def recipe_for(
    stage: SpineStage,
    state: Path,
    case: CrashingBatch,
    bundle: Path,
    put_inputs: Callable[[Recipe], list[str]],
) -> Recipe:
    """Fill the bundle. If `put_inputs` names no files, it gets the crash's input whole."""
    result = Recipe(
        tool="SPINE",
        usual_command=Spine.model_fields["command"].default,
        variable="SPINE",
        arguments=[],
        passed=f'[ "$status" = 0 ] && [ -s {_OUTPUT} ]',
    )
    config = one_batch_config(stage, state, case, partial(_into_bundle, stage, bundle, result))
    source = settings.source_block(config)
    source["file_keys"] = put_inputs(result)
    if not source["file_keys"]:
        source["file_keys"] = [_copy_whole(case.source, INPUT, bundle, result)]
        before = 0
        if case.lender:
            source["file_keys"].append(_copy_whole(case.lender, ESCORT, bundle, result))
            before = events.count(case.source)
        source["entry_list"] = [*case.entries, *(before + entry for entry in case.escort)]
    compat.parameters(config["io"]["writer"])["file_name"] = _OUTPUT
    (bundle / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    result.contents[CONFIG] = "SPINE's resolved config, set to run this input as one batch"
    result.arguments = ["--config", CONFIG, "--source", *source["file_keys"], "--output", _OUTPUT]
    return result


def one_batch_config(
    stage: SpineStage, state: Path, case: CrashingBatch, place: Placer
) -> dict[str, Any]:
    """Return the config of the day of the crash, with no input, output or selection of entries."""
    config = _resolved_config(state / RESOLVED_CONFIG)
    folders = [runtime.working_folder(stage.settings, stage.base)]
    folders += map(Path, filter(None, [config["base"].pop("parent_path", None)]))
    folders += [stage.config_path.parent] if stage.config_path else []
    _make_one_batch(config, case)
    return dict(_with_files_placed(config, stage.base, folders, place))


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


def _make_one_batch(config: dict[str, Any], case: CrashingBatch) -> None:
    config["base"]["log_dir"] = reproducer.SCRATCH
    source, loader = settings.source_block(config), config["io"].get("loader")
    for key in (*_SELECTION, "file_keys"):
        source.pop(key, None)
    compat.parameters(config["io"]["writer"]).pop("file_name", None)
    if loader:
        for key in ("entry_list", "minibatch_size", *_FOR_WORKERS):
            loader.pop(key, None)
        loader.update(batch_size=len(case.entries) + len(case.escort), num_workers=case.workers)


def _with_files_placed(value: Any, base: Path, folders: list[Path], place: Placer) -> Any:
    """Return the config with a new name for every file that it names."""
    if isinstance(value, dict):
        return {key: _with_files_placed(item, base, folders, place) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_files_placed(item, base, folders, place) for item in value]
    # A plain word is a setting, even if some file has that name.
    if not isinstance(value, str) or not {".", "/"} & set(value):
        return value
    found = (Path(os.path.abspath(folder / value)) for folder in folders)
    named = next(filter(os.path.isfile, found), Path(value))
    if (path := _after_a_move(named, base)) is None:
        return value
    return place(named, path)


def _into_bundle(stage: SpineStage, bundle: Path, result: Recipe, named: Path, path: Path) -> str:
    if named not in result.renamed:
        name = f"{_FILES}/{path.name}"
        if name in result.renamed.values():
            name = f"{_FILES}/{len(result.renamed)}-{path.name}"
        result.renamed[named] = name
        if path != named:
            result.notes.append(f"{named} is gone, so the bundle has {path} in its place.")
        (bundle / _FILES).mkdir(exist_ok=True)
        may_be_secret = stage.settings.names_idle_file(path, stage.base)
        if path.stat().st_size <= COPY_BYTES and not may_be_secret:
            shutil.copyfile(path, bundle / name)
            result.contents[name] = "a file that the config names"
        else:
            result.borrowed[name] = path
    return result.renamed[named]


def _after_a_move(path: Path, base: Path) -> Path | None:
    """The config names its files where the campaign was on the day of the crash."""
    if not path.is_absolute():
        return None
    ends = (Path(*path.parts[start:]) for start in range(1, len(path.parts)))
    return next(filter(os.path.isfile, [path, *(base / end for end in ends)]), None)


def _extract(
    stage: SpineStage, case: CrashingBatch, bundle: Path, remake: Remake | None, result: Recipe
) -> list[str]:
    """Return the input files, named so that SPINE's sorting keeps their order, or none."""
    ways: dict[str, Callable[[Path, Sequence[int], Path], list[Path]]]
    if events.kind(case.source) == "spine":
        suffix, ways = ".h5", {"cut from": cut_hdf5}
    else:
        suffix, ways = ".root", {"copied by ROOT from": partial(_copy_trees, stage)}
        if remake and not case.lender:
            ways["converted again, as in"] = lambda _, entries, folder: remake(entries, folder)
    groups = {INPUT: case.entries, ESCORT: case.escort}
    sources = {INPUT: case.source, ESCORT: case.lender or case.source}
    for how, make in ways.items():
        with tempfile.TemporaryDirectory(dir=bundle) as scratch:
            made = {}
            for stem, entries in groups.items():
                if entries:
                    (folder := Path(scratch, stem)).mkdir()
                    made[stem] = make(sources[stem], entries, folder)
                    if not holds(made[stem], sources[stem], entries):
                        break
            else:
                names = []
                for stem, paths in made.items():
                    for number, path in enumerate(paths):
                        name = stem + f"_{number:04}" * (len(paths) > 1) + suffix
                        path.rename(bundle / name)
                        names.append(name)
                        entries = groups[stem] if len(paths) == 1 else [groups[stem][number]]
                        result.contents[name] = describe(stem, entries, how, sources[stem])
                return names
    return []


def describe(stem: str, entries: Sequence[int], how: str, source: Path) -> str:
    """Say what one of the bundle's inputs holds."""
    what = f"{'entry' if len(entries) == 1 else 'entries'} {formatting.spans(entries)}"
    why = ": known to pass, and here because sparse events crash some versions without company"
    return f"{what}, {how} {source.name}" + why * (stem != INPUT)


def holds(paths: list[Path], source: Path, entries: Sequence[int]) -> bool:
    """Say whether the files hold just these events of the source, hit for hit."""
    import numpy as np

    try:
        places = [(path, entry) for path in paths for entry in range(events.count(path))]
    except FileError:
        return False

    def same(place: tuple[Path, int], entry: int) -> bool:
        ours, theirs = events.hits(*place), events.hits(source, entry)
        alike = ours is theirs or (
            ours is not None and theirs is not None and np.array_equal(ours, theirs, equal_nan=True)
        )
        return alike and events.identify(*place) == events.identify(source, entry)

    return len(places) == len(entries) and all(map(same, places, entries))


def cut_hdf5(source: Path, entries: Sequence[int], folder: Path) -> list[Path]:
    """Copy entries of SPINE's HDF5 into one file, or into none if they do not read back."""
    from spineboard.formats import spine_hdf5

    target = folder / "cut.h5"
    try:
        spine_hdf5.merge([spine_hdf5.Slice(source, at, at + 1) for at in entries], target)
    except spine_hdf5.DamagedOutput:
        return []
    return [target]


def _copy_trees(
    stage: SpineStage, source: Path, entries: Sequence[int], folder: Path
) -> list[Path]:
    ran = root_copy.copy(stage, source, entries, folder)
    return [folder / root_copy.COPY] if ran.status == 0 else []


def _copy_whole(source: Path, stem: str, bundle: Path, result: Recipe) -> str:
    name = f"{stem}{source.suffix}"
    shutil.copyfile(source, bundle / name)
    result.contents[name] = f"all of {source.name}; the config picks the entries"
    result.notes.append(
        f"The bundle holds all of {source.name} ({source.stat().st_size / 1e6:,.1f} MB), "
        "because the event could not be taken out of it. For a LArCV file that needs ROOT in "
        "SPINE's environment, or else its flow file and an escort that is not borrowed."
    )
    return name
