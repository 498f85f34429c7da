"""A campaign that has lost more than 1% of its events says so once, and names the bug."""

import pytest

from kit import campaign as kit
from spineboard import status


def losses(toy):
    return status.collect(kit.load(toy.path))["losses"]


def test_a_first_small_file_is_not_taken_for_the_campaign(toy):
    made = toy({"a": "TPT"})
    made.run()
    found = losses(made)
    assert (found["lost"], found["events"], found["count"]) == (1, 3, 1)
    assert found["signature"] in made.command(*found["command"].split()[1:])
    kit.add_inputs(made.path, {"b": "T" * 97})
    assert losses(made) is None
    made.run()
    assert losses(made) is None


def test_the_commonest_bug_is_named_and_a_held_file_has_lost_nothing_yet(toy):
    made = toy({"a": "TXTPTPT", "held": "TTTTPPPPPP"})
    account = made.run()
    found = account.status["losses"]
    assert (found["lost"], found["events"], found["count"], found["stage"]) == (3, 17, 2, "infer")
    assert made.command("status", status=3).count("More than 1% of the events are lost: 3 of") == 1


@pytest.mark.slow
def test_losses_are_told_once_and_not_by_each_run(make):
    campaign = make({"a": 4})
    config = campaign.folder / "c.yaml"
    config.write_text(config.read_text().replace("crash_on: null", "crash_on: 2"))
    for _ in range(2):
        campaign.run()
    told, finished = campaign.told()
    found = told["status"]["losses"]
    assert (told["event"], finished["event"]) == ("losses", "finished")
    assert all(found[key] in told["text"] for key in ("signature", "headline", "command"))
