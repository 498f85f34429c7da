"""What a retry says when an added stage, after the event's own, cannot follow."""

import json

import pytest

from kit import campaign as kit
from kit import toy as toys
from kit.commands import CAF, Chain
from spineboard.campaign.file_status import assessments
from spineboard.campaign.suggest import Commands
from spineboard.core.errors import InputError
from spineboard.quarantine.advice import check_source

SIDE = {"inputs": {"reco": "infer", "flow": "hits/{name}.txt"}}


@pytest.fixture
def make(tmp_path, monkeypatch):
    toys.install(monkeypatch)

    def make(keys):
        chain = Chain.of(tmp_path, {"a": "TTPT"}, {"caf": CAF | keys})
        chain.run()
        chain.fix("P")
        return chain

    return make


def test_the_event_is_folded_back_though_a_side_input_is_gone(make):
    chain = make(SIDE)
    side = chain.path / "hits/a.txt"
    aside = side.rename(chain.path / "aside")
    said = chain.command("quarantine", "retry", "--all", status=3)
    assert "folded back, but caf is unfinished" in said
    assert "a.txt is gone, and caf reads it" in said

    aside.rename(side)
    code, out, _ = toys.command(chain.path, "quarantine", "retry", "--all", "--format=json")
    result = json.loads(out)
    assert (code, result["events"][0]["outcome"]) == (0, "folded back")
    assert [change["events"] for change in result["changed"]] == [4, None]


def test_a_lost_optional_input_is_named(make):
    side = {"path": "hits/{name}.txt", "optional": True}
    chain = make({"inputs": {"reco": "infer", "flow": side}})
    (chain.path / "hits/a.txt").unlink()
    said = chain.command("quarantine", "retry", "--all", status=3)
    assert "hits/a.txt is gone" in said and "other events" not in said


def test_a_lost_intermediate_comes_back_as_advised(make):
    chain = make({"inputs": {"reco": "infer", "flow": "convert"}})
    chain.command("quarantine", "retry", "--all")
    chain.larcv("a").unlink()
    chain.result("a.CAF.txt").unlink()
    campaign = kit.load(chain.path)
    (found,) = assessments(campaign)
    with pytest.raises(InputError, match="only=a on_change=redo`"):
        check_source(Commands(campaign), found, found.at("caf"))
    assert chain.run(on_change="redo").code == 0 and chain.larcv("a").exists()
