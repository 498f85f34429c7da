import faulthandler
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
import yaml

import kit
from kit.finished import Folder, finished_copy
from kit.spine import make_input, write_config
from spineboard.campaign import on_change
from spineboard.formats import events
from spineboard.stage.probe import Probe
from spineboard.stages.flow2supera.stage import Flow2superaStage
from spineboard.stages.spine.stage import SpineStage
from spineboard_demo.flow_file import write_flow
from spineboard_demo.spine_config import spine_config

# Starts in a moment, and reads its config as plain YAML.
QUICK_SPINE = shlex.join([sys.executable, str(Path(kit.__file__).parent / "quick_spine/run.py")])
TOOLS = {"flow2supera": Flow2superaStage, "spine": SpineStage}

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path, capsys):
    folder = Folder(tmp_path / "it's {a} [földer]", capsys).write({"a": "TTDTT", "b": "TT"})
    folder.configure(spine={"command": QUICK_SPINE})
    return folder


@pytest.fixture
def spare_tools(monkeypatch):
    """Take the tools of some blocks for sound, without the cost of starting them."""

    def spare(*blocks):
        for block in blocks:
            monkeypatch.setattr(TOOLS[block], "probe", lambda *_: Probe([]))

    return spare


@pytest.fixture
def no_tools(spare_tools):
    spare_tools(*TOOLS)


@pytest.fixture
def only_spine(spare_tools):
    spare_tools("flow2supera")


def problems(folder):
    said = folder.command("check", status=2)
    return [line for line in said.splitlines() if line.startswith("problem: ")]


def both(**settings):
    return {"flow2supera": settings, "spine": settings}


ADDED = {"inputs": {"reco": "infer", "flow": "absent/{name}"}, "output": "{name}.caf"}
MISTAKES = {
    "flow2supera and spine: /no/shifter is not installed": both(
        container={"runtime": "shifter", "image": "x", "program": "/no/shifter"}
    ),
    "the image /no/x.sif does not exist": both(
        container={"runtime": "apptainer", "image": "/no/x.sif", "program": "true"}
    ),
    "the image x:1 does not start": both(
        container={"runtime": "shifter", "image": "x:1", "program": "false"}
    ),
    "the mount /no/cfs does not exist": both(
        container={"runtime": "podman-hpc", "image": "x", "program": "true", "mounts": "/no/cfs"}
    ),
    "the folder /no/work does not exist": both(workdir="/no/work", setup="/no/work/setup.sh"),
    "the set-up script /no/setup.sh": both(setup="/no/setup.sh"),
    "the set-up ends the shell (no licence)": both(
        container={"runtime": "none", "prelude": "echo no licence; exit 1"}
    ),
    "spine: the command `no-spine`": {"spine": {"command": "no-spine"}},
    "the command `bash no/run.py`": {"spine": {"command": "bash no/run.py"}},
    "the command `no-hadd`": {"flow2supera": {"hadd": "no-hadd"}},
    "`false` cannot join two files": {"flow2supera": {"hadd": "false"}},
    "`true` does not start": {"flow2supera": {"command": "true"}},
    "`true` ended before SPINE had a config": {"spine": {"command": "true"}},
    "`false` does not start": {"flow2supera": {"command": "false"}},
    "the config fsd_dta is neither": {"flow2supera": {"config": "fsd_dta"}},
    "the config no.yaml does not exist": {"spine": {"config": "no.yaml"}},
    "the config fsd_sim is for simulation": {"flow2supera": {"config": "fsd_sim"}},
    "Fix `notify.command`": {"notify": {"command": "./tell.sh now"}},
    "fix `stages.caf.inputs.flow`": {"stages": {"caf": ADDED | {"command": "true"}}},
    "stages.caf: the command `no-caf`": {
        "stages": {"caf": ADDED | {"inputs": {"reco": "infer"}, "command": "no-caf {output}"}}
    },
    "no input matches": {"inputs": ["flow/*.h5"]},
    "nowhere does not exist": {"inputs": ["nowhere"]},
    "log folders cannot be written": both(log="../spine.yaml/{name}.log"),
    "/proc is not writable": {"state_dir": "/proc/state"},
    "output and state folders cannot be written": {"output_dir": "spine.yaml/results"},
}


@pytest.mark.usefixtures("no_tools")
def test_a_home_that_cannot_be_written_is_a_problem(folder, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(folder.path / "spine.yaml"))
    [problem] = problems(folder)
    assert "Snakemake cannot make its cache" in problem and "spine.yaml is not a folder" in problem


def test_a_sound_campaign_is_counted_and_left_untouched(folder):
    before = folder.listing()
    assert folder.command("check") == "2 files: 2 to convert, 2 to infer.\nFound no problems.\n"
    assert folder.listing() == before


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_one_message(folder, spare_tools, message):
    spare_tools(*TOOLS.keys() - MISTAKES[message].keys())
    folder.configure(**MISTAKES[message])
    [problem] = problems(folder)
    assert message in problem


@pytest.mark.usefixtures("no_tools")
def test_faults_of_inputs_are_told_by_kind_and_not_by_file(folder):
    (folder.path / "list.txt").write_text("".join(f"flow/{n}.FLOW.hdf5\n" for n in "abcde"))
    (folder.path / "flow/a.FLOW.hdf5").write_bytes(b"")
    folder.configure(inputs=["list.txt"])
    missing, empty = problems(folder)
    assert "c.FLOW.hdf5 (and 2 more) does not exist" in missing
    assert "a.FLOW.hdf5 is empty" in empty


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read and write anything")
@pytest.mark.usefixtures("no_tools")
def test_permissions_are_checked(folder):
    (folder.path / "flow/a.FLOW.hdf5").chmod(0)
    (folder.path / "results").mkdir(0o555)
    unreadable, unwritable = problems(folder)
    assert "cannot be read" in unreadable and "is not writable" in unwritable


def test_simulation_configs_are_refused_only_on_data(folder):
    (folder.path / "own.yaml").write_text("Flow2Supera: {DataType: [sim, neutrino]}")
    folder.configure(flow2supera={"config": "own.yaml"})
    truth = {"io.loader.dataset.schema.truth": {"particle_event": "particle_pcluster"}}
    write_config(folder.path / "spine.yaml", dataset="larcv", **truth)
    convert, infer = problems(folder)
    assert "own.yaml is for simulation" in convert and "spine.yaml is for simulation" in infer
    for name in "ab":
        write_flow(folder.path / f"flow/{name}.FLOW.hdf5", "TT", simulation=True)
    folder.command("check")


@pytest.mark.usefixtures("only_spine")
def test_a_config_that_cannot_be_split_is_refused(folder):
    path = write_config(folder.path / "spine.yaml", ana={"save": {"append": True}})
    path.write_text(path.read_text().replace("log_dir: logs", "log_dir: %TMPDIR%/log_trash"))
    [problem] = problems(folder)
    assert "`ana` block" in problem


@pytest.mark.usefixtures("only_spine")
def test_real_spine_finds_missing_weights_behind_an_include(folder):
    write_config(folder.path / "base.yaml", **{"model.weight_path": "weights/gone.ckpt"})
    (folder.path / "spine.yaml").write_text("include: base.yaml\n")
    folder.configure(spine={"command": "spine"})
    [problem] = problems(folder)
    assert f"the weights {folder.path}/weights/gone.ckpt cannot be read" in problem


def convert(folder):
    assert [o for o in folder.supervise("convert") if isinstance(o, Exception)] == []


@pytest.mark.usefixtures("only_spine")
def test_a_config_for_another_format_is_refused(folder):
    write_config(folder.path / "spine.yaml", dataset="hdf5")
    [problem] = problems(folder)
    assert "reads SPINE's HDF5 files, but would be given LArCV files" in problem
    make_input(folder.path / "in.h5", "T")
    write_config(folder.path / "spine.yaml", dataset="larcv")
    folder.configure(inputs=["in.h5"], flow2supera=None)
    [problem] = problems(folder)
    assert "reads LArCV files, but would be given SPINE's HDF5 files" in problem


@pytest.mark.usefixtures("only_spine")
def test_real_spine_names_what_it_would_miss_only_at_its_first_file(folder):
    # Without the stand-in launcher, SPINE's own reader needs ROOT, which the tests do not have.
    convert(folder)
    schema = {"data": {"parser": "sparse3d", "sparse_event": "sparse3d_charge"}}
    config = spine_config("larcv", 4, 0)
    config["io"]["loader"]["dataset"]["schema"], config["model"]["name"] = schema, "ful_chain"
    (folder.path / "spine.yaml").write_text(yaml.safe_dump(config))
    folder.configure(spine={"command": "spine"})
    root, model, trees = problems(folder)
    assert "LArCV's reader (ModuleNotFoundError: No module named 'ROOT')" in root
    assert "the model ful_chain (ValueError: Unknown model name" in model
    assert "reads sparse3d_charge, but" in trees and "has only sparse3d_hits" in trees


@pytest.mark.usefixtures("only_spine")
def test_aliases_that_stand_for_too_much_are_refused_in_an_include_too(folder):
    lines = ["a0: &a0 [x]", *(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]" for n in range(9))]
    (folder.path / "more.yaml").write_text("\n".join(lines))
    write_config(folder.path / "spine.yaml", include=["more.yaml"])
    [problem] = problems(folder)
    assert "over the limit of 1,000,000 values" in problem
    convert(folder)
    assert "over the limit" in str(folder.supervise("infer")[0])


@pytest.mark.usefixtures("no_tools")
def test_gaps_in_a_catalogue_block_get_a_note(folder):
    folder.configure(catalogue={"infer": {"core.data_tier": "reco_spine"}})
    said = folder.command("check")
    assert said.count("note: catalogue: ") == 2
    assert "core.run_type" in said and "run_pattern" in said


@pytest.mark.extended
def test_changes_since_the_earlier_files_are_named(tmp_path_factory, capsys):
    folder = finished_copy(tmp_path_factory, capsys)
    counts, note, verdict = folder.command("check").splitlines()
    assert (counts, verdict) == ("4 files: 0 to convert, 0 to infer.", "Found no problems.")
    assert note.startswith("note: spine: ND_CAFMaker") and "enum labels" in note
    folder.configure(spine={"command": QUICK_SPINE}, flow2supera={"config": "2x2_data"})
    _, convert, infer, *advice = folder.command("check", status=2).splitlines()
    assert convert.startswith("problem: 3 files finished convert, but flow2supera.config went")
    assert infer.startswith("problem: 3 files finished infer, but spine.command went from")
    assert advice == [*on_change.choices(folder.campaign).splitlines(), "Found 2 problems."]
    folder.configure(on_change="keep")
    assert "problem: " not in folder.command("check")


def test_a_change_that_only_the_tool_can_tell_is_foreseen(tmp_path_factory, capsys, monkeypatch):
    folder = finished_copy(tmp_path_factory, capsys)
    # Python takes a release's version from the first record of it on the path.
    record = folder.path / "newer/torch-99.dist-info/METADATA"
    record.parent.mkdir(parents=True)
    record.write_text("Name: torch\nVersion: 99\n")
    monkeypatch.setenv("PYTHONPATH", str(folder.path / "newer"), prepend=os.pathsep)
    [problem] = problems(folder)
    assert (
        "spine: since the work on the earlier files, torch " in problem and "became 99" in problem
    )


def test_a_trial_runs_both_stages_past_a_bad_input_and_leaves_nothing(tmp_path, capsys):
    folder = Folder(tmp_path / "a földer", capsys).write({"a": "T", "b": "TTDTTP"})
    (folder.path / "flow/a.FLOW.hdf5").write_text("torn")
    before = folder.listing()
    said = folder.command("check", "--try", 4, status=2)
    assert "a.FLOW.hdf5 is" in said
    assert "\nconvert: 3 events written\n" in said and "\ninfer: 3 events written\n" in said
    assert "s to start a file" in said and "(rough, " in said and "infer used no GPU here" in said
    # Of each file's six events, it expects infer to get the share that it got in the trial.
    expected = re.findall(r"(?m)^(convert|infer) +2 +(\d+) ", said)
    assert expected == [("convert", "12"), ("infer", "9")]
    assert folder.listing() == before


@pytest.mark.usefixtures("no_tools")
def test_a_trial_starts_at_infer_once_all_is_converted(tmp_path, capsys):
    folder = Folder(tmp_path, capsys).write({"a": "TTTTTP"})
    convert(folder)
    said = folder.command("check", "--try", 2)
    assert "a.LARCV.root\ninfer: 2 events written\n" in said


@pytest.mark.usefixtures("no_tools")
def test_a_trial_of_converted_inputs_stops_after_its_events(tmp_path, capsys):
    folder = Folder(tmp_path, capsys).write({})
    make_input(tmp_path / "in.h5", "TTTTTP")
    write_config(tmp_path / "spine.yaml", workers=0)
    folder.configure(inputs=["in.h5"], flow2supera=None)
    assert "\ninfer: 3 events written\n" in folder.command("check", "--try", 3)


@pytest.mark.usefixtures("no_tools")
def test_a_failed_trial_names_its_log(folder):
    write_flow(folder.path / "flow/a.FLOW.hdf5", "XT")
    said = folder.command("check", "--try", 2, status=3)
    [log] = folder.path.rglob("convert.log")
    assert str(log) in said and "segmentation violation" in log.read_text()
    assert "Give 1 or more" in folder.command("check", "--try", 0, status=2)


@pytest.mark.usefixtures("no_tools")
def test_an_exclusion_that_matches_nothing_is_noted(folder):
    folder.configure(exclude=["b", "night/*"])
    notes = [line for line in folder.command("check").splitlines() if "`exclude`" in line]
    assert notes == ["note: `exclude` has 'night/*', which matches no input."]


@pytest.mark.parametrize(("error", "unsupported"), [("OSError", False), ("TypeError", True)])
@pytest.mark.usefixtures("only_spine")
def test_a_release_is_unsupported_only_if_its_interface_differs(folder, error, unsupported):
    launcher = folder.path / "launcher.py"
    launcher.write_text(
        "import h5py, runpy\n"
        f"def fail(*_, **__): raise {error}('no luck')\n"
        "h5py.File = fail\n"
        "runpy.run_module('spineboard_demo.launcher', run_name='__main__')\n"
    )
    folder.configure(spine={"command": shlex.join([sys.executable, str(launcher)])})
    (problem,) = problems(folder)
    assert "no luck" in problem and ("is not supported" in problem) == unsupported


@pytest.mark.usefixtures("only_spine")
def test_a_trial_that_is_skipped_is_said(folder):
    folder.configure(spine={"command": "no-spine"})
    assert "No trial was run" in folder.command("check", "--try", "1", status=2)


@pytest.mark.usefixtures("no_tools")
def test_an_input_that_crashes_its_reader_is_a_problem(folder, monkeypatch):
    def crash_on_one(path, count=events.count):
        if path.name.startswith("b."):
            faulthandler.disable()
            signal.raise_signal(signal.SIGSEGV)
        return count(path)

    monkeypatch.setattr(Flow2superaStage, "count", lambda _, path: crash_on_one(path))
    (problem,) = problems(folder)
    assert "b.FLOW.hdf5" in problem and "Segmentation fault" in problem
