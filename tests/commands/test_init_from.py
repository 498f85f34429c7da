"""`init --from` gives the same inputs and settings, and shares nothing to write or edit."""

import os
import stat

import pytest
import yaml

from kit import campaign as kit
from kit.agreement import command
from kit.commands import BOTH, Chain
from kit.reuse import init_from, untouched
from kit.toy import install
from spineboard.commands import campaign_copy
from spineboard.config import editing


@pytest.fixture
def v1(tmp_path, monkeypatch):
    install(monkeypatch)
    old = Chain.of(tmp_path / "v1", {"a": "TT", "night/b": "TT", "bad": "TT"}, BOTH)
    kit.run_here(old.path, stages=["convert"], agree=False)
    return old


def test_the_new_campaign_finds_the_same_inputs_from_anywhere(v1, tmp_path):
    (v1.path / "lists").mkdir()
    (v1.path / "lists/all.txt").write_text("../flow/a.FLOW.hdf5\n../flow/bad.FLOW.hdf5\n")
    inputs = ["lists/all.txt", "flow/night"]
    kit.edit(v1.path, inputs=inputs, input_root="flow", exclude=["flow/bad.FLOW.hdf5"])
    kit.run_here(v1.path, stages=["pandora"], agree=False)
    folder, said = init_from(v1.path, "deep/er {x}/v2")
    assert kit.load(folder).files() == kit.load(v1.path).files()
    assert "same names" not in said and "sample=20" in said
    with untouched(v1.path):
        assert Chain(folder).run().status["stages"]["pandora"]["reused"] == 2
    assert not {"flow", "hits", "lists"} & set(os.listdir(folder))


def test_comments_stay_and_the_results_do_not_come_along(tmp_path):
    old = kit.make(tmp_path / "v1", {"a": "T"})
    text = (
        (old / "config.yaml").read_text().replace("output_dir: results", "output_dir: out # mine")
    )
    (old / "config.yaml").write_text(f"# Ask Ada first.\n{text}")
    (old / "out/tmp/spineboard/convert/a").mkdir(parents=True)
    (old / ".spineboard").mkdir()
    (old / ".spineboard/id").write_text("one")
    (old / "report.html").touch()
    profile, crontab = old / "nersc/profile.yaml", old / "nersc/scrontab"
    profile.write_text(profile.read_text() + "# our account\n")
    crontab.write_text(crontab.read_text().replace("account=dune", "account=ours"))
    folder, _ = init_from(old)
    before, after = ((path / "config.yaml").read_text().splitlines() for path in (old, folder))
    assert [line for line in before if line not in after] == ["- flow/**/*.FLOW.hdf5"]
    assert set(os.listdir(folder)) == {
        "config.yaml",
        "Snakefile",
        "nersc",
        "profiles",
        "spine.yaml",
    }
    assert (folder / "nersc/profile.yaml").read_text() == profile.read_text()
    assert (folder / "nersc/scrontab").read_text() == crontab.read_text().replace("/v1", "/v2")


def test_absolute_paths_of_results_and_the_catalogue_are_not_shared(tmp_path, monkeypatch):
    install(monkeypatch)
    old, store = Chain.make(tmp_path / "v1", {"a": "TT"}), tmp_path / "store"
    kit.edit(
        old.path,
        output_dir=str(store / "out"),
        state_dir=str(store / "state"),
        on_change="keep",
        catalogue={"namespace": "run7"},
        flow2supera={"output": f"{store}/larcv/{{name}}.root", "log": f"{old.path}/{{name}}.log"},
        spine={"output": "../spine/{name}.h5", "config": f"{old.path}/spine.yaml"},
    )
    old.run()
    folder, said = init_from(old.path)
    Chain(folder).set("spine", 2)
    with untouched(old.path), untouched(store / "larcv"), untouched(store / "spine"):
        assert Chain(folder).run().code == 0
    new = kit.load(folder)
    assert (new.output_dir, new.state_root) == (store / "out-v2", store / "state-v2")
    assert (new.config.catalogue.namespace, new.config.catalogue.parent_namespace) == (None, "run7")
    assert new.config.on_change == "stop" and "`catalogue.namespace` is unset" in said
    assert (folder / ".spineboard/id").read_text() != (old.path / ".spineboard/id").read_text()
    assert old.account().code == 0


@pytest.mark.parametrize("where", ["v1/configs", "shared", "linked"])
def test_spines_config_and_its_includes_are_copies(v1, tmp_path, where):
    home = tmp_path / where
    (home / "nd").mkdir(parents=True)
    (home / "nd/chain.yaml").write_text("include: ../base.yaml\nvalue: 1\n")
    (home / "base.yaml").write_text("weight_path: w.ckpt\n")
    (home / "w.ckpt").write_bytes(b"\0")
    if where == "linked":
        (v1.path / "configs").symlink_to(home)
    kit.edit(
        v1.path,
        spine={"config": f"{'../shared' if where == 'shared' else 'configs'}/nd/chain.yaml"},
    )
    folder, said = init_from(v1.path)
    config = kit.load(folder).stage("infer").config_path
    assert "shares" not in said and str(config.relative_to(folder)) in said
    with untouched(home), untouched(v1.path):
        for path in config, config.parent / "../base.yaml", config.parent / "../w.ckpt":
            assert path.read_bytes()
            path.write_text("edited")


def test_a_file_that_a_tool_writes_for_itself_makes_nothing_stale(tmp_path, monkeypatch):
    install(monkeypatch)
    stage = {"inputs": {"flow": "source"}, "command": "./count.sh {output}", "output": "{name}.txt"}
    old = Chain.of(tmp_path / "v1", {"a": "T"}, {"count": stage})
    (old.path / "count.sh").write_text('#!/bin/sh\ndate +%N | tee "$(dirname "$0")/last.txt" >"$1"')
    (old.path / "count.sh").chmod(0o755)
    assert old.run().code == 0
    old.command("clean", "--intermediates")
    folder, said = init_from(old.path)
    assert "convert is not there for 1 of 1 file" in said
    assert Chain(folder).run().status["stages"]["count"]["reused"] == 1


@pytest.mark.parametrize("is_large", [False, True])
def test_what_commands_and_scripts_write_in_the_old_folder_goes_to_the_new(
    tmp_path, monkeypatch, is_large
):
    install(monkeypatch)
    home, flow = tmp_path / "v1", {"inputs": {"flow": "source"}}
    lines = {
        "typed": f"date +%N >{{output}} && date +%N > {home}/plots/{{name}}.txt",
        "scripted": f"{home}/plot.sh {{output}}",
        "near": "./near.sh {output}",
    }
    stages = {
        key: flow | {"command": line, "output": f"{{name}}.{key}"} for key, line in lines.items()
    }
    Chain.of(home, {"a": "T"}, stages)
    (home / "plot.sh").write_text(f'#!/bin/sh\ndate +%N >"$1"; date +%N >{home}/results/last\n')
    (home / "near.sh").write_text('#!/bin/sh\ndate +%N | tee "$1" >"$(dirname "$0")/near/$$"\n')
    for script, name in ("plot.sh", "plots"), ("near.sh", "near"):
        (home / script).chmod(0o755)
        (home / name).mkdir()
    kit.run_here(home, agree=False)
    if is_large:
        monkeypatch.setattr(campaign_copy, "_MOST_FILES", 0)
    folder, _ = init_from(home)
    kit.edit(folder, reuse={"stages": ["convert"]})
    with untouched(home):
        assert Chain(folder).run().code == 0
    assert all(list(folder.glob(path)) for path in ("plots/a.txt", "near/*", "results/last"))


def test_so_does_a_path_by_a_variable_or_a_link_and_one_of_notify(v1, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "disk").mkdir()
    (v1.path / "link").symlink_to(tmp_path / "disk")
    line = "./caf.sh {{reco}} {{output}}; date >{}/a >{}/b >{}/link/{{name}} >$UNSET/v1/c"
    v1.change("caf", command=line.format("$SCRATCH/v1", "~/v1", v1.path))
    (v1.path / "tell.sh").write_text('cat >"${SCRATCH}/v1/told"')
    kit.edit(v1.path, notify={"command": f"sh tell.sh {v1.path}/last.json"})
    folder, said = init_from(v1.path)
    config = kit.load(folder).config
    assert config.stages["caf"].command == line.format(folder, folder, folder)
    assert (folder / "link").is_dir() and not (folder / "link").is_symlink()
    assert config.notify.command == f"sh tell.sh {folder}/last.json"
    assert (folder / "tell.sh").read_text() == f'cat >"{folder}/told"'
    assert "stages.caf names a path" in said
    kit.edit(folder, notify={"command": "tee ../v1/last.json"})
    assert "campaign names a path" in command(folder, "check")[1]


def test_so_do_mounts_the_snakefile_and_the_profiles(tmp_path):
    old = kit.make(tmp_path / "v1", {"a": "T"})
    for name in "results/tmp/spineboard/convert/a", "mine":
        (old / name).mkdir(parents=True)
    container = {"runtime": "shifter", "image": "spine", "mounts": [f"{old}/mine:/out"]}
    kit.edit(old, spine={"container": container})
    lines = {"Snakefile": 'onsuccess: shell("date > {}/done")', "nersc/profile.yaml": "d: {}/mine"}
    for name, line in lines.items():
        (old / name).write_text(line.format(old))
    folder, _ = init_from(old)
    assert kit.load(folder).config.spine.container.mounts == [f"{folder}/mine:/out"]
    for name, line in lines.items():
        assert (folder / name).read_text() == line.format(folder)


def test_an_include_by_its_whole_path_leads_to_the_copy(v1):
    (v1.path / "spine.yaml").write_text(f"include: {v1.path}/include.yaml\nvalue: 1\n")
    folder, said = init_from(v1.path)
    assert f"{folder}/include.yaml" in (folder / "spine.yaml").read_text()
    assert "shares" not in said and "names a path" not in said


def test_a_path_into_the_old_folder_that_has_to_stay_is_named(v1):
    """Another command would make the reused products stale."""
    line = f"{v1.path}/reco.sh {{hits}} {{output}} {{first}} {{count}}"
    v1.change("pandora", command=line, env={"KEY_FILE": f"{v1.path}/hush"})
    folder, said = init_from(v1.path)
    for text in said, command(folder, "check")[1]:
        assert f"stages.pandora names a path in {v1.path}, in `command`, `env`" in text
        assert "hush" not in text


def test_a_campaign_that_has_not_run_has_nothing_to_reuse(tmp_path):
    kit.make(tmp_path / "v1", {"a": "T"})
    code, _, said = command(tmp_path, "init", "v2", "--from", "v1")
    assert code == 2 and "has made nothing yet" in said and not (tmp_path / "v2").exists()


@pytest.mark.parametrize(
    ("folder_mode", "mode", "left"), [(0o755, 0o640, 0o640), (0o700, 0o644, 0o600)]
)
def test_no_copy_is_more_open_than_its_source(v1, folder_mode, mode, left):
    for name in "config.yaml", "spine.yaml":
        (v1.path / name).chmod(mode)
    v1.path.chmod(folder_mode)
    folder, _ = init_from(v1.path)
    for name in "config.yaml", "spine.yaml":
        assert stat.S_IMODE((folder / name).stat().st_mode) == left


def test_aliases_do_not_spread_a_change(v1):
    text = (v1.path / "config.yaml").read_text()
    text += "input_root: &top flow\ncatalogue: {creator: *top}  # as agreed\n"
    (v1.path / "config.yaml").write_text(text)
    folder, _ = init_from(v1.path)
    config = kit.load(folder).config
    assert (str(config.input_root), config.catalogue.creator) == ("../v1/flow", "flow")
    assert "as agreed" in (folder / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("new", "old", "words"),
    [("v2", "v7", "not a folder"), ("v1/v2", "v1", "lies in"), ("v1", "v1", "exists")],
)
def test_a_wrong_folder_is_refused_and_nothing_is_made(v1, tmp_path, new, old, words):
    with untouched(tmp_path):
        code, _, said = command(tmp_path, "init", new, "--from", old)
    assert code == 2 and words in said


def test_a_folder_of_products_gives_a_config_to_fill_in(v1):
    folder, said = init_from(v1.path / "results", "../v2")
    assert "folder of products" in said
    assert kit.load(folder).config.reuse.stages == ["convert"]


@pytest.mark.parametrize(
    "text",
    [
        "a:\n  b:\n  - 1  # one\n  - 2\n# last\nc: 3\n",
        "a: {b: [1,\n  2]}  # one\n# last\nc: 3",
        "a:  # one\n  d: |\n    text\n# last\nc: 3\n",
        "{c: 3,  # one\n}  # last\n",
    ],
)
def test_a_value_is_set_in_any_style_of_yaml(text):
    before, value = yaml.safe_load(text), ["x: y", "{name}", "1.10"]
    changed = editing.with_value(text, ("a", "b"), value)
    assert yaml.safe_load(changed) == before | {"a": before.get("a", {}) | {"b": value}}
    assert "# last" in changed
