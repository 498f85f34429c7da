"""The experts' loop on real SPINE: quarantine, export, fix and fold back."""

import json
import shutil

import pytest

from kit.spine import clean_run, write_config
from kit.wrapper import Job
from quarantine.scenes import Scene, run_script
from spineboard.formats import events

PATTERN = "TTTTPTQPLLEL"
NAN_CHARGE, FAR_HIT, SPARSE = [4, 7], [6], [8, 9, 10, 11]

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("quarantine-loop")]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop") / "a campaign"
    job = Job(folder, PATTERN, batch_size=4, workers=0)
    job.run()
    return job, Scene(folder, ["--state", job.state], job.faults.env).save()


def test_two_of_three_events_are_fixed_and_folded_back(finished):
    job, scene = finished
    rows = scene.restore().data("list")
    assert [row["entry"] for row in rows] == NAN_CHARGE + FAR_HIT
    assert rows[0]["signature"] == rows[1]["signature"] != rows[2]["signature"]

    job.faults.set(fixed="P")
    earlier = len(job.faults.batches)
    result = scene.data("retry", "--all")
    outcomes = {event["entry"]: event["outcome"] for event in result["events"]}
    assert outcomes == {4: "folded back", 6: "still fails", 7: "folded back"}

    batches = [batch.events for batch in job.faults.batches[earlier:]]
    escorts = {
        entry for row in rows for trial in row["settings_tried"] for entry in trial["escort"]
    }
    assert {event for batch in batches for event in batch} - escorts == {4, 6, 7}
    job.assert_equals(clean_run(job.config, job.source, job.folder / "clean.h5"), lost=FAR_HIT)


def test_a_fix_that_stores_other_things_is_refused_and_can_be_undone(finished):
    job, scene = finished
    [*_, row] = scene.restore().data("list")
    job.faults.set(fixed="all")
    other = write_config(job.folder / "other.yaml", 4, 0, **{"io.writer.keys": ["run_info"]})
    refused = scene.quarantine("retry", row["id"], "--config", other, status=3)
    assert "cannot share a file" in refused.stderr
    assert f"delete {job.output}, then run the file's `infer` command" in refused.stderr
    scene.quarantine("retry", row["id"], "--config", job.config)
    assert (job.lost, len(job.summary["provenance"])) == (NAN_CHARGE, 1)


def test_a_bundle_fails_until_the_fix_wherever_it_is(finished, tmp_path):
    _, scene = finished
    row = scene.restore().data("list")[0]
    said = scene.quarantine("export", row["id"], tmp_path / "bundle").stdout
    assert "reproduced, with the same signature" in said

    bundle = (tmp_path / "bundle").rename(tmp_path / "it's [moved] é")
    shutil.rmtree(scene.folder)
    assert events.trigger_ids(bundle / "input.h5") == [row["trigger_id"]]
    assert str(scene.folder) not in (bundle / "config.yaml").read_text()
    assert row["headline"] in (bundle / "report.md").read_text()
    assert json.loads((bundle / "event.json").read_text())["check"]["reproduced"] is True

    plain = {"PATH": "/usr/bin:/bin"}
    failed = run_script(bundle, plain)
    assert (failed.returncode, "calibrate_charge" in failed.stdout) == (1, True), failed.stdout
    assert run_script(bundle, plain, SPINEBOARD_DEMO_FIXED="P").returncode == 0
    assert run_script(bundle, plain, SPINE="no-such-spine").returncode == 125


def test_the_batch_of_a_crash_that_cost_nothing_is_exported(finished, tmp_path):
    _, scene = finished
    [crash] = scene.restore().data("list", "--recovered")
    assert "the same signature" in scene.quarantine("export", crash["id"], tmp_path).stdout
    assert events.trigger_ids(tmp_path / "input.h5") == SPARSE
