import subprocess

import pytest

from kit.commands import CAF, PANDORA
from spineboard import config
from spineboard.campaign.layout import CampaignLayout
from spineboard.core.errors import SetupError
from spineboard.stages.command import script


def load(folder, stages):
    (folder / "a.root").touch()
    values = {"inputs": "a.root", "spine": {"config": "c"}, "stages": stages}
    campaign = CampaignLayout(config.parse(values, folder / "config.yaml"))
    campaign.files()
    return campaign


def reading(value):
    return CAF | {"inputs": {"reco": value, "flow": "source"}}


@pytest.mark.parametrize(
    ("stages", "said"),
    [
        ({"a": reading("b"), "b": reading("a")}, "a cycle: a reads b reads a"),
        ({"a": reading("a")}, "a cycle: a reads a"),
        (
            {"a": reading("infr")},
            "stages.a.inputs.reco: unknown input 'infr'. Did you mean 'infer'",
        ),
        ({"a": reading("spine")}, "Did you mean 'infer'?"),
        ({"a": reading("convert")}, "Add a `flow2supera` block"),
        ({"a": reading("infer.flat")}, "unknown input 'infer.flat'"),
        ({"a": reading(["infer", "x/{name}"])}, "a list holds only paths"),
        ({"a": reading([])}, "stages.a.inputs.reco: give a stage"),
        ({"a": reading({"name": None})}, "starts with a brace needs quotes"),
        ({"a": reading({"path": "x/{name}", "optinal": True})}, "Did you mean 'optional'?"),
        ({"a": reading("x/{nme}")}, "stages.a.inputs.reco: 'x/{nme}' has an unknown field"),
        ({"a": reading("results/{stem}.MLRECO_SPINE.hdf5")}, "Write `infer` in place of the path"),
        ({"a": reading("results/{name}.*.txt")}, "Write `a` in place of the path"),
        ({"a": CAF | {"command": "x {rco}"}}, "unknown field {rco}. Did you mean {reco}?"),
        ({"a": CAF | {"command": "x {reco:q}"}}, "unknown field {reco:q}"),
        ({"a": CAF | {"command": "x {first}"}}, "It comes with `entries` and `join`"),
        ({"a": CAF | {"command": "x {index}"}}, "stages.a needs exactly one all-digit field"),
        ({"a": CAF | {"command": "x 'y"}}, "stages.a.command: a quote is never closed"),
        ({"a": CAF | {"command": 'x "./a"*.root'}}, "./a*.root may mean either"),
        ({"a": CAF | {"command": "x ./{name}.xml"}}, "./{name}.xml may mean either"),
        ({"a": CAF | {"command": "cp x ./"}}, "Write `.` to start from the fresh one"),
        ({"a": CAF | {"output": "{name}.MLRECO_SPINE.hdf5.json"}}, "keeps its record of"),
        ({"a": CAF | {"outputs": {"x": "{name}.CAF.txt.json"}}}, "keeps its record of"),
        ({"a": CAF | {"command": "x" * 20_001}}, "more than 20,000 characters"),
        ({"a": CAF | {"comand": "x"}}, "unknown key 'stages.a.comand'. Did you mean 'command'?"),
        ({"a": CAF | {"output": "same.root"}}, "is the same for many files"),
        ({"a": CAF | {"outputs": {"x": CAF["output"]}}}, "two outputs have one path"),
        ({"a": CAF | {"outputs": {"reco": "{name}.x"}}}, "names both an input and an output"),
        ({"a": CAF | {"inputs": {"output": "infer"}}}, "its own use for 'output'"),
        ({"a": CAF | {"type": "comand"}}, "no installed package offers the type 'comand'"),
        ({"a": CAF | {"progress": "("}}, "stages.a.progress: not a regular expression"),
        ({"a": CAF | {"resources": {"runtime": -1}}}, "give a whole number or a text"),
        ({"a": CAF | {"resources": {"cpus_per_tsak": 1}}}, "Did you mean 'cpus_per_task'?"),
        ({"a": CAF | {"resources": {"partition": "x"}}}, "Did you mean 'slurm_partition'?"),
        ({"a": PANDORA | {"join": None}}, "`entries` and `join` go together"),
        ({"a": PANDORA | {"command": "x {first}"}}, "`command` must use {count}"),
        ({"a": CAF, "b": CAF}, "both stages would write"),
        ({"infer": CAF}, "stages.infer: spineboard has its own use for 'infer'"),
        ({"make-caf": CAF}, "letters, digits and underscores"),
        ({"a": None}, "stages.a must be a mapping"),
        ([CAF], "stages"),
    ],
)
def test_a_bad_block_is_explained(tmp_path, stages, said):
    with pytest.raises(SetupError) as error:
        load(tmp_path, stages)
    assert said in str(error.value)


def test_stages_run_after_what_they_read_and_otherwise_as_written(tmp_path):
    blocks = {"z": reading("y"), "x": reading("infer"), "y": reading("source")}
    stages = {name: block | {"output": f"{{name}}.{name}"} for name, block in blocks.items()}
    assert load(tmp_path, stages).stages == ("infer", "y", "z", "x")
    assert load(tmp_path, None).stages == ("infer",)


ODD = "a  'b' \"c\" $(d) `e` * \\ \n-f"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("{x} {none} {empty} {two}", [ODD, "", ODD, "2"]),
        ("--a={x}.b \"({x})\" '({x})'", [f"--a={ODD}.b", f"({ODD})", f"({ODD})"]),
        ('"$(printf %s {x})" "$(printf %s "{x}")"', [ODD, ODD]),
        ("{{x}} ${x-u} {} {1..2} '{ a }'", ["{x}", "u", "{}", "1", "2", "{ a }"]),
        ('\'{"a":{"b":1}}\'', ['{"a":{"b":1}}']),
        ("./a './b c' \"../d\"", ["@/./a", "@/./b c", "@/../d"]),
        ("./'b c' ./b\\ c ./new './*' ./${x-a}", ["@/./b c", "@/./b c", "./new", "./*", "./a"]),
        ("./. ./sub/${x-a}", ["@/./.", "@/./sub/a"]),
        ("--c=./a --c=./new -c=./{x}", ["--c=@/./a", "--c=./new", f"-c=./{ODD}"]),
        ("e=./f 's/ ./g/'", ["e=./f", "s/ ./g/"]),
        ("\\' {x} # it's {no} field", ["'", ODD]),
    ],
)
def test_a_field_is_one_argument_wherever_it_stands(tmp_path, words, expected):
    values = {"x": ODD, "empty": "", "none": [], "two": [ODD, "2"]}
    (base := tmp_path / "b a").mkdir()
    for name in ("a", "b c", "../d", "sub"):
        (base / name).touch()
    expected = [word.replace("@", str(base)) for word in expected]
    text = script.text(f"printf '%s\\0' {words}", values, base, tmp_path, tmp_path / "out")
    subprocess.run(["bash", "-c", text], check=True, capture_output=True)
    assert (tmp_path / "out").read_text().split("\0")[:-1] == expected
