"""SPINE's real full chain, made small: a config, synthetic events and weights to go with them.

`build` runs this file in the environment of envs/spine-cpu.yaml, which has MinkowskiEngine. Only
the semantic segmentation is trained, just enough to tell tracks from low-energy points; the other
weights are random, so the physics means nothing.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import yaml

# Compiling SPINE's numba functions takes minutes, far longer than interpreting them here.
ENVIRONMENT = {"NUMBA_DISABLE_JIT": "1", "OMP_NUM_THREADS": "1"}

VOXEL_CM = 0.4
VOXELS = np.array([256, 256, 256])
TRACK, LOW_ENERGY = 1, 4  # SPINE's semantic classes
SHAPES = ["shower", "track", "michel", "delta"]  # the classes that make particles
# A letter's event, as (tracks, isolated low-energy points). D also holds one of its voxels twice.
EVENTS = {"T": (2, 6), "D": (2, 6), "M": (1, 0), "L": (0, 6), "1": (0, 1), "E": (0, 0)}
TRAINING_STEPS = 80


def grappa(shapes, **heads):
    """A graph network that groups the clusters of `shapes`, with the node outputs in `heads`."""
    mlp = {"depth": 1, "width": 8, "activation": "lrelu", "normalization": "batch_norm"}
    return {
        "nodes": {"shapes": shapes, "make_groups": True},
        "graph": {"name": "complete"},
        "node_encoder": {
            "name": "geo",
            "add_value": True,
            "add_points": True,
            "random_order": False,
        },
        "edge_encoder": {"name": "geo"},
        "gnn_model": {
            "name": "meta",
            "num_mp": 1,
            "node_feats": 24,
            "edge_feats": 19,
            "edge_pred": 2,
            "node_layer": {"name": "mlp", "message_mlp": mlp, "aggr_mlp": mlp},
            "edge_layer": {"name": "mlp", "mlp": mlp},
            **heads,
        },
    }


def model():
    unet = {"filters": 4, "depth": 3, "reps": 1}
    idle = ["deghosting", "charge_rescaling", "particle_aggregation", "calibration"]
    graphs = ["shower_aggregation", "shower_primary", "track_aggregation", "inter_aggregation"]
    graphs += [f"{name}_identification" for name in ("particle", "primary", "orientation")]
    return {
        "name": "full_chain",
        "to_numpy": True,
        "network_input": {"data": "data"},
        "modules": {
            "chain": {
                "segmentation": "uresnet",
                "point_proposal": "ppn",
                "fragmentation": "graph_spice",
                **dict.fromkeys(graphs, "grappa"),
                **dict.fromkeys(idle),
            },
            "uresnet_ppn": {"uresnet": {**unet, "num_classes": 5}, "ppn": {}},
            "graph_spice": {
                "shapes": SHAPES,
                "use_raw_features": True,
                "make_clusters": True,
                "embedder": {"uresnet": {**unet, "num_input": 4, "spatial_size": int(VOXELS[0])}},
                "kernel": {"name": "bilinear", "num_features": unet["filters"]},
                "constructor": {
                    "graph": {"name": "radius", "r": 1.9},
                    "edge_threshold": 0.9,
                },
            },
            "grappa_shower": grappa(["shower", "michel", "delta"], node_pred=2),
            "grappa_track": grappa(["track"]),
            "grappa_inter": grappa(
                SHAPES,
                node_pred={"type": 6, "primary": 2, "orient": 2},
            ),
        },
    }


def write_config(folder, batch_size, workers=0):
    """Write a config for the files that `build` put in `folder`, and return its path."""
    voxels = {"tensor_event": "data", "meta_event": "meta", "has_batch_col": False}
    schema = {
        "data": {"parser": "tensor", **voxels, "coord_start_col": 0, "feature_start_col": 3},
        "meta": {"parser": "object", "object_event": "meta"},
        "run_info": {"parser": "object", "object_event": "run_info"},
        "trigger": {"parser": "object", "object_event": "trigger"},
    }
    products = ["meta", "run_info", "trigger", "points", "depositions"]
    products += ["reco_particles", "reco_interactions"]
    config = {
        "base": {
            "world_size": 0,
            "iterations": -1,
            "seed": 0,
            "unwrap": True,
            "overwrite_log": True,
        },
        "io": {
            "loader": {
                "batch_size": batch_size,
                "shuffle": False,
                "num_workers": workers,
                "collate_fn": "all",
                "dataset": {"name": "hdf5", "file_keys": None, "schema": schema},
            },
            "writer": {"name": "hdf5", "keys": products},
        },
        "model": {**model(), "weight_path": str(folder / "weights.ckpt")},
        "build": {
            "mode": "reco",
            "units": "cm",
            "fragments": False,
            "particles": True,
            "interactions": True,
        },
    }
    path = folder / f"batch-{batch_size}.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def event(letter, seed):
    """Rows of x, y, z, energy and semantic class, one for each voxel."""
    rng = np.random.default_rng(seed)
    tracks, points = EVENTS[letter]
    vertex = rng.uniform(0.35, 0.65, 3) * VOXELS
    pieces = [(rng.uniform(0.1, 0.9, (points, 3)) * VOXELS, 0.15, LOW_ENERGY)]
    for _ in range(tracks):
        direction = rng.normal(size=3)
        steps = np.arange(0, rng.uniform(25, 50), 0.4)[:, None]
        pieces.append((vertex + steps * direction / np.linalg.norm(direction), 0.7, TRACK))
    rows = np.vstack(
        [
            np.c_[np.floor(xyz), energy * rng.uniform(0.8, 1.2, len(xyz)), [kind] * len(xyz)]
            for xyz, energy, kind in pieces
        ]
    )
    rows = rows[np.unique(rows[:, :3], axis=0, return_index=True)[1]].astype(np.float32)
    return np.vstack([rows, rows[-1]]) if letter == "D" else rows


def write_events(path, pattern):
    from spine.data import Meta, RunInfo, Trigger
    from spine.io.write import HDF5Writer

    size = np.full(3, VOXEL_CM, np.float32)
    meta = Meta(lower=0 * size, upper=(VOXELS * size).astype(np.float32), size=size, count=VOXELS)
    writer = HDF5Writer(file_name=str(path))
    for entry, letter in enumerate(pattern):
        products = {
            "index": entry,
            "meta": meta,
            "run_info": RunInfo(run=0, subrun=0, event=entry),
            "trigger": Trigger(id=entry, time_s=entry, time_ns=0, type=0),
            "data": event(letter, entry)[:, :4],
        }
        writer(products, cfg={})
    writer.finalize()
    writer.close()


def write_weights(path):
    import torch
    from spine.data import TensorBatch
    from spine.model import ModelManager

    torch.manual_seed(0)
    network = ModelManager(**model()).net
    unet = network.uresnet_ppn.uresnet.train()
    optimizer = torch.optim.Adam(unet.parameters(), lr=1e-2)
    for step in range(TRAINING_STEPS):
        events = [event(letter, (step, place)) for place, letter in enumerate("TMLLLL")]
        counts = [len(rows) for rows in events]
        batch = np.c_[np.repeat(range(len(events)), counts), np.vstack(events)]
        rows = torch.tensor(batch, dtype=torch.float32)
        data = TensorBatch(
            rows[:, :5], torch.tensor(counts), has_batch_col=True, coord_cols=np.arange(1, 4)
        )
        logits = unet(data)["segmentation"].tensor
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, rows[:, 5].long()).backward()
        optimizer.step()
    torch.save({"state_dict": network.state_dict(), "global_step": 0}, path)


def build(prefix, folder, pattern):
    """Make weights and an input in `folder`, an event per letter of `pattern`; return the input."""
    # -P keeps this folder off the path, where kit's spine.py would hide the real package.
    subprocess.run(
        [prefix / "bin/python", "-P", __file__, folder, pattern],
        env=os.environ | ENVIRONMENT,
        check=True,
    )
    return folder / "events.h5"


if __name__ == "__main__":
    write_events(Path(sys.argv[1], "events.h5"), sys.argv[2])
    write_weights(Path(sys.argv[1], "weights.ckpt"))
