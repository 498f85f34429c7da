import os
import subprocess

import pytest
import yaml

from spineboard import config
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import fireworks, presets
from spineboard.core.errors import SetupError
from spineboard.process import runtime
from spineboard.process.runtime import ToolCommand

STEM = "packet-0050017-2024_07_09_00_04_33_CDT"


@pytest.fixture(autouse=True)
def no_production_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(presets.PREFIXES)]:
        monkeypatch.delenv(name)


def write_spec(folder, environments, prefix="ND_PRODUCTION_"):
    listed = [
        {"name": name, "env": {k[1:] if k[0] == "=" else prefix + k: v for k, v in env.items()}}
        for name, env in environments.items()
    ]
    (folder / "spec.yaml").write_text(yaml.safe_dump({"base_envs": listed}))
    return folder / "spec.yaml"


def from_spec(folder, environments, **how):
    warnings = []
    values = fireworks.config_from(write_spec(folder, environments, **how), warnings.append)
    # These specs have later steps in name only.
    return values, [warning for warning in warnings if " is left out, since " not in warning]


def paths(values, folder, *sources):
    """Return each stage's output and log for the one input that the config finds."""
    for source in sources:
        (folder / source).parent.mkdir(parents=True, exist_ok=True)
        (folder / source).touch()
    campaign = CampaignLayout(config.parse(values, folder / "config.yaml"))
    [file] = campaign.files()
    assert "tmp" in campaign.state_root.parts
    tasks = [campaign.task(file, stage) for stage in campaign.stages]
    return [str(path.relative_to(folder)) for task in tasks for path in (task.output, task.log)]


def simulation(folder, **spine):
    shared = {"OUTDIR_BASE": f"{folder}/out", "LOGDIR_BASE": f"{folder}/logs"}
    return {
        "R.caf.spineonly": {"SPINE_NAME": "R.spine.full"},
        "R.flow2supera.full": shared | {"IN_NAME": "R.flow", "FLOW2SUPERA_CONFIG": "fsd_sim"},
        "R.spine.full": shared | {"IN_NAME": "R.flow2supera.full"} | spine,
    }


@pytest.mark.parametrize("prefix", presets.PREFIXES)
def test_a_simulation_spec_gives_productions_paths_and_commands(tmp_path, prefix):
    folder = tmp_path / "a {folder}"
    folder.mkdir()
    spec = simulation(folder, SPINE_NUM_THREADS=24, SPINE_CONFIG="nd.cfg", DIR="/nd")
    values, warnings = from_spec(folder, spec, prefix=prefix)
    source = "out/run-ndlar-flow/R.flow/FLOW/0006000/R.flow.0006401.FLOW.hdf5"
    assert paths(values, folder, source) == [
        "out/run-mlreco/R.flow2supera.full/LARCV/0006000/R.flow2supera.full.0006401.LARCV.root",
        "logs/run-mlreco/R.flow2supera.full/LOGS/0006000/R.flow2supera.full.0006401.log",
        "out/run-mlreco/R.spine.full/MLRECO_SPINE/0006000/R.spine.full.0006401.MLRECO_SPINE.hdf5",
        "logs/run-mlreco/R.spine.full/LOGS/0006000/R.spine.full.0006401.log",
    ]
    convert, infer = values["flow2supera"], values["spine"]
    assert convert["command"] == "install/flow2supera/bin/run_flow2supera.py"
    assert infer["command"] == "python3 install/spine/bin/run.py"
    assert (convert["config"], infer["config"]) == ("fsd_sim", "configs/nd.cfg")
    assert convert["setup"] == infer["setup"] == "/nd/run-mlreco/load_mlreco.inc.sh"
    assert (infer["env"], warnings) == ({"NUM_THREADS": "24"}, [])


def test_a_data_spec_keeps_folders_and_passes_over_leftovers(tmp_path):
    spec = {
        "D.flow2supera": {"FLOW_DIR_BASE": "flow", "OUTDIR_BASE": "f2s/", "LOGDIR_BASE": "l/f"},
        "D.spine": {"SUPERA_DIR_BASE": "f2s", "OUTDIR_BASE": "spine", "LOGDIR_BASE": "l/s"},
    }
    values, warnings = from_spec(tmp_path, spec)
    sources = f"flow/july/{STEM}.FLOW.hdf5", "flow/tmp/july/half.FLOW.hdf5"
    expected = [
        f"f2s/july/{STEM}.LARCV.root",
        f"l/f/LOGS/july/{STEM}.h5.log",
        f"spine/july/{STEM}.MLRECO_SPINE.hdf5",
        f"l/s/LOGS/july/{STEM}.h5.log",
    ]
    assert (paths(values, tmp_path, *sources), warnings) == (expected, [])
    assert values["flow2supera"]["config"] == "2x2_data"
    alone, [warning] = from_spec(tmp_path, {"D.spine": spec["D.spine"]})
    assert "the inputs are LArCV files" in warning
    assert paths(alone, tmp_path, expected[0]) == expected[2:]


def test_presets_work_unedited_and_take_productions_variables(tmp_path, monkeypatch):
    data = paths(presets.config_for("nd_data"), tmp_path, f"output/flow/{STEM}.FLOW.hdf5")
    assert data[2] == f"output/spine/{STEM}.MLRECO_SPINE.hdf5"
    monkeypatch.setenv("ARCUBE_OUT_NAME", "R.spine")
    source = "output/run-ndlar-flow/NAME.flow/FLOW/0000000/NAME.flow.0000007.FLOW.hdf5"
    found = paths(presets.config_for("nd_simulation"), tmp_path, source)
    assert found[2].endswith("/R.spine/MLRECO_SPINE/0000000/R.spine.0000007.MLRECO_SPINE.hdf5")
    with pytest.raises(SetupError, match="nd_simulation or nd_data"):
        presets.config_for("nd")


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("SHIFTER", "shifter"),
        ("SINGULARITY", "apptainer"),
        ("PODMAN-HPC", "podman-hpc"),
        ("NONE", "none"),
    ],
)
def test_each_runtime_makes_a_valid_config(tmp_path, word, name):
    values, _ = from_spec(tmp_path, simulation(tmp_path, RUNTIME=word))
    tool = config.parse(values, tmp_path / "config.yaml").spine
    assert tool.container.runtime == name
    argv = runtime.wrap(tool, ToolCommand([], takes_orders=True), tmp_path)
    for script in argv[-2], argv.first_input.rstrip(b"\0"):
        subprocess.run(["bash", "-n", "-c", script], check=True)


def test_spine_prods_configs_get_its_set_up(tmp_path):
    old, _ = from_spec(tmp_path, simulation(tmp_path, SPINE_CONFIG="spine_prod/config/a.cfg"))
    assert old["spine"]["config"] == "install/spine_prod/config/a.cfg"
    new, _ = from_spec(tmp_path, simulation(tmp_path, SPINE_CONFIG="infer/2x2/a.yaml"))
    assert new["spine"]["config"] == "infer/2x2/a.yaml"
    assert new["spine"]["setup"].endswith("install/spine-prod/configure.sh")
    assert new["spine"]["container"]["prelude"][-1] == "source load_mlreco.inc.sh"


@pytest.mark.parametrize(
    ("variable", "hint"),
    [
        ("NUM_THREADS", "Did you mean ND_PRODUCTION_SPINE_NUM_THREADS?"),
        ("SPINE_CONFG", "Did you mean ND_PRODUCTION_SPINE_CONFIG?"),
        ("=ND_PRODUCTON_RUNTIME", "Did you mean ND_PRODUCTION_RUNTIME?"),
        ("ZZZ", "ND_PRODUCTION_ZZZ is not read"),
    ],
)
def test_a_misspelt_variable_is_named(tmp_path, variable, hint):
    spec = simulation(tmp_path, **{variable: "1", "=OMP_NUM_THREADS": 2})
    values, [warning] = from_spec(tmp_path, spec)
    assert hint in warning
    assert values["spine"]["env"] == {"OMP_NUM_THREADS": "2"}


@pytest.mark.parametrize("step", ["R.mlreco_spine.nu", "R.SPINE-v2", "R_MLreco_Spine"])
def test_a_step_is_found_by_a_word_of_its_name(tmp_path, step):
    others = {"With_Spine.flow2supera": {"IN_NAME": "f"}, "R.caf.spineonly": {}}
    values, warnings = from_spec(tmp_path, others | {step: {"SPINE_CONFIG": "mine.cfg"}})
    assert (values["spine"]["config"], warnings) == ("configs/mine.cfg", [])


def test_a_spec_that_is_unclear_gets_warnings(tmp_path):
    spec = simulation(tmp_path) | {"R.spine.light": {}}
    spec["R.flow2supera.full"]["OUT_NAME"] = "other"
    _, [twice, unchained] = from_spec(tmp_path, spec)
    assert "using R.spine.full and not R.spine.light" in twice
    assert "flow2supera's OUT_NAME is other" in unchained


@pytest.mark.parametrize(
    ("environments", "message"),
    [
        ({"R.flow2supera": {}}, "no environment with `spine`"),
        ({"R.spine": {}}, "Add ND_PRODUCTION_IN_NAME"),
        ({"R.spine": {"IN_NAME": "x", "RUNTIME": "DOCKER"}}, "spec.yaml: RUNTIME is 'DOCKER'"),
    ],
)
def test_an_unusable_spec_is_explained(tmp_path, environments, message):
    with pytest.raises(SetupError, match=message):
        from_spec(tmp_path, environments)


@pytest.mark.parametrize("text", ["", "- a", "base_envs: 3", "base_envs: [{name: a}]"])
def test_other_yaml_is_refused(tmp_path, text):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(SetupError, match="not a FireWorks spec"):
        fireworks.config_from(tmp_path / "spec.yaml", print)
