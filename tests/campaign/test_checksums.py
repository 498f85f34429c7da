"""Only all of a file's bytes show it to be the same, and only a job reads them."""

import os
import shutil
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
import yaml

from kit import campaign as kit
from kit.agreement import command
from kit.commands import Chain, write_hits
from kit.toy import ToyCampaign
from spineboard import open_campaign
from spineboard.campaign import backlog
from spineboard.commands import init
from spineboard.core import fingerprint
from spineboard.core.errors import SetupError
from spineboard_demo.flow_file import HITS


@pytest.fixture
def large(tmp_path, toy_tools):
    """A finished campaign whose input has its hits between two of the sampled blocks."""
    toy = ToyCampaign.make(tmp_path / "campaign", {"a": "TTT"})
    with h5py.File(toy.source("a"), "r+") as file:
        file.move(HITS, "unused")
        file["before"] = np.zeros(19_200_000, "u1")
        file[HITS] = file["unused"][:]
        file["after"] = np.zeros(20_800_000, "u1")
    assert toy.run().code == 0
    return toy


def recalibrate(toy):
    before = fingerprint.sample(toy.source("a"))
    with h5py.File(toy.source("a"), "r+") as file:
        file[HITS]["E"] = file[HITS]["E"] * 100
    assert fingerprint.sample(toy.source("a")) == before


def bytes_read():
    with open("/proc/self/io") as stream:
        return int(stream.readline().split()[1])


def test_an_edit_between_the_samples_is_found_by_a_run_and_not_read_by_status(large):
    held = large.held("a")
    recalibrate(large)
    start = bytes_read()
    status, plan = open_campaign(large.path).status(), backlog.find(kit.load(large.path))
    assert bytes_read() - start < 1 << 20
    assert (status["state"], status["stale"], status["of_which"]["unchecked"]) == ("stopped", [], 1)
    assert len(plan.to_describe) == 1
    assert command(large.path, "verify")[0] == 3

    kit.run_here(large.path, agree=False)
    assert list(large.account().stale) == ["a"]
    assert large.run(on_change="redo").code == 0
    assert all(large.held("a")[row] >= 100 * value for row, value in held.items())


@pytest.mark.parametrize("edited", [True, False])
def test_a_redo_straight_after_a_write_remakes_only_what_has_changed(large, edited):
    before = large.output("a").read_bytes()
    recalibrate(large) if edited else large.source("a").touch()
    assert large.run(on_change="redo").code == 0
    assert (large.output("a").read_bytes() != before) == edited


def test_an_edit_that_keeps_the_date_is_found_after_a_purge(large):
    times = os.stat(large.source("a"))
    recalibrate(large)
    os.utime(large.source("a"), ns=(times.st_atime_ns, times.st_mtime_ns))
    shutil.rmtree(large.state)
    kit.run_here(large.path, agree=False)
    assert list(large.account().stale) == ["a"]


@pytest.mark.parametrize("which", ["larcv", "output"])
def test_an_altered_product_shows_with_no_state_and_no_sidecar(toy, which):
    path = getattr(toy, which)("healthy")
    if which == "output":
        with h5py.File(path, "r+") as file:
            file["value"][0] += 1
    else:
        data = bytearray(path.read_bytes())
        data[90] ^= 1
        path.write_bytes(data)
    altered = path.read_bytes()
    shutil.rmtree(toy.state)
    for sidecar in toy.path.glob("results/*.json"):
        sidecar.unlink()
    assert "healthy" in toy.account().stale
    kit.add_inputs(toy.path, {"late": "T"})
    assert "healthy" in toy.run().stale
    assert toy.run(on_change="redo").code == 0
    assert path.with_name(f"{path.name}.replaced-1").read_bytes() == altered


def test_a_sample_of_an_older_release_does_not_outweigh_a_whole_checksum(tmp_path, toy_tools):
    stage = {"inputs": {"hits": "hits/{name}.txt"}, "output": "{name}.s.txt"}
    stage["command"] = "head -c 24000000 /dev/zero >{output}"
    chain = Chain.of(tmp_path / "campaign", {"a": "T"}, {"s": stage})
    # As that release recorded it, in the journal and beside the product.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fingerprint.hashlib, "file_digest", lambda *_: Mock(hexdigest=str))
        kit.run_here(chain.path, agree=False)
    fingerprint._remembered.clear()
    with chain.result("a.s.txt").open("r+b") as stream:
        stream.seek(300_000)
        stream.write(b"Z")
    kit.run_here(chain.path, on_change="redo", agree=False)
    assert b"Z" not in chain.result("a.s.txt").read_bytes()


OPTIONAL = {
    "inputs": {"hits": "hits/{name}.txt", "extra": {"path": "extra/{name}.*", "optional": True}},
    "command": "cat {hits} {extra} | tee {flat} >{output}",
    "output": "{name}.s.txt",
    "outputs": {"flat": "{name}.flat.txt"},
}


@pytest.mark.parametrize("reason", ["an output is gone", "redo"])
def test_a_product_is_not_made_again_without_an_input_that_it_had(tmp_path, toy_tools, reason):
    chain = Chain.of(tmp_path / "campaign", {"a": "T"}, {"s": OPTIONAL})
    (extra := chain.path / "extra/a.txt").parent.mkdir()
    extra.write_text("tms\n")
    chain.run()
    extra.unlink()
    assert chain.account().code == 0
    if reason == "redo":
        write_hits(chain.path, "a", ["other"])
    else:
        chain.result("a.flat.txt").unlink()
    assert chain.run(on_change="redo").code == 3
    assert chain.result("a.s.txt").read_text() == "e0\ntms\n"
    for output in ("a.s.txt", "a.flat.txt"):
        chain.result(output).unlink(missing_ok=True)
    assert chain.run().code == 0


def test_a_link_to_nowhere_is_a_missing_input_even_in_an_optional_list(tmp_path, toy_tools):
    chain = Chain.of(tmp_path / "campaign", {"a": "T"}, {"s": OPTIONAL})
    (chain.path / "extra").mkdir()
    (chain.path / "extra/a.1").symlink_to(tmp_path / "unmounted")
    [cause] = chain.run().status["causes"]
    assert cause["headline"].endswith("extra/a.1 does not exist.")


def test_a_partly_done_file_does_not_mix_two_values_of_a_variable(toy, monkeypatch):
    kit.add_inputs(toy.path, {"late": "TTTTPPPPPPPP"})
    kit.edit(toy.path, exclude=["healthy", "night"])
    shutil.rmtree(toy.path / "results")
    assert toy.run().code == 3
    kit.edit(toy.path, spine={"env": {"GAIN": "2"}})
    with pytest.raises(SetupError, match=r"since the work on late, spine\.env\.GAIN has changed"):
        toy.run()


def test_an_input_that_is_still_being_copied_waits_for_a_later_run(toy):
    kit.add_inputs(toy.path, {"late": "TT"})
    with toy.source("late").open("r+b"):
        assert toy.run().unfinished == {"late"}
    assert "is still being written" in toy.said and not toy.larcv("late").exists()
    assert toy.run().code == 0


def test_a_tools_config_past_the_limits_is_refused(toy):
    (toy.path / "spine.yaml").write_text("a: " + "[" * 200 + "]" * 200)
    assert "deeper than the limit" in toy.command("status", status=2)


@pytest.mark.slow
def test_a_product_that_is_asked_for_by_path_waits_for_its_input_to_be_read(large):
    config = (large.path / "config.yaml").rename(large.path / "old.yaml")
    init.make(large.path, yaml.safe_load(config.read_text()))
    target = "results/a.MLRECO_SPINE.hdf5"
    large.source("a").touch()
    kit.snakemake(large.path, "-c1", target, agree=False)
    recalibrate(large)
    assert "was not finished" in kit.snakemake(large.path, "-c1", target, status=1, agree=False)
