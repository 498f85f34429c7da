"""A real crash that a real release fixed: SPINE 0.15.5 against 1.4.3, on a repeated voxel.

The events are made up, and the network is the real full chain with small, mostly random weights.
"""

import json
import os
from importlib import metadata
from pathlib import Path

import pytest

from kit import campaign as kit
from kit import full_chain
from spineboard import cli
from spineboard.commands import init

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.needs_sparse]

PATTERN = "TMTT" + "TDMT"


def link_this_release(folder):
    """Return a folder that holds only this environment's SPINE, which is pure Python."""
    release = metadata.distribution("spine")
    folder.mkdir()
    for name in "spine", f"spine-{release.version}.dist-info":
        (folder / name).symlink_to(release.locate_file(name))
    return folder


def test_the_repeated_voxel_shows_as_the_crash_that_was_fixed(tmp_path, capsys):
    prefix = Path(os.environ["SPINEBOARD_TEST_SPARSE"]).resolve()
    source = full_chain.build(prefix, tmp_path, PATTERN)
    config = full_chain.write_config(tmp_path, batch_size=4)
    old, new = tmp_path / "v1", tmp_path / "v2"
    spine = {"command": str(prefix / "bin/spine"), "config": str(config)}
    init.make(old, {"inputs": [str(source)], "spine": spine | {"env": full_chain.ENVIRONMENT}})
    kit.run_here(old)

    assert cli.main(["init", str(new), "--from", str(old)]) == 0
    newer = {"PYTHONPATH": str(link_this_release(tmp_path / "release"))}
    kit.edit(new, spine={"env": full_chain.ENVIRONMENT | newer})
    kit.run_here(new)

    capsys.readouterr()
    assert cli.main(["compare", str(old), str(new), "--format", "json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert (result["old"]["versions"], result["new"]["versions"]) == (["0.15.5"], ["1.4.3"])
    [fixed] = result["fixed"]
    assert fixed["trigger_id"] == PATTERN.index("D") and "do not add up" in fixed["headline"]
    assert result["broken"] == result["left_out"] == []
    assert result["events"]["paired"] == len(PATTERN) - 1
    quantities = {quantity["name"]: quantity for quantity in result["quantities"]}
    assert quantities["reco_particles.size"]["old_mean"] > 0
    assert quantities["depositions.total"]["shift"] == 0
