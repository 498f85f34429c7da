"""An event that several stages lose is still one event."""

import json

import pytest

import spineboard
from kit import campaign as kit
from kit import toy
from kit.commands import CAF, Chain


def losing(entry, source, name):
    """Return a range stage that crashes on one of the three entries of its input."""
    each = f'[ $i != {entry} ] || kill -SEGV $$; echo "$i"'
    return {
        "inputs": {"events": source},
        "command": f": {{events}}; for i in $(seq {{first}} $(({{first}} + {{count}} - 1))); "
        f"do {each}; done >{{output}}",
        "entries": ": {events}; echo 3",
        "join": "cat {parts} >{output}",
        "output": f"{{name}}.{name}",
    }


def joining(first, second):
    return CAF | {"inputs": {"reco": first, "flow": second}}


def in_sidecar(chain):
    metadata = json.loads(chain.result("a.CAF.txt.json").read_text())["metadata"]
    return metadata["spineboard.events_quarantined"]


@pytest.fixture
def make(tmp_path, monkeypatch):
    toy.install(monkeypatch)
    return lambda stages, rows="TTT", folder="c": Chain.of(tmp_path / folder, {"a": rows}, stages)


@pytest.mark.parametrize(
    "source", ["infer", pytest.param("hits/{name}.txt", marks=pytest.mark.extended)]
)
def test_two_branches_lose_an_event_once_and_another_campaign_inherits_it_once(make, source):
    stages = {"s": losing(1, source, "s"), "t": losing(1, source, "t")}
    chain = make(stages | {"caf": joining("s", "t")})
    account = chain.run()
    events = account.status["events"]
    assert (events["written"], events["quarantined"]) == (2, 1)
    assert (account.status["losses"]["lost"], in_sidecar(chain)) == (1, 1)
    assert sorted(row["stage"] for row in account.quarantined) == ["s", "t"]
    assert [file.quarantined for file in spineboard.open_campaign(chain.path).files()] == [1]

    theirs = (str(chain.result(f"{{name}}.{stage}")) for stage in "st")
    second = make({"caf": joining(*theirs)}, folder="second")
    kit.run_here(second.path, agree=False)
    status = json.loads(second.command("status", "--format", "json"))
    assert (status["inherited"], in_sidecar(second)) == (1, 1)


def test_a_row_that_convert_drops_and_a_branch_quarantines_counts_as_quarantined(make):
    # The row that SPINE loses is another event.
    events = make({"s": losing(1, "source", "s")}, "TDP").run().status["events"]
    assert (events["written"], events["dropped"], events["quarantined"]) == (1, 0, 2)
