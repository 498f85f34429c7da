import contextlib
import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spineboard
from kit import campaign as kit
from kit import toy as toys
from kit.finished import finished_copy
from quarantine.scenes import finished_toy
from spineboard import SpineboardError, api, open_campaign
from spineboard_demo import larcv_file

MANUAL = (Path(__file__).parents[2] / "docs/python.md").read_text()


@pytest.fixture
def toy(tmp_path_factory, monkeypatch):
    """Row 3 of `lossy` is lost at convert, and row 5, which is entry 3, at infer."""
    return finished_toy(tmp_path_factory, monkeypatch, {"healthy": "TTDT", "lossy": "TDTXTPT"})


@pytest.fixture
def real(tmp_path_factory, capsys):
    return finished_copy(tmp_path_factory, capsys)


def printed(toy, *words):
    return json.loads(toys.command(toy.path, *words, "--format", "json")[1])


@pytest.mark.slow
def test_the_manuals_example_runs_on_a_campaign_of_real_spine(real, capsys):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", MANUAL)
    with contextlib.chdir(real.path):
        exec(example, {})
    said = capsys.readouterr().out
    assert re.search(r"night/lossy +with_losses +7 +2", said)
    assert re.search(r"night/lossy, entry 5: 1 of \d+ hits have no finite charge", said)


@pytest.mark.slow
def test_a_recovered_crash_gives_the_hits_of_its_batch(real):
    campaign = open_campaign(real.path)
    crash, *later = campaign.recovered(file="sparse")
    listed = real.command("quarantine", "list", "--recovered", "--file=sparse", "--format=json")
    assert list(map(vars, [crash, *later])) == json.loads(listed)
    assert {campaign.find(crash.id[:6])} == {crash}
    with pytest.raises(SpineboardError, match=r"in flight \(4-5\) with `entry=`"):
        campaign.hits(crash.id)
    entries = larcv_file.read(Path(crash.source))[1]
    assert len(campaign.hits(crash.id, entry=5)) == len(entries[5].voxels)
    for entry in (-1, 6):
        with pytest.raises(SpineboardError, match="has 6 entries"):
            campaign.hits(crash.id, entry=entry)


def test_the_manual_names_every_call_and_every_field_of_a_file():
    calls = {name for name in vars(api.Campaign) if not name.startswith("_")} - {"file_set"}
    fields = {field.name for field in dataclasses.fields(api.File)}
    assert calls | fields | set(spineboard.__all__) - {"Campaign", "Status"} <= set(
        re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", MANUAL)))
    )
    assert set(spineboard.__all__) == {*api.__all__, "Comparison", "compare"}


def test_rows_are_those_of_the_commands_and_load_into_pandas(toy):
    campaign = open_campaign(toy.path)
    for rows, words in (campaign.quarantined(), ["list"]), (campaign.veto(), ["veto"]):
        expected = printed(toy, "quarantine", *words)
        assert len(expected) == 2
        assert pd.DataFrame(rows).to_json() == pd.DataFrame(expected).to_json()
    assert campaign.status()["events"] == printed(toy, "status")["events"]
    assert [event.flow_row for event in campaign.quarantined(stage="infer", file="los")] == [5]
    assert campaign.quarantined(file=toy.source("lossy")) == campaign.quarantined()
    assert len({*campaign.files(), *campaign.quarantined(), *campaign.veto()}) == 6
    (event,) = campaign.quarantined(stage="convert")
    assert len(campaign.hits(event)) == event.size and campaign.find(event) == event


def test_the_files_add_up_to_the_status_and_each_call_looks_afresh(toy):
    campaign = open_campaign(toy.path)
    assert len(campaign.files()) == 2
    kit.add_inputs(toy.path, {"new": "TT", "healthy": "TTTTT"})
    toy.source("damaged").write_text("not HDF5")
    toy.run(stages=["convert"])
    files, status = pd.DataFrame(campaign.files()).set_index("name"), campaign.status()
    assert files.state.value_counts().to_dict() == {k: n for k, n in status["files"].items() if n}
    for count in ("written", "dropped", "quarantined"):
        assert files[count].sum() == status["events"][count]
    assert files.stages["new"] == {"convert": "current", "infer": "missing"}
    assert (files.state["new"], files.stage["new"]) == ("waiting", "infer")
    assert files.stale["healthy"] and "has changed" in files.why["healthy"]
    assert files.state["damaged"] == "failed" and "wrong type" in files.why["damaged"]


def test_a_folded_back_event_leaves_the_quarantine_and_keeps_its_id(toy):
    campaign = open_campaign(toy.path)
    (event,) = campaign.quarantined(stage="infer")
    toy.fix("P")
    toy.command("quarantine", "retry", event.id)
    assert campaign.quarantined(stage="infer") == []
    assert [row.id for row in campaign.folded_back()] == [event.id]
    found = campaign.find(event.id)
    assert isinstance(found, spineboard.FoldedBack) and {found} == set(campaign.folded_back())
    assert "would tell" not in toy.command("quarantine", "show", event.id)
    assert vars(found) == printed(toy, "quarantine", "show", event.id)


def test_a_state_folder_opens_alone_and_a_moved_campaign_too(toy, tmp_path):
    ids = [event.id for event in open_campaign(toy.path).quarantined()]
    moved = toys.ToyCampaign(shutil.move(toy.path, tmp_path / "moved"))
    for folder in moved.path, str(moved.state):
        campaign = open_campaign(folder)
        assert [event.id for event in campaign.quarantined()] == ids
        assert [file.written for file in campaign.files()] == [3, 4]
        (event,) = campaign.quarantined(stage="convert")
        hits = campaign.hits(event.id)
        assert hits.shape == (event.size, 4) and np.ptp(hits[:, 0]) > 0


@pytest.mark.parametrize("folder", ["results", "flow", "typo", ".."])
def test_a_folder_that_is_neither_is_refused(toy, folder):
    with pytest.raises(SpineboardError, match=r"neither a config\.yaml nor state"):
        open_campaign(toy.path / folder)


def test_hits_are_never_read_from_another_input(toy):
    campaign = open_campaign(toy.path)
    (row,), (entry,) = (campaign.quarantined(stage=stage) for stage in ("convert", "infer"))
    kit.add_inputs(toy.path, {"lossy": "TTTTTTTT"})
    with pytest.raises(SpineboardError, match="has changed"):
        campaign.hits(row.id)
    toy.larcv("lossy").unlink()
    with pytest.raises(SpineboardError, match="is gone"):
        campaign.hits(entry.id)


def test_an_unfinished_veto_list_says_so(toy, caplog):
    kit.add_inputs(toy.path, {"new": "TT"})
    assert len(open_campaign(toy.path).veto()) == 2
    assert "not final: 1 file to go" in caplog.text


def test_the_import_is_light_and_no_call_imports_snakemake(toy):
    script = """
import sys, spineboard
assert [name for name in sys.modules if name.startswith(("spineboard.", "pydantic", "numpy"))] == []
campaign = spineboard.open_campaign(sys.argv[1])
campaign.status(), campaign.files(), campaign.veto(), campaign.hits(campaign.quarantined()[0].id)
assert [name for name in sys.modules if name.startswith("snakemake")] == []
"""
    subprocess.run([sys.executable, "-c", script, toy.path], check=True)
