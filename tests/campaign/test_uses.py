"""The variables and the files that a result depends on: a change shows, and nothing else does."""

import os
import sys

import pytest

from kit import campaign as kit
from kit.commands import Chain
from spineboard.core.errors import SetupError

TEXT = {"inputs": {"hits": "hits/{name}.txt"}, "output": "{name}.s.txt"}


@pytest.fixture
def chain(tmp_path, toy_tools):
    return Chain.of(tmp_path / "campaign", {"a": "T"}, {"s": TEXT | {"command": "true"}})


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def made(chain):
    return chain.result("a.s.txt").read_text().strip()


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
        write(chain.path / other, content + "\n")
    env = {key: value.replace("@", outside) for key, value in keys.get("env", {}).items()}
    chain.change("s", **keys | {"command": keys["command"].replace("@", outside), "env": env})
    kit.run_here(chain.path, agree=False)
    write(path, text.replace("1", "2") + "\n")
    with pytest.raises(SetupError, match=f"({path.name}|tables) has been edited"):
        kit.run_here(chain.path, agree=False)
    assert made(chain) == "1"
    assert (chain.run(on_change="redo").code, made(chain)) == (0, "2")
    # The path was the value of a variable.
    assert "TABLE" not in env or outside not in chain.result(".a.s.txt.spineboard").read_text()


def test_a_variable_counts_unless_it_has_no_effect_and_no_value_is_stored(chain):
    def configure(gain, idle, **keys):
        env = {"GAIN": gain, "BEARER_TOKEN": idle, "MKL_NUM_THREADS": "1", "SITE": idle}
        prelude = [f"export DB_PASSWORD='{idle} x'", "export OFFSET=5"]
        write(chain.path / "setup.sh", f"export OMP_NUM_THREADS={len(idle)}\nAPI_KEY={idle}\n")
        container = {"runtime": "none", "prelude": prelude}
        chain.change("s", env=env, container=container, setup="setup.sh", **keys)

    configure("gain-one", "first-value", command="echo ${#GAIN} >{output}", no_effect=["SI*"])
    chain.run()
    for path in (path for path in (chain.path / "results").rglob("*") if path.is_file()):
        assert not any(
            value in path.read_bytes() for value in (b"gain-one", b"first-value", b"OFFSET")
        )
    configure("gain-one", "renewed")
    assert chain.account().code == 0
    configure("gain-three", "renewed")
    assert chain.account().stale == {"a": "stages.s.env.GAIN has changed"}
    assert (chain.run(on_change="redo").code, made(chain)) == (0, "10")


@pytest.mark.parametrize("stage", ["flow2supera", "spine"])
def test_a_built_in_stage_minds_its_variables_too(toy, stage):
    kit.edit(toy.path, **{stage: {"env": {"GAIN": "2"}}})
    assert set(toy.account().stale.values()) == {f"{stage}.env.GAIN has changed"}
    kit.add_inputs(toy.path, {"late": "T"})
    status = toy.run(on_change="keep").status
    assert (status["of_which"]["kept"], status["mixed_provenance"]) == (2, True)


def test_what_a_tool_writes_for_itself_is_no_setting(chain):
    code = (
        "import sys\nopen(sys.argv[1], 'a').write('x')\nopen(%r, 'w').write(sys.argv[2])\nprint(1)"
    )
    write(chain.path / "run.py", code % str(chain.path / "last.txt"))
    for name in "calls.txt", "last.txt":
        write(chain.path / name, "")
    chain.change("s", command=f"{sys.executable} ./run.py {chain.path}/calls.txt $$ >{{output}}")
    assert chain.run().code == 0
    assert "is taken for that tool's own" in chain.said
    chain.result("a.s.txt").unlink()
    assert chain.run().code == 0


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
