"""Each instruction of `status` becomes steps whose commands are whole."""

import pytest

from kit import toy as toys
from report import scenes
from spineboard import open_campaign
from spineboard.report.offers import Offers
from spineboard.status import advice

CAUSES = [*advice._FIRST, "set-up", "loss limit", "crash", "time"]


@pytest.mark.usefixtures("toy_tools")
@pytest.mark.parametrize("bare", [False, True])
def test_every_command_of_any_advice_is_offered_whole_and_in_order(tmp_path, monkeypatch, bare):
    toy = toys.ToyCampaign.make(tmp_path / scenes.FOLDER, {"a": "T"})
    toy.run()
    offers, given = Offers(open_campaign(toy.state if bare else toy.path).subject()), []
    for name in "spineboard", "snakemake":

        def spy(*words, real=getattr(offers.commands, name), **config):  # noqa: B008
            given.append(real(*words, **config))
            return given[-1]

        monkeypatch.setattr(offers.commands, name, spy)
    odd = "it's `x`, then. y"
    for kind in CAUSES:
        for controller in "none", "running", "paused":
            cause = {"id": "k1", "cause": kind, "state": "failed", "signature": "s1", "next": ""}
            cause |= {"files": [odd], "log": f"{odd}.log", "command": None}
            cause |= {"headline": odd, "count": 1}
            given.clear()
            advice.advise([cause], offers.commands, controller, held_up=controller == "none")
            said, steps = cause["next"], offers.of_advice(cause["next"])
            named = sorted({each for each in given if f"`{each}`" in said}, key=said.index)
            assert [step["command"] for step in steps if step["command"]] == named, said
            text = " ".join(step["text"] for step in steps)
            for words in "`recovery.raised_limits`", "`exclude`", "run the same command":
                assert (words in text.lower()) == (words in said), text
