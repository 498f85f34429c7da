"""A deleted output is made again unasked only if that leaves its fellows as they are."""

import shutil

import pytest

from kit import campaign as kit
from kit import toy
from kit.commands import Chain, write_hits
from spineboard.core.errors import SetupError

BOTH_FROM_HITS = {
    "inputs": {"hits": "hits/{name}.txt"},
    "command": "cat {hits} | tee {flat} >{output}",
    "output": "{name}.main",
    "outputs": {"flat": "{name}.flat"},
}


@pytest.fixture
def chain(tmp_path, monkeypatch):
    toy.install(monkeypatch)
    made = Chain.of(tmp_path / "c", {"a": "TT"}, {"copy": BOTH_FROM_HITS})
    assert made.run().code == 0
    return made


@pytest.mark.parametrize(
    ("deleted", "left", "purged"),
    [("a.flat", "a.main", False), ("a.main", "a.flat", False), ("a.main", "a.flat", True)],
)
def test_a_changed_input_waits_for_a_redo_while_any_output_is_left(chain, deleted, left, purged):
    write_hits(chain.path, "a", ["poorer"])
    chain.result(deleted).unlink()
    if purged:
        shutil.rmtree(chain.state)
    with pytest.raises(SetupError, match=r"hits/a\.txt has changed"):
        chain.run()
    assert chain.result(left).read_text() == "e0\ne1\n"
    assert chain.run(on_change="redo").code == 0
    assert chain.result(left).read_text() == chain.result(deleted).read_text() == "poorer\n"


def test_keep_keeps_what_is_left_and_deleting_that_too_makes_all_again(chain):
    chain.change("copy", command="head -1 {hits} | tee {flat} >{output}")
    chain.result("a.flat").unlink()
    with pytest.raises(SetupError, match="command went from"):
        chain.run()
    assert "one of its outputs is gone" in chain.run(on_change="keep").stale["a"]
    assert chain.result("a.main").read_text() == "e0\ne1\n"
    chain.result("a.main").unlink()
    assert chain.run().code == 0 and chain.result("a.main").read_text() == "e0\n"


def test_with_nothing_changed_a_plain_run_makes_it_again_after_a_purge(chain):
    chain.result("a.main").unlink()
    shutil.rmtree(chain.state)
    assert chain.run().code == 0 and chain.result("a.main").read_text() == "e0\ne1\n"


def test_an_archived_file_that_cannot_be_made_again_is_not_stale(chain):
    chain.change("copy", command="head -1 {hits} | tee {flat} >{output}")
    for path in (chain.source("a"), chain.path / "hits/a.txt", chain.result("a.flat")):
        path.unlink()
    kit.add_inputs(chain.path, {"b": "T"})
    write_hits(chain.path, "b", ["e0"])
    assert chain.run().code == 0
