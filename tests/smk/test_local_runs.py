"""Whole campaigns through Snakemake on this machine, with real SPINE."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from kit import campaign as kit
from kit.faults import Faults, Rule
from kit.hooked import Hooked
from kit.wrapper import wait_for
from spineboard import cli, status
from spineboard.commands import verify

pytestmark = pytest.mark.slow

OWN_RULE = """
rule sizes:
    input: {products}
    output: "sizes.txt"
    default_target: True
    shell: "wc -c {{input:q}} >{{output}}"
"""
INCLUDED = "import spineboard\ninclude: spineboard.SNAKEFILE\n"
AS_MODULE = """
import spineboard
module reco:
    snakefile: str(spineboard.SNAKEFILE)
use rule * from reco exclude all
"""


def unsound(folder):
    return [v.name for v in verify.verdicts(kit.load(folder)) if verify.describe(v)]


def stamps(folder, pattern="*.hdf5"):
    paths = (folder / "results").rglob(pattern)
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


@pytest.mark.extended
def test_the_demo_crashes_finishes_and_can_be_run_again(tmp_path, capfd):
    folder = tmp_path / "demo"
    assert cli.main(["demo", str(folder)]) == 0
    shown = "".join(capfd.readouterr())
    assert "stand-ins" in shown and "Segmentation fault" in shown and "bad_event" in shown
    found = status.collect(kit.load(folder))
    assert (found["files"]["complete"], found["files"]["with_losses"]) == (2, 2)
    assert [found["events"][key] for key in ("written", "dropped", "quarantined")] == [106, 1, 2]
    assert unsound(folder) == []
    before, sidecar = stamps(folder), folder / "results/bad_event.MLRECO_SPINE.hdf5.json"
    # As when a job is killed just after it publishes.
    sidecar.unlink()
    assert cli.main(["demo", str(folder)]) == 0
    assert stamps(folder) == before
    assert json.loads(sidecar.read_text())["metadata"]["core.event_count"] == 23


def test_a_user_s_own_snakefile_never_costs_a_finished_product(tmp_path):
    name = "night 1/it's [é]"
    folder = kit.make(tmp_path / "campaign", {name: "TTT"})
    shutil.rmtree(folder / "profiles")
    (folder / "Snakefile").write_text(INCLUDED + OWN_RULE.format(products="wiring.products()"))
    kit.snakemake(folder, "-c1")
    assert f"results/{name}.MLRECO_SPINE.hdf5" in (folder / "sizes.txt").read_text()

    before = stamps(folder)
    (folder / f"results/{name}.LARCV.root").unlink()
    (folder / f"flow/{name}.FLOW.hdf5").touch()
    kit.snakemake(folder, "-c1", "--forceall")
    assert stamps(folder) == before and not stamps(folder, "*.root")

    (folder / f"results/{name}.MLRECO_SPINE.hdf5").unlink()
    kit.snakemake(folder, "-c1", "all")
    assert unsound(folder) == []


def test_a_product_survives_the_failure_of_the_job_that_published_it(tmp_path):
    folder = kit.make(tmp_path, {"a": "TT"})
    # As when a time limit ends the job just after the rename.
    failing = """shell.prefix('exec() {{ "$@"; false; }}; ')\n"""
    (folder / "Snakefile").write_text(INCLUDED + failing)
    kit.snakemake(folder, "results/a.LARCV.root", status=1)
    assert stamps(folder, "*.root")


def test_inputs_of_any_name_and_date_run_and_can_be_asked_for(tmp_path):
    names = ["line\nbreak", "{word} $HOME 'a' \"b\" \\ *", "-\x1b[31m\t%s", os.fsdecode(b"caf\xe9")]
    folder = kit.make(tmp_path, {"plain": "TT"}, spine={"files_per_job": 5, "parallel": 1})
    ahead = time.time() + 3 * 3600
    for name in names:
        path = shutil.copy(folder / "flow/plain.FLOW.hdf5", folder / f"flow/{name}.FLOW.hdf5")
        os.utime(path, (ahead, ahead))
    kit.snakemake(folder, "all", f"results/{names[0]}.MLRECO_SPINE.hdf5")
    assert set(stamps(folder)) == {f"{name}.MLRECO_SPINE.hdf5" for name in ("plain", *names)}


def test_a_stale_product_is_remade_before_it_is_handed_on_and_kept_if_that_fails(tmp_path):
    folder = kit.make(tmp_path / "campaign", {"a": "TT"}, spine={"files_per_job": 2})
    config, sizes = folder / "spine.yaml", folder / "sizes.txt"
    (folder / "Snakefile").write_text(INCLUDED + OWN_RULE.format(products="wiring.products()"))
    kit.snakemake(folder)
    # No date gives the stale product away.
    product, ahead = folder / "results/a.MLRECO_SPINE.hdf5", time.time() + 3600
    for path in (product, sizes):
        os.utime(path, (ahead, ahead))
    before, handed = stamps(folder), sizes.stat().st_mtime_ns

    config.write_text(config.read_text().replace("seed: 0", "seed: 1"))
    broken = Faults(tmp_path / "faults", rules=[Rule("raise", where="start-up")])
    text = kit.snakemake(folder, "--config", "on_change=redo", env=broken.env, status=1)
    assert "results/a.MLRECO_SPINE.hdf5 was not finished" in text
    assert stamps(folder) == before and sizes.stat().st_mtime_ns == handed

    kit.snakemake(folder, "--config", "on_change=redo", "retry_failed=true")
    assert stamps(folder) != before and sizes.stat().st_mtime_ns != handed

    # A finished product is no rule's output, and an intermediate that was cleaned comes back.
    before = stamps(folder)
    kit.snakemake(folder, "--delete-all-output")
    (folder / "results/a.LARCV.root").unlink()
    kit.snakemake(folder, "results/a.LARCV.root")
    assert stamps(folder) == before and stamps(folder, "*.root")


@pytest.mark.extended
def test_with_a_job_per_file_redo_takes_a_changed_converter_through_both_stages(tmp_path):
    folder = kit.make(tmp_path, {"a": "TTDT"})
    kit.run_here(folder)
    before = stamps(folder, "a.*")
    converter = kit.load(folder).config.flow2supera.command
    kit.edit(folder, flow2supera={"command": f"env CALIBRATION=2 {converter}"})
    assert "Nothing was started" in kit.snakemake(folder, status=2)
    assert counted(kit.snakemake(folder, "--config", "on_change=redo"), "complete") == 1
    assert before.items().isdisjoint(stamps(folder, "a.*").items())


def test_packs_feed_a_rule_of_a_workflow_that_imports_the_module(tmp_path):
    folder = kit.make(tmp_path / "campaign", {"a": "TT", "b": "TTT"}, spine={"files_per_job": 2})
    faults = Faults(tmp_path / "faults")
    products = 'expand("results/{name}.MLRECO_SPINE.hdf5", name=["a", "b"])'
    (folder / "Snakefile").write_text(AS_MODULE + OWN_RULE.format(products=products))
    kit.snakemake(folder, "-c1", env=faults.env)
    assert len((folder / "sizes.txt").read_text().splitlines()) == 3
    assert faults.launches == 1


def test_bad_inputs_fail_alone_and_the_same_command_takes_mended_and_late_ones(tmp_path):
    folder = kit.make(tmp_path / "campaign", {"good {one}": "TTT"}, inputs="files.txt")
    (folder / "flow/cut.FLOW.hdf5").write_bytes(b"\x89HDF\r\n\x1a\n")
    names = ("good {one}", "cut", "late")
    (folder / "files.txt").write_text("".join(f"flow/{name}.FLOW.hdf5\n" for name in names))
    text = kit.snakemake(folder, "-c1", status=1)
    assert counted(text, "failed") == 2
    text = kit.snakemake(folder, "-c1", status=1)
    assert "2 files did not finish" in text and "rule convert" not in text
    assert unsound(folder) == ["flow/cut", "flow/late"]

    before = stamps(folder)
    kit.add_inputs(folder, {"cut": "TT", "late": "TT"})
    assert counted(kit.snakemake(folder, "-c1"), "complete") == 3
    assert unsound(folder) == [] and before.items() < stamps(folder).items()
    assert "Nothing to be done" in kit.snakemake(folder)


def counted(text, state):
    """Read one number of the closing summary."""
    [line] = (line for line in text.splitlines() if line.startswith(f"  {state}  "))
    return int(line.split()[1])


def test_the_brake_stops_per_file_jobs_and_says_why(tmp_path):
    folder = kit.make(tmp_path, dict.fromkeys("abcd", "TT"), brake_after=2)
    kit.edit(folder, flow2supera={"command": "no-such-converter"})
    text = kit.snakemake(folder, "-c1", status=1)
    assert "2 files in a row failed alike at convert" in text
    assert (counted(text, "failed"), counted(text, "waiting")) == (2, 2)


@pytest.mark.extended
def test_a_killed_run_continues_and_a_changed_config_is_the_user_s_choice(tmp_path):
    folder = kit.make(tmp_path / "campaign", {"a": "T" * 20})
    gate = tmp_path / "gate"
    faults = Faults(tmp_path / "faults", rules=[Rule("wait", nth_batch=2, until=gate)])
    options = {"env": faults.env, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with kit.start_snakemake(folder, **options) as first:
        wait_for(lambda: faults.fired or first.poll() is not None, "the second batch")
        os.killpg(first.pid, signal.SIGKILL)
    faults.set()
    kit.snakemake(folder, env=faults.env)
    assert [batch.events[0] for batch in faults.batches].count(0) == 1
    gate.touch()

    before, larcv = stamps(folder), stamps(folder, "*.root")
    config = folder / "spine.yaml"
    config.write_text(config.read_text().replace("seed: 0", "seed: 1"))
    text = kit.snakemake(folder, status=2)
    assert "1 file finished infer, but" in text and "spine.yaml" in text
    kit.snakemake(folder, "--config", "on_change=keep")
    assert "Nothing to be done" in kit.snakemake(folder)
    assert stamps(folder) == before
    kit.snakemake(folder, "--config", "on_change=redo", env=faults.env)
    assert [batch.events[0] for batch in faults.batches].count(0) == 2
    assert unsound(folder) == [] and stamps(folder, "*.root") == larcv


NOTES_ITS_TIME = """
began, gpu = time.time(), os.environ["CUDA_VISIBLE_DEVICES"]
time.sleep(1)
Path(f"ran-{name}").write_text(f"{gpu} {began} {time.time()}")
"""


@pytest.mark.parametrize(("files_per_job", "gpus"), [(None, {"0", "1"}), (1, {"0"})])
def test_the_jobs_of_one_machine_never_share_a_gpu(tmp_path, files_per_job, gpus):
    """A job cannot clear the GPU of another job's work, so a sound event could be convicted."""
    spine = {"files_per_job": files_per_job} if files_per_job else {}
    Hooked(tmp_path, dict.fromkeys("abc", "T"), each_event=NOTES_ITS_TIME, spine=spine)
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "0,1"}
    kit.snakemake(tmp_path, "--cores", 64, env=env, agree=False)
    ran = sorted(path.read_text().split() for path in tmp_path.glob("ran-*"))
    assert len(ran) == 3 and {gpu for gpu, *_ in ran} == gpus
    for (gpu, _, ended), (next_gpu, began, _) in itertools.pairwise(ran):
        assert gpu != next_gpu or float(ended) < float(began)
