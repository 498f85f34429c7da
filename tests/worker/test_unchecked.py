"""What cannot be shown of an output that was there before is not taken on trust."""

import shutil

import h5py
import pytest

from kit import campaign as kit
from kit import toy as toys
from kit.commands import PANDORA, Chain
from spineboard.core.errors import SetupError
from spineboard.state.summary import read_summary
from spineboard_demo import larcv_file
from spineboard_demo.flow_file import write_flow


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toys.install(monkeypatch)
    made = toys.ToyCampaign.make(tmp_path / "campaign", {"a": "TTDT"})
    kit.run_here(made.path, agree=False)
    kit.disown(made.path)
    return made


def test_another_inputs_output_of_the_same_length_is_refused_even_on_the_users_word(toy):
    write_flow(toy.source("a"), "TTDT", seed=1)
    assert toy.run().code == 3
    assert "has another trigger" in toy.command("accept", "a", status=3)


def test_an_output_that_its_tool_marked_unfinished_is_refused(toy):
    with h5py.File(toy.output("a"), "r+") as file:
        file["info"].attrs["complete"] = False
    assert "not marked complete" in toy.run().status["causes"][0]["headline"]


def test_an_adopted_output_turns_stale_and_is_never_replaced(toy):
    assert toy.run().code == 0
    before = toy.output("a").read_bytes()
    toy.set("spine", 2)
    assert "move or delete it" in toy.account().stale["a"]
    with pytest.raises(SetupError, match="Nothing can be made again"):
        toy.run(on_change="redo")
    assert toy.output("a").read_bytes() == before
    toy.output("a").unlink()
    assert (toy.run().code, toy.factors("a")) == (0, {2})


@pytest.mark.parametrize("doubt", ["gaps", "no input"])
def test_what_cannot_be_shown_is_unchecked_until_it_is_accepted(toy, doubt):
    if doubt == "gaps":
        write_flow(toy.source("a"), "TTTT", simulation=True)
        image, entries = larcv_file.read(toy.larcv("a"))
        larcv_file.write(toy.larcv("a"), image, entries[1:2])
        toy.output("a").unlink()
    else:
        (toy.path / "files.txt").write_text("flow/a.FLOW.hdf5")
        kit.edit(toy.path, inputs=["files.txt"], input_root="flow")
        toy.source("a").unlink()
    for _ in range(2):
        account = toy.run()
        assert (account.code, account.status["of_which"]["unchecked"]) == (3, 1)
    assert "spineboard accept" in account.status["causes"][0]["next"]
    assert "Accepted 1 output" in toy.command("accept", "--all")
    assert toy.run().status["of_which"]["accepted"] == 1
    assert "accepted" in read_summary(toy.state / "convert/a")


@pytest.mark.parametrize(("text", "code"), [("E0\nE1\n", 0), ("E0\nE", 3)])
def test_a_check_that_is_added_decides_about_an_unchecked_output(tmp_path, monkeypatch, text, code):
    toys.install(monkeypatch)
    chain = Chain.of(tmp_path / "campaign", {"a": "TT"}, {"s": PANDORA})
    chain.result("a.PANDORA.txt").parent.mkdir()
    chain.result("a.PANDORA.txt").write_text(text)
    assert chain.run().status["of_which"]["unchecked"] == 1
    chain.change("s", check="[ $(wc -l <{output}) = {count} ]")
    account = chain.run()
    assert (account.code, account.status["of_which"]["unchecked"]) == (code, 0)


def test_a_purge_does_not_make_a_stale_adopted_output_current(tmp_path, monkeypatch):
    toys.install(monkeypatch)
    stage = {"inputs": {"hits": "hits/{name}.txt"}, "output": "{name}.txt", "check": "true"}
    chain = Chain.of(tmp_path / "c", {"a": "T"}, {"s": stage | {"command": "cat {hits} >{output}"}})
    chain.result("a.txt").parent.mkdir()
    chain.result("a.txt").write_text("e0\n")
    assert chain.run().code == 0
    shutil.rmtree(chain.state)
    assert chain.run().code == 0

    chain.change("s", command="rev {hits} >{output}")
    shutil.rmtree(chain.state)
    account = chain.run()
    assert (account.code, account.status["of_which"]["unchecked"]) == (3, 1)
    assert "have changed since" in chain.said
    # One that was made later may well be of today's settings.
    chain.result("a.txt").write_text("0e\n")
    assert chain.run().code == 0
