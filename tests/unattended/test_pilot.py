"""`--config sample=N`, and what `status` says afterwards. The tools are stand-ins."""

import random
from types import SimpleNamespace

import pytest

from kit import campaign as kit
from spineboard import status
from spineboard.campaign.inputs import InputFile
from spineboard.core.errors import SetupError
from spineboard.scheduler.sample import Sample
from spineboard.smk.settings import sample_size


def inputs(count, lead=""):
    return [InputFile(f"{lead}{n:04}", f"/in/{lead}{n:04}") for n in range(count)]


def sample_of(folder, files):
    return Sample(SimpleNamespace(folder=folder, files=lambda: files))


@pytest.mark.parametrize("seed", range(20))
def test_a_sample_stays_the_same_and_grows_by_adding_files(tmp_path, seed):
    chance = random.Random(seed)
    files = inputs(chance.randint(30, 200))
    lossy = set(chance.sample(files, chance.randint(0, 12)))
    small, large = sorted(chance.sample(range(1, 16), 2))
    at_once = sample_of(tmp_path, files).choose(large, set(files), lossy)
    assert len(set(at_once)) == large
    assert len(lossy.intersection(at_once)) == min(len(lossy), large // 2)

    sample = sample_of(tmp_path, files)
    first = sample.choose(small, set(files), lossy)
    sample.save()
    # They have run, which cured them.
    left, lossy = set(files) - set(first), lossy - set(first)
    assert sample_of(tmp_path, files).choose(large, left, lossy) == at_once
    arrived = inputs(9, lead="-")
    assert sample_of(tmp_path, arrived + files).choose(small, left | set(arrived), lossy) == first


def test_a_sample_is_spread_over_the_inputs(tmp_path):
    files = inputs(1000)
    numbers = [int(file.name) for file in sample_of(tmp_path, files).choose(20, set(files), ())]
    assert {number // 100 for number in numbers} == set(range(10))
    assert {number % 4 for number in numbers} == set(range(4))


@pytest.mark.parametrize("value", [0, -3, 2.5, "", "all", "10%", True, [1], None, 10**12])
def test_a_bad_size_is_refused(value):
    with pytest.raises(SetupError, match="number of files"):
        sample_size({"sample": value})


@pytest.mark.slow
def test_a_pilot_is_neither_the_campaign_nor_a_failure(make):
    campaign = make(dict.fromkeys("abcdef", 2), spine={"files_per_job": 10})
    source = campaign.folder / "in/e.h5"
    good = source.read_bytes()
    source.write_bytes(good[:3000])
    assert "A pilot of 2 files: e, b." in campaign.run("--config", "sample=2", status=1)

    # No advice runs more than the pilot.
    source.write_bytes(good)
    assert campaign.paste(campaign.status()["next"])[0] == 0
    assert campaign.finished() == {"b", "e"}
    now = campaign.status()
    assert (now["state"], now["next"], now["stopped_because"]) == ("pilot", "snakemake", None)
    assert "say nothing of a cluster" in campaign.command("status", status=75)
    assert [message["event"] for message in campaign.told()] == ["stopped", "pilot"]
    assert "of disk" in campaign.told()[-1]["text"]

    # If its settings prove wrong, it is the pilot that is to be made again.
    kit.edit(campaign.folder, spine={"args": ["-n", "1"]})
    assert campaign.status()["next"] == "snakemake --config sample=2 on_change=redo"
    kit.edit(campaign.folder, spine={"args": []})

    before = sum(path.stat().st_size for path in campaign.folder.glob("results/*.hdf5*"))
    campaign.run()
    after = sum(path.stat().st_size for path in campaign.folder.glob("results/*.hdf5*"))
    assert after - before < now["forecast"]["disk_bytes"] < 2 * (after - before)
    assert campaign.status()["forecast"] is None
    assert campaign.told()[-1]["event"] == "finished"

    kit.edit(campaign.folder, spine={"args": ["-n", "1"]})
    assert "keep `sample=1`" in campaign.run("--config", "sample=1", status=2)
    said = campaign.run("--config", "sample=1", "only=[c, d]", "on_change=redo")
    assert "Pilot done: 1 file. The campaign has 5 of 6 left." in said and "stale:" not in said
    now = campaign.status()
    assert (now["next"], status.exit_status(now)) == ("snakemake --config on_change=redo", 75)
    assert now["forecast"]["stages"]["infer"]["files"] == 5
    assert now["forecast"]["replaced_bytes"] > 0


def test_jobs_of_other_settings_make_no_forecast(toy):
    campaign = toy({"a": "TT", "b": "TPT"})
    campaign.run()
    campaign.set("spine", 2)
    rest = campaign.account().status["forecast"]
    assert rest["stages"] == {"infer": {"files": 2, "node_hours": None, "disk_bytes": None}}
