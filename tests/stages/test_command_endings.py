"""What a command's exit status does not decide: a crash at exit, and a range with no output."""

import sys

import pytest

from kit import toy
from kit.commands import PANDORA, Chain, write_hits
from spineboard.core import isolated
from spineboard.formats.events import HDF5_MAGIC

RECO = PANDORA["command"]
CRASH = "; kill -SEGV $$"
COUNTS = "[ $(wc -l <{output}) = {count} ]"
# It writes nothing for the line `cut`.
SELECT = "./reco.sh {hits} all {first} {count}; grep -v CUT all >{output} || true"
WHOLE = {key: PANDORA[key] for key in ("inputs", "output")}
_ROWS = "import h5py, sys; print(len(h5py.File(sys.argv[1], locking=False)['rows']))"


@pytest.fixture
def make(tmp_path, monkeypatch):
    toy.install(monkeypatch)

    def make(block, **files):
        patterns = {name: "T" * len(lines.split()) for name, lines in files.items()}
        chain = Chain.of(tmp_path / "c", patterns, {"pandora": block | {"parallel": 1}})
        for name, lines in files.items():
            write_hits(chain.path, name, lines.split())
        return chain

    return make


def held(chain, name="a", ending="PANDORA.txt"):
    path = chain.result(f"{name}.{ending}")
    return " ".join(path.read_text().lower().split()) if path.exists() else None


def lost(account):
    return [(row["file"], row["entry"]) for row in account.quarantined]


@pytest.mark.parametrize(
    "keys",
    [
        {"command": RECO + CRASH, "check": COUNTS},
        {"command": RECO + "; sleep 600", "check": COUNTS, "stall_seconds": 1.5},
    ],
    ids=["crash", "hang"],
)
def test_a_whole_range_outranks_a_failure_at_exit(make, keys):
    chain = make(PANDORA | keys, a="x y z")
    assert chain.run().code == 0
    assert (held(chain), chain.calls()) == ("x y z", ["reco a.txt 0 3"])
    assert "though it failed at exit" in chain.said


def test_a_bad_event_is_still_found_when_every_launch_and_the_join_crash_at_exit(make):
    keys = {"command": RECO + CRASH, "join": PANDORA["join"] + CRASH, "check": COUNTS}
    chain = make(PANDORA | keys, a="x y bad z")
    assert (lost(chain.run()), held(chain)) == ([("a", 2)], "x y z")


@pytest.mark.parametrize("check", ["true", "test -s {output}", "grep -q X {output}"])
def test_a_weak_check_does_not_pass_a_range_that_was_cut_short(make, check):
    chain = make(PANDORA | {"check": f"[ {{count}} = 1 ] || {check}"}, a="x bad x x")
    assert (lost(chain.run()), held(chain)) == ([("a", 1)], "x x x")


def test_an_output_of_the_right_length_is_not_whole_if_the_log_ends_midway(make):
    padded = f"{RECO} || {{ seq {{count}} >{{output}}{CRASH}; }}"
    keys = {"command": padded, "check": COUNTS, "progress": r"EVENT: (\d+)"}
    chain = make(PANDORA | keys, a="x bad y z")
    chain.run()
    assert held(chain).split()[0] == "x" and held(chain).split()[-2:] == ["y", "z"]


@pytest.mark.parametrize(
    ("command", "keys", "kept"),
    [
        ("cp {hits} {output}" + CRASH, {"check": "cmp {hits} {output}"}, "x y z"),
        ("cp {hits} {output}" + CRASH, {"check": "grep -q z {output}"}, "x y z"),
        ("cp {hits} {output}" + CRASH, {}, None),
        ("cp {hits} {output}; exit 1", {"check": "cmp {hits} {output}"}, None),
        ("head -2 {hits} >{output}" + CRASH, {"check": "grep -q x {output}"}, None),
        ("head -1 {hits} >{output}" + CRASH, {"check": "test -s {output}"}, None),
        (
            "cp {hits} {output}; head -2 {hits} >{flat}" + CRASH,
            {"check": "cmp {hits} {output}", "outputs": {"flat": "{name}.flat"}},
            None,
        ),
        (
            "cp {hits} {output}; (sleep 0.2; echo late >>{output}) & kill -SEGV $$",
            {"check": "cmp {hits} {output} && sleep 0.4"},
            "x y z",
        ),
    ],
    ids=["compared", "end mark", "no check", "an error", "weak", "one line", "half", "writer"],
)
def test_a_whole_file_is_kept_after_a_crash_only_if_that_is_shown(make, command, keys, kept):
    chain = make(WHOLE | {"command": command} | keys, a="x y z")
    assert (chain.run().code, held(chain)) == (0 if kept else 3, kept)


@pytest.mark.slow
@pytest.mark.parametrize("compares", [True, pytest.param(False, marks=pytest.mark.extended)])
def test_an_hdf5_file_needs_a_check_that_knows_how_many_events_are_due(make, compares):
    write = "import h5py, sys; h5py.File(sys.argv[1], 'w')['rows'] = [1, 2, 3]"
    keys = {"command": f'{sys.executable} -c "{write}" {{output}}' + CRASH}
    keys["check"] = f'{sys.executable} -c "{_ROWS}" {{output}} >rows'
    if compares:
        keys["check"] += "; wc -l <{hits} | cmp - rows"
    assert make(WHOLE | keys, a="x y z").run().code == (0 if compares else 3)


def test_a_crashed_writers_hdf5_is_first_read_in_another_process(make, monkeypatch):
    monkeypatch.setattr(isolated, "call", lambda *_: isolated.Died("Segmentation fault", -11))
    keys = {"command": "cp {hits} {output}" + CRASH, "check": "cmp {hits} {output}"}
    chain = make(WHOLE | keys, a="x")
    (chain.path / "hits/a.txt").write_bytes(HDF5_MAGIC)
    assert chain.run().code == 3
    assert "{output} cannot be read (Segmentation fault)" in chain.said


@pytest.mark.parametrize("keys", [{}, {"check": "test -s {output}"}])
def test_a_join_that_crashes_publishes_nothing_unless_it_is_shown_to_be_whole(make, keys):
    join = "cat {parts} | head -2 >{output}" + CRASH
    chain = make(PANDORA | {"join": join} | keys, a="x bad y z")
    assert (chain.run().code, held(chain)) == (3, None)
    assert "`stages.pandora.join` failed" in chain.said


def test_no_event_is_blamed_for_a_crash_that_comes_with_none_too(make):
    command = RECO + "; [[ {hits} != */b.txt ]] || kill -SEGV $$"
    chain = make(PANDORA | {"command": command}, a="x y", b="x y z")
    account = chain.run()
    assert (account.unfinished, lost(account), held(chain, "b")) == ({"b"}, [], None)
    assert "even when given no events" in chain.said


def test_a_tool_that_cannot_take_no_events_has_its_bad_one_found(make):
    command = "[ {count} != 0 ] || kill -SEGV $$; " + RECO
    chain = make(PANDORA | {"command": command}, a="x y", b="bad bad z")
    assert (lost(chain.run()), held(chain, "b")) == ([("b", 0), ("b", 1)], "z")


@pytest.mark.parametrize(
    ("lines", "keys"),
    [
        ("x cut bad y", {}),
        ("cut x bad y", {"check": "grep -q . {output}"}),
        ("x bad cut cut bad y", {"command": SELECT + "; [ -s {output} ] || rm {output}"}),
    ],
)
def test_an_event_that_rightly_gives_no_output_is_not_quarantined(make, lines, keys):
    chain = make(PANDORA | {"command": SELECT, "progress": r"EVENT: (\d+)"} | keys, a=lines)
    account = chain.run()
    bad = [("a", at) for at, line in enumerate(lines.split()) if line == "bad"]
    assert (account.code, lost(account), held(chain)) == (0, bad, "x y")


def test_a_file_of_which_nothing_is_selected_is_accounted_for(make):
    chain = make(PANDORA | {"command": SELECT}, a="x y z", b="cut cut")
    account = chain.run()
    assert (account.code, held(chain, "b")) == (0, "")
    events = account.status["events"]
    assert (events["written"], events["dropped"], events["quarantined"]) == (3, 2, 0)


def test_a_tool_that_has_stopped_writing_drops_no_events(make, tmp_path):
    down = tmp_path / "down"
    command = f"if [ ! -e {down} ]; then touch {down}; {RECO}; fi"
    chain = make(PANDORA | {"command": command}, a="x y z", b="x y")
    account = chain.run()
    assert (held(chain), held(chain, "b"), lost(account)) == ("x y z", None, [])
    assert account.code != 0


@pytest.mark.parametrize("last", [4, 6, 10])
def test_a_tool_that_is_down_for_a_while_drops_no_events(make, tmp_path, last):
    count = f"echo >>{tmp_path}/launches; n=$(wc -l <{tmp_path}/launches)"
    command = f"{count}; if [ $n = 1 ] || [ $n -gt {last} ]; then {RECO}; fi"
    chain = make(PANDORA | {"command": command}, a="w x y z", b="x y z")
    assert lost(chain.run()) == [] and held(chain, "b") in ("x y z", None)


def test_an_event_may_leave_one_of_two_outputs_blank(make):
    command = SELECT + "; cp all {flat}"
    keys = {"command": command, "outputs": {"flat": "{name}.flat"}, "progress": r"EVENT: (\d+)"}
    chain = make(PANDORA | keys, a="x bad cut bad y")
    assert lost(chain.run()) == [("a", 1), ("a", 3)]
    assert (held(chain), held(chain, ending="flat")) == ("x y", "x cut y")


@pytest.mark.parametrize(
    "command",
    [
        "true {first} {count}",
        "./reco.sh {hits} other.txt {first} {count}",
        RECO + "; [ {first} = 0 ] || mv {output} {output}.{first}",
        RECO + "; [ {first} = 0 ] || mv {output} other.dat",
    ],
    ids=["nothing", "another name", "another name at times", "another ending at times"],
)
def test_an_output_that_went_astray_is_not_taken_for_dropped_events(make, command):
    chain = make(PANDORA | {"command": command}, a="x y bad z")
    account = chain.run()
    assert (account.code, held(chain), account.status["events"]["dropped"]) == (3, None, 0)


def test_a_range_that_is_given_up_in_silence_loses_only_the_event_that_did_it(make):
    command = "./reco.sh {hits} all {first} {count}; grep -q CUT all || cp all {output}"
    chain = make(PANDORA | {"command": command}, a="w x y z", b="x cut y")
    assert (chain.run().code, held(chain, "b")) == (0, "x y")


def test_a_crash_that_a_script_hides_is_no_dropped_event(make):
    command = "./reco.sh {hits} all {first} {count} && cp all {output}; true"
    chain = make(PANDORA | {"command": command}, a="x bad y")
    account = chain.run()
    assert (lost(account), account.status["events"]["dropped"]) == ([("a", 1)], 0)
