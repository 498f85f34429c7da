"""A command whose unit is the file, in a campaign whose built-in tools are toys."""

import json
import os
import shutil
import subprocess
import time
from functools import partial

import pytest

from kit import campaign as kit
from kit import toy
from kit.commands import CAF, Chain
from spineboard.campaign.file_status import assessments
from spineboard.core.errors import SetupError

TWO = CAF | {
    "command": "./caf.sh {reco} {output} && ./caf.sh {reco} {flow} {flat}",
    "outputs": {"flat": "flat/{name}.flat.txt"},
}


@pytest.fixture
def make(tmp_path, monkeypatch):
    toy.install(monkeypatch)

    def make(caf=CAF, patterns=None, folder="c", **config):
        return Chain.of(tmp_path / folder, patterns or {"a": "TTT"}, {"caf": caf}, **config)

    return make


def sums(*paths):
    return "".join(subprocess.check_output("cksum", input=p.read_bytes()).decode() for p in paths)


def is_finished(chain):
    return all(found.finished for found in assessments(kit.load(chain.path)))


def attempts(chain, name="a"):
    return json.loads((chain.state / f"caf/{name}/summary.json").read_text())["attempts"]


def log(chain, attempt):
    return str(chain.state / "caf/a" / attempt["log"])


def test_it_runs_once_on_its_named_inputs(make):
    chain = make(patterns={"a": "TTT", "night/b": "TT"})
    account = chain.run()
    assert (account.code, account.status["events"]["written"]) == (0, 5)
    made = chain.result("night/b.CAF.txt").read_text()
    assert made == sums(chain.output("night/b"), chain.source("night/b"))
    assert chain.calls() == ["caf a.CAF.txt", "caf b.CAF.txt"]
    sidecar = json.loads(chain.result("a.CAF.txt.json").read_text())
    assert "core.event_count" not in sidecar["metadata"]
    assert chain.run().code == 0 and chain.calls() == []


def test_names_and_paths_stay_text(make):
    name = "a b'\"$(touch pwned)`touch pwned`; *{x} -n"
    command = (
        """printf '%s\\n' {stem} "<{stem}>" '[{stem}]' "$(echo {stem})" ${HOME+set} >{output}"""
    )
    caf = CAF | {"command": f"{command}; ./caf.sh {{reco}} x; cat x >>{{output}}"}
    chain = make(caf, {name: "TT"}, folder='it\'s $(a) "b"')
    assert chain.run().code == 0
    lines = [name, f"<{name}>", f"[{name}]", name, "set", sums(chain.output(name))]
    assert chain.result(f"{name}.CAF.txt").read_text() == "\n".join(lines)


def test_a_second_try_starts_in_a_fresh_folder(make):
    chain = make()
    chain.before_caf(
        '[ -z "$(ls -A)" ] || exit 9; touch LArRecoND.root\n'
        '[ -e "$HERE/tried" ] || { touch "$HERE/tried"; echo half >"$3"; kill -SEGV $$; }'
    )
    assert chain.run().code == 0
    first, second = attempts(chain)
    assert (first["failure"]["signal"], second["failure"]) == ("SIGSEGV", None)
    assert chain.result("a.CAF.txt").read_text() == sums(chain.output("a"), chain.source("a"))
    assert not (chain.state / "caf/a/parts").exists()


@pytest.mark.parametrize(
    ("before", "keys", "said"),
    [
        ("exit 0", {}, "{output} was not written"),
        ('mkdir "$3"; exit 0', {}, "{output} is a folder"),
        ('touch "$3"; exit 0', {}, "{output} is empty"),
        ('echo half >"$3"; exit 1', {}, "Exit status 1"),
        ('head -c 999 "$1" >"$3"; exit 0', {}, "{output} is damaged or truncated"),
        ("", {"outputs": {"flat": "{name}.flat"}}, "{flat} was not written"),
        ("", {"check": "grep -q nothing {output}"}, "failed `check`"),
        ("", {"command": "false | tee log; echo >{output}"}, "Exit status 1"),
        ("sleep 600", {"stall_seconds": 0.3}, "No progress"),
    ],
)
def test_a_failure_publishes_nothing_and_quarantines_nothing(make, before, keys, said):
    chain = make(CAF | keys)
    chain.before_caf(before)
    account = chain.run()
    assert (account.code, account.quarantined) == (3, [])
    assert said in chain.command("status", status=3)
    _, last = attempts(chain)
    found = json.loads(chain.command("diagnose", "--format", "json", log(chain, last)))
    assert found["signature"] == last["failure"]["signature"] and said in found["headline"]
    assert found["kind"] == ("hang" if "stall_seconds" in keys else "tool_error")
    assert "[spineboard]" not in found["headline"]
    assert "on entry" not in chain.command("status", "a", status=3)
    assert [path.name for path in chain.result("").iterdir() if "CAF" in path.name] == []
    assert account.status["stages"]["infer"]["done"] == 1


@pytest.mark.parametrize("work", ["echo working", "mkdir -p a/b; echo more >>a/b/scratch"])
def test_a_tool_that_prints_or_writes_has_not_stalled(make, work):
    chain = make(CAF | {"stall_seconds": 1.5})
    chain.before_caf(f"for _ in $(seq 18); do {work}; sleep 0.1; done")
    assert chain.run().code == 0 and len(attempts(chain)) == 1


def test_the_brake_stops_a_command_that_always_fails(make):
    chain = make(patterns=dict.fromkeys("abcd", "T"), brake_after=2)
    chain.before_caf("kill -ABRT $$")
    assert chain.run().status["files"]["failed"] == 2
    assert "2 files in a row failed alike at caf" in chain.said
    chain.before_caf("")
    assert chain.run().code == 0


def test_a_missing_program_is_the_set_ups_fault_and_check_finds_it(make):
    chain = make(CAF | {"command": "./absent.sh {output}", "check": "cd . && true"})
    assert chain.run().code == 3
    assert [attempt["failure"]["blame"] for attempt in attempts(chain)] == ["setup"]
    (problem,) = kit.load(chain.path).stage("caf").probe().problems
    assert "absent.sh" in problem


def test_it_has_its_own_set_up_environment_and_config(make):
    keys = {"setup": "up.sh", "env": {"B": "2 $x"}, "config": "caf.fcl"}
    chain = make(CAF | keys | {"command": 'echo "$A $B" | cat - {config} >{output}'})
    (chain.path / "up.sh").write_text("export A=1")
    (chain.path / "caf.fcl").write_text("cut: 1\n")
    assert chain.run().code == 0
    assert chain.result("a.CAF.txt").read_text() == "1 2 $x\ncut: 1\n"
    (chain.path / "caf.fcl").write_text("cut: 2\n")
    assert chain.account().stale == {"a": "caf.fcl has been edited"}


def test_optional_inputs_and_lists(make):
    inputs = {
        "ghep": "ghep/{stem}.*.txt",
        "pair": ["hits/{name}.txt", "./caf.sh"],
        "tms": {"path": "tms/{name}.txt", "optional": True},
    }
    command = 'for x in {tms} {ghep} {pair}; do echo "<${x##*/}>"; done >{output}'
    chain = make(CAF | {"inputs": inputs, "command": command}, {"a[1]*": "T"})
    assert chain.run().status["of_which"]["missing_input"] == 1
    assert "ghep/a[1]*.*.txt" in chain.command("status", status=3)
    assert chain.output("a[1]*").exists()
    for path in ("ghep/a[1]*.2.txt", "ghep/a[1]*.1.txt", "ghep/a1x.3.txt"):
        (chain.path / path).parent.mkdir(exist_ok=True)
        (chain.path / path).write_text(path)
    assert chain.run().code == 0
    words = ["<>", "<a[1]*.1.txt>", "<a[1]*.2.txt>", "<a[1]*.txt>", "<caf.sh>"]
    assert chain.result("a[1]*.CAF.txt").read_text().split() == words

    (late := chain.path / "tms/a[1]*.txt").parent.mkdir()
    late.write_text("late")
    assert "tms/a[1]*.txt has changed" in chain.account().stale["a[1]*"]
    assert chain.run(on_change="redo").code == 0
    (chain.path / "ghep/a[1]*.2.txt").unlink()
    assert "`ghep` have changed" in chain.account().stale["a[1]*"]
    shutil.rmtree(chain.path / "ghep")
    assert chain.account().code == 0, "an input that is wholly gone has been purged"


def test_several_outputs_stand_or_fall_together(make):
    chain = make(TWO)
    assert chain.run().code == 0
    flat = chain.result("flat/a.flat.txt")
    flat.write_text(flat.read_text())
    chain.calls()
    assert chain.run().code == 0 and chain.calls() == []
    flat.write_text("edited")
    assert "has changed since it was published" in chain.account().stale["a"]
    flat.unlink()
    assert "a.flat.txt is missing" in chain.command("verify", status=3)
    assert chain.run().code == 0
    assert flat.read_text() == sums(chain.output("a"), chain.source("a"))


@pytest.mark.slow
def test_a_kill_at_any_write_never_passes_off_a_mixed_pair(make, tmp_path):
    # The product is the same after the change, so only the other output can tell.
    inputs = {"reco": "infer", "flow": "hits/{name}.txt"}
    start = make(TWO | {"inputs": inputs}, folder="start")
    start.run()
    (start.path / "hits/a.txt").write_text("new")
    for nth in range(1, 100):
        chain = Chain(shutil.copytree(start.path, tmp_path / str(nth)))
        redo = partial(kit.run_here, chain.path, on_change="redo", stages=["caf"], agree=False)
        killed = chain.killed_at(nth, redo)
        wanted, flat = sums(chain.output("a"), chain.path / "hits/a.txt"), "flat/a.flat.txt"
        assert not is_finished(chain) or chain.result(flat).read_text() == wanted, nth
        redo()
        assert is_finished(chain) and chain.result(flat).read_text() == wanted, nth
        if not killed:
            break
    assert 8 < nth < 99


def test_a_changed_command_waits_for_the_users_choice(make):
    chain = make()
    chain.run()
    chain.change("caf", check="true", stall_seconds=99)
    assert chain.account().code == 0
    chain.change("caf", command="./caf.sh {flow} {output}")
    with pytest.raises(SetupError, match=r"stages\.caf\.command went from"):
        chain.run()
    before = chain.output("a").read_bytes()
    assert chain.run(on_change="redo").code == 0
    assert chain.result("a.CAF.txt").read_text() == sums(chain.source("a"))
    assert chain.output("a").read_bytes() == before


def test_a_local_word_that_names_nothing_stays_in_the_fresh_folder(make):
    chain = make(CAF | {"command": "./caf.sh {reco} ./tmp.txt; cp ./tmp.txt {output}"})
    assert chain.run().code == 0 and not (chain.path / "tmp.txt").exists()


@pytest.mark.parametrize("name", ["geo.gdml", "up.sh"])
def test_an_edited_data_file_or_set_up_is_a_new_version(make, name):
    chain = make(CAF | {"setup": "up.sh", "command": "{ cat ./geo.gdml; echo A=$A; } >{output}"})
    for each in ("geo.gdml", "up.sh"):
        (chain.path / each).write_text("export A=1\n")
    chain.run()
    (chain.path / name).write_text("export A=2\n")
    assert chain.run(on_change="redo").code == 0
    assert "made, in 1 attempt:" in chain.said and "2 attempts" not in chain.said
    assert "A=2" in chain.result("a.CAF.txt").read_text()


@pytest.mark.parametrize("value", ["source", "hits/{name}.txt"])
def test_an_output_that_is_older_than_any_input_is_not_adopted(make, value):
    chain = make(CAF | {"inputs": {"reco": value, "flow": value}})
    chain.run(stages=["convert", "infer"])
    (output := chain.result("a.CAF.txt")).write_text("old")
    os.utime(output, (0, time.time() - 3600))
    assert chain.run().unfinished == {"a"}
    (cause,) = chain.account().status["causes"]
    assert "is older than" in cause["headline"] and "accept" in cause["next"]
    assert f"move or delete {output}" in cause["next"]
    chain.command("accept", "a")
    assert chain.run().code == 0 and chain.calls() == []


def test_status_names_a_built_in_stages_refused_output(make):
    chain = make()
    chain.output("a").parent.mkdir(exist_ok=True, parents=True)
    chain.output("a").write_text("torn")
    (cause,) = chain.run().status["causes"]
    assert cause["next"].startswith(f"move or delete {chain.output('a')}, then")
    chain.output("a").unlink()
    assert chain.run().code == 0


def test_an_intermediate_that_a_stage_reads_is_not_cleaned(make):
    chain = make(CAF | {"inputs": {"reco": "convert", "flow": "source"}})
    chain.run()
    chain.command("clean", "--intermediates")
    assert chain.larcv("a").exists()
    for path in (chain.larcv("a"), chain.result("a.CAF.txt")):
        path.unlink()
    assert chain.run().status["of_which"]["missing_input"] == 1
    assert chain.run(on_change="redo").code == 0


def test_adoption(make):
    chain = make(CAF | {"check": "grep -q sound {output}"}, dict.fromkeys("abcd", "T"))
    chain.run(stages=["convert", "infer"])
    for name, text in {"a": "sound", "b": "torn", "c": "sound", "d": ""}.items():
        chain.result(f"{name}.CAF.txt").write_text(text)
    os.utime(chain.result("c.CAF.txt"), (0, time.time() - 3600))
    chain.run()
    said = chain.said
    assert chain.run().unfinished == {"b", "c", "d"} and chain.calls() == []
    assert "`check` failed" in said and "older than" in said and "is empty" in said
    assert chain.result("b.CAF.txt").read_text() == "torn"
    chain.output("a").unlink()
    chain.change("caf", check="true")
    assert "move or delete it" in chain.run().stale["a"]
    assert chain.calls() == []


def test_an_archived_file_gets_a_new_stage_only_if_it_has_its_inputs(make):
    chain = make(patterns={"a": "T", "b": "T"})
    chain.run(stages=["convert", "infer"])
    chain.source("a").unlink()
    assert chain.run().code == 0 and chain.calls() == ["caf b.CAF.txt"]
    assert "no output of caf" in chain.command("verify")
    chain.change("caf", inputs={"reco": "infer"}, command="./caf.sh {reco} {output}")
    assert chain.run(on_change="redo").code == 0
    assert chain.result("a.CAF.txt").read_text() == sums(chain.output("a"))


def test_it_is_not_made_again_unasked_without_an_optional_input_that_it_had(make):
    optional = {"path": "hits/{name}.txt", "optional": True}
    chain = make(CAF | {"inputs": {"reco": "infer", "flow": optional}})
    chain.run()
    before = chain.result("a.CAF.txt").read_text()
    (chain.path / "hits/a.txt").unlink()
    assert chain.account().code == 0
    chain.output("a").unlink()
    assert "to do without, delete" in chain.run().status["causes"][0]["next"]
    assert chain.result("a.CAF.txt").read_text() == before
    chain.result("a.CAF.txt").unlink()
    assert chain.run().code == 0
    assert chain.result("a.CAF.txt").read_text() == sums(chain.output("a"))


def test_status_has_a_cause_for_each_stage_that_failed(tmp_path, monkeypatch):
    toy.install(monkeypatch)
    keys = {
        "one": {"command": "exit 1"},
        "two": {"command": "true"},
        "three": {"inputs": {"reco": "absent/{name}.txt", "flow": "source"}},
        "after": {"inputs": {"reco": "one", "flow": "source"}},
    }
    stages = {name: CAF | own | {"output": f"{{name}}.{name}"} for name, own in keys.items()}
    status = Chain.of(tmp_path / "c", {"a": "T"}, stages).run().status
    assert sorted(cause["stage"] for cause in status["causes"]) == ["one", "three", "two"]
    assert status["files"]["failed"] == 1
