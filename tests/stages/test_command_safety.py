"""A command cannot harm what it reads, and its exit with 0 is only a claim."""

import gzip
import json
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import uproot

from kit import campaign as kit
from kit import toy
from kit.commands import PANDORA, Chain, write_hits
from spineboard.formats import closed
from spineboard.stages.command import batch, copies, hidden, outputs, stage, watch
from spineboard_demo import larcv_file
from spineboard_demo.flow_file import write_flow

WHOLE = {key: PANDORA[key] for key in ("inputs", "output")}
COPY = "cp {hits} {output}"
SAME = {"check": "cmp {hits} {output}"}
PYTHON = f"{sys.executable} -c"
EXTENDED = pytest.mark.extended
CRASH = "sh -c 'kill -SEGV $$' || true"


@pytest.fixture
def make(tmp_path, monkeypatch):
    toy.install(monkeypatch)

    def make(command, block=WHOLE, files=None, **keys):
        files = files or {"a": "y x"}
        patterns = {name: "T" * len(lines.split()) for name, lines in files.items()}
        stage = block | {"command": command, "parallel": 1} | keys
        chain = Chain.of(tmp_path / "c", patterns, {"s": stage})
        for name, lines in files.items():
            write_hits(chain.path, name, lines.split())
        return chain

    return make


def run(chain):
    """Run all the stages, without the costly comparison of what the commands say afterwards."""
    return "\n".join(kit.run_here(chain.path, agree=False))


def held(chain, name="a"):
    path = chain.result(f"{name}.PANDORA.txt")
    return " ".join(path.read_text().split()) if path.exists() else None


def summary(chain, name="a"):
    return json.loads((chain.state / f"s/{name}/summary.json").read_text())


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("large", [False, True])
def test_it_may_do_as_it_likes_with_its_inputs_and_its_config(make, monkeypatch, large):
    monkeypatch.setattr(copies, "SMALL_BYTES", 3 if large else 999)
    steps = "sort -o {hits} {hits}; echo >{hits}.idx; gzip {hits}; echo z >>{config}"
    command = steps + "; zcat {hits}.gz | cat - {config} >{output}; rm {config}"
    chain = make(command, files={"a": "y x", "b": "w v"}, config="hits/settings")
    (chain.path / "hits/settings").write_text("")
    (chain.path / "hits/a.txt.idx").write_text("i")
    before = tree(chain.path / "hits")
    run(chain)
    assert (held(chain), held(chain, "b")) == ("x y z", "v w z")
    assert tree(chain.path / "hits") == before


def test_a_large_input_is_copied_only_until_it_was_left_alone_and_is_then_watched(
    make, monkeypatch
):
    monkeypatch.setattr(copies, "SMALL_BYTES", 1)
    command = "echo {hits} | grep -c /parts/ >{output} || true; [ {stem} != c ] || echo >>{hits}"
    chain = make(command, files={"a": "x y z", "b": "x y", "c": "x"})
    assert "c.txt changed while `stages.s.command` ran" in run(chain)
    assert [held(chain, name) for name in "abc"] == ["1", "0", None]


@pytest.mark.parametrize("crowded", [False, True])
def test_it_finds_the_neighbours_of_what_it_names(make, monkeypatch, crowded):
    monkeypatch.setattr(copies, "FEW_FILES", 20 if crowded else 200)
    chain = make("bash ./bin/tool.sh {hits} >{output}")
    files = {
        "real/tool.sh": 'cat "$1.idx" "${1%/*}/geo" "${0%/*}/../top" "$(realpath "$0").cfg"',
        "hits/a.txt.idx": 1,
        "hits/geo": 2,
        "top": 3,
        "real/tool.sh.cfg": 4,
        **{f"hits/{number}.txt": "" for number in range(30)},
    }
    for name, text in files.items():
        (chain.path / name).parent.mkdir(exist_ok=True)
        (chain.path / name).write_text(f"{text}\n")
    (chain.path / "bin").mkdir()
    (chain.path / "bin/tool.sh").symlink_to("../real/tool.sh")
    run(chain)
    assert held(chain) == "1 2 3 4"


@pytest.mark.parametrize(
    "command",
    [
        "sort -o ./own/notes {hits}",
        pytest.param("rm -r ./own", marks=EXTENDED),
        "cp {hits} ./own",
        "cd ./.; echo >>reco.sh",
        pytest.param("sed -i s/e/E/ ./reco.sh", marks=EXTENDED),
    ],
)
def test_a_write_to_a_file_of_the_campaigns_harms_nothing_and_blames_no_event(make, command):
    chain = make(f"{command}; {COPY}; : {{first}} {{count}}", PANDORA)
    (chain.path / "own").mkdir()
    (chain.path / "own/notes").write_text("mine")
    before = tree(chain.path / "own"), (chain.path / "reco.sh").read_text()
    assert "writes to the campaign's ./" in run(chain)
    assert (tree(chain.path / "own"), (chain.path / "reco.sh").read_text()) == before
    assert (held(chain), summary(chain)["quarantined"]) == (None, [])


def test_files_do_not_mix_in_a_folder_of_the_campaigns(make):
    chain = make("cp {hits} ./out; cd ./out; cat * >{output}", files={"a": "x", "b": "y"})
    (chain.path / "out").mkdir()
    run(chain)
    assert (held(chain), held(chain, "b"), tree(chain.path / "out")) == ("x", "y", {})


def test_a_touch_changes_nothing_and_an_output_names_the_real_input(make, tmp_path):
    chain = make(f"echo {{hits}} >{{output}}; touch {tmp_path}/c/spine.yaml; : ./spine.yaml")
    run(chain)
    assert held(chain) == str(chain.path / "hits/a.txt")


def test_an_hdf5_output_must_not_link_to_a_copy(tmp_path):
    (source := tmp_path / "copy.h5").touch()
    with h5py.File(output := tmp_path / "out.h5", "w") as file:
        file.create_group("a")["b"] = h5py.ExternalLink(str(source), "/b")
    assert closed.refers_to(output, tmp_path, [output])
    assert not closed.refers_to(output, tmp_path, [output, source])


def test_a_name_is_never_code_in_another_programs_script(make):
    chain = make("sh -c 'cat {hits}' >{output}", files={"a": "x", "b;echo y": "x"})
    assert "Pass the field after the script" in run(chain)
    assert (held(chain), held(chain, "b;echo y")) == ("x", None)


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ("./t.sh: line 2:  4711 Segmentation fault      (core dumped) ./reco", True),
        ("      4712 Killed                  | sort", True),
        ("Aborted (core dumped)", True),
        ("terminate called after throwing an instance of 'int'", True),
        ("seq: write error: No space left on device", True),
        ("OSError: [Errno 122] Disk quota exceeded: 'a.root'", True),
        ("cp: error reading 'a': Input/output error", True),
        ("Error in <TFile::WriteBuffer>: error writing all requested bytes", True),
        ("./t.sh: line 3: makeCAF: command not found", True),
        ("./t.sh: 3: makeCAF: not found", True),
        ("./t.sh: line 3: ./build/makeCAF: No such file or directory", True),
        ("makeCAF: error while loading shared libraries: libCore.so: cannot open", True),
        ("/my tools/t.sh: line 3: /my tools/reco: Permission denied", True),
        ("./t.sh: line 3: ./reco: cannot execute: required file not found", True),
        ("./t.sh: ./reco: /old/python: bad interpreter: No such file or directory", True),
        ("/usr/bin/env: 'python2': No such file or directory", True),
        ("timeout: failed to run command 'reco': No such file or directory", True),
        ("/v/bin/python3: can't open file '/a/fill.py': [Errno 2] No such file or directory", True),
        ("/v/bin/python3.11: No module named fill", True),
        ("pyenv: python2: command not found", True),
        ("bash: /gone/fill.sh: No such file or directory", True),
        ("sh: 0: cannot open /gone/fill.sh: No such file", True),
        ("xargs: reco: No such file or directory", True),
        ("WARNING: No module named 'cupy'", False),
        ("srun: error: nid001: task 0: Out Of Memory", True),
        ("Terminated", True),
        ("SyntaxError: invalid syntax", True),
        ("./t.sh: line 9:  4713 Terminated              nvidia-smi -l 5", False),
        ("rm: cannot remove 'old.root': No such file or directory", False),
        ("Warning: branch hits: not found", False),
        ("Tracks: 3 Killed", False),
        ("Aborted fits: 0", False),
        ("checking for Segmentation fault: none", False),
        ("hint: No space left on device means that scratch is full", False),
        ("Traceback (most recent call last):", False),
    ],
)
def test_a_report_of_a_failure_is_told_from_a_mention(tmp_path, line, counts):
    (log := tmp_path / "log").write_text(f"Killed\n[spineboard] started\n{line}\ndone\n")
    assert bool(hidden.read(log, hidden.PythonExit.UNSEEN).failure) == counts


@pytest.mark.parametrize(
    ("step", "keys", "blame"),
    [
        (CRASH, {}, "event"),
        pytest.param(CRASH, {"check": "test -s {output}"}, "event", marks=EXTENDED),
        (CRASH, SAME, None),
        ("seq 9 >/dev/full || true", {}, "storage"),
        pytest.param("seq 9 >/dev/full || true", SAME, None, marks=EXTENDED),
        (f"{PYTHON} '1 / 0' || true", {}, "event"),
        (f"{PYTHON} '1 / 0' 2>own.log || true", {}, "event"),
        pytest.param(f"{PYTHON} 'import nothing' 2>/dev/null || true", {}, None, marks=EXTENDED),
        (f"PYTHONPATH= {PYTHON} '1 / 0' || true", {}, "event"),
        (f"{PYTHON} 'import traceback\ntry: 1 / 0\nexcept: traceback.print_exc()'", {}, None),
    ],
)
def test_a_failure_that_a_script_survives_counts_unless_the_output_is_whole(
    make, step, keys, blame
):
    chain = make(f"{COPY}; {step}", **keys)
    said = run(chain)
    failure = summary(chain)["attempts"][-1]["failure"]
    assert (held(chain), failure and failure["blame"]) == (None if blame else "y x", blame)
    assert (hidden.CHECK_ADVICE in said) == bool(blame)


@pytest.mark.parametrize("key", ["entries", pytest.param("join", marks=EXTENDED)])
def test_so_does_one_in_another_command(make, key):
    keys = {key: f"{PANDORA[key]}; {CRASH}"}
    chain = make(PANDORA["command"], PANDORA, {"a": "x bad y"}, **keys)
    assert "it exited with 0, but" in run(chain) and held(chain) is None


def test_an_output_that_a_limit_cut_off_in_silence_is_not_published(make):
    chain = make("seq 9999 >{output} 2>&- || true", setup="up.sh")
    (chain.path / "up.sh").write_text("trap '' XFSZ; ulimit -f 5")
    assert "ulimit -f" in run(chain) and held(chain) is None


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("echo >{output}; echo >a_1.root", ["a_1.root", "a.root"]),
        (
            "echo >{output}; echo >t_1.root; echo Fill: Switching to new file: t_1.root",
            ["t_1.root", "t.root"],
        ),
        ("echo >other.txt", ["other.txt", "a.root"]),
    ],
)
def test_what_was_written_under_another_name_is_named(make, command, names):
    chain = make(command, output="{name}.root")
    run(chain)
    said = chain.command("status", status=3)
    assert all(name in said for name in names) and not chain.result("a.root").exists()


@pytest.mark.parametrize(
    "command",
    [
        "echo y >{output}; (sleep 0.2; echo x >>{output}) &",
        "cat {hits} > >(sleep 0.7; cat >{output})",
        "setsid env -i sh -c 'echo y; sleep 0.7; echo x' >{output} &",
        COPY + "; setsid sleep 600 &",
    ],
)
def test_a_writer_is_waited_for_and_a_daemon_is_not(make, monkeypatch, command):
    monkeypatch.setattr(watch, "DAEMON_SECONDS", 0.3 if "600" in command else 20)
    chain = make(command)
    run(chain)
    assert held(chain) == "y x" and len(summary(chain)["attempts"]) == 1


def test_a_writer_that_never_ends_has_stalled(make):
    chain = make("{ echo y; while sleep 0.05; do echo >&2; done; } >{output} &", stall_seconds=0.3)
    assert "No progress" in run(chain) and held(chain) is None


def test_a_container_does_not_end_before_the_writers(tmp_path):
    stand_in = ["unshare", "-rpf", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*stand_in, "true"]).returncode:
        pytest.skip("needs a PID namespace")
    (script := tmp_path / "script").write_text("(sleep 0.2; touch late) &")
    words = ["bash", "-c", '"$@"; exit', "bash", *watch.marked(script, tmp_path / "mark")]
    subprocess.run([*stand_in, *words], cwd=tmp_path, check=True)
    assert (tmp_path / "late").exists()


@pytest.mark.slow
class TestCounting:
    """A stand-in for a format that can be counted: text whose first line is `events`."""

    BLOCK = PANDORA | {"join": "(echo events; cat {parts} | grep -v events) >{output}"}
    RANGE = "echo events >{output}; ./reco.sh {hits} all {first} {count}; "

    @pytest.fixture(autouse=True)
    def countable(self, monkeypatch):
        def events_in(path):
            lines = path.read_text().split() if path.exists() else []
            return len(lines) - 1 if lines[:1] == ["events"] else None

        for module in batch, outputs, stage:
            monkeypatch.setattr(module, "events_in", events_in)

    def test_a_tool_that_stops_early_is_given_shorter_ranges(self, make):
        chain = make(self.RANGE + "head -2 all >>{output}", self.BLOCK, {"a": "w x y z"})
        run(chain)
        assert (held(chain), summary(chain)["written"]) == ("events W X Y Z", 4)

    def test_what_a_selection_leaves_out_is_dropped(self, make):
        files = {"a": "x cut y", "b": "cut"}
        chain = make(self.RANGE + "sed /CUT/d all >>{output}", self.BLOCK, files)
        (chain.path / "reco.sh").write_text(f"{(chain.path / 'reco.sh').read_text()}touch $2\n")
        run(chain)
        found = [
            (summary(chain, name)["written"], summary(chain, name)["dropped"]) for name in "ab"
        ]
        assert (held(chain), found) == ("events X Y", [(2, [1]), (0, [0])])

    @pytest.mark.parametrize(
        ("step", "keys", "said"),
        [
            ("cat {hits} >>{output}", {}, "wrote 3 events for a range of 1"),
            pytest.param("true", {}, "holds no events", marks=EXTENDED),
            ("cat all >>{output}", {"join": "head -qn2 {parts} >{output}"}, "3 events, not 2"),
        ],
    )
    def test_any_other_number_is_refused(self, make, step, keys, said):
        chain = make(self.RANGE + step, self.BLOCK, {"a": "x bad y"}, **keys)
        assert said in run(chain) and held(chain) is None


@pytest.mark.parametrize("keys", [{}, {"check": "true"}])
def test_a_whole_file_with_fewer_events_than_its_input_needs_a_check(make, tmp_path, keys):
    command = f"cp {tmp_path}/c/results/short.MLRECO_SPINE.hdf5 {{output}}"
    chain = make(command, files={"a": "x y", "short": "x"}, inputs={"hits": "infer"}, **keys)
    assert ("holds 1 of its input's 2 events" in run(chain)) == (not keys)
    assert chain.result("a.PANDORA.txt").exists() == bool(keys)


@pytest.mark.parametrize(
    ("rows", "problem"), [("012", None), ("01", "2 of its input's 3"), ("0112", "an event twice")]
)
def test_any_output_is_counted_against_an_input_of_another_format(tmp_path, rows, problem):
    source, output = write_flow(tmp_path / "a.hdf5", "TTTD"), tmp_path / "a.root"
    entries = [larcv_file.Entry(row, row, row, np.ones((1, 4))) for row in map(int, rows)]
    larcv_file.write(output, larcv_file.DATA_IMAGE, entries)
    found = outputs.miscount({"flat": output}, [source])
    assert problem in found if problem else found is None


def test_a_gzip_file_that_is_cut_short_is_not_whole(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(packed := gzip.compress(b"event\n" * 999))
    assert closed.fault(path) is None
    path.write_bytes(packed[:-9])
    assert closed.fault(path) == "is damaged or truncated"


def test_a_root_file_of_another_layout_has_no_count(tmp_path):
    with uproot.recreate(path := tmp_path / "a.CAF.root") as file:
        file.mktree("hit_tree", {"id": "i8"})
    assert outputs.events_in(path) is None


def test_a_range_that_depends_on_the_events_before_it_is_not_joined(make):
    command = "./reco.sh {hits} all {first} {count}; cat -n all >{output}"
    chain = make(command, PANDORA, {"a": "w x bad z"})
    assert "together than apart" in run(chain) and held(chain) is None
