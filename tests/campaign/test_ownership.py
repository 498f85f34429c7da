"""A campaign changes only what it made, and takes on the losses of what others made."""

import json
import os
import shutil

import pytest

from kit import campaign as kit
from kit.agreement import command
from kit.commands import PANDORA, Chain, write_hits
from kit.toy import ToyCampaign, ToyConverter
from spineboard import open_campaign
from spineboard.core.errors import SetupError

LOSSY = "night/lossy"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def first(finished_toy, tmp_path, toy_tools):
    toy = ToyCampaign(shutil.copytree(finished_toy, tmp_path / "first"))
    toy.run()
    return toy


@pytest.fixture
def second(first, tmp_path):
    other = ToyCampaign.make(tmp_path / "second", {})
    shutil.copytree(first.path / "flow", other.path / "flow")
    return other


def test_another_campaigns_intermediates_are_read_and_never_changed(first, second):
    before = files(first.path)
    output = f"{first.path}/results/{{name}}.LARCV.root"
    kit.edit(second.path, flow2supera={"output": output}, catalogue={"namespace": "second"})
    assert second.run().vetoed == first.account().vetoed
    second.command("clean", "--intermediates")
    second.fix("X")
    assert "belongs to the campaign in" in second.command("quarantine", "retry", "--all", status=3)
    second.set("gain", 2)
    with pytest.raises(SetupError, match="belongs to the campaign in"):
        second.run(on_change="redo")
    advice = second.command("verify", status=3).splitlines()[-1]
    assert "another campaign" in advice and "Delete" not in advice
    assert files(first.path) == before


def test_campaigns_that_share_a_folder_each_have_their_own_files(first, tmp_path):
    other = ToyCampaign.make(tmp_path / "second", {"own": "TT"})
    kit.edit(other.path, output_dir=str(first.path / "results"))
    assert other.run().status["total"] == 1
    other.command("clean", "--intermediates")
    assert first.larcv("healthy").exists() and not first.larcv("own").exists()
    assert first.account().status["total"] == 2


def test_a_file_at_the_path_of_a_further_output_holds_the_stage_until_it_is_moved(
    tmp_path, toy_tools
):
    stage = {"inputs": {"hits": "hits/{name}.txt"}, "command": "tee {flat} <{hits} >{output}"}
    stage |= {"output": "{name}.s.txt", "outputs": {"flat": "{name}.flat.txt"}}
    chain = Chain.of(tmp_path / "campaign", {"a": "T"}, {"s": stage})
    (theirs := chain.result("a.flat.txt")).parent.mkdir()
    theirs.write_text("the only copy")
    assert (chain.run().code, theirs.read_text()) == (3, "the only copy")
    theirs.unlink()
    assert chain.run().code == 0


def test_a_single_file_command_replaces_neither_a_strangers_file_nor_a_campaigns(first, tmp_path):
    (theirs := tmp_path / "theirs.h5").write_text("the only copy")
    before = files(first.path)
    for output in theirs, first.output(LOSSY):
        flags = "--config", first.path / "spine.yaml", "--state", "state", "--on-change", "redo"
        code, _, said = command(
            tmp_path, "infer", "-s", first.larcv("healthy"), "-o", output, *flags
        )
        assert (code, "is left as it is" in said) == (3, True)
    assert (theirs.read_text(), files(first.path)) == ("the only copy", before)


def test_a_sidecar_follows_the_config_and_a_strangers_is_kept(toy):
    (theirs := toy.path / "results/healthy.MLRECO_SPINE.json").write_text("{}")
    kit.edit(toy.path, catalogue={"namespace": "late", "extension": "replace"})
    toy.run()
    sidecars = sorted(toy.path.glob("results/**/*.json"))
    sidecars = [path for path in sidecars if "tmp" not in path.relative_to(toy.path).parts]
    assert [json.loads(path.read_text())["namespace"] for path in sidecars] == ["late"] * 4
    assert theirs.with_name(f"{theirs.name}.replaced-1").read_text() == "{}"


def test_a_remade_output_keeps_its_permissions(toy):
    toy.output(LOSSY).chmod(0o400)
    toy.fix("P")
    toy.command("quarantine", "retry", "--all")
    assert (5 in toy.held(LOSSY), toy.output(LOSSY).stat().st_mode & 0o777) == (True, 0o400)


def test_the_losses_of_an_input_reach_the_next_campaigns_account(first, tmp_path):
    other = ToyCampaign.make(tmp_path / "second", {})
    kit.edit(other.path, flow2supera=None, inputs=[f"{first.path}/results/**/*.LARCV.root"])
    other.fix("P")
    kit.run_here(other.path, agree=False)
    for _ in "with the state", "and after a purge":
        campaign = open_campaign(other.path)
        assert [(row.file, row.stage, row.trigger_id) for row in campaign.veto()] == [
            (LOSSY, "convert", 3)
        ]
        assert (
            campaign.status()["headline"] == "Finished: 2 files, 1 event lost before this campaign."
        )
        shutil.rmtree(other.state, ignore_errors=True)
    sidecar = json.loads(other.output(LOSSY).with_suffix(".hdf5.json").read_text())
    assert sidecar["metadata"]["spineboard.events_quarantined"] == 1
    # The other campaign's flow file is no input of this one, whatever has its name here.
    first.larcv("healthy").unlink()
    kit.add_inputs(other.path, {"healthy": "T"})
    assert open_campaign(other.path).status()["of_which"]["kept"] == 0


def test_an_input_may_have_the_ending_of_a_product(first, tmp_path):
    other = ToyCampaign.make(tmp_path / "second", {})
    kit.edit(other.path, flow2supera=None, inputs=[str(first.output("healthy"))])
    assert [file.path for file in kit.load(other.path).files()] == [str(first.output("healthy"))]


def test_an_event_that_two_stages_lose_is_one_event_less(tmp_path, toy_tools):
    stages = {"s": PANDORA, "t": PANDORA | {"output": "{name}.t.txt"}}
    chain = Chain.of(tmp_path / "campaign", {"a": "TTT"}, stages)
    write_hits(chain.path, "a", ["0", "bad", "2"])
    assert chain.run().status["events"]["written"] == 2


def test_the_state_of_a_campaign_is_not_taken_for_all_of_it(toy):
    kit.add_inputs(toy.path, {"late": "T"})
    for folder in toy.path, toy.state:
        assert command(toy.path.parent, "status", "--state", folder)[0] == 75


def test_a_file_keeps_its_name_after_a_purge_though_a_link_has_a_plainer_one(toy):
    os.link(toy.source("healthy"), toy.source("again"))
    shutil.rmtree(toy.state)
    account = toy.account()
    assert (account.code, account.status["total"]) == (0, 2)


def test_an_input_that_has_moved_is_the_file_that_it_was(first):
    (first.path / "flow/later").mkdir()
    first.source("healthy").rename(first.source("later/healthy"))
    account = first.run()
    assert (account.code, account.status["total"], first.output("later/healthy").exists()) == (
        0,
        2,
        False,
    )


def test_a_campaign_that_has_moved_without_its_outputs_still_owns_them(tmp_path, toy_tools):
    mine, other = (ToyCampaign.make(tmp_path / name, {"a": name}) for name in ("TT", "TTT"))
    for each in mine, other:
        kit.edit(each.path, output_dir=str(tmp_path / "shared"))
    kit.run_here(mine.path, agree=False)
    mine.path, before = mine.path.rename(tmp_path / "moved"), files(tmp_path / "shared")
    with pytest.raises(SetupError, match="belongs to the campaign that was in"):
        kit.run_here(other.path, on_change="redo", agree=False)
    assert files(tmp_path / "shared") == before
    mine.set("spine", 2)
    assert mine.run(on_change="redo").code == 0


def test_a_copy_of_a_campaign_does_not_own_the_products_that_it_shares(tmp_path, toy_tools):
    mine, far = ToyCampaign.make(tmp_path / "mine", {"a": "TT"}), tmp_path / "far"
    outputs = {"flow2supera": f"{far}/{{name}}.root", "spine": f"{far}/{{name}}.hdf5"}
    kit.edit(mine.path, **{block: {"output": path} for block, path in outputs.items()})
    kit.run_here(mine.path, agree=False)
    copy, before = ToyCampaign(shutil.copytree(mine.path, tmp_path / "copy")), files(far)
    kit.run_here(copy.path, agree=False)
    copy.command("clean", "--intermediates")
    copy.set("spine", 2)
    with pytest.raises(SetupError, match=f"belongs to the campaign in {mine.path}"):
        kit.run_here(copy.path, on_change="redo", agree=False)
    assert files(far) == before


def test_what_a_single_file_command_made_is_not_the_campaigns_to_clean(
    tmp_path, toy_tools, monkeypatch
):
    monkeypatch.setattr("spineboard.cli.single_file.Flow2superaStage", ToyConverter)
    toy = ToyCampaign.make(tmp_path / "campaign", {"a": "TT"})
    toy.command("convert", "-c", "gain.yaml", "-s", toy.source("a"), "-o", toy.larcv("a"))
    assert toy.run().code == 0
    toy.command("clean", "--intermediates")
    assert toy.larcv("a").exists()


def test_a_retry_in_a_hard_linked_copy_leaves_the_original_as_it_is(toy, tmp_path):
    logs = {"log": "logs/{name}.log", "timing": "logs/{name}.time"}
    kit.edit(toy.path, spine={"config": "spine.yaml", **logs})
    toy.output(LOSSY).unlink()
    assert toy.run().code == 0
    before = files(toy.path)
    copy = ToyCampaign(shutil.copytree(toy.path, tmp_path / "linked", copy_function=os.link))
    assert "still fails" in copy.command("quarantine", "retry", "--all")
    assert [path.name for path, data in files(toy.path).items() if data != before[path]] == []
    log = f"results/logs/{LOSSY}.log"
    assert (copy.path / log).read_bytes().startswith(before[toy.path / log])
