"""`retry --dry-run` gives a real retry's answer, and changes nothing. The tools are stand-ins."""

import itertools
import json
import re
import shutil
from pathlib import Path

import pytest

from kit import campaign as kit
from kit import toy as toys
from kit.commands import BOTH, CAF, Chain, write_hits
from kit.reuse import init_from, untouched
from kit.state import snapshot
from quarantine.scenes import finished_toy
from spineboard.node.stop_request import StopRequest
from spineboard.scheduler.controller import Controller
from spineboard.scheduler.sample import lost_in_old_campaign
from spineboard_demo.flow_file import write_flow

# In `a` the converter loses row 1, and the network row 3.
PATTERNS = {"a": "TXTPTT", "night/b": "TTPT", "c": "TTT"}


@pytest.fixture
def toy(tmp_path_factory, monkeypatch):
    return finished_toy(tmp_path_factory, monkeypatch, PATTERNS)


def retry(folder, *words, status=0):
    code, out, err = toys.command(folder, "quarantine", "retry", "--format=json", *words)
    assert code == status, out + err
    return {(e["file"], e["stage"]): e["outcome"] for e in json.loads(out)["events"]}, err


def dry_run(folder, *words, status=0):
    before = snapshot(folder)
    answer = retry(folder, "--dry-run", *words or ["--all"], status=status)
    assert snapshot(folder) == before
    return answer


def as_foretold(outcomes):
    return {key: text.replace("folded back", "cured") for key, text in outcomes.items()}


@pytest.mark.parametrize(("fixed", "purged"), [("X", False), ("P", True)])
def test_it_gives_the_answer_of_a_real_retry(toy, fixed, purged):
    toy.fix(fixed)
    if purged:
        shutil.rmtree(toy.path / "results/tmp")
    outcomes, _ = dry_run(toy.path)
    assert outcomes["a", "convert"] == ("cured" if fixed == "X" else "still fails")
    assert outcomes["night/b", "infer"] == ("cured" if fixed == "P" else "still fails")
    assert outcomes == as_foretold(retry(toy.path, "--all")[0])


def test_what_could_not_be_tried_has_no_answer(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    toy.fix("XP")
    (toy.path / "broken").touch()
    outcomes, said = dry_run(toy.path, status=2)
    assert set(outcomes.values()) == {"no answer"}
    said = said[said.index("spineboard: ") :]
    assert ".dry-run" not in said
    assert "command not found" in Path(re.search(r"/[^ ]*attempt-\d+\.log", said)[0]).read_text()

    (toy.path / "broken").unlink()
    toy.larcv("night/b").write_bytes(b"other")
    outcomes, said = dry_run(toy.path, status=3)
    assert (outcomes["a", "infer"], outcomes["night/b", "infer"]) == ("cured", "no answer")
    assert f" {toy.larcv('night/b')} " in said


def test_settings_that_store_other_fields_cure_but_cannot_be_folded_back(toy, monkeypatch):
    toy.fix("XP")
    write = toys._write_part
    monkeypatch.setattr(toys, "_write_part", lambda path, **to: write(path, **to, new=to["value"]))
    assert set(dry_run(toy.path)[0].values()) == {"cured, if its file is made again"}
    assert "cannot be folded back" in retry(toy.path, "--all", "--file=b", status=3)[1]


def test_an_interrupted_one_does_not_say_that_work_is_kept(toy, monkeypatch):
    stop = StopRequest()
    monkeypatch.setattr("spineboard.cli.quarantine.stop_on_signals", lambda: stop)
    monkeypatch.setattr(toys.ToyNetwork, "meddle", staticmethod(lambda _: stop.ask("of SIGINT")))
    outcomes, said = dry_run(toy.path, "--all", "--stage=infer", status=75)
    assert set(outcomes.values()) == {"no answer"}
    assert "keeps nothing" in said and "is kept" not in said


def test_a_kill_leaves_only_its_own_folder_which_the_next_one_deletes(toy, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    # A small copy would not even lie in the campaign.
    monkeypatch.setattr("spineboard.quarantine.dry_run._MOST_TEMPORARY_BYTES", 0)
    toy.fix("X")
    before, account = snapshot(toy.path), toy.account()
    words = "quarantine", "retry", "--all", "--dry-run", "--file=a"
    for nth in itertools.count(1, 23):
        if not toy.killed_at(nth, lambda: toy.command(*words)):
            break
        now = snapshot(toy.path)
        assert {path: now[path] for path in now if "/.dry-run-" not in path} == before != now
        if nth == 24:
            assert toy.account() == account
            assert "a" in toy.command("quarantine", "list", "--state", toy.state)
    assert nth > 24 and not list(tmp_path.glob("spineboard-retry-*"))
    assert snapshot(toy.path) == before


@pytest.fixture
def v2(toy):
    shutil.rmtree(toy.path.with_name("v2"), ignore_errors=True)
    new = toys.ToyCampaign(init_from(toy.path)[0])
    new.set("spine", 2)
    with untouched(toy.path):
        yield new


def test_new_settings_are_tried_on_just_the_events_that_the_old_campaign_lost(v2, monkeypatch):
    tried = [("a", "convert"), ("a", "infer"), ("night/b", "infer")]
    assert dry_run(v2.path)[0] == dict.fromkeys(tried, "still fails")
    v2.fix("XP")
    batches = []
    monkeypatch.setattr(toys.ToyNetwork, "meddle", staticmethod(batches.append))
    # A new release's events may not fit into the old file.
    monkeypatch.setattr(toys.ToyNetwork, "merge", None)
    assert dry_run(v2.path)[0] == dict.fromkeys(tried, "cured")
    assert 0 < len(batches) <= 4
    assert retry(v2.path, "--all", "--stage=infer")[0] == {}

    campaign = kit.load(v2.path)
    work = Controller(campaign, None, "stop").find_work()
    assert {file.name for file in lost_in_old_campaign(campaign, work)} == {"a", "night/b"}


def test_a_file_is_converted_anew_if_the_converter_is_not_reused(v2):
    kit.edit(v2.path, reuse={"stages": []})
    v2.fix("X")
    outcomes, _ = dry_run(v2.path, "--all", "--file=a")
    assert outcomes == {("a", "convert"): "cured", ("a", "infer"): "still fails"}
    v2.fix("P")
    assert dry_run(v2.path, "--all", "--file=b")[0] == {("night/b", "infer"): "cured"}

    # An event that never reaches the network does not crash it, and is not cured either.
    source = v2.path / "other/night/b.FLOW.hdf5"
    kit.edit(v2.path, inputs=[str(source)], input_root="other")
    for pattern, outcome in ("TTXT", "lost by flow2supera"), ("TTDT", "dropped on purpose"):
        write_flow(source, pattern)
        assert dry_run(v2.path)[0] == {("night/b", "infer"): outcome}


def test_files_run_one_by_one_take_other_settings(quick):
    before = snapshot(quick.folder)
    said = quick.quarantine("retry", "--all", "--dry-run", "--config", "fixed.yaml").stdout
    assert "1 of 1 event would be cured" in said
    assert snapshot(quick.folder) == before


def test_an_added_stage_is_tried_and_a_whole_file_one_is_not_run(tmp_path, monkeypatch):
    toys.install(monkeypatch)
    chain = Chain.of(tmp_path, {"a": "TTTT"}, BOTH)
    write_hits(tmp_path, "a", ["e0", "bad", "e2", "e3"])
    chain.run()
    chain.calls()
    (tmp_path / "mended").touch()
    before = snapshot(tmp_path)
    assert retry(tmp_path, "--all", "--dry-run")[0] == {("a", "pandora"): "cured"}
    assert {call.split()[0] for call in chain.calls()} == {"reco"}
    assert snapshot(tmp_path) == before


def test_a_real_retry_runs_an_added_stage_that_had_failed(tmp_path, monkeypatch):
    toys.install(monkeypatch)
    flat = {"inputs": {"caf": "caf"}, "command": "cp {caf} {output}", "output": "{name}.flat"}
    chain = Chain.of(tmp_path, {"a": "TTPT"}, {"caf": CAF, "flat": flat})
    chain.before_caf("exit 1")
    chain.run()
    chain.fix("P")
    outcomes, _ = retry(tmp_path, "--all", status=3)
    assert outcomes == {("a", "infer"): "folded back, but caf is unfinished"}

    chain.before_caf("")
    assert retry(tmp_path, "--all")[0] == {("a", "infer"): "folded back"}
    assert chain.account().code == 0
