"""Faults that only the machine can tell of. The disks are real, and the GPU's driver a stand-in."""

import json
import sys

import pytest

from kit import toy
from kit.commands import PANDORA, Chain, write_hits
from kit.machine import StandInDriver, small_disk
from kit.spine import Rule
from kit.wrapper import Job
from spineboard.process import gpu_driver

FILL = 'head -c 40000000 /dev/zero >"$TMPDIR/x"'
RECO = PANDORA["command"]


@pytest.fixture
def make(tmp_path, monkeypatch):
    toy.install(monkeypatch)

    def make(on_second_event, **keys):
        """The command does this, in silence, whenever its range holds the second event."""
        holds_it = "(({first} <= 1 && {first} + {count} > 1))"
        command = f"if {holds_it}; then ({on_second_event}) 2>/dev/null; fi; {RECO}"
        stages = {"pandora": PANDORA | {"command": command} | keys}
        return Chain.of(tmp_path / "c", {"a": "TTT"}, stages)

    return make


def stopped(chain):
    """Run it, and return why it stopped. No event may have been blamed."""
    assert chain.run().quarantined == []
    return json.loads((chain.state / "pandora/a/summary.json").read_text())["stopped"]


@pytest.mark.parametrize(
    ("options", "work", "said"),
    [
        ("size=32m", FILL + " || kill -ABRT $$", "No space left"),
        ("nr_inodes=200", 'cd "$TMPDIR"; touch $(seq 300) || kill -ABRT $$', "No inodes left"),
        ("size=1m", FILL + ' || { rm "$TMPDIR/x"; exit 1; }', "space"),
        ("size=32m", FILL + ' || { sleep 0.5; rm "$TMPDIR/x"; kill -ABRT $$; }', "space"),
    ],
    ids=["space", "inodes", "freed at once", "freed later"],
)
def test_a_full_tmpdir_costs_no_event(make, tmp_path, options, work, said):
    with small_disk(tmp_path / "disk", options) as disk:
        why = stopped(make(work, env={"TMPDIR": str(disk)}))
    assert (why["blame"], why["exit_status"]) == ("storage", 75)
    assert said in why["message"] and str(disk) in why["message"]


def test_the_disk_is_asked_before_the_scratch_files_are_deleted(make, tmp_path):
    chain = make("head -c 40000000 /dev/zero >scratch || kill -SEGV $$")
    with small_disk(tmp_path / "disk") as disk:
        (chain.state / "pandora/a").mkdir(parents=True)
        (chain.state / "pandora/a/parts").symlink_to(disk)
        assert stopped(chain)["blame"] == "storage"


@pytest.mark.parametrize("setup", ["ulimit -f 100; trap '' XFSZ", "export TMPDIR={disk}"])
def test_what_the_set_up_script_chooses_is_asked_too(make, tmp_path, setup):
    chain = make('head -c 40000000 /dev/zero >"${TMPDIR:-.}/x" || kill -ABRT $$', setup="up.sh")
    with small_disk(tmp_path / "disk") as disk:
        (chain.path / "up.sh").write_text("unset TMPDIR; " + setup.format(disk=disk))
        assert stopped(chain)["blame"] == "storage"


def test_a_disk_that_is_only_small_hides_no_bad_event(make, tmp_path):
    with small_disk(tmp_path / "disk", "size=400k") as disk:
        chain = make("true", env={"TMPDIR": str(disk)})
        write_hits(chain.path, "a", ["x", "bad", "y"])
        assert [row["entry"] for row in chain.run().quarantined] == [1]


def test_a_join_that_finds_no_room_blames_the_storage(make, tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        join = f"{FILL} 2>/dev/null; {PANDORA['join']}"
        chain = make("true", env={"TMPDIR": str(disk)}, join=join)
        write_hits(chain.path, "a", ["x", "bad", "y"])
        chain.run()
    assert "`stages.pandora.join` failed for want of storage" in chain.said


@pytest.mark.slow
@pytest.mark.extended
def test_spine_is_not_tried_on_events_while_its_tmpdir_is_full(tmp_path):
    job = Job(tmp_path, "TTTT", [Rule("segfault", any_of=[2])], workers=0)
    with small_disk(tmp_path / "disk", "size=4k") as disk:
        (disk / "filler").write_bytes(bytes(4096))
        assert "No space left" in job.run(status=75, env={"TMPDIR": str(disk)})
    assert (job.lost, job.summary["stopped"]["blame"]) == ([], "storage")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    stand_in = StandInDriver(tmp_path / "driver")
    for name, value in (stand_in.env | {"CUDA_VISIBLE_DEVICES": "0"}).items():
        monkeypatch.setenv(name, value)
    return stand_in


@pytest.mark.slow
def test_a_dead_driver_behind_spines_own_assertion_is_the_nodes_fault(tmp_path, driver):
    driver.fail(999)
    job = Job(tmp_path, "TT", **{"base.world_size": 1})
    assert "The driver of GPU 0 does not work: CUDA error 999" in job.run(status=75)
    assert job.summary["stopped"]["blame"] == "node"
    [log] = job.state.rglob("attempt-1.log")
    assert "exceeds the number of visible devices" in log.read_text()


@pytest.mark.parametrize(("gpu", "error"), [(True, 100), (True, 0), (False, 100)])
def test_a_driver_that_dies_in_mid_file_is_blamed_only_by_a_stage_that_uses_it(
    make, driver, gpu, error
):
    chain = make(f'echo {error} >"$STAND_IN_CUDA_ERROR"; kill -SEGV $$', gpu=gpu)
    if gpu and error:
        assert stopped(chain)["blame"] == "node"
    else:
        assert [row["entry"] for row in chain.run().quarantined] == [1]


def test_a_healthy_file_asks_the_driver_nothing(make, driver, monkeypatch):
    monkeypatch.setattr(gpu_driver, "fault", pytest.fail)
    assert make("true", gpu=True).run().code == 0


def test_a_driver_that_never_answers_is_dead(driver, monkeypatch):
    monkeypatch.setattr(gpu_driver, "ANSWER_SECONDS", 2.0)
    driver.fail(None)
    assert gpu_driver.fault("0") == "cuInit hangs"


@pytest.mark.parametrize(
    ("smi", "found"),
    [
        ("echo Driver/library version mismatch; exit 18", "nvidia-smi exits with 18: Driver/lib"),
        ("exit 0", None),
        ("echo Insufficient Permissions; exit 4", None),
        (None, None),
    ],
)
def test_nvidia_smi_decides_where_the_library_cannot(tmp_path, driver, monkeypatch, smi, found):
    driver.fail(803)
    monkeypatch.setenv("PATH", str(tmp_path))
    if smi:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{smi}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    assert (gpu_driver.fault("0") or "").startswith(found) if found else not gpu_driver.fault("0")


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize("how", ["os.abort()", "time.sleep(600)"])
def test_spine_loses_nothing_by_failing_as_its_part_is_closed(tmp_path, clean, how):
    (tmp_path / "run.py").write_text(
        "import os, time\n"
        "from spine.io.write import HDF5Writer\n"
        f"HDF5Writer.finalize = lambda self: {how}\n"
        "from spine.bin.cli import cli\n"
        "cli()\n"
    )
    job = Job(tmp_path, "TTTT", workers=0)
    stall = ["--stall", "20"] if "sleep" in how else []
    job.run("--spine", f"{sys.executable} run.py", *stall)
    job.assert_equals(clean("TTTT"))
    assert job.faults.launches == 1 and job.summary["attempts"][0]["failure"]
