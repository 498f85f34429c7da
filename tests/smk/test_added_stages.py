"""The examples of docs/stages.md, through Snakemake, with stand-ins for the tools."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kit import campaign as kit
from kit import commands, graph
from kit.agreement import agreed
from kit.cluster import OnSlurm, slurm
from kit.faults import ONE_THREAD

PAGE = (Path(__file__).resolve().parents[2] / "docs/stages.md").read_text()
STAGES = yaml.safe_load(re.search(r"(?ms)^```yaml\n(.*?)^```", PAGE)[1])["stages"]
RULES = re.search(r"(?ms)^```python\n(.*?)^```", PAGE)[1]
TOOLS = {
    "make_caf.sh": 'exec "$(dirname "$0")/caf.sh" "$@"',
    "pandora.sh": 'exec "$(dirname "$0")/reco.sh" "$@"',
    "count.sh": 'wc -l <"$1"',
    "bin/hadd": 'cat "${@:2}" >"$1"',
}

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Two files, of which `b` has an event that crashes pandora."""
    folder = kit.make(tmp_path / "campaign", {"a": "TT", "b": "TTT"}, stages=STAGES)
    commands.write_scripts(folder)
    texts = {"root/a.root": "x\ny\n", "root/b.root": "x\nbad\nz\n"}
    texts |= {name: f"#!/usr/bin/env bash\n{text}\n" for name, text in TOOLS.items()}
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    with (folder / "Snakefile").open("a") as stream:
        stream.write(f"\n\n{RULES}")
    for name, value in (ONE_THREAD | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)
    return folder


def run(folder, *words, **options):
    return kit.snakemake(folder, *words, env=dict(os.environ), **options)


def listed(folder):
    return re.findall(r"results/\S+", (folder / "sizes.txt").read_text())


def test_the_manuals_examples(folder):
    kit.edit(folder, spine={"files_per_job": 2})
    late = (folder / "root/b.root").rename(folder / "late")
    assert "b.root" in run(folder, status=1)
    assert (folder / "results/a.CAF.root").exists() and not (folder / "sizes.txt").exists()
    assert "Nothing to be done" in run(folder, "results/b.MLRECO_SPINE.hdf5", agree=False)

    late.rename(folder / "root/b.root")
    run(folder)
    assert (folder / "results/b.PANDORA.root").read_text() == "X\nZ\n"
    assert listed(folder) == ["results/a.CAF.root", "results/b.CAF.root"]
    assert agreed(folder).vetoed == [("b", "pandora", None)]
    assert "Nothing to be done" in run(folder)

    before = (folder / "sizes.txt").stat().st_mtime_ns
    (folder / "root/a.root").write_text("other\n")
    assert "has changed" in run(folder, "sizes.txt", status=1)
    assert (folder / "sizes.txt").stat().st_mtime_ns == before
    run(folder, "sizes.txt", "--config", "on_change=redo")
    assert (folder / "sizes.txt").stat().st_mtime_ns > before


def test_a_job_waits_only_for_the_stages_that_it_reads(folder):
    jobs = {(job["rule"], *job["wildcards"].values()): job["needs"] for job in graph.plan(folder)}
    assert jobs["pandora", "0002"] == []
    assert jobs["caf", "0002"] == ["infer-0002", "pandora-0002"]
    assert jobs["sizes",] == ["confirm_all-caf"]


def test_resources_come_from_the_like_stage_then_the_block_then_the_profile(folder):
    own = {"gpu": True, "resources": {"constraint": "gpu&hbm80g", "runtime": "2h", "qos": "debug"}}
    kit.edit(folder, stages={"pandora": STAGES["pandora"] | own})
    profile = folder / "nersc/profile.yaml"
    profile.write_text(f"{profile.read_text()}  pandora:\n    qos: preempt\n")
    said = run(folder, "--profile", "nersc", "-n")
    found = {
        rule: set(resources.split(", "))
        for rule, resources in re.findall(r"(?ms)^rule (\w+):$.*?^ +resources: (.*?)$", said)
    }
    assert {"qos=shared", "cpus_per_task=16", "runtime=60", "constraint=cpu"} < found["caf"]
    assert {"qos=preempt", "gpu=4", "runtime=120", "constraint=gpu&hbm80g"} < found["pandora"]


@pytest.mark.extended
@pytest.mark.needs_slurm
@pytest.mark.xdist_group("slurm")
def test_the_examples_on_slurm_and_a_retry_under_the_profile(folder, tmp_path):
    kit.edit(folder, flow2supera={"parallel": 2}, spine={"parallel": 1})
    profile = folder / "nersc/profile.yaml"
    profile.write_text(profile.read_text().replace("status-checks: 30", "status-checks: 1"))
    campaign = OnSlurm(folder, tmp_path / "controller.log", dict(os.environ))
    try:
        campaign.start()
        campaign.finishes(quarantined=1)
    finally:
        campaign.stop()
    assert len(listed(folder)) == 2
    asked = {
        stage: {
            slurm("sacct", "-nXP", "--format=QOS,ReqCPUS,Timelimit", "-j", job)
            for job in campaign.jobs(stage)
        }
        for stage in STAGES
    }
    assert asked == {"pandora": {"regular|256|02:00:00"}, "caf": {"shared|16|01:00:00"}}
    (folder / "mended").touch()
    retry = [sys.executable, "-m", "spineboard", "quarantine", "retry", "--all", "--profile=nersc"]
    assert b"b.CAF.root" in subprocess.check_output(retry, cwd=folder)
    account = agreed(folder)
    assert (account.code, account.quarantined) == (0, [])


def test_a_run_whose_jobs_all_pass_fails_if_a_table_has_changed_meanwhile(tmp_path):
    (table := tmp_path / "gain.txt").write_text("1\n")
    command = "sed -i s/1/2/ $TABLE; cat $TABLE >{output}"
    stage = {"inputs": {"flow": "source"}, "command": command, "output": "{name}.txt"}
    stages = {"s": stage | {"env": {"TABLE": str(table)}}}
    folder = kit.make(tmp_path / "campaign", {"a": "T"}, stages=stages)
    assert "1 file stale" in kit.snakemake(folder, "-c1", status=1)
