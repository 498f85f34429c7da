import os
import shlex
import signal
import subprocess
import sys

import h5py
import pytest

from kit.spine import Faults, Rule, write_config
from spineboard.formats import events, flow
from spineboard_demo import campaign, converter, hadd
from spineboard_demo.bugs import FIXED_VARIABLE
from spineboard_demo.flow_file import write_flow


def run(script, *args, **options):
    command = [*shlex.split(campaign.command(script)), *args]
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, text=True, **merged, **options)


def convert(source, output, config="fsd_data", skip=0, count=None):
    converter.convert(str(source), output, config, skip, count)
    return events.trigger_ids(output)


def test_a_bad_row_crashes_the_converter_and_blocks_the_retry(tmp_path, monkeypatch):
    source, output = write_flow(tmp_path / "a.h5", "TDXT"), tmp_path / "a.root"
    args = ["-o", output, "-c", "fsd_data", source]
    crash = run("converter", *args, env={**os.environ, "PYTHONUNBUFFERED": "1"})
    assert crash.returncode == 129
    assert "stand-in" in crash.stdout
    assert "Processing Entry 2 -----\n\n\n *** Break *** segmentation violation" in crash.stdout
    assert events.count(output) == 0
    monkeypatch.setattr(sys, "argv", ["converter", *map(str, args)])
    assert converter.main() == 1

    assert convert(source, output, skip=3, count=9) == [3]
    monkeypatch.setenv(FIXED_VARIABLE, "X")
    assert convert(source, output) == [0, 2, 3]


def test_the_converter_is_as_strict_as_flow2supera(tmp_path, monkeypatch):
    source = str(write_flow(tmp_path / "a.h5", "T"))

    def status(output, *inputs):
        monkeypatch.setattr(sys, "argv", ["converter", "-o", output, "-c", "fsd_data", *inputs])
        with pytest.raises(SystemExit) as ended:
            sys.exit(converter.main())
        return ended.value.code

    assert status("a.root") == status("a.root", source, source) == 2
    assert status(str(tmp_path / "{a}.root"), source) == 1


def test_a_later_row_taints_only_when_it_is_scanned(tmp_path, capsys):
    source, output = write_flow(tmp_path / "a.h5", "TVEVTDT", simulation=True), tmp_path / "a.root"
    assert convert(source, output, "fsd_sim") == [0, 4, 6]
    assert "other entries impacted by bad event IDs: [1 3]" in capsys.readouterr().out
    assert convert(source, output, "fsd_sim", count=5) == [0, 1, 3, 4]
    flow.extract_row(source, 4, tmp_path / "one.h5")
    assert convert(tmp_path / "one.h5", output, "fsd_sim", skip=4, count=1) == [4]


def test_hadd_keeps_order_and_accepts_parts_with_no_trees(tmp_path, monkeypatch):
    source = write_flow(tmp_path / "a.h5", "TEDQ")
    parts = [tmp_path / f"{row}.root" for row in range(4)]
    for row, part in enumerate(parts):
        convert(source, part, skip=row, count=1)

    def merge(*args):
        monkeypatch.setattr(sys, "argv", ["hadd", *map(str, args)])
        return hadd.main()

    merged = tmp_path / "merged.root"
    assert merge(merged, *parts) == 0
    assert events.trigger_ids(merged) == [0, 1, 3]
    assert (events.hits(merged, 2) == events.hits(source, 3)).all()
    assert merge(merged, *parts) == 1
    assert merge("-f", merged, parts[0], merged) == 1
    assert merge("-f", merged, parts[0], source) == 1
    assert events.count(merged) == 0


@pytest.mark.slow
def test_real_spine_reads_converted_files_and_crashes_on_a_sparse_batch(tmp_path):
    convert(write_flow(tmp_path / "a.h5", "TDTPLQELE"), tmp_path / "a.root")
    selection = {"io.loader.dataset.n_skip": 1, "io.writer.keep_open": False}
    write_config(tmp_path / "c.yaml", batch_size=2, dataset="larcv", **selection)
    leak = Rule("leak", where="worker", any_of=[2, 4], megabytes=1, times=1)
    faults = Faults(tmp_path / "faults", fixed="PQ", rules=[leak])
    args = ["-c", "c.yaml", "-s", "a.root", "-o", "out.h5"]
    done = run("launcher", *args, cwd=tmp_path, env=faults.env)

    assert done.returncode == -signal.SIGSEGV, done.stdout
    assert faults.launches == len(faults.fired) == 1
    seen = [(batch.events, batch.finished) for batch in faults.batches]
    assert seen == [([2, 3], True), ([4, 5], True), ([6, 7], False)]
    with h5py.File(tmp_path / "out.h5") as file:
        assert list(file["index"]) == [1, 2, 3, 4]
        found = [len(file["reco_particles"][row["reco_particles"]]) for row in file["events"]]
    assert [count > 0 for count in found] == [True, True, False, True]


@pytest.mark.slow
def test_each_poison_segfaults_in_its_own_function():
    code = """
import os
from spineboard_demo import detector, network
for letter in "PQT":
    if os.fork() == 0:
        network.find_tracks(detector.voxels(letter, 0))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", code], capture_output=True, text=True
    )
    assert done.stdout.split() == ["-11", "-11", "0"], done.stderr
    stacks = done.stderr.split("(most recent call first):\n")[1:]
    innermost = [stack.splitlines()[0].split()[-1] for stack in stacks]
    assert innermost == ["calibrate_charge", "look_up_voxels"]


@pytest.mark.parametrize("files", [1, 4, 6])
def test_the_campaign_has_as_many_files_as_asked(tmp_path, files):
    config = campaign.write(tmp_path, files)
    found = list(tmp_path.glob(config["inputs"][0]))
    assert len({events.identify(path, 0)["trigger_time_s"] for path in found}) == files
    assert (tmp_path / config["spine"]["config"]).is_file()
