"""Reads LArCV files with uproot, so without ROOT or LArCV."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spineboard.core.fingerprint import until_changed
from spineboard.formats.open_files import Unreadable, is_storage_error, kept_open, reading

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MAGIC = b"root"
# How the names of LArCV's truth products begin.
TRUTH_PRODUCTS = ("particle_", "neutrino_", "cluster3d_")
_TRIGGER_TREE = "trigger_base_tree"
# Data has the first and simulation the second. Any other image is a last resort.
_IMAGE_TREES = ("sparse3d_hits_tree", "sparse3d_pcluster_tree")
_VOXELS = "_voxel_v"
_RUN_LEAVES = {"run": "_run", "subrun": "_subrun", "event": "_event"}
_TRIGGER_LEAVES = {
    "trigger_id": "_id",
    "trigger_time_s": "_time_s",
    "trigger_time_ns": "_time_ns",
    "trigger_type": "_type",
}


@until_changed
def count_entries(path: Path) -> int:
    """The number of entries, which all trees must agree on. A file with no trees has none."""
    with _open(path) as file:
        lengths = {name: int(file[name].num_entries) for name in _trees(file)}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise Unreadable(path, f"has trees of unequal length ({listed})")
    return max(lengths.values(), default=0)


def unpack(path: Path) -> None:
    """Unpack all of the file's data, which needs none of LArCV's classes, to see that it can be."""
    with _open(path) as file:
        for name in file.keys(recursive=False, cycle=False, filter_classname="TTree"):
            for branch in file[name].itervalues(recursive=True):
                for number in range(branch.num_baskets):
                    branch.basket(number)


def products(path: Path) -> list[str]:
    """The names of the file's trees, as a config gives them."""
    with _open(path) as file:
        return [name.removesuffix("_tree") for name in _trees(file)]


def trigger_ids(path: Path) -> list[int] | None:
    """Each entry's trigger id, which flow2supera sets to the flow event's id."""
    ids = _trigger_ids(path)
    return None if ids is None else list(ids)


@until_changed
def _trigger_ids(path: Path) -> tuple[int, ...] | None:
    with _open(path) as file:
        trees = _trees(file)
        if _TRIGGER_TREE not in trees:
            return None if trees else ()
        return tuple(file[_TRIGGER_TREE]["_id"].array(library="np").tolist())


def trigger_seconds(path: Path) -> list[frozenset[int]] | None:
    """The second of each entry's trigger."""
    with _open(path) as file:
        if _TRIGGER_TREE not in _trees(file):
            return None
        seconds = file[_TRIGGER_TREE]["_time_s"].array(library="np").tolist()
    return [frozenset([second]) for second in seconds]


def sizes(path: Path) -> list[int] | None:
    """Each entry's number of voxels, or None when the file holds no 3D image."""
    with _open(path) as file:
        image = _image(file)
        if image is None:
            return None if _trees(file) else []
        return _voxel_counts(image)


def identify(path: Path, entry: int) -> dict[str, int]:
    """What the file knows of one entry's run, trigger and size."""
    with _open(path) as file:
        trees = _trees(file)
        has_trigger = _TRIGGER_TREE in trees
        tree = file[_TRIGGER_TREE if has_trigger else trees[0]]
        leaves = _RUN_LEAVES | _TRIGGER_LEAVES if has_trigger else _RUN_LEAVES
        identity = {key: int(_leaf(tree, leaf, entry)) for key, leaf in leaves.items()}
        if (image := _image(file)) is not None:
            identity["size"] = _voxel_counts(image, entry_start=entry, entry_stop=entry + 1)[0]
        return identity


def hits(path: Path, entry: int) -> "NDArray[np.float64] | None":
    """One entry's voxel centres and values as (N, 4) rows of x, y, z and charge."""
    import numpy as np

    with _open(path) as file:
        image = _image(file)
        if image is None:
            return None
        ids = _leaf(image, "_voxel_v._id", entry).astype(np.int64)
        above, x = np.divmod(ids, int(_leaf(image, "_meta._xnum", entry)))
        z, y = np.divmod(above, int(_leaf(image, "_meta._ynum", entry)))
        centres = [
            _leaf(image, f"_meta._p1.{axis}", entry)
            + (index + 0.5) * _leaf(image, f"_meta._{axis}len", entry)
            for axis, index in zip("xyz", (x, y, z), strict=True)
        ]
        return np.column_stack([*centres, _leaf(image, "_voxel_v._value", entry)])


def image_tree(path: Path) -> str | None:
    """The name of the tree that `hits` reads."""
    with _open(path) as file:
        return None if (image := _image(file)) is None else str(image.name)


def has_classes(path: Path) -> bool:
    """Whether the trees hold LArCV's objects, which only ROOT can write, or only their leaves."""
    with _open(path) as file:
        return any(f"{name.removesuffix('tree')}branch" in file[name] for name in _trees(file))


def copy_leaves(
    source: Path, entries: Sequence[int], target: Path, keep: Sequence[Sequence[int]] | None = None
) -> None:
    """Copy entries of a file that has no classes. `keep` names the hits that each is left."""
    import awkward
    import uproot

    trees = {}
    with _open(source) as file:
        for name in _trees(file):
            leaves = {leaf.name: leaf.array()[list(entries)] for leaf in file[name].values()}
            # uproot writes the branch of lengths itself.
            leaves.pop(_VOXELS, None)
            if keep is not None and name == _image(file).name:
                rows = awkward.values_astype(awkward.Array(keep), "int64")
                leaves |= {leaf: array[rows] for leaf, array in leaves.items() if array.ndim > 1}
            trees[name] = leaves
    with open(target, "w+b") as stream, uproot.recreate(stream) as copy:
        for name, leaves in trees.items():
            types = {leaf: awkward.type(values).content for leaf, values in leaves.items()}
            copy.mktree(name, types, counter_name=lambda _: _VOXELS).extend(leaves)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    with reading(path), _opened(path) as file:
        yield file


@kept_open
@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with open_root(path) as file:
        if file.keys(recursive=False) and not _trees(file):
            raise Unreadable(path, "is a ROOT file but not a LArCV file", "Check the path.")
        yield file


@contextmanager
def open_root(path: Path) -> Iterator[Any]:
    """Give the top folder of any ROOT file, or raise `Unreadable` if it was not written whole."""
    import uproot

    # uproot reads a colon in a name as a URL or an object's path, so it gets an open file.
    with open(path, "rb") as stream:
        if stream.read(len(MAGIC)) != MAGIC:
            raise Unreadable(path, "is empty" if stream.tell() == 0 else "is not a ROOT file")
        size = os.fstat(stream.fileno()).st_size
        try:
            header = uproot.ReadOnlyFile(stream, use_threads=False)
        except OSError as error:
            if is_storage_error(error):
                raise
            raise Unreadable(path, f"is truncated (only {size} bytes)") from error
        with header:
            if size < header.fEND:
                raise Unreadable(path, f"is truncated ({size} of {header.fEND} bytes)")
            file = header.root_directory
            if file.fSeekKeys == 0:
                raise Unreadable(path, "was never closed by the program that wrote it")
            yield file


def _trees(file: Any) -> list[str]:
    names = file.keys(recursive=False, cycle=False, filter_classname="TTree")
    return [name for name in names if name.endswith("_tree")]


def _image(file: Any) -> Any:
    images = [name for name in _trees(file) if name.startswith("sparse3d_")]
    choices = [name for name in _IMAGE_TREES if name in images] or images
    return file[choices[0]] if choices else None


def _voxel_counts(image: Any, **entries: int) -> list[int]:
    """Read the branch of lengths, which spares reading the voxels themselves."""
    import uproot

    lengths = image[_VOXELS].array(uproot.AsDtype(">i4"), library="np", **entries)
    return [int(length) for length in lengths]


def _leaf(tree: Any, name: str, entry: int) -> Any:
    if not 0 <= entry < tree.num_entries:
        raise IndexError(f"no entry {entry}")
    return tree[name].array(library="np", entry_start=entry, entry_stop=entry + 1)[0]
