"""Real SPINE with the stand-in network: inputs, configs, faults and a clean run to compare with."""

import glob
import os
import subprocess
import sys
from pathlib import Path

import yaml

from kit.faults import ONE_THREAD, Batch, Faults, Rule
from spineboard_demo import detector
from spineboard_demo.bugs import FIXED_VARIABLE
from spineboard_demo.spine_config import spine_config

__all__ = ["SPINE", "Batch", "Faults", "Rule", "clean_run", "make_input", "write_config"]

SPINE = str(Path(sys.executable).with_name("spine"))


def make_input(path, pattern, first_event=0):
    """Write SPINE-HDF5 input: T tracks, L low-energy only, E empty, P and Q the poisons.

    Entry i has event number and trigger id `first_event + i`.
    """
    from spine.io.write import HDF5Writer

    from spineboard_demo.products import header

    events = [
        {
            "index": number - first_event,
            "voxels": detector.voxels(letter, number),
            **header(number, number, detector.FIRST_TRIGGER_TIME + number),
        }
        for number, letter in enumerate(pattern, first_event)
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with HDF5Writer(str(path), overwrite=True) as writer:
        writer({key: [event[key] for event in events] for key in events[0]}, cfg={})
    return Path(path)


def write_config(path, batch_size=16, workers=2, dataset="hdf5", seconds_per_batch=0, **overrides):
    """Write SPINE's config. Overrides are merged in: `io={"writer": {"format_version": 2}}`.

    A dotted key does the same: `**{"io.writer.format_version": 2}`.
    """
    config = spine_config(dataset, batch_size, workers, seconds_per_batch)
    _merge(config, overrides)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(yaml.safe_dump(config, sort_keys=False))
    return Path(path)


def _merge(config, overrides):
    for dotted, value in overrides.items():
        key, _, rest = dotted.partition(".")
        if rest:
            _merge(config.setdefault(key, {}), {rest: value})
        elif isinstance(value, dict) and isinstance(config.get(key), dict):
            _merge(config[key], value)
        else:
            config[key] = value


def clean_run(config, source, output, command=(SPINE,)):
    """Run bare SPINE with no faults and every bug of the stand-in network fixed."""
    config, source, output = (Path(path).resolve() for path in (config, source, output))
    output.parent.mkdir(parents=True, exist_ok=True)
    env = {**os.environ, **ONE_THREAD, FIXED_VARIABLE: "all"}
    env.pop("SPINEBOARD_DEMO_NETWORK", None)
    flags = ["-c", config, "-s", glob.escape(str(source)), "-o", output]
    done = subprocess.run(
        [*command, *flags, "--log-dir", f"{output}.logs"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return output
