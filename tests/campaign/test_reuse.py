"""A campaign takes another's products if they are what it would make, and never changes them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kit import campaign as kit
from kit.commands import BOTH, Chain, write_hits
from kit.reuse import init_from, untouched
from kit.toy import ToyNetwork, install
from spineboard import open_campaign
from spineboard.campaign import backlog
from spineboard.core.errors import SetupError
from spineboard.core.fingerprint import Reader
from spineboard_demo.flow_file import write_flow

LOSSY = "night/lossy"
# Its rows 1 and 3 crash the converter.
TWO = "two"


def extended(value):
    return pytest.param(value, marks=pytest.mark.extended)


class Reusing(Chain):
    """A toy campaign whose inputs lie in the first one's folder."""

    def source(self, name):
        return self.path.parent / f"v1/flow/{name}.FLOW.hdf5"

    def own(self):
        return sorted(path.name.split(".")[0] for path in self.path.rglob("*.LARCV.root"))

    def work(self):
        left = backlog.find(kit.load(self.path))
        return {stage: [file.name for file in files] for stage, files in left.work.items() if files}


def second(old, name="v2", stages=None):
    new = Reusing(init_from(old.path, name)[0])
    if stages:
        kit.edit(new.path, reuse={"stages": stages})
    return new


@pytest.fixture(scope="module")
def first(finished_toy, tmp_path_factory):
    toy = Chain(shutil.copytree(finished_toy, tmp_path_factory.mktemp("reuse") / "v1"))
    write_flow(toy.source(TWO), "TXTXT", seed=9)
    with pytest.MonkeyPatch.context() as monkeypatch:
        install(monkeypatch)
        toy.run()
    return toy.path


@pytest.fixture
def v1(first, tmp_path, toy_tools):
    toy = Chain(shutil.copytree(first, tmp_path / "v1"))
    quickly(toy)
    return toy


def quickly(toy, **choices):
    """Do a run whose account the test has no need of."""
    kit.run_here(toy.path, agree=False, **choices)


@pytest.fixture
def v2(v1):
    new = second(v1)
    new.set("weights", 2)
    return new


@pytest.fixture
def large_files(monkeypatch):
    """Have planning treat every file as too large to read."""
    monkeypatch.setattr(Reader, "_TINY", 0)


def retry(toy, name, row):
    """Retry one row with the converter fixed, and take the fix away again."""
    [event] = [e for e in open_campaign(toy.path).quarantined(file=name) if e.flow_row == row]
    toy.fix("X")
    said = toy.command("quarantine", "retry", event.id)
    toy.fix("")
    assert "folded back" in said, said


def deliver(toy, folder):
    return shutil.copytree(toy.path / "results", folder, ignore=shutil.ignore_patterns("tmp"))


def test_the_new_campaign_runs_only_spine_and_inherits_the_losses(v1, v2, large_files):
    old = v1.account()
    with untouched(v1.path):
        assert list(v2.work()) == ["infer"]
        before = v2.account()
        assert [row["stage"] for row in before.quarantined] == ["convert"] * 3
        assert before.status["stages"]["convert"]["reused"] == 3
        new = v2.run()
        assert (new.code, new.vetoed, new.status["events"]) == (0, old.vetoed, old.status["events"])
        assert v2.own() == [] and v2.factors(LOSSY) == {2} and new.status["cost"]["complete"]
        sidecar = json.loads(Path(f"{v2.output(LOSSY)}.json").read_text())["metadata"]
        assert sidecar["spineboard.events_quarantined"] == 2
        assert "(3 reused)" in v2.command("status")
        assert f"reused from {v1.path}" in v2.command("status", LOSSY)
        assert "Segmentation fault" in v2.command("log", LOSSY, "--stage", "convert")
        event, *_ = open_campaign(v2.path).quarantined(file=v2.source(TWO))
        assert Path(event.log).is_file() and event.output == str(v1.larcv(TWO))
        assert len(open_campaign(v2.path).hits(event))
        assert "quarantine retry" in v2.command("quarantine", "show", event.id)
        v2.command("clean", "--intermediates")
        assert v2.account().code == 0


def test_the_old_campaign_may_be_mounted_read_only(v1, v2):
    script = """
import sys, pytest
from kit import toy as toys
toys.install(pytest.MonkeyPatch())
toy = toys.ToyCampaign(sys.argv[1])
with pytest.raises(OSError, match="Read-only"):
    (toy.path.parent / "v1/new").touch()
assert toy.run().code == 0
toy.fix("X")
toy.command("quarantine", "retry", "--all", "--stage", "convert")
toy.command("clean", "--intermediates")
"""
    mount = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, v1.path]
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no private mount")
    paths = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [*inside, sys.executable, "-c", script, v2.path]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True)
    assert v2.account().vetoed == [(LOSSY, "infer", 5)]


def test_what_the_old_campaign_lacks_is_made_here(v1, v2):
    v1.command("clean", "--intermediates")
    write_flow(v1.source("later"), "TT", seed=5)
    with untouched(v1.path):
        assert "2 reused from" in v2.command("check", status=None)
        assert v2.run().code == 0 and v2.own() == ["healthy", "later"]
    # Its own stay its own, whatever the old campaign goes on to make.
    quickly(v1)
    assert v2.account().code == 0 and not v2.work()


@pytest.mark.extended
def test_a_product_that_arrives_after_the_plan_is_not_made_twice(v1, v2):
    write_flow(v1.source("later"), "TT", seed=5)
    run = kit.begin(v2.path)
    job = kit.job(run, "convert", ["later"])
    quickly(v1)
    job.work(1)
    assert v2.larcv("later").read_bytes() == v1.larcv("later").read_bytes()
    assert v2.run().code == 0


@pytest.mark.parametrize("choice", ["keep", "redo"])
def test_other_settings_stop_the_run_until_the_user_chooses(v1, v2, choice):
    v2.set("gain", 3)
    with untouched(v1.path):
        assert len(v2.account().stale) == 3
        with pytest.raises(SetupError, match=r"gain.yaml has been edited \(it is reused from"):
            v2.run()
        assert v2.run(on_change=choice).code == 0
        assert v2.run().status["of_which"]["kept"] == (3 if choice == "keep" else 0)
    assert v2.factors(TWO) == ({2} if choice == "keep" else {6})
    assert len(v2.own()) == (0 if choice == "keep" else 3)
    if choice == "redo":
        # What it has made once stays its own to make.
        v2.command("clean", "--intermediates")
        v2.output("healthy").unlink()
        assert v2.work() == {"convert": ["healthy"], "infer": ["healthy"]}


@pytest.mark.extended
def test_a_changed_input_or_an_altered_product_holds_only_its_own_file(v1, v2):
    write_flow(v1.source("healthy"), "TTDT", seed=77)
    data = bytearray(v1.larcv(TWO).read_bytes())
    data[600] ^= 1
    v1.larcv(TWO).write_bytes(data)
    with untouched(v1.path):
        assert v2.run().stale.keys() == {"healthy", TWO} and v2.output(LOSSY).exists()
        assert v2.run(on_change="redo").code == 0 and v2.own() == ["healthy", TWO]


def test_a_tool_of_another_version_is_seen_though_it_never_runs_here(v1):
    new = second(v1, stages=["infer"])
    new.set("version", 2)
    with pytest.raises(SetupError, match="spine 1 became 2"):
        new.run()
    assert new.run(on_change="keep").status["of_which"]["kept"] == 3
    assert new.run().code == 0 and not new.output(TWO).exists()


def test_that_tool_is_asked_again_by_a_later_run_that_has_work(v1):
    new = second(v1, stages=["infer"])
    quickly(new)
    new.set("version", 2)
    write_flow(v1.source("later"), "TT", seed=5)
    with pytest.raises(SetupError, match="spine 1 became 2"):
        quickly(new, stages=["convert"])


@pytest.mark.parametrize(
    "fate", ["cleaned", "redone", *map(extended, ["purged", "moved", "half redone"])]
)
def test_a_finished_campaign_outlives_what_happens_to_the_old_one(v1, v2, fate, monkeypatch):
    done = v2.run()
    if fate == "cleaned":
        v1.command("clean", "--intermediates")
    elif fate == "purged":
        shutil.rmtree(v1.state)
    elif fate == "moved":
        (v1.path.parent / "shelf").mkdir()
        v1.path.rename(v1.path.parent / "shelf/v1")
        assert "../v1" not in v2.command("status", status=2)
        kit.edit(v2.path, reuse={"campaign": "../shelf/v1"}, inputs="../shelf/v1/flow/**/*.hdf5")
    else:
        v1.set("gain", 5)
        quickly(v1, on_change="redo", stages=["convert"] if fate == "half redone" else None)
    monkeypatch.setattr(Reader, "_TINY", 0)
    after = v2.account()
    assert (after.code, after.vetoed) == (0, done.vetoed) and not v2.work()
    assert after.status["events"] == done.status["events"]


def test_products_that_were_redone_with_other_settings_are_not_taken(v1, v2):
    v1.set("gain", 5)
    quickly(v1, on_change="redo", stages=["convert"])
    with pytest.raises(SetupError, match=r"gain\.yaml"):
        v2.run()


@pytest.mark.parametrize("source", [extended("purged"), "delivery"])
def test_products_alone_are_enough(v1, v2, source, tmp_path, large_files):
    folder, old = v1.path, v1.account()
    if source == "delivery":
        folder = deliver(v1, tmp_path / "delivery")
        kit.edit(v2.path, reuse={"campaign": str(folder)})
    shutil.rmtree(v1.state)
    with untouched(folder):
        new = v2.run()
        assert (new.code, new.vetoed, v2.own()) == (0, old.vetoed, [])
        retry(v2, TWO, 1)
        assert v2.account().code == 0 and list(v2.held(TWO)) == [0, 1, 2, 4]
    assert [list(lost) for lost in lost_at_infer(v2).values()] == [[5]]


def lost_at_infer(toy):
    campaign, lost = kit.load(toy.path), {}
    for file in campaign.files():
        summary = campaign.reuse.steps_made_again(file)["infer"].summary
        if summary["quarantined"]:
            lost[file.name] = [event["flow_row"] for event in summary["quarantined"]]
    return lost


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"campaign": "../v7"}, "v7 is not a folder"),
        ({"campaign": "../v1/flow"}, "has nothing of any input"),
        ({"campaign": "."}, "is this campaign"),
        ({"stages": ["flow2supera"]}, "Did you mean 'convert'"),
    ],
)
def test_a_wrong_block_is_refused(v2, block, words):
    kit.edit(v2.path, reuse=block)
    with pytest.raises(SetupError, match=words):
        v2.run()
    assert words in v2.command("status", status=2)
    assert not v2.own()


def test_paths_that_the_old_campaign_writes_to_are_refused(v1, v2):
    kit.edit(v2.path, output_dir="../v1/results")
    with untouched(v1.path):
        assert "same paths as in" in v2.command("clean", "--intermediates", status=2)


def spine_batches(monkeypatch):
    batches = []
    monkeypatch.setattr(ToyNetwork, "meddle", staticmethod(batches.append))
    return batches


def test_a_lost_row_is_retried_in_the_new_campaign_alone(v1, v2, large_files, monkeypatch):
    quickly(v2)
    batches = spine_batches(monkeypatch)
    with untouched(v1.path):
        retry(v2, TWO, 3)
        assert v2.own() == [TWO] and list(v2.held(TWO)) == [0, 2, 3, 4]
        assert v2.account().code == 0 and v2.factors(TWO) == {2}
    # The published events were kept at both stages.
    [summary] = [json.loads(p.read_text()) for p in v2.state.glob(f"infer/{TWO}/summary.json")]
    assert summary["publications"][-1]["extends"] and batches
    assert [event.flow_row for event in open_campaign(v2.path).folded_back()] == [3]
    assert (TWO, "convert", 3) in v1.account().vetoed


@pytest.mark.extended
def test_a_dry_run_of_that_retry_changes_neither_campaign(v1, v2):
    quickly(v2)
    v2.fix("X")
    with untouched(v1.path):
        said = v2.command("quarantine", "retry", "--all", "--file", TWO, "--dry-run")
    assert "still fails" not in said and "unfinished" not in said and TWO in said, said
    assert v2.own() == [] and list(v2.held(TWO)) == [0, 2, 4]


ORDERS = {
    "here, then there": ["v2:1", "v1:3"],
    "here, then all there": ["v2:1", "v1:3", "v1:1"],
    "there, then here": ["v1:1", "v2:3"],
    "there": ["v1:1"],
    "here, then the same there": ["v2:1", "v1:1"],
    "here in vain, then there": ["v2:fails", "v1:3"],
    "there after a purge": ["purge", "v1:1"],
}


@pytest.mark.parametrize("run_between", [False, extended(True)])
@pytest.mark.parametrize("order", [*list(ORDERS)[:2], *map(extended, list(ORDERS)[2:])])
def test_an_event_that_either_campaign_recovers_is_written_once(v1, v2, order, run_between):
    quickly(v2)
    rows = {0, 2, 4}
    for step in ORDERS[order]:
        who, _, row = step.partition(":")
        if who == "purge":
            shutil.rmtree(v1.state)
        elif row == "fails":
            assert "still fails" in v2.command("quarantine", "retry", "--all", "--file", TWO)
        else:
            with untouched(v1.path if who == "v2" else v2.path):
                retry(v2 if who == "v2" else v1, TWO, int(row))
            if who == "v1" and int(row) not in rows:
                assert v2.account().unfinished == {TWO}
            rows.add(int(row))
        if run_between:
            v2.run()
    with untouched(v1.path):
        account = v2.run()
    assert account.code == 0 and list(v2.held(TWO)) == sorted(rows) and v2.factors(TWO) == {2}
    assert [row for name, _, row in account.vetoed if name == TWO] == sorted({1, 3} - rows)
    assert v1.account().code == 0 and not v2.work()


@pytest.mark.extended
def test_a_retry_that_is_killed_at_any_write_is_finished_by_the_next(v1, v2, tmp_path):
    quickly(v2)
    v2.fix("X")
    saved, words = tmp_path / "saved", ("quarantine", "retry", "--all", "--file", TWO)
    shutil.copytree(v2.path, saved)
    with untouched(v1.path):
        # These are the writes by which it takes its own copy.
        for nth in range(1, 24):
            assert v2.killed_at(nth, lambda: v2.command(*words))
            v2.command(*words)
            assert list(v2.held(TWO)) == [0, 1, 2, 3, 4] and v2.command("verify")
            shutil.rmtree(v2.path)
            shutil.copytree(saved, v2.path)


def test_a_third_campaign_takes_each_file_from_where_the_second_has_it(v1, v2):
    quickly(v2)
    retry(v2, TWO, 1)
    v3 = second(v2, "v3")
    with untouched(v1.path), untouched(v2.path):
        assert v3.run().vetoed == v2.account().vetoed and v3.own() == []


def test_spine_and_added_stages_are_reused_too(tmp_path, toy_tools, large_files):
    old = Chain.of(tmp_path / "v1", {"a": "TXT", "b": "TTPT", "c": "TT"}, BOTH)
    write_hits(old.path, "c", ["e0", "bad", "e2"])
    before = old.run()
    old.command("clean", "--intermediates")
    old.calls()
    new = second(old)
    assert kit.load(new.path).config.reuse.stages == ["convert", "pandora"]
    kit.edit(new.path, reuse={"stages": ["infer", "pandora"]})
    with untouched(old.path):
        assert new.run().vetoed == before.vetoed
        assert {call.split()[0] for call in new.calls()} == {"caf"} and not new.output("a").exists()
        new.fix("XP")
        (new.path / "mended").touch()
        new.command("quarantine", "retry", "--all")
        assert new.run(on_change="keep").vetoed == []
    assert list(new.held("a")) == [0, 1, 2] and list(new.held("b")) == [0, 1, 2, 3]
    assert new.result("c.PANDORA.txt").read_text() == "E0\nBAD\nE2\n"


def test_a_product_with_no_record_is_adopted_or_else_made_here(v1, v2, tmp_path):
    kit.disown(v1.path)
    with untouched(v1.path):
        account = v2.run()
        assert account.unfinished == {LOSSY, TWO} and v2.own() == []
        assert "on_change=redo" in v2.command("status", status=3)
        assert v2.run(on_change="redo").code == 0 and v2.own() == ["lossy", TWO]


@pytest.mark.extended
def test_with_no_record_and_no_config_it_takes_the_users_word(v1, v2, tmp_path):
    kit.disown(v1.path)
    kit.edit(v2.path, reuse={"campaign": "../v1/results"}, exclude=[LOSSY, TWO])
    with untouched(v1.path):
        assert v2.run().status["of_which"]["unchecked"] == 1
        v2.command("accept", "--all")
        assert v2.run().status["of_which"]["accepted"] == 1 and v2.own() == []
