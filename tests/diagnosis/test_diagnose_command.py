import json
import subprocess
import sys

import pytest

from spineboard.cli import main

LOG = (
    "    batch_size: 4\nTotal number of entries selected: 8\n"
    "Iter. 0 (epoch 0.500)\ndvs: server lost\n"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.log").write_text(LOG)


def test_text_gives_the_entries_and_a_next_step(capsys):
    assert main(["diagnose", "job.log", "--exit-status", "-11"]) == 0
    rows = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert rows["kind"].strip() == "native_crash"
    assert rows["entries in flight"].strip() == "4 to 7"
    assert "spineboard infer" in rows["next step"]


def test_json_from_a_pipe():
    command = [sys.executable, "-m", "spineboard", "diagnose", "/dev/stdin", "--format", "json"]
    ran = subprocess.run(command, input=LOG, capture_output=True, text=True, check=True)
    assert json.loads(ran.stdout)["entries_in_flight"] == [4, 5, 6, 7]


def test_the_campaigns_patterns_are_used(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text(
        "inputs: [in]\nspine: {config: chain.yaml}\n"
        "patterns: [{pattern: 'dvs: .* lost', kind: storage_fault, blame: node}]\n"
    )
    assert main(["diagnose", "job.log", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["kind"] == "storage_fault"


@pytest.mark.parametrize("name", ["out.MLRECO_SPINE.hdf5", "in.h5", "in.LARCV.root"])
def test_a_data_file_is_not_called_free_of_failures(name, tmp_path, capsys):
    (tmp_path / name).write_bytes(b"\x89HDF\r\n")
    assert main(["diagnose", name]) == 2
    assert "spineboard verify" in capsys.readouterr().err


def test_another_tools_config_is_reported_and_passed_over(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text("base: {seed: 0}\n")
    assert main(["diagnose", "job.log"]) == 0
    assert "config.yaml" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["absent.log", ".", "job.log.gz"])
def test_what_is_not_a_log_is_refused(name, capsys):
    assert main(["diagnose", name]) == 2
    assert name in capsys.readouterr().err
