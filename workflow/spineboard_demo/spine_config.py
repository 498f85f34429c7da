"""SPINE's config for the stand-in network."""

from typing import Any


def spine_config(
    dataset: str, batch_size: int, workers: int, seconds_per_batch: float = 0
) -> dict[str, Any]:
    """A config that reads `hdf5` input, or `larcv` input under the stand-in launcher."""
    schema = {
        "data": {
            "parser": "tensor",
            "tensor_event": "voxels",
            "has_batch_col": False,
            "coord_start_col": 0,
            "feature_start_col": 3,
        },
        **{
            key: {"parser": "object", "object_event": key}
            for key in ("meta", "run_info", "trigger")
        },
    }
    network = {
        "name": "stand_in",
        "provider": "spineboard_demo.network:SPEC",
        "seconds_per_batch": seconds_per_batch,
    }
    stored = ["run_info", "meta", "trigger", "points", "depositions"]
    return {
        "base": {
            "world_size": 0,
            "iterations": -1,
            "seed": 0,
            "unwrap": True,
            "log_dir": "logs",
            "overwrite_log": True,
        },
        "io": {
            "loader": {
                "batch_size": batch_size,
                "shuffle": False,
                "num_workers": workers,
                "collate_fn": "all",
                "dataset": {"name": dataset, "file_keys": None, "schema": schema},
            },
            "writer": {
                "name": "hdf5",
                "overwrite": True,
                "keys": [*stored, "reco_particles", "reco_interactions"],
            },
        },
        "model": {
            "name": "full_chain",
            "to_numpy": True,
            "network_input": {"data": "data", "run_info": "run_info"},
            "modules": {"chain": {"stages": [network]}},
        },
        "build": {
            "mode": "reco",
            "units": "cm",
            "fragments": False,
            "particles": True,
            "interactions": True,
        },
        "post": {"calo_ke": {"run_mode": "reco"}},
    }
