"""The flow2root, Pandora and CAF stages that a FireWorks spec or a preset gives.

The tools are stand-ins that note how they were called. With SPINEBOARD_TEST_PRODUCTION set to a
checkout of ND_Production, its own scripts are run on them too, and the two are compared.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from spineboard import config
from spineboard.campaign.layout import CampaignLayout
from spineboard.config import fireworks, presets
from spineboard.core.errors import SpineboardError
from spineboard.supervisor.supervisor import Supervisor

STEPS = ("flow2root", "pandora", "caf")
_INSTALL = "run-pandora/install"
_NOTE = """#!/bin/bash
{ echo "$(basename "$0") threads=$OMP_NUM_THREADS"; printf '  %s\\n' "$@"; } >>"$CALLS"
"""
TOOLS = {
    f"{_INSTALL}/pandora.venv/bin/python3": _NOTE + 'echo first >"${@: -1}"',
    f"{_INSTALL}/LArRecoND/bin/PandoraInterface": _NOTE
    + "cat LArRecoNDInput.root | tee LArRecoND.root MCHierarchy.root >EventHierarchy.root",
    f"{_INSTALL}/LArRecoND/bin/PandoraOuterface": _NOTE + 'cp "$2" "$6"',
    # The macro that matches MINERvA's files prints the pattern of each subrun that it reads.
    "bin/root": _NOTE
    + """from=$(cut -d\\" -f2 <<<"$3") to=$(cut -d\\" -f4 <<<"$3")
[[ $3 == match_minerva* ]] || exec cp "$from" "$to"
echo "$DSTS/TS1_1_*"; cat match_minerva.cpp mx2x2runs_v0.2.sqlite >"$to/minerva_1_2.root" """,
    "run-cafmaker/mx2x2runs_v0.2.sqlite": "runs",
    "bin/makeCAF": _NOTE
    + """cat "${1#*=}" >>"$CALLS"; caf=$(grep OutputFile "${1#*=}" | cut -d\\" -f2)
echo caf | tee "$caf" >"${caf%root}flat.root" """,
    f"{_INSTALL}/pandora.venv/bin/activate": "before=$PATH; deactivate() { PATH=$before; }\n"
    'PATH=$(dirname "$BASH_SOURCE"):$PATH',
    "run-cafmaker/install/ND_CAFMaker/install/bin/ndcaf_setup.sh": 'echo "set-up $1" >>"$CALLS"',
    "run-cafmaker/install/ND_CAFMaker/ndcaf_setup.sh": 'echo "set-up in ${PWD##*/}" >>"$CALLS"',
    "tmp_bin/time": '#!/bin/bash\nshift 5; exec "$@"',
}
_GENERATOR = (
    _NOTE + """while [ "$1" != --caf-path ]; do shift; done; echo "OutputFile: \\"$2\\"" >"$4" """
)
# What stands in for production's own files, when there is no checkout.
SCRIPTS = {
    "run-pandora/setup_pandora.sh": "export ND_PRODUCTION_PANDORA_INSTALL=$PWD/install",
    "run-cafmaker/match_minerva.cpp": "macro",
    "run-cafmaker/gen_cafmaker_cfg.py": _GENERATOR,
    "run-cafmaker/gen_cafmaker_cfg.data.py": _GENERATOR,
}


def simulated(step, name, tier, ending, index=1003):
    return f"{step}/{name}/{tier}/{index // 1000 * 1000:07}/{name}.{index:07}.{ending}"


def simulation(out):
    caf = {"SPINE_NAME": "R.spine", "PANDORA_NAME": "R.pandora", "SPILL_NAME": "R.spill"}
    caf |= {"GHEP_NU_NAME": "R.nu", "MINERVA_NAME": "R.mnv", "HADD_FACTOR": "2"}
    steps = {
        "flow2supera": {"IN_NAME": "R.flow"},
        "spine": {"IN_NAME": "R.flow2supera"},
        "flow2root": {"IN_NAME": "R.flow", "USE_FINAL_HITS": "1"},
        "pandora": {"IN_NAME": "R.flow2root", "GEOM": "geometry/nd.gdml"},
        "caf": caf | {"EXTRA_LINES": "a.b: {c: 'd'};e: \"$f\""},
    }
    inputs = [
        simulated("run-ndlar-flow", "R.flow", "FLOW", "FLOW.hdf5"),
        simulated("run-mlreco", "R.spine", "MLRECO_SPINE", "MLRECO_SPINE.hdf5"),
        simulated("run-spill-build", "R.spill", "EDEPSIM_SPILLS", "EDEPSIM_SPILLS.root"),
        simulated("run-minerva", "R.mnv", "DST", "dst.root"),
        *(simulated("run-genie", "R.nu", "GHEP", "GHEP.root", n) for n in (2006, 2007)),
    ]
    outputs = [
        simulated("run-pandora", "R.flow2root", "FLOW", "FLOW.hdf5_hits.root"),
        *(
            simulated("run-pandora", "R.pandora", t, f"{t}.root")
            for t in ("LAR_RECO_ND", "MC_HIER", "EVT_HIER")
        ),
        *(simulated("run-cafmaker", "R.caf", t, f"{t}.root") for t in ("CAF", "CAF.flat")),
    ]
    return {s: env | {"OUTDIR_BASE": out} for s, env in steps.items()}, inputs, outputs


def data(out):
    steps = {
        "flow2supera": {"FLOW_DIR_BASE": f"{out}/flow"},
        "spine": {"SUPERA_DIR_BASE": f"{out}/flow2supera"},
        "flow2root": {"FLOW_DIR_BASE": f"{out}/flow"},
        "pandora": {"FLOW2ROOT_DIR_BASE": f"{out}/flow2root"},
        "caf": {"SPINE_DIR_BASE": f"{out}/spine", "PANDORA_DIR_BASE": f"{out}/pandora"},
    }
    steps["caf"]["CAFMAKER_DISABLE_IFBEAM"] = "1"
    steps["caf"]["MINERVA_FILES"] = f"{out}/dst/TS1_*.root"
    inputs = ["flow/july/p.FLOW.hdf5", "spine/july/p.MLRECO_SPINE.hdf5", "dst/TS1_1_a.root"]
    outputs = [
        "flow2root/july/p.FLOW.hdf5_hits.root",
        "pandora/july/LAR_RECO_ND/p.LAR_RECO_ND.root",
    ]
    outputs += ["caf/july/p.CAF.root", "caf.flat/july/p.CAF.flat.root"]
    return {s: env | {"OUTDIR_BASE": f"{out}/{s}"} for s, env in steps.items()}, inputs, outputs


class Site:
    def __init__(self, folder, kind, monkeypatch, checkout=None):
        self.folder, self.out, self.nd = folder, folder / "out", folder / "nd"
        if checkout:
            for part in ("util", "run-pandora", "run-cafmaker"):
                shutil.copytree(Path(checkout, part), self.nd / part)
        for name, text in (TOOLS if checkout else TOOLS | SCRIPTS).items():
            self.write(self.nd / name, text).chmod(0o755)
        steps, inputs, self.outputs = kind(str(self.out))
        for name in inputs:
            self.write(self.out / name, name)
        self.inputs = set(inputs)
        shared = {"RUNTIME": "NONE", "DIR": str(self.nd), "LOGDIR_BASE": str(folder / "logs")}
        self.envs = {
            f"R.{step}": {f"ND_PRODUCTION_{key}": value for key, value in (shared | env).items()}
            for step, env in steps.items()
        }
        monkeypatch.setenv("PATH", f"{self.nd}/bin:{os.environ['PATH']}")
        monkeypatch.setenv("CALLS", str(folder / "calls"))
        monkeypatch.setenv("DSTS", str(self.out / "dst"))
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    @staticmethod
    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        return path

    def campaign(self):
        spec = {"base_envs": [{"name": name, "env": env} for name, env in self.envs.items()]}
        self.said = []
        path = self.write(self.folder / "spec.yaml", yaml.safe_dump(spec))
        values = fireworks.config_from(path, self.said.append)
        return CampaignLayout(config.parse(values, self.folder / "config.yaml"))

    def run_ours(self):
        campaign = self.campaign()
        for step in STEPS:
            with Supervisor(campaign.stage(step)) as supervisor:
                supervisor.run(campaign.task(campaign.files()[0], step))

    def run_productions(self, ending):
        of_file = {"INDEX": "1003", "INDIR_BASE": "/raw", "CHARGE_FILE": "/raw/july/p.h5"}
        for step, name in zip(STEPS, ("flow2root", "pandora", "cafmaker"), strict=True):
            own = {
                f"ND_PRODUCTION_{k}": v for k, v in (of_file | {"OUT_NAME": f"R.{step}"}).items()
            }
            folder = self.nd / ("run-cafmaker" if step == "caf" else "run-pandora")
            env = os.environ | self.envs[f"R.{step}"] | own
            subprocess.run([f"./run_{name}{ending}"], cwd=folder, env=env, check=True)

    def made(self):
        found = (str(path.relative_to(self.out)) for path in self.out.rglob("[!.]*.root"))
        return {name for name in found if "tmp/" not in name} - self.inputs

    def logs(self):
        return {str(path.relative_to(self.folder)) for path in self.folder.glob("logs/**/*.log")}

    def calls(self):
        """Each side has its own names for the files that do not last."""
        text = (self.folder / "calls").read_text().replace(f"{self.folder}/", "")
        # A small input is handed over as a copy.
        text = re.sub(r'[^\s"]*/parts/(command-\w+/)*command-[0-9a-f]+(?=out/)', "", text)
        text = re.sub(r"/(?:\.?/)+", "/", text)
        text = re.sub(r'[^\s"]*(tmp|firstStep)\.root|first\.root', "FIRST", text)
        text = re.sub(r'(FIRST",")[^"]*', r"\1HITS", text)
        text = re.sub(r'(\.h5", ")[^"]*', r"\1FOLDER", text)
        text = re.sub(r'[^\s"]*/(?=minerva_1_2)', "", text)
        text = re.sub(r"--fcl=.*", "--fcl=CONFIG", text)
        return re.sub(
            r'(?m)(OutputFile: "|^  ).*/(?=LArRecoND\w*\.root|.*\.CAF\.root)', r"\1", text
        )


@pytest.fixture(autouse=True)
def no_production_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(presets.PREFIXES)]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("kind", [simulation, data])
def test_a_spec_gives_stages_that_run_and_write_to_productions_paths(tmp_path, monkeypatch, kind):
    site = Site(tmp_path / "a {b} c", kind, monkeypatch)
    reads = site.campaign().reads
    assert [sorted(reads[step]) for step in STEPS] == [[], ["flow2root"], ["infer", "pandora"]]
    site.run_ours()
    assert (site.made(), site.said) == (set(site.outputs), [])
    word = "a.b: {c: 'd'};e: \"$f\"" if kind is simulation else "--disable-ifbeam"
    assert f"  {word}" in site.calls().splitlines()


@pytest.mark.parametrize(("kind", "ending"), [(simulation, ".sh"), (data, ".data.sh")])
def test_the_tools_are_called_as_productions_scripts_call_them(tmp_path, monkeypatch, kind, ending):
    if not (checkout := os.environ.get("SPINEBOARD_TEST_PRODUCTION")):
        pytest.skip("opt-in: set SPINEBOARD_TEST_PRODUCTION to a checkout of ND_Production")
    theirs = Site(tmp_path / "theirs", kind, monkeypatch, checkout)
    theirs.run_productions(ending)
    ours = Site(tmp_path / "ours", kind, monkeypatch, checkout)
    ours.run_ours()
    assert ours.calls() == theirs.calls() and "PandoraOuterface" in ours.calls()
    assert ours.made() == theirs.made() == set(ours.outputs)
    assert ours.logs() == theirs.logs()


def test_a_step_reads_another_campaigns_files_by_their_path(tmp_path, monkeypatch):
    site = Site(tmp_path, simulation, monkeypatch)
    site.envs["R.caf.spine"] = site.envs.pop("R.caf") | {"ND_PRODUCTION_SPINE_NAME": "Old.spine"}
    del site.envs["R.pandora"]["ND_PRODUCTION_IN_NAME"]
    campaign = site.campaign()
    assert (campaign.stages[2:], campaign.reads["caf"]) == (("flow2root", "caf"), [])
    assert "/Old.spine/" in campaign.config.stages["caf"].inputs["reco"].path
    assert site.said == ["R.pandora is left out, since it does not set IN_NAME."]


@pytest.mark.parametrize("asked", [True, False])
def test_a_data_caf_has_minervas_content_when_productions_would(tmp_path, monkeypatch, asked):
    site = Site(tmp_path, data, monkeypatch)
    if not asked:
        del site.envs["R.caf"]["ND_PRODUCTION_MINERVA_FILES"]
    site.run_ours()
    assert ("--minerva-path" in site.calls()) == asked
    campaign = site.campaign()
    files = campaign.task(campaign.files()[0], "caf").io.files()
    assert files.get("minerva") == ([str(site.out / "dst/TS1_1_a.root")] if asked else None)


@pytest.mark.parametrize(("reuse", "rock"), [("0", (2006, 2007)), ("1", (1002, 1003))])
def test_the_ghep_files_that_a_caf_is_made_from_are_its_inputs(tmp_path, monkeypatch, reuse, rock):
    checkout = os.environ.get("SPINEBOARD_TEST_PRODUCTION")
    site = Site(tmp_path, simulation, monkeypatch, checkout)
    more = {"GHEP_ROCK_NAME": "R.rock", "HADD_ROCK_NAME": "R.hadd", "INDEX_OFFSET": "500"}
    more["REUSE_ROCK"] = reuse
    site.envs["R.caf"] |= {f"ND_PRODUCTION_{key}": value for key, value in more.items()}
    for index in range(3):
        site.write(site.out / simulated("run-hadd", "R.hadd", "EDEPSIM", "root", index), "")
    expected = []
    for name, indices in (("R.nu", (2006, 2007)), ("R.rock", rock)):
        paths = (site.out / simulated("run-genie", name, "GHEP", "GHEP.root", n) for n in indices)
        expected += (str(site.write(path, "events")) for path in paths)
    campaign = site.campaign()
    files = campaign.task(campaign.files()[0], "caf").io.files()
    assert files["ghep_nu"] + files["ghep_rock"] == expected
    if checkout:
        site.run_ours()
        assert re.findall(r'"(.*GHEP.root)"', (tmp_path / "calls").read_text()) == expected


def test_pandoras_settings_and_geometry_are_named_in_its_command(tmp_path, monkeypatch):
    command = Site(tmp_path, simulation, monkeypatch).campaign().config.stages["pandora"].command
    for name in ("nd.root", "settings/PandoraSettings_LArRecoND_ThreeD.xml"):
        assert f"{tmp_path}/nd/{_INSTALL}/LArRecoND/{name}" in command.split()


def test_no_caf_is_made_from_a_minerva_file_that_is_not_among_its_inputs(tmp_path, monkeypatch):
    site = Site(tmp_path, data, monkeypatch)
    site.write(site.out / "dst/TS1_1_b.other", "more")
    with pytest.raises(SpineboardError, match=r"TS1_1_b\.other is not among"):
        site.run_ours()
    assert "makeCAF" not in site.calls()


@pytest.mark.parametrize("name", ["nd_simulation_caf", "nd_data_caf"])
def test_a_preset_chains_its_steps(tmp_path, monkeypatch, name):
    monkeypatch.setenv("ND_PRODUCTION_CONTAINER", "spine:1")
    campaign = CampaignLayout(config.parse(presets.config_for(name), tmp_path / "config.yaml"))
    assert [sorted(campaign.reads[s]) for s in STEPS] == [[], ["flow2root"], ["infer", "pandora"]]
    assert campaign.config.stages["flow2root"].inputs["flow"].path == "source"
    assert campaign.tool("caf").container.image == "fermilab/fnal-wn-sl7:latest"
