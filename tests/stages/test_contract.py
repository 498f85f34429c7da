"""Our own stages under the shipped contract, and one that is installed from outside."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kit import campaign as kit
from kit import commands
from kit.faults import ONE_THREAD
from spineboard.formats import events
from spineboard.testing import StageContract
from spineboard_demo import bugs
from spineboard_demo import campaign as demo
from spineboard_demo.flow_file import write_flow

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/spineboard-jsonl"


def pattern(events, bad, letter):
    return "".join(letter if at == bad else "T" for at in range(events))


@pytest.mark.slow
class TestConvert(StageContract):
    stage = "convert"

    @pytest.fixture(autouse=True)
    def environment(self, monkeypatch):
        self.monkeypatch = monkeypatch
        for name, value in ONE_THREAD.items():
            monkeypatch.setenv(name, value)

    def prepare(self, folder, events, bad):
        write_flow(folder / "flow/a.FLOW.hdf5", pattern(events, bad, bugs.BAD_ROW))
        return demo.write(folder, files=0)

    def mend(self, folder):
        self.monkeypatch.setenv(bugs.FIXED_VARIABLE, "all")

    def read(self, product):
        return list(zip(events.trigger_ids(product), events.sizes(product), strict=True))


class TestInfer(TestConvert):
    stage = "infer"

    def prepare(self, folder, events, bad):
        write_flow(flow := folder / "a.FLOW.hdf5", pattern(events, bad, bugs.NAN_CHARGE))
        values = demo.write(folder, files=0)
        converter = values.pop("flow2supera")["command"]
        command = f"{converter} -c fsd_data -o a.root {flow.name}"
        subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)
        return values | {"inputs": "a.root"}


class TestCommandOnRanges(StageContract):
    stage, block = "pandora", commands.PANDORA

    def prepare(self, folder, events, bad):
        commands.write_scripts(folder)
        commands.write_hits(folder, "a", ["bad" if at == bad else at for at in range(events)])
        (folder / "a.root").touch()
        return {"inputs": "a.root", "stages": {self.stage: self.block}}

    def mend(self, folder):
        (folder / "mended").touch()

    def read(self, product):
        return product.read_text().split()


class TestCommandOnFiles(TestCommandOnRanges):
    block = {  # noqa: RUF012
        "inputs": {"hits": "hits/{name}.txt"},
        "command": "echo >{flag}; ./reco.sh {hits} {output} 0 99",
        "output": "{name}.txt",
        "outputs": {"flag": "{name}.flag"},
    }


_IN_PROCESS = """
from spineboard.stage.added import AddedStage, outputs

class Copy(AddedStage):
    def run(self, task, plan, attempt):
        (batch,) = plan.batches
        self.begin(attempt, batch)
        made = {key: attempt.folder / f"{attempt.prefix}-{key}" for key in outputs(task)}
        if "bad" not in (text := task.source.read_text()) or (self.base / "mended").exists():
            made["output"].write_text(text)
        return self.finish(task, attempt, batch, made)
"""


class TestAStageThatHasOnlyRun(TestCommandOnRanges):
    block = {"type": "copy", "inputs": {"hits": "hits/{name}.txt"}, "output": "{name}.txt"}  # noqa: RUF012

    @pytest.fixture(autouse=True)
    def installed(self, tmp_path, monkeypatch):
        (info := tmp_path / "site/copy_stage-1.dist-info").mkdir(parents=True)
        (info / "entry_points.txt").write_text("[spineboard.stages]\ncopy = copy_stage:Copy\n")
        (info / "METADATA").write_text("Name: copy_stage\nVersion: 1\n")
        (info.parent / "copy_stage.py").write_text(_IN_PROCESS)
        monkeypatch.syspath_prepend(info.parent)


def python(*words, **options):
    command = [sys.executable, "-m", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
def test_a_stage_from_another_package(tmp_path):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"
    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    code, said = python("pip", "install", *offline, "--target", site, source)
    assert code == 0, said
    (source / "spineboard_jsonl.py").unlink()
    env = os.environ | {"PYTHONPATH": str(site)}
    code, said = python("pytest", "test_jsonl.py", f"--basetemp={tmp_path}/t", cwd=source, env=env)
    assert code == 0 and "3 passed" in said, said

    block = {"type": "jsonl", "inputs": {"events": "{name}.jsonl"}, "output": "{name}.tidy"}
    folder = kit.make(tmp_path / "c", {"a": "T"}, stages={"tidy": block})
    (folder / "a.jsonl").write_text('{"b": 1, "a": 2}\n')
    assert (
        "no installed package offers the type 'jsonl'"
        in python("spineboard", "status", cwd=folder)[1]
    )
    kit.snakemake(folder, "results/a.tidy", env=env, agree=False)
    assert (folder / "results/a.tidy").read_text() == '{"a":2,"b":1}\n'
    kit.edit(folder, stages={"tidy": block | {"pyton": "python"}})
    assert "Did you mean 'python'?" in python("spineboard", "status", cwd=folder, env=env)[1]
