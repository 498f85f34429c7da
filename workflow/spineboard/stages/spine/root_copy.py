"""Copy entries of a LArCV file with ROOT, in SPINE's environment, which has LArCV's classes."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from spineboard.config import Spine
from spineboard.process import runtime
from spineboard.process.run import Ran
from spineboard.process.runtime import ToolCommand
from spineboard.stage.base import Stage

COPY, _ORDER, _REPORT = "copy.root", "order.json", "report.json"

# Labels are images of their own, or lists of clusters, and name a hit by its voxel's id. Each
# cluster keeps its place, even when empty, since the particles are matched to them by position.
_SCRIPT = """
import json, os, sys
import ROOT
from larcv import larcv
source = ROOT.TFile.Open(sys.argv[1])
os.chdir(sys.argv[2])
with open("order.json") as stream:
    order = json.load(stream)
target = ROOT.TFile("copy.root", "CREATE")
keys = source.GetListOfKeys()
trees = {key.GetName(): source.Get(key.GetName()) for key in keys if key.GetClassName() == "TTree"}
copies = {name: tree.CloneTree(0) for name, tree in trees.items()}
report = {}

def product(name):
    return getattr(trees[name], name[: -len("tree")] + "branch")

def thin(voxels, stays):
    left = [(v.id(), v.value()) for row, v in enumerate(voxels) if stays(row, v.id())]
    for row, (number, value) in enumerate(left):
        voxels[row].set(number, value)
    voxels.resize(len(left))

def keep_only(rows):
    image = product(order["image"])
    ids = [voxel.id() for voxel in image.as_vector()]
    gone = set(ids) - {ids[row] for row in rows}
    thin(image.as_vector(), lambda row, _: row in rows)
    for name in trees:
        if name == order["image"] or not name.startswith(("sparse3d_", "cluster3d_")):
            continue
        label = product(name)
        sets = [label] if name.startswith("sparse3d_") else label.as_vector()
        if not any(voxels.size() for voxels in sets):
            continue
        same_grid = label.meta() == image.meta()
        report[name] = report.get(name, True) and bool(same_grid)
        if same_grid:
            for voxels in sets:
                thin(voxels.as_vector(), lambda _, number: number not in gone)

for index, entry in enumerate(order["entries"]):
    for tree in trees.values():
        tree.GetEntry(entry)
    if order["image"]:
        keep_only(set(order["keep"][index]))
    for copy in copies.values():
        copy.Fill()
for copy in copies.values():
    copy.Write()
target.Close()
with open("report.json", "w") as stream:
    json.dump(report, stream)
os._exit(0)
"""


def copy(
    stage: Stage,
    source: Path,
    entries: Sequence[int],
    folder: Path,
    image: str | None = None,
    keep: Sequence[Sequence[int]] = (),
) -> Ran:
    """Write `COPY` in the folder. Given the tree of an image, each entry keeps only some hits."""
    assert isinstance(stage.settings, Spine)
    first = Path(shlex.split(stage.settings.command)[0])
    python = "python3"
    if first.name.startswith("python"):
        python = str(first)
    elif first.is_absolute() and first.with_name(python).is_file():
        python = str(first.with_name(python))
    order = {"entries": list(entries), "image": image, "keep": keep}
    (folder / _ORDER).write_text(json.dumps(order))
    command = [python, "-c", _SCRIPT, str(source), str(folder)]
    return stage.call(ToolCommand(command, mounts=[folder, *runtime.folders_of(source)]))


def labels(folder: Path) -> dict[str, bool]:
    """Return each tree of labels that a copy met, and whether it could be cut with the hits."""
    is_cut: dict[str, bool] = json.loads((folder / _REPORT).read_text())
    return is_cut
