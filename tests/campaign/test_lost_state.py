"""The account survives a purge, damage to any state file, a move and archived inputs."""

import shutil

import h5py
import pytest

from kit import campaign as kit
from kit.toy import ToyCampaign, install
from spineboard.campaign import backlog
from spineboard_demo.flow_file import write_flow

LOSSY = "night/lossy"
DAMAGES = {
    "delete": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
}


def key_facts(account):
    keys = ("id", "stage", "entry", "flow_row", "trigger_id", "signature", "settings_tried")
    rows = [[row[key] for key in keys] for row in account.quarantined]
    return account.code, account.status["files"], account.status["events"], account.veto, rows


@pytest.fixture(scope="session")
def before(finished_toy):
    """The key facts of the campaign as it was finished."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        install(monkeypatch)
        return key_facts(ToyCampaign(finished_toy).account())


def assert_a_retry_makes_it_whole(toy):
    toy.fix("XP")
    assert toy.command("quarantine", "retry", "--all").count("folded back") == 2
    account = toy.account()
    assert (account.code, account.veto, list(toy.held(LOSSY))) == (0, [], [0, 2, 3, 4, 5, 6])


@pytest.mark.slow
@pytest.mark.parametrize("run_first", [False, True])
def test_the_outputs_alone_give_the_account_and_allow_a_retry(toy, before, run_first):
    shutil.rmtree(toy.path / "results/tmp")
    assert key_facts(toy.account()) == before
    if run_first:
        assert key_facts(toy.run()) == before
        assert "adopted" not in toy.said
        assert "Checked in part" not in toy.command("verify")
    assert_a_retry_makes_it_whole(toy)


@pytest.mark.parametrize("grows", [False, True])
def test_an_output_altered_after_a_purge_is_stale(toy, grows):
    shutil.rmtree(toy.path / "results/tmp")
    with h5py.File(toy.output("healthy"), "r+") as file:
        file["value"][0] += 1000
        if grows:
            file.attrs["note"] = "x" * 10_000
    assert "has changed since it was published" in toy.account().stale["healthy"]
    kit.add_inputs(toy.path, {"late": "T"})
    assert "has changed since it was published" in toy.run().stale["healthy"]


def test_the_last_output_answers_for_a_deleted_intermediate(toy, before):
    shutil.rmtree(toy.path / "results/tmp")
    toy.larcv(LOSSY).unlink()
    assert key_facts(toy.account()) == key_facts(toy.run()) == before
    toy.set("gain", 100)
    assert LOSSY in toy.account().stale


def test_a_purge_between_the_stages_loses_no_account_of_the_conversion(toy, before):
    shutil.rmtree(toy.path / "results/tmp")
    toy.output(LOSSY).unlink()
    converted = toy.larcv(LOSSY).read_bytes()
    assert key_facts(toy.run()) == before
    assert toy.larcv(LOSSY).read_bytes() == converted


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_each_state_file_in_turn(toy, tmp_path, damage):
    before = key_facts(toy.run())
    files = [path.relative_to(toy.path) for path in toy.state.rglob("*") if path.is_file()]
    # One log of each folder stands for the others.
    files = [path for path in files if path.suffix != ".log" or path.name == "attempt-1.log"]
    assert {"summary.json", "journal.jsonl", "provenance-infer.json"} <= {p.name for p in files}
    for number, path in enumerate(files):
        copy = ToyCampaign(shutil.copytree(toy.path, tmp_path / str(number)))
        DAMAGES[damage](copy.path / path)
        assert key_facts(copy.account()) == before, path
        if "lossy" in path.parts and path.suffix != ".log":
            assert_a_retry_makes_it_whole(copy)
        else:
            kit.run_here(copy.path, agree=False)
            assert backlog.find(kit.load(copy.path)).to_describe == [], path
        assert copy.output("healthy").read_bytes() == toy.output("healthy").read_bytes()


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_state_folder_with_no_config_heals_too(toy, damage):
    (toy.path / "config.yaml").unlink()
    listed = toy.command("quarantine", "veto", "--state", toy.state)
    for stage in "convert", "infer":
        DAMAGES[damage](toy.state / stage / LOSSY / "summary.json")
    assert toy.command("quarantine", "veto", "--state", toy.state) == listed
    for name in "summary.json", "journal.jsonl":
        (toy.state / "infer" / LOSSY / name).write_text("")
    assert "no longer says" in toy.command("quarantine", "veto", "--state", toy.state, status=3)


@pytest.mark.parametrize("also", ["nothing", "the state", "the outputs"])
def test_an_archived_input_still_shows_its_losses(toy, before, also):
    toy.source(LOSSY).unlink()
    if also == "the state":
        shutil.rmtree(toy.path / "results/tmp")
    elif also == "the outputs":
        toy.output(LOSSY).unlink()
        toy.larcv(LOSSY).unlink()
    account = toy.run(on_change="redo")
    assert (key_facts(account), account.status["of_which"]["archived"]) == (before, 1)


def test_files_keep_their_names_when_a_list_replaces_the_glob(toy, before):
    (toy.path / "list.txt").write_text("flow/healthy.FLOW.hdf5\nflow/night/lossy.FLOW.hdf5\n")
    kit.edit(toy.path, inputs=["list.txt"])
    account = toy.run()
    assert (key_facts(account), account.status["of_which"]["archived"]) == (before, 0)
    assert not (toy.path / "results/flow").exists()


@pytest.mark.slow
def test_a_file_whose_state_lies_in_that_of_another_is_independent_of_it(toy):
    names = ["night", "night/parts", "night/lease", "night/attempt-2", "night/summary.json"]
    kit.add_inputs(toy.path, dict.fromkeys(names, "TXT"))
    toy.run()
    toy.fix("X")
    toy.command("quarantine", "retry", "--all", "--file", "*/night.FLOW.hdf5")
    toy.command("clean")
    said = toy.command("quarantine", "retry", "--all", "--stage", "convert")
    assert "whole file" not in said and said.count("folded back") == 5
    assert toy.account().code == 0


def test_a_bad_input_gets_no_job_until_it_changes_or_the_user_asks(toy):
    def planned(**choices):
        left = backlog.find(kit.load(toy.path), **choices)
        return [file.name for file in left.work["convert"]], [file.name for file in left.held]

    write_flow(toy.source("cut"), "TT")
    whole = toy.source("cut").read_bytes()
    toy.source("cut").write_bytes(whole[:3000])
    toy.source("gone").symlink_to("nowhere")
    assert planned() == (["cut"], ["gone"])
    assert toy.run().status["files"]["failed"] == 2
    assert planned() == ([], ["cut", "gone"])
    assert planned(retry_failed=True) == (["cut"], ["gone"])
    toy.source("cut").write_bytes(whole)
    status = toy.account().status
    assert [cause["files"] for cause in status["causes"]] == [["gone"]]
    assert (status["files"]["waiting"], status["files"]["failed"]) == (1, 1)
    assert toy.run().unfinished == {"gone"}


@pytest.mark.parametrize("failing", ["convert", "infer"])
def test_an_input_archived_after_a_failed_redo_still_shows_its_losses(toy, before, failing):
    if failing == "convert":
        toy.source(LOSSY).write_bytes(toy.source(LOSSY).read_bytes()[:3000])
    else:
        toy.set("weights", 2)
        (toy.path / "broken").touch()
    assert LOSSY in toy.run(on_change="redo").unfinished
    if failing == "convert":
        assert "truncated" in toy.command("status", status=3)
    (toy.path / "broken").unlink(missing_ok=True)
    toy.source(LOSSY).unlink()
    assert key_facts(toy.run(retry_failed=True)) == before


def test_an_output_with_no_state_no_sidecar_and_no_input_still_counts(toy, before):
    shutil.rmtree(toy.path / "results/tmp")
    for path in [toy.source(LOSSY), *toy.path.glob("results/**/*.json")]:
        path.unlink()
    assert key_facts(toy.account()) == key_facts(toy.run()) == before


@pytest.mark.parametrize("stage", ["convert", "infer"])
def test_a_retry_makes_a_deleted_intermediate_again(toy, stage):
    toy.larcv(LOSSY).unlink()
    toy.fix("X" if stage == "convert" else "P")
    assert "folded back" in toy.command("quarantine", "retry", "--all", "--stage", stage)
    account = toy.account()
    assert (account.code, [row[2] for row in account.vetoed]) == (
        0,
        [5 if stage == "convert" else 3],
    )


@pytest.mark.slow
def test_a_retry_after_a_move_mixes_no_settings(toy):
    assert_a_retry_makes_it_whole(toy)
    assert toy.account().status["of_which"]["kept"] == 0


@pytest.mark.slow
def test_redo_repairs_an_archived_file_from_its_intermediate(toy):
    before = key_facts(toy.account())[:4]
    toy.source(LOSSY).unlink()
    toy.output(LOSSY).write_bytes(toy.output(LOSSY).read_bytes()[:3000])
    assert LOSSY in toy.account().stale
    assert key_facts(toy.run(on_change="redo"))[:4] == before
