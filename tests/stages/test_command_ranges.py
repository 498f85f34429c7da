"""A command that takes ranges, and stages that form a graph."""

import json
import shutil
import subprocess
import sys

import pytest

from kit import toy
from kit.commands import BOTH, CAF, PANDORA, Chain, write_hits

LINES = [f"e{at}" for at in range(24)]
PROGRESS = {"progress": r"PROCESSING EVENT: (\d+)"}
# It reads SPINE's output, and crashes on the trigger that its first argument names.
_TRIGGERS = """
import sys, h5py, os
source, output, first, count = sys.argv[1:3] + list(map(int, sys.argv[3:]))
ids = h5py.File(source, locking=False)["trigger"]["id"][first : first + count]
if 4 in ids:
    os.abort()
open(output, "w").write("".join(f"{each}\\n" for each in ids))
"""


@pytest.fixture
def make(tmp_path, monkeypatch):
    toy.install(monkeypatch)

    def make(stages, bad=(), patterns=None, **config):
        chain = Chain.of(tmp_path / "c", patterns or {"a": "T" * 24}, stages, **config)
        write_hits(chain.path, "a", ["bad" if at in bad else e for at, e in enumerate(LINES)])
        return chain

    return make


def held(chain, name="a.PANDORA.txt"):
    return chain.result(name).read_text().lower().split()


def test_a_healthy_file_takes_one_launch(make):
    chain = make({"pandora": PANDORA})
    assert chain.run().code == 0
    assert (chain.calls(), held(chain)) == (["reco a.txt 0 24"], LINES)


@pytest.mark.parametrize("bad", [[0], [7, 8, 23]])
@pytest.mark.parametrize("keys", [{}, PROGRESS, {"progress": r"EVENT: \d?(\d)"}])
def test_a_bad_event_costs_only_itself(make, bad, keys):
    chain = make({"pandora": PANDORA | keys}, bad)
    account = chain.run()
    assert account.code == 0
    assert [(row["stage"], row["entry"]) for row in account.veto] == [("pandora", e) for e in bad]
    assert held(chain) == [line for at, line in enumerate(LINES) if at not in bad]
    assert account.status["events"]["written"] == 24 - len(bad)


def test_a_progress_pattern_finds_it_sooner(make):
    chain = make({"pandora": PANDORA}, [13])
    chain.run()
    blind = len(chain.calls())
    chain.change("pandora", **PROGRESS)
    chain.result("a.PANDORA.txt").unlink()
    assert len(chain.run().quarantined) == 1
    assert len(chain.calls()) < blind


def test_a_crash_by_chance_costs_no_event(make, tmp_path):
    once = f"if mkdir {tmp_path}/once 2>&-; then kill -SEGV $$; fi; " + PANDORA["command"]
    chain = make({"pandora": PANDORA | {"command": once}})
    assert chain.run().quarantined == [] and held(chain) == LINES


def test_a_tool_that_always_fails_convicts_nothing(make):
    account = make({"pandora": PANDORA}, range(24)).run()
    assert (account.code, account.quarantined) == (3, [])


def test_the_only_event_of_a_file_is_judged_beside_another_files(make):
    chain = make({"pandora": PANDORA}, patterns={"a": "T", "b": "T"})
    write_hits(chain.path, "b", ["bad"])
    account = chain.run()
    assert (account.code, [row["file"] for row in account.quarantined]) == (0, ["b"])
    assert held(chain, "b.PANDORA.txt") == []


def test_a_check_finds_the_event_at_which_a_tool_silently_stops(make):
    keys = {"command": PANDORA["command"] + " || true", "check": "[ $(wc -l <{output}) = {count} ]"}
    chain = make({"pandora": PANDORA | keys}, [5])
    assert [row["entry"] for row in chain.run().quarantined] == [5]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"join": "false {parts} {output}"}, "`stages.pandora.join` failed"),
        ({"join": "true {parts} {output}"}, "{output} was not written"),
        (
            {
                "join": "cat {parts} | tail -n +2 >{output}",
                "check": "grep -c . {output} | grep -x {count}",
            },
            "once they were joined `check` failed",
        ),
        ({"entries": "wc -l {hits}"}, "alone on its last line"),
        ({"entries": "echo 999999999"}, "at most 1,000,000"),
        ({"entries": "cat absent"}, "No such file"),
    ],
)
def test_a_bad_count_or_join_publishes_nothing(make, keys, said):
    chain = make({"pandora": PANDORA | PROGRESS | keys}, [5])
    assert chain.run().code == 3
    assert said in chain.said and not chain.result("a.PANDORA.txt").exists()


def test_an_event_is_listed_exported_retried_and_folded_back(make, tmp_path):
    both = PANDORA | PROGRESS | {"outputs": {"sizes": "{name}.sizes"}}
    both["command"] += "; awk '{print length}' {output} >{sizes}"
    caf = BOTH["caf"] | {"inputs": {"reco": "infer", "tracks": "pandora.sizes"}}
    chain = make({"caf": caf, "pandora": both}, [5])
    (row,) = chain.run().quarantined
    assert (row["trace"], row["flow_row"], row["trigger_id"]) == ("untraced", None, None)
    assert "1 untraced event" in chain.command("quarantine", "veto")
    assert "untraced" in chain.command("quarantine", "show", row["id"])
    by_state = chain.command("quarantine", "list", "--state", chain.state, "--format", "csv")
    assert row["id"] in by_state
    chain.command("verify", "--state", chain.state)

    assert "reproduced, with the same signature" in chain.command(
        "quarantine", "export", row["id"], tmp_path / "bundle"
    )
    away = chain.path.rename(tmp_path / "away")
    assert subprocess.run([tmp_path / "bundle/run.sh"], capture_output=True).returncode == 1
    away.rename(chain.path)
    assert "still fails" in chain.command("quarantine", "retry", "--all")

    (chain.path / "mended").touch()
    assert subprocess.run([tmp_path / "bundle/run.sh"], capture_output=True).returncode == 0
    chain.calls()
    said = chain.command("quarantine", "retry", row["id"])
    assert "folded back" in said and "a.CAF.txt" in said
    assert chain.calls() == ["reco a.txt 5 1", "caf a.CAF.txt"]
    assert held(chain) == [*LINES[:5], "bad", *LINES[6:]]
    assert held(chain, "a.sizes") == [str(len(line)) for line in held(chain)]
    account = chain.account()
    assert (account.code, account.quarantined) == (0, [])


def test_its_losses_outlive_the_state(make):
    chain = make({"pandora": PANDORA | PROGRESS}, [5])
    veto = chain.run().veto
    shutil.rmtree(chain.state)
    assert chain.account().veto == veto
    (chain.path / "mended").touch()
    assert "folded back" in chain.command("quarantine", "retry", "--all")
    assert len(held(chain)) == 24 and chain.account().code == 0


@pytest.mark.slow
def test_an_event_is_traced_through_the_losses_before_it(make):
    ids = PANDORA | {
        "inputs": {"flow": "source", "hits": "infer"},
        "command": f"{sys.executable} ./ids.py {{hits}} {{output}} {{first}} {{count}}",
        "entries": "echo {hits} >/dev/null; cat ./count",
    }
    chain = make({"ids": ids}, patterns={"a": "TXPTTT"})
    (chain.path / "ids.py").write_text(_TRIGGERS)
    (chain.path / "count").write_text("4")
    account = chain.run()
    assert account.vetoed == [("a", "convert", 1), ("a", "infer", 2), ("a", "ids", 4)]
    row = account.veto[-1]
    assert (row["entry"], row["flow_row"], row["trace"]) == (2, 4, "traced")
    assert held(chain) == ["0", "3", "5"] and account.status["events"]["written"] == 3

    chain.fix("XP")
    (chain.path / "count").write_text("6")
    chain.command("quarantine", "retry", *(each["id"] for each in account.veto[:2]))
    (again,) = chain.account().veto
    assert (again["id"], again["entry"]) == (row["id"], 4)
    assert held(chain) == ["0", "1", "2", "3", "5"]


@pytest.fixture
def diamond(make):
    """caf reads infer and pandora, and `flat` reads caf."""
    flat = CAF | {"inputs": {"reco": "caf", "flow": "source"}, "output": "{name}.flat"}
    chain = make({"flat": flat, **BOTH}, patterns={"a": "TTPTTT", "b": "TT"})
    assert list(chain.run().status["stages"]) == ["convert", "infer", "pandora", "caf", "flat"]
    chain.calls()
    return chain


def test_a_fold_back_remakes_what_depends_on_it_and_nothing_else(diamond):
    diamond.fix("P")
    said = json.loads(
        diamond.command("quarantine", "retry", "--all", "--format", "json").partition("\n}")[0]
        + "}"
    )
    assert diamond.calls() == ["caf a.CAF.txt", "caf a.flat"]
    assert len(said["changed"]) == 3 and diamond.account().code == 0


def test_a_redo_remakes_what_depends_on_it_and_nothing_else(diamond):
    diamond.set("weights", 2)
    stages = diamond.account().status["stages"]
    assert [stage["done"] for stage in stages.values()] == [2, 0, 2, 0, 0]
    assert diamond.run(on_change="redo", stages=["convert", "infer"]).unfinished == {"a", "b"}
    assert diamond.run().code == 0
    assert sorted(diamond.calls()) == ["caf a.CAF.txt", "caf a.flat", "caf b.CAF.txt", "caf b.flat"]


def test_a_changed_input_of_one_branch_makes_its_descendants_stale(diamond):
    write_hits(diamond.path, "b", ["other"])
    account = diamond.account()
    assert list(account.stale) == ["b"]
    assert [stage["done"] for stage in account.status["stages"].values()] == [2, 2, 1, 1, 1]
    assert diamond.run(on_change="redo").code == 0
    assert diamond.calls() == ["reco b.txt 0 1", "caf b.CAF.txt", "caf b.flat"]


def test_a_product_that_comes_out_the_same_spares_those_after_it(diamond):
    diamond.result("b.PANDORA.txt").unlink()
    assert diamond.account().status["stages"]["flat"]["done"] == 1
    assert diamond.run().code == 0 and diamond.calls() == ["reco b.txt 0 2"]


def test_a_branch_that_fails_holds_up_only_what_reads_it(make):
    chain = make(BOTH, patterns={"a": "T", "b": "T"})
    chain.source("a").write_text("not HDF5")
    (chain.path / "hits/b.txt").unlink()
    assert chain.run().status["files"]["failed"] == 2
    assert chain.calls() == ["reco a.txt 0 24"] and chain.output("b").exists()
