"""`quarantine reduce` on real LArCV input, with SPINE's own parsers, U-Net and loss.

Nothing is injected: one hit of 10,000 has a class that does not exist, and the loss raises. It is
found only if the labels are cut with the hits. The variables are those of test_root_stack.py.
"""

import os
import shlex
import subprocess

import numpy as np
import pytest
import yaml

from kit.guilty_hits import tracks
from quarantine.scenes import Scene, run_script
from spineboard.formats import events

pytestmark = [pytest.mark.needs_root_stack, pytest.mark.timeout(3600)]

HITS, GUILTY, CLUSTERS = 10_000, 6100, 7

WRITE = """
import sys
import numpy as np
from larcv import larcv
io = larcv.IOManager(larcv.IOManager.kWRITE)
io.set_out_file("in.root")
io.initialize()
meta = larcv.Voxel3DMeta()
meta.set(0, 0, 0, 256, 256, 256, 512, 512, 512, larcv.kUnitCM)
for entry, rows in enumerate(np.load("events.npz").values()):
    hits, classes = (io.get_data("sparse3d", name) for name in ("pcluster", "pcluster_semantics"))
    clusters = io.get_data("cluster3d", "pcluster")
    for product in hits, classes, clusters:
        product.meta(meta)
    clusters.resize(int(sys.argv[1]))
    for number, (x, y, z, charge, label) in enumerate(rows.tolist()):
        voxel = meta.index(int(x), int(y), int(z))
        hits.emplace(voxel, charge, False)
        classes.emplace(voxel, label, False)
        clusters.writeable_voxel_set(number % clusters.size()).emplace(voxel, charge, False)
    io.set_id(0, 0, entry)
    io.save_entry()
io.finalize()
"""
CLUSTER_SIZES = """
import sys, ROOT
from larcv import larcv
file = ROOT.TFile(sys.argv[1])
tree = file.Get("cluster3d_pcluster_tree")
tree.GetEntry(0)
print([int(each.size()) for each in tree.cluster3d_pcluster_branch.as_vector()], flush=True)
"""


def config():
    schema = {
        "data": {"parser": "sparse3d", "sparse_event": "sparse3d_pcluster"},
        "seg_label": {"parser": "sparse3d", "sparse_event": "sparse3d_pcluster_semantics"},
        "run_info": {"parser": "run_info", "sparse_event": "sparse3d_pcluster"},
    }
    dataset = {"name": "larcv", "file_keys": None, "schema": schema}
    loader = {"batch_size": 2, "shuffle": False, "collate_fn": "all", "dataset": dataset}
    return {
        "base": {"world_size": 0, "iterations": -1, "seed": 0, "unwrap": True},
        "io": {"loader": loader, "writer": {"name": "hdf5", "keys": ["run_info", "segmentation"]}},
        "model": {
            "name": "uresnet",
            "to_numpy": True,
            "network_input": {"data": "data"},
            "loss_input": {"seg_label": "seg_label"},
            "modules": {
                "uresnet": {"num_input": 1, "num_classes": 5, "filters": 4, "depth": 3, "reps": 1},
                "uresnet_loss": {},
            },
        },
    }


def test_the_one_hit_with_a_bad_label_is_found(tmp_path):
    setup = os.path.abspath(os.environ["SPINEBOARD_TEST_ROOT"])
    spine = shlex.join(["python3", os.path.abspath(os.environ["SPINEBOARD_TEST_RUN_PY"])])

    def python(*words):
        argv = ["bash", "-c", 'words=("$@"); set --; . "$0"; python3 -c "${words[@]}"', setup]
        return subprocess.run([*argv, *words], cwd=tmp_path, capture_output=True, text=True).stdout

    made = [tracks(size, seed) for seed, size in enumerate([300, HITS, 300, 300])]
    made = [np.column_stack([rows, np.ones(len(rows))]) for rows in made]
    made[1][GUILTY, 4] = 99
    np.savez(tmp_path / "events.npz", *made)
    python(WRITE, str(CLUSTERS))
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config(), sort_keys=False))
    scene = Scene(tmp_path, ["--state", "state"])
    flags = ["-c", "c.yaml", "-s", "in.root", "-o", "out.h5", "--spine", spine, "--setup", setup]
    scene.spineboard("infer", *flags, *scene.flags)

    [row] = scene.data("list")
    result = scene.data("reduce", row["id"], "bundle")
    assert (result["hits_before"], result["hits_after"]) == (HITS, 1) and result["trials"] <= 30
    assert result["check"]["reproduced"] and result["labels_consistent"]
    [hit] = events.hits(tmp_path / "bundle/input.root", 0)
    np.testing.assert_allclose(hit, [*(made[1][GUILTY, :3] + 0.5) / 2, made[1][GUILTY, 3]])
    sizes = [int(place == GUILTY % CLUSTERS) for place in range(CLUSTERS)]
    assert str(sizes) in python(CLUSTER_SIZES, "bundle/input.root")

    # The fix is a network that knows the class.
    path = tmp_path / "bundle/config.yaml"
    fixed = yaml.safe_load(path.read_text())
    fixed["model"]["modules"]["uresnet"]["num_classes"] = 100
    path.write_text(yaml.safe_dump(fixed, sort_keys=False))
    assert run_script(tmp_path / "bundle", dict(os.environ)).returncode == 0
