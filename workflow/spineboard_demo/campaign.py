"""The demo campaign: a few flow files, some of which crash the stand-ins."""

import shlex
import sys
from pathlib import Path
from typing import Any

import yaml

from spineboard_demo.flow_file import write_flow
from spineboard_demo.spine_config import spine_config

BATCH_SIZE = 16
HEALTHY = "TTLTTTETTTTL" * 2
# The letters are those of flow_file.py.
FIRST_FILES = {
    "sparse_ending": HEALTHY + "T" * 8 + "LELLE",
    "bad_event": "TTLTTTETTTTLTTTTTTTPTTLT",
    "night/bad_row": "TTLTTDETTTTLTTXTTTTTTTLT",
    "night/healthy": HEALTHY,
}
CONFIG_NOTE = """\
# SPINE's config for the demo. SPINE is real; the network and the LArCV reader are stand-ins.
# Set SPINEBOARD_DEMO_FIXED=all to play the part of a version whose crashes are fixed.
"""


def command(script: str) -> str:
    """The shell command that runs a stand-in: `converter`, `hadd`, `launcher` or `caf_maker`."""
    return shlex.join([sys.executable, str(Path(__file__).with_name(f"{script}.py"))])


def stand_in_stage() -> dict[str, Any]:
    """The demo's `stages`."""
    maker = command("caf_maker").replace("{", "{{").replace("}", "}}")
    return {
        "stand_in_caf": {
            "inputs": {"reco": "infer", "flow": "source"},
            "command": f"{maker} {{reco}} {{flow}} {{output}}",
            "output": "{name}.STAND_IN_CAF.csv",
            "resources": {"qos": "shared", "cpus_per_task": 4, "runtime": 30},
        }
    }


def write(folder: Path, files: int = 4) -> dict[str, Any]:
    """Write the flow files and SPINE's config into the folder, and return the campaign's config."""
    more = {f"night/healthy_{n:03}": HEALTHY for n in range(len(FIRST_FILES) + 1, files + 1)}
    for seed, (name, pattern) in enumerate(list((FIRST_FILES | more).items())[:files]):
        write_flow(folder / "flow" / f"{name}.FLOW.hdf5", pattern, seed=seed)
    # Without loader workers a crash is blamed on its batch at once, which keeps the demo short.
    config = yaml.safe_dump(spine_config("larcv", BATCH_SIZE, workers=0), sort_keys=False)
    (folder / "spine.yaml").write_text(CONFIG_NOTE + config)
    return {
        "inputs": ["flow/**/*.FLOW.hdf5"],
        "output_dir": "results",
        "flow2supera": {
            "command": command("converter"),
            "config": "fsd_data",
            "hadd": command("hadd"),
        },
        "spine": {"command": command("launcher"), "config": "spine.yaml", "per_gpu": "auto"},
    }
