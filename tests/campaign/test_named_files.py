"""The files that a stage's settings name: a change shows, and nothing else does."""

import json
import os
import shutil
import sys

import pytest

from kit import campaign as kit
from kit.commands import Chain, result, write
from spineboard.campaign import backlog
from spineboard.core.errors import SetupError

# The file that holds the number, its text, other files, and the stage's keys. @ is another folder.
WAYS = {
    "a config that is not YAML": (
        "caf.fcl",
        '#include "1"',
        {},
        {"config": "caf.fcl", "command": "tr -dc 0-9 <{config} >{output}"},
    ),
    "a file that a config includes": (
        "geo.fcl",
        "1",
        {"caf.fcl": '#include "geo.fcl"'},
        {"config": "caf.fcl", "command": "cat $(dirname {config})/geo.fcl >{output}"},
    ),
    "a tool by its absolute path": (
        "@/tool",
        "#!/bin/sh\necho 1",
        {},
        {"command": "@/tool >{output}"},
    ),
    "a tool on the PATH": (
        "@/tool",
        "#!/bin/sh\necho 1",
        {},
        {"command": "tool >{output}", "env": {"PATH": "@:/usr/bin:/bin"}},
    ),
    "a file that a variable names": (
        "@/table",
        "1",
        {},
        {"command": "cat $TABLE >{output}", "env": {"TABLE": "@/table"}},
    ),
    "a file in a folder": (
        "tables/x/gain",
        "1",
        {},
        {"command": "cat $(find ./tables -type f) >{output}"},
    ),
    "a module that a script imports": (
        "gain.py",
        "N = 1",
        {"run.py": "from gain import N\nprint(N)"},
        {"command": f"{sys.executable} -B ./run.py >{{output}}"},
    ),
    "a module that is run by name": (
        "@/tool.py",
        "print(1)",
        {},
        {"command": f"{sys.executable} -B -m tool >{{output}}", "env": {"PYTHONPATH": "@"}},
    ),
    "a tool on the PATH of the set-up": (
        "bin/tool",
        "#!/bin/sh\necho 1",
        {"setup.sh": 'export PATH="$PWD/bin:$PATH"'},
        {"setup": "setup.sh", "command": "tool >{output}"},
    ),
    "a file in a folder outside": (
        "@/gain",
        "1",
        {},
        {"command": "cat $(find @ -type f) >{output}"},
    ),
    "a template that is copied under its own name": (
        "job.xml",
        "1",
        {},
        {"command": "cat ./job.xml >job.xml; cat job.xml >{output}"},
    ),
    "a module of a package": (
        "lib/cuts.py",
        "N = 1",
        {"lib/a.py": "from lib.cuts import *", "run.py": "from lib.a import (\n N)\nprint(N)"},
        {"command": f"{sys.executable} -B ./run.py >{{output}}"},
    ),
    "a tool that a variable of the set-up leads to": (
        "own/bin/tool",
        "#!/bin/sh\necho 1",
        {"setup.sh": "P=$PWD/own\nexport WHERE=$P/bin"},
        {"setup": "setup.sh", "command": "timeout 9 $WHERE/tool >{output}"},
    ),
    "a glob": ("@/gain.txt", "1", {}, {"command": "cat @/*.txt >{output}"}),
    "a path with a field": ("@/a.txt", "1", {}, {"command": "cat @/{name}.txt >{output}"}),
    "a variable and a field": (
        "@/a.txt",
        "1",
        {},
        {"command": "cat $TABLES/{name}.txt >{output}", "env": {"TABLES": "@"}},
    ),
    "a list of files": (
        "@/gain",
        "1",
        {"list.txt": "@/gain"},
        {"command": "cat $(cat ./list.txt) >{output}"},
    ),
    "JSON that leads to more JSON": (
        "@/gain",
        "1",
        {"a.json": '"@/b.json"', "@/b.json": '"@/gain"'},
        {"command": "cat $(xargs cat <./a.json | xargs) >{output}"},
    ),
    "a table with notes beside it": (
        "@/gain",
        "1",
        {"@/gain.json": "{}"},
        {"command": "cat $(find @ -name gain) >{output}"},
    ),
    "a path with a space": (
        "@/my tables/gain",
        "1",
        {"run.sh": 'cat "@/my tables/gain"'},
        {"command": "./run.sh >{output}"},
    ),
    "a table that its script can also add to": (
        "gain",
        "1",
        {"run.sh": 'H=$(dirname $0); [ -z "$1" ] || echo $1 >>$H/gain; cat $H/gain'},
        {"command": "./run.sh >{output}"},
    ),
    "the default of a variable": (
        "@/gain",
        "1",
        {"run.sh": 'cat "${GAIN:-@/gain}"'},
        {"command": "./run.sh >{output}"},
    ),
    "two defaults in one path": (
        "@/v3/gain",
        "1",
        {"run.sh": "TOP=${TOP:-@}; V=${V:-v3}; cat $TOP/$V/gain"},
        {"command": "./run.sh >{output}"},
    ),
    "a folder beside the set-up script": (
        "@/cal/gain",
        "1",
        {"@/setup.sh": 'export CAL=$(dirname "${BASH_SOURCE[0]}")/cal', "setup.sh": ". @/setup.sh"},
        {"setup": "setup.sh", "command": "cat $CAL/gain >{output}"},
    ),
    "a folder that is added to a script's own": (
        "lib/gain.py",
        "N = 1",
        {"run.py": "import sys\nsys.path += [sys.path[0] + '/lib']\nfrom gain import N\nprint(N)"},
        {"command": f"{sys.executable} -B ./run.py >{{output}}"},
    ),
    "the value of a short option": (
        "@/a",
        "BEGIN {print 1}",
        {},
        {"command": "awk -f@/a >{output}"},
    ),
    "a script in a folder that another goes to": (
        "@/reco.sh",
        "echo 1",
        {"run.sh": "cd @; bash reco.sh"},
        {"command": "./run.sh >{output}"},
    ),
    "a module in a folder that a script adds": (
        "@/gain.py",
        "N = 1",
        {"run.py": "import sys\nsys.path.insert(0, '@')\nfrom gain import N\nprint(N)"},
        {"command": f"{sys.executable} -B ./run.py >{{output}}"},
    ),
    "a folder that a sourced file names": (
        "@/gain",
        "1",
        {"run.sh": '. "$(dirname "$0")/vars"; cat $TABLES/gain', "vars": "TABLES=@"},
        {"command": "./run.sh >{output}"},
    ),
    "a list that a script names": (
        "@/tables/gain",
        "1",
        {"run.sh": "cat $(cat @/list)", "@/list": "@/tables/gain"},
        {"command": "./run.sh >{output}"},
    ),
    "a glob of folders": (
        "@/v3/gain",
        "1",
        {"run.sh": "cat @/*/gain"},
        {"command": "./run.sh >{output}"},
    ),
    "a name that a script puts together": (
        "@/gain_7.csv",
        "1",
        {"run.sh": "cat @/gain_$((3 + 4)).csv"},
        {"command": "./run.sh >{output}"},
    ),
    "a library in a folder that a variable names": (
        "@/libreco.so.6",
        "1",
        {},
        {
            "command": "cat $(find $LD_LIBRARY_PATH -type f) >{output}",
            "env": {"LD_LIBRARY_PATH": "@"},
        },
    ),
    "a table in a folder that a config names": (
        "@/gain.csv",
        "1",
        {"caf.yaml": "tables: @"},
        {"config": "caf.yaml", "command": "cat $(cut -c9- {config})/* >{output}"},
    ),
    "the set-up script": (
        "setup.sh",
        "export N=1",
        {},
        {"setup": "setup.sh", "command": "echo $N >{output}"},
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_of_a_named_file_makes_the_product_stale(chain, tmp_path, way):
    name, text, others, keys = WAYS[way]
    outside, path = str(tmp_path / "tools"), chain.path / name.replace("@", str(tmp_path / "tools"))
    for other, content in {path: text, **others}.items():
        write(chain.path / str(other).replace("@", outside), content.replace("@", outside) + "\n")
    env = {key: value.replace("@", outside) for key, value in keys.get("env", {}).items()}
    chain.change("s", **keys | {"command": keys["command"].replace("@", outside), "env": env})
    # The stage reads no product, so the others would only take time.
    kit.run_here(chain.path, stages=["s"], agree=False)
    write(path, text.replace("1", "2") + "\n")
    with pytest.raises(SetupError, match=f"({path.name}|tables) has been edited"):
        kit.run_here(chain.path, agree=False)
    assert result(chain) == "1"
    kit.run_here(chain.path, stages=["s"], on_change="redo", agree=False)
    left = backlog.find(kit.load(chain.path))
    assert (left.stale, left.work["s"], result(chain)) == ({}, [], "2")
    # The path was the value of a variable.
    assert "TABLE" not in env or outside not in chain.result(".a.s.txt.spineboard").read_text()


def test_a_linked_folder_counts_with_the_folder_that_it_lies_in(chain):
    write(table := chain.path / "v3/gain", "1\n")
    write(chain.path / "tables/README", "")
    (chain.path / "tables/current").symlink_to(table.parent)
    (chain.path / "v3/back").symlink_to(chain.path / "tables")
    chain.change("s", command="cat $(find ./tables -name current)/gain >{output}")
    kit.run_here(chain.path, agree=False)
    write(table, "2\n")
    assert chain.account().stale == {"a": "tables has been edited"}


@pytest.mark.parametrize(
    ("command", "env"),
    [("cat @/*.txt", {}), ("cat $(find @ -type f | sort)", {}), ("cat $T/*.txt", {"T": "@"})],
)
def test_a_table_counts_when_it_comes_and_goes(chain, tmp_path, command, env):
    write(first := tmp_path / "tables/1.txt", "1\n")
    folder, second = str(first.parent), first.with_name("2.txt")
    env = {name: value.replace("@", folder) for name, value in env.items()}
    chain.change("s", command=command.replace("@", folder) + " >{output}", env=env)
    kit.run_here(chain.path, agree=False)
    write(second, "2\n")
    assert chain.account().stale == {"a": f"{second} is new"}
    kit.run_here(chain.path, on_change="redo", agree=False)
    first.unlink()
    assert chain.account().stale["a"].endswith("is gone")
    assert (chain.run(on_change="redo").code, result(chain)) == (0, "2")


def test_another_build_on_the_path_is_a_change_and_a_copy_is_none(chain, tmp_path, monkeypatch):
    def load(folder, number):
        write(tmp_path / folder / "my-tool", f"#!/bin/sh\necho {number}\n")
        monkeypatch.setenv("PATH", f"{tmp_path / folder}:{os.environ['PATH']}")

    load("v1", 1)
    chain.change("s", command="my-tool >{output}")
    kit.run_here(chain.path, agree=False)
    load("copy", 1)
    assert chain.account().code == 0
    load("v2", 2)
    assert chain.account().stale == {"a": f"{tmp_path}/v2/my-tool is new"}


def install(prefix, name, script="", origin=None):
    """Lay a package out as pip does."""
    site = prefix / "lib/python3.11/site-packages"
    write(site / f"{name}-1.0.dist-info/METADATA", f"Name: {name}\nVersion: 1.0\n")
    write(site / f"{name}-1.0.dist-info/RECORD", f"../../../bin/{script},,\n" if script else "")
    if origin:
        write(site / f"{name}-1.0.dist-info/direct_url.json", json.dumps(origin))
    return site / name


@pytest.mark.parametrize("kind", ["its own", "editable", "a library"])
def test_an_installed_tool_counts_with_its_data_but_a_library_does_not(chain, tmp_path, kind):
    prefix, checkout = tmp_path / "venv", tmp_path / "my checkout"
    editable = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    script, origin = "my-tool" if kind == "its own" else "", editable if kind == "editable" else {}
    package = install(prefix, "cuts", script, origin)
    write(table := (checkout / "src/cuts" if origin else package) / "configs/2x2.yaml", "gain: 1")
    write(prefix / "bin/my-tool", f"#!{sys.executable}\nprint(1)\nif 0:\n    import cuts\n")
    write(prefix / "bin/activate", f'VIRTUAL_ENV={prefix}\nPATH="$VIRTUAL_ENV/bin:$PATH"\n')
    write(chain.path / "setup.sh", f". {prefix}/bin/activate\n")
    chain.change("s", command="my-tool >{output}", setup="setup.sh")
    kit.run_here(chain.path, agree=False)
    write(table, "gain: 2")
    assert bool(chain.account().stale) == (kind != "a library")


def add_input(chain, name):
    kit.add_inputs(chain.path, {name: "T"})
    write(chain.path / f"hits/{name}.txt", "1\n")


NOTES = """import os, sys, time
here, logs, name = os.path.dirname(sys.argv[0]), *sys.argv[1:]
open(here + "/calls.txt", "a").write("x")
open(here + "/last.yaml", "w").write(str(time.time()))
open(here + "/cache.json", "w").write("{}")
open(f"{logs}/{name}.out", "w").write(str(time.time()))
print(1)
"""


def test_what_a_tool_writes_for_itself_is_no_setting_even_after_a_purge(chain, tmp_path):
    write(chain.path / "run.py", NOTES)
    write(chain.path / "calls.txt", "of a trial\n")
    write(table := tmp_path / "logs/gain.csv", "1\n")
    chain.change("s", command=f"{sys.executable} ./run.py {table.parent} {{name}} >{{output}}")
    assert chain.run().code == 0
    assert "is taken for that tool's own" in chain.said
    add_input(chain, "b")
    assert chain.run().code == 0
    chain.result("a.s.txt").unlink()
    assert chain.run().code == 0
    shutil.rmtree(chain.path / "results/tmp")
    assert chain.account().code == 0
    write(table, "2\n")
    assert chain.account().stale.keys() == {"a", "b"}


@pytest.mark.parametrize("edit", ["sed -i s/1/2/", "sed -i '$a2'"])
def test_an_edit_during_the_first_attempt_does_not_pass_for_the_tools_own(chain, tmp_path, edit):
    write(chain.path / "gain.csv", "1\n")
    # The first attempt plays the part of a person.
    once = f"mkdir {tmp_path}/once 2>&- && {edit} $H/gain.csv"
    write(chain.path / "run.sh", f"H=$(dirname $0); cat $H/gain.csv; {once}; true\n")
    chain.change("s", command="./run.sh >{output}")
    add_input(chain, "b")
    chain.run()
    [why] = chain.account().stale.values()
    assert why.startswith("gain.csv changed as the tool ran")
    write(chain.path / "gain.csv", "3\n")
    assert chain.account().stale.keys() == {"a", "b"}


def test_a_table_that_the_tool_fetched_once_counts_from_then_on(chain):
    fetch = "[ -s $H/gain.csv ] || echo 1 >$H/gain.csv"
    write(chain.path / "run.sh", f"H=$(dirname $0); {fetch}; cat $H/gain.csv\n")
    chain.change("s", command="./run.sh >{output}")
    add_input(chain, "b")
    assert chain.run().code == 0
    write(chain.path / "gain.csv", "2\n")
    assert chain.account().stale.keys() == {"a", "b"}


def test_a_count_that_only_some_attempts_write_is_no_setting(chain):
    count = "[ $1 = b ] || echo $1 >$H/last.txt"
    write(chain.path / "run.sh", f"H=$(dirname $0); {count}; echo 1\n")
    chain.change("s", command="./run.sh {name} >{output}")
    for name in "bcd":
        add_input(chain, name)
        assert chain.run().code == 0


def test_a_folder_that_a_script_names_may_gain_files_and_hold_those_of_other_inputs(chain):
    write(chain.path / "run.sh", f"cat {chain.path}/hits/$1.txt\n")
    chain.change("s", command="./run.sh {name} >{output}")
    add_input(chain, "b")
    assert chain.run().code == 0
    add_input(chain, "c")
    write(chain.path / "hits/b.txt", "2\n")
    assert list(chain.account().stale) == ["b"]


SLOT = """import os, sys
for name in os.getpid(), *(["other"] if sys.argv[1] == "a" else []):
    print(1, file=open(os.environ["NOTES"] + f"/{name}.txt", "a"))
print(1)
"""


def test_the_logs_of_other_slots_in_a_named_folder_are_no_tables(chain, tmp_path):
    write(growing := tmp_path / "notes/other.txt", "1\n")
    # The first attempt also plays the part of a slot beside it.
    write(chain.path / "run.py", SLOT)
    command = f"{sys.executable} ./run.py {{name}} >{{output}}"
    chain.change("s", command=command, env={"NOTES": str(growing.parent)})
    assert chain.run().code == 0
    add_input(chain, "b")
    assert chain.run().code == 0


def test_a_folder_for_scratch_files_or_logs_holds_no_tables(chain, tmp_path):
    files = [tmp_path / name / "other.json" for name in ("a", "b", "c", "d", "logs", "catalog")]
    for path in files:
        write(path, "1")
    write(chain.path / "run.sh", f"LOGDIR={tmp_path}/c; ls $LOGDIR {tmp_path}/logs\n")
    write(chain.path / "s.yaml", f"out_dir: {tmp_path}/d\ncatalog: {tmp_path}/catalog\n")
    env = {"TMPDIR": f"{tmp_path}/a", "XDG_CACHE_HOME": f"{tmp_path}/b"}
    chain.change("s", command="./run.sh >{output}", config="s.yaml", env=env)
    kit.run_here(chain.path, agree=False)
    for path in files:
        write(path, "2")
    hint = "(if it cannot change a result, see `no_effect`)"
    assert chain.account().stale == {"a": f"{files[-1]} has been edited {hint}"}


def test_a_copy_of_a_campaign_may_go_on_naming_a_table_of_the_original(chain, tmp_path):
    write(table := chain.path / "gain.txt", "1\n")
    chain.change("s", command="cat $TABLE >{output}", env={"TABLE": str(table)})
    kit.run_here(chain.path, agree=False)
    copy = Chain(shutil.copytree(chain.path, tmp_path / "copy"))
    assert copy.account().code == 0
    write(table, "2\n")
    assert list(copy.account().stale) == ["a"]


def test_a_table_that_changes_as_the_tool_runs_leaves_the_product_stale(chain, tmp_path):
    write(table := tmp_path / "table", "1\n")
    chain.change(
        "s", command="sed -i s/1/2/ $TABLE; cat $TABLE >{output}", env={"TABLE": str(table)}
    )
    chain.run()
    write(table, "1\n")
    assert "table changed as the tool ran" in chain.account().stale["a"]
    chain.change("s", no_effect=[os.fspath(table)])
    assert chain.account().code == 0


def test_a_script_that_is_sourced_if_it_is_there_counts_when_it_comes_and_goes(chain):
    write(chain.path / "run.sh", 'f=$(dirname "$0")/local.sh; [ ! -f $f ] || . $f; echo 1$N\n')
    chain.change("s", command="./run.sh >{output}")
    kit.run_here(chain.path, agree=False)
    write(chain.path / "local.sh", "N=2\n")
    assert chain.account().stale == {"a": "local.sh is new"}
    kit.run_here(chain.path, on_change="redo", agree=False)
    (chain.path / "local.sh").unlink()
    assert chain.account().stale == {"a": "local.sh is gone"}
