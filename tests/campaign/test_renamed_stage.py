"""A stage may get another name and keep its outputs."""

import pytest
import yaml

from kit import campaign as kit
from kit import toy
from kit.commands import PANDORA, Chain, write_hits
from spineboard.core.errors import SetupError
from spineboard.state.summary import read_summary

PROGRESS = {"progress": r"PROCESSING EVENT: (\d+)"}


def rename(chain):
    config = yaml.safe_load((path := chain.path / "config.yaml").read_text())
    path.write_text(yaml.safe_dump(config | {"stages": {"new": config["stages"]["old"]}}))


def test_its_state_may_be_renamed_too(tmp_path, monkeypatch):
    toy.install(monkeypatch)
    chain = Chain.of(tmp_path / "c", {"night/a": "T"}, {"old": PANDORA})
    chain.run()
    rename(chain)
    (chain.state / "old").rename(chain.state / "new")
    assert chain.run().code == 0
    assert read_summary(chain.state / "new/night/a")["stage"] == "new"


def test_its_outputs_and_losses_stay_and_a_later_change_makes_them_stale(tmp_path, monkeypatch):
    toy.install(monkeypatch)
    chain = Chain.of(tmp_path / "c", {"a": "TTT"}, {"old": PANDORA | PROGRESS})
    write_hits(chain.path, "a", ["e0", "bad", "e2"])
    kit.run_here(chain.path, agree=False)
    rename(chain)
    chain.calls()

    account = chain.run()
    assert (account.code, chain.calls(), account.status["of_which"]["kept"]) == (0, [], 0)
    assert [row["stage"] for row in account.veto] == ["new"]
    assert read_summary(chain.state / "new/a")["state"] == "results/tmp/spineboard/new/a"

    (chain.path / "mended").touch()
    assert "folded back" in chain.command("quarantine", "retry", "--all")
    assert chain.account().veto == []

    chain.change("new", command=PANDORA["command"] + "; true")
    with pytest.raises(SetupError, match=r"stages\.new\.command went from"):
        chain.run()
