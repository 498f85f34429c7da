"""Both stages: real SPINE behind the stand-in converter, in a campaign's folder."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from kit.compare import differences
from kit.spine import Faults, clean_run, write_config
from kit.state import snapshot
from quarantine.scenes import Scene, run_script
from spineboard.commands import init
from spineboard.core import durable
from spineboard.formats import events, spine_hdf5
from spineboard_demo.campaign import command
from spineboard_demo.flow_file import write_flow

# Row 1 is dropped on purpose, row 3 crashes the converter, and row 6 crashes SPINE.
PATTERN = "TDTXTTPT"
LARCV, OUTPUT = "results/night/run 7.LARCV.root", "results/night/run 7.MLRECO_SPINE.hdf5"
FIXED = "SPINEBOARD_DEMO_FIXED"

pytestmark = pytest.mark.slow


def snakemake(scene, *flags):
    argv = [sys.executable, "-m", "snakemake", *flags]
    done = subprocess.run(argv, cwd=scene.folder, env=scene.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both") / "it's a campaign"
    write_flow(folder / "flow/night/run 7.FLOW.hdf5", PATTERN)
    write_config(folder / "spine.yaml", batch_size=4, workers=0, dataset="larcv")
    converter = {"command": command("converter"), "config": "fsd_data", "hadd": command("hadd")}
    spine = {"command": command("launcher"), "config": "spine.yaml"}
    values = {"inputs": ["flow"], "flow2supera": converter, "spine": spine}
    init.make(folder, values | {"catalogue": {"namespace": "nd"}})
    scene = Scene(folder, env=Faults(folder / "faults").env)
    snakemake(scene)
    return scene.save()


@pytest.fixture
def scene(finished):
    return finished.restore()


def lost(scene, stage):
    [row] = scene.data("list", "--stage", stage)
    return row


def vetoed(scene):
    return [(row["stage"], row["trigger_id"]) for row in scene.data("veto")]


def assert_sidecars_are_true(scene, counts):
    for name, count in zip((LARCV, OUTPUT), counts, strict=True):
        record = json.loads((scene.folder / f"{name}.json").read_text())
        assert record["checksums"]["adler32"] == durable.adler32(scene.folder / name)
        assert record["metadata"]["core.event_count"] == count
        assert record["namespace"] == "nd"


def test_a_converted_row_goes_on_through_spine(scene):
    assert vetoed(scene) == [("convert", 3), ("infer", 6)]
    assert_sidecars_are_true(scene, (6, 5))
    row, other, faults = (
        lost(scene, "convert"),
        lost(scene, "infer"),
        Faults(scene.folder / "faults"),
    )
    assert "Add `--stage`" in scene.quarantine("retry", "--all", "--config=x", status=2).stderr

    # The losses that a file was published with must not hold it now.
    with (scene.folder / "config.yaml").open("a") as stream:
        stream.write("recovery: {max_lost_events: 0}\n")
    # Until SPINE has the row too, it must stay on the veto list.
    scene.quarantine("retry", row["id"], "--spine=no-such-spine", env={FIXED: "X"}, status=2)
    assert events.trigger_ids(scene.folder / LARCV) == [0, 2, 3, 4, 5, 6, 7]
    assert vetoed(scene) == [("convert", 3), ("infer", 6)]

    earlier = len(faults.batches)
    result = scene.data("retry", row["id"])
    assert [event["outcome"] for event in result["events"]] == ["folded back"]
    assert [change["events"] for change in result["changed"]] == [7, 6]
    computed = [batch.events for batch in faults.batches[earlier:]]
    assert all(len(batch) == 1 or batch[0] == 3 for batch in computed), computed
    assert len(computed) <= 3
    assert vetoed(scene) == [("infer", 6)]
    assert_sidecars_are_true(scene, (7, 6))

    moved = lost(scene, "infer")
    assert (moved["id"], moved["entry"]) == (other["id"], other["entry"] + 1)
    clean = clean_run(
        scene.folder / "spine.yaml",
        scene.folder / LARCV,
        scene.folder / "clean.h5",
        shlex.split(command("launcher")),
    )
    assert differences(scene.folder / OUTPUT, clean, without=[moved["entry"]]) == []
    scene.spineboard("verify")
    assert "Nothing to be done" in snakemake(scene)


def test_a_retry_needs_no_config_and_no_journal(scene):
    state = scene.folder / "results/tmp/spineboard"
    (scene.folder / "config.yaml").unlink()
    (state / "infer/night/run 7/journal.jsonl").unlink()
    said = scene.quarantine("retry", "--all", "--state", state, env={FIXED: "all"})
    assert said.stdout.count("folded back") == 2
    assert events.trigger_ids(scene.folder / OUTPUT) == [0, 2, 3, 4, 5, 6, 7]
    assert spine_hdf5.read_record(scene.folder / OUTPUT)["missing_upstream"] == []
    assert_sidecars_are_true(scene, (7, 7))


def test_a_flow_row_is_exported(scene, tmp_path):
    said = scene.quarantine("export", lost(scene, "convert")["id"], tmp_path / "b").stdout
    assert "reproduced, with the same signature" in said
    shutil.rmtree(scene.folder)
    assert [size > 0 for size in events.sizes(tmp_path / "b/input.hdf5")] == [
        letter == "X" for letter in PATTERN
    ]
    assert run_script(tmp_path / "b", dict(os.environ)).returncode == 1
    assert run_script(tmp_path / "b", dict(os.environ), **{FIXED: "X"}).returncode == 0


def test_a_larcv_entry_is_converted_again_or_else_the_file_is_copied(scene, tmp_path):
    row = lost(scene, "infer")
    assert "the same signature" in scene.quarantine("export", row["id"], tmp_path / "b").stdout
    assert events.trigger_ids(tmp_path / "b/input.root") == [6]

    shutil.rmtree(scene.folder / "flow")
    said = scene.quarantine("export", row["id"], tmp_path / "c", "--no-run")
    assert "holds all of" in said.stderr
    config = yaml.safe_load((tmp_path / "c/config.yaml").read_text())
    assert config["io"]["loader"]["dataset"]["entry_list"][0] == row["entry"]
    assert "exists already" in scene.quarantine("export", row["id"], tmp_path, status=2).stderr


@pytest.mark.needs_slurm
@pytest.mark.xdist_group("slurm")
def test_a_retry_runs_as_jobs_with_the_profiles_resources(scene):
    quick_polls = "spineboard-init-seconds-before-status-checks: 1\n"
    with (scene.folder / "profiles/default/profile.yaml").open("a") as stream:
        stream.write(quick_polls)
    faults = Faults(scene.folder / "faults", fixed="all")
    before = snapshot(scene.folder / "results")
    result = scene.data("retry", "--all", "--dry-run", "--profile", "nersc", env={FIXED: "all"})
    assert [event["outcome"] for event in result["events"]] == ["cured"] * 2
    assert snapshot(scene.folder / "results") == before

    earlier = faults.launches
    result = scene.data("retry", "--all", "--profile", "nersc", env={FIXED: "all"})
    assert [event["outcome"] for event in result["events"]] == ["folded back"] * 2
    assert_sidecars_are_true(scene, (7, 7))
    scene.spineboard("verify")

    [start] = faults.starts[earlier:]
    assert start["gpu"] is not None
    for stage, asks in ("convert", "cpu"), ("infer", "gpu"):
        journal = scene.folder / f"results/tmp/spineboard/{stage}/night/run 7/journal.jsonl"
        records = [json.loads(line)["record"] for line in journal.read_text().splitlines()]
        job = [record["job"] for record in records if record["t"] == "run"][-1]
        shown = ["sacct", "-X", "-n", "-P", "-j", job, "-o", "Account,QOS,Constraints"]
        assert subprocess.check_output(shown, text=True).strip() == f"dune|regular|{asks}"
