"""`quarantine reduce` on real SPINE, with guilty hits put among 10,000."""

import csv
import functools
import json
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from kit import guilty_hits
from kit.faults import Rule
from kit.guilty_hits import FLAKY, PAIR, tracks, write_input
from kit.wrapper import SPINEBOARD, Job, alive, wait_for
from quarantine.scenes import Scene, run_script
from spineboard import Event
from spineboard.formats import events
from spineboard.quarantine import reductions

HITS = 10_000
# Each guilty event's entry, and its guilty hits.
ONE, TWO, MASKED, SOMETIMES = 1, 2, 3, 4
GUILTY = {ONE: [6789], TWO: [123, 9001], MASKED: [2], SOMETIMES: [5]}

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("quarantine-reduce")]


@functools.cache
def quarantine(session_folder, entries):
    """Run a file in which only these entries are guilty, since each conviction takes seconds."""
    folder = session_folder / f"reduce-{len(entries)}" / "it's a [campaign]"
    job = Job(folder, "T", batch_size=2, workers=0)
    made = [tracks(size, seed) for seed, size in enumerate([60, HITS, HITS, 4, 8, 60])]
    made[ONE][GUILTY[ONE], 3] = np.nan
    made[TWO][GUILTY[TWO], 3] = PAIR
    # A hit far outside crashes the network too, but only once the NaN is out of its way.
    made[MASKED][:, :3] = [[5, 5, 1e5], [50, 5, 5], [90, 5, 5], [200, 5, 5]]
    made[MASKED][GUILTY[MASKED], 3] = np.nan
    made[SOMETIMES][GUILTY[SOMETIMES], 3] = FLAKY
    for entry in GUILTY.keys() - entries:
        made[entry] = tracks(60, entry)
    write_input(job.source, made)
    env = {
        "SPINEBOARD_DEMO_NETWORK": "kit.faulty_network:FaultyGuiltyNetwork",
        guilty_hits.COUNT_VARIABLE: str(folder / "visits"),
    }
    job.run("--max-lost-fraction=1", env=env)
    scene = Scene(folder, ["--state", job.state], job.faults.env | env).save()
    return job, scene, {row["entry"]: row for row in scene.data("list")}


@pytest.fixture
def finished(request, tmp_path_factory):
    entries = GUILTY if request.node.get_closest_marker("extended") else [ONE]
    return quarantine(tmp_path_factory.getbasetemp(), frozenset(entries))


@pytest.fixture
def scene(finished):
    return finished[1].restore()


@pytest.fixture
def rows(finished):
    return finished[2]


def found(result):
    return [hit["hit"] for hit in result["hits"]]


def test_one_hit_of_10000_is_found_and_bundled(scene, rows, tmp_path):
    row, bundle = rows[ONE], tmp_path / "new/it's small"
    result = scene.data("reduce", row["id"], bundle)
    assert (result["hits_before"], result["hits_after"], found(result)) == (HITS, 1, GUILTY[ONE])
    assert result["trials"] <= 30 and result["finished"] and result["check"]["reproduced"]
    assert [path.name for path in bundle.parent.iterdir()] == [bundle.name]

    [hit] = events.hits(row["source"], ONE)[GUILTY[ONE]]
    np.testing.assert_array_equal(events.hits(bundle / "input.h5", 0), [hit])
    assert len(events.hits(bundle / "input_escort.h5", 0)) == 60
    with (bundle / "hits.csv").open() as stream:
        [line] = csv.DictReader(stream)
    np.testing.assert_array_equal([float(x) for x in line.values()], [ONE, *GUILTY[ONE], *hit])
    assert len(ElementTree.parse(bundle / "hits.svg").findall(".//{*}circle")) == 3
    report = (bundle / "report.md").read_text()
    assert "from 10,000 hits to 1" in report and row["headline"] in report
    assert reductions.load(Event(**row))["hits"] == GUILTY[ONE]
    assert "Reduced from 10,000 hits to 1" in scene.quarantine("show", row["id"]).stdout
    assert "exists already" in scene.quarantine("reduce", row["id"], bundle, status=2).stderr

    # Only the bug is fixed. The lone hit is a sparse event, so it is the escort that lets it pass.
    assert run_script(bundle, {"PATH": "/usr/bin:/bin"}, SPINEBOARD_DEMO_FIXED="P").returncode == 0


@pytest.mark.extended
def test_two_hits_of_10000_are_found(scene, rows, tmp_path):
    result = scene.data("reduce", rows[TWO]["id"], tmp_path)
    assert found(result) == GUILTY[TWO] and result["trials"] <= 120
    assert result["check"]["reproduced"]
    assert run_script(tmp_path, scene.env, SPINEBOARD_DEMO_FIXED="2").returncode == 0


@pytest.mark.extended
def test_a_stopped_search_goes_on_and_tells_of_other_crashes(finished, scene, rows, tmp_path):
    row = rows[MASKED]
    argv = [*SPINEBOARD, "quarantine", "reduce", row["id"], tmp_path / "b", *scene.flags]
    faults, wait = finished[0].faults, Rule("wait", until=tmp_path / "never")
    wait.from_batch = len(faults.batches) + 6
    faults.set(rules=[wait])
    with subprocess.Popen(argv, env=scene.env, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: faults.fired, "the sixth trial")
        process.send_signal(signal.SIGTERM)
        assert "The same command continues" in process.communicate()[1]
    assert process.returncode == 75 and not list(tmp_path.iterdir())
    assert not any(alive(start["pid"]) for start in faults.starts)
    faults.set()

    short = scene.data("reduce", row["id"], tmp_path / "b", "--budget", 1)
    # One trial has checked that the crash still lives, and one is new.
    assert (short["finished"], short["trials"]) == (False, 5 + 2)
    assert "not finished" in (tmp_path / "b/report.md").read_text()

    # The bundle alone is enough to go on from.
    reductions.path_of(Event(**row)).unlink()
    done = scene.quarantine("reduce", row["id"], tmp_path / "b")
    assert "resuming after 7 trials" in done.stderr and "trial 7," not in done.stderr
    assert "from 4 hits to 1" in done.stdout and "look_up_voxels" in done.stdout
    assert json.loads((tmp_path / "b/reduction.json").read_text())["hits"] == GUILTY[MASKED]
    assert len(events.hits(tmp_path / "b/input.h5", 0)) == 1


@pytest.mark.extended
def test_a_crash_that_was_fixed_meanwhile_is_not_reduced(scene, rows, tmp_path):
    row, fixed = rows[SOMETIMES], {"SPINEBOARD_DEMO_FIXED": "3"}
    scene.quarantine("reduce", row["id"], tmp_path / "a", "--budget", 1)
    said = scene.quarantine("reduce", row["id"], tmp_path / "b", env=fixed, status=3).stderr
    assert "starts anew" in said and "in 0 of 10 trials" in said
    assert reductions.load(Event(**row)) is None and not (tmp_path / "b").exists()


@pytest.mark.extended
def test_a_flaky_crash_is_repeated_here_and_in_the_script(scene, rows, tmp_path):
    result = scene.data("reduce", rows[SOMETIMES]["id"], tmp_path, env={"CHANCE": "0.5"})
    assert found(result) == GUILTY[SOMETIMES] and result["repeats"] > 1
    assert f"REPEATS:-{result['repeats']}" in (tmp_path / "run.sh").read_text()


@pytest.mark.extended
@pytest.mark.parametrize("events_that_crash", [[MASKED], None], ids=["the entry", "everything"])
def test_no_hit_is_blamed_for_what_needs_none(tmp_path, events_that_crash):
    job = Job(tmp_path, "TTTTT", [Rule("segfault", any_of=[MASKED])], batch_size=2, workers=0)
    job.run()
    job.faults.set(rules=[Rule("segfault", any_of=events_that_crash)])
    scene = Scene(tmp_path, ["--state", job.state], job.faults.env)
    [row] = scene.data("list")
    done = scene.quarantine("reduce", row["id"], "b", status=0 if events_that_crash else 3)
    said = "It needs none of them" if events_that_crash else "the same crash by itself"
    assert said in done.stdout + done.stderr


def test_a_tool_that_cannot_start_clears_no_hit(scene, rows, tmp_path):
    broken = {"SPINEBOARD_DEMO_NETWORK": "no_such_module:Network"}
    said = scene.quarantine("reduce", rows[ONE]["id"], tmp_path, env=broken, status=2).stderr
    assert "no_such_module" in said and "passed" not in said
