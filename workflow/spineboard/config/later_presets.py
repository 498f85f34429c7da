"""ND_Production's flow2root, Pandora and CAF steps as blocks of `stages`.

Its own scripts move their outputs into place, so the commands start the tools as they do.
"""

import os
import re
import shlex
from collections.abc import Mapping

from spineboard.config import production
from spineboard.config.production import Values, Variables, simulated, under
from spineboard.config.stages import SOURCE
from spineboard.core.errors import SetupError

_DEFAULT_IMAGE = "fermilab/fnal-wn-sl7:latest"
_LAR_RECO = '"$ND_PRODUCTION_PANDORA_INSTALL"/LArRecoND'
# The variables that a simulation's CAF step passes on as flags, in the script's order.
_CAF_FLAGS = (
    *("GHEP_NU_NAME", "GHEP_ROCK_NAME", "HADD_ROCK_NAME", "SPILL_NAME", "MINERVA_NAME"),
    *("TMSRECO_NAME", "HADD_FACTOR", "EXTRA_LINES", "INDEX_OFFSET"),
)
# Those that setup_pandora.sh reads.
_PANDORA_SETTINGS = ("GEOM", "PANDORA_GEOM", "PANDORA_LAR_RECO_ND_XML_NAME", "OMP_NUM_THREADS")
# In the order of the chain, each with the variables that its scripts read.
STEPS = {
    "flow2root": ("USE_FINAL_HITS", "OMP_NUM_THREADS", "GEOM", "PANDORA_GEOM"),
    "pandora": (*_PANDORA_SETTINGS, "FLOW2ROOT_DIR_BASE"),
    "caf": (
        *(*_CAF_FLAGS, "SPINE_NAME", "PANDORA_NAME", "REUSE_ROCK"),
        *("SPINE_DIR_BASE", "PANDORA_DIR_BASE", "CAFMAKER_DISABLE_IFBEAM", "MINERVA_FILES"),
    ),
}
# Where the generator of that step's config looks for each input: folder, tier and ending.
_CAF_INPUTS = {
    "reco": ("SPINE_NAME", "run-mlreco", "MLRECO_SPINE", "MLRECO_SPINE.hdf5"),
    "pandora": ("PANDORA_NAME", "run-pandora", "LAR_RECO_ND", "LAR_RECO_ND.root"),
    "spills": ("SPILL_NAME", "run-spill-build", "EDEPSIM_SPILLS", "EDEPSIM_SPILLS.root"),
    "minerva": ("MINERVA_NAME", "run-minerva", "DST", "dst.root"),
    "tms": ("TMSRECO_NAME", "run-tms-reco", "TMSRECO", "TMSRECO.root"),
}
# The macro finds a file's MINERvA subruns in the runs database, which knows the file by its raw
# name. It prints a pattern for each, and whatever they match must be an input, or a change to it
# would not be seen.
_MATCH_MINERVA = r"""raw=$(printf %s {stem}.h5 | tr -c 'A-Za-z0-9_.+-' _)
raw=$(sed 's/^packet-/binary-/' <<<"$raw")
root -l -q "match_minerva.cpp+(\"$raw\", \".\")" | tee matching.log
while read -r pattern; do
  while read -r dst; do
    for input in {minerva}; do
      if [ "$dst" -ef "$input" ] || cmp -s "$dst" "$input"; then continue 2; fi
    done
    echo "error: $dst is not among the files of stages.caf.inputs.minerva. Add it." >&2
    exit 1
  done < <(compgen -G "$pattern")
done < <(grep '^/' matching.log)
matched=$(ls "$PWD"/minerva_*.root)"""


def lacking(step: str, given: Variables, data: bool) -> list[str]:
    """Return the variables that a step cannot do without. `A or B` is one item."""
    of_simulation = ["GHEP_NU_NAME or GHEP_ROCK_NAME", "SPILL_NAME", "SPINE_NAME or PANDORA_NAME"]
    needs = {
        "flow2root": ["FLOW_DIR_BASE" if data else "IN_NAME"],
        "pandora": ["FLOW2ROOT_DIR_BASE" if data else "IN_NAME"],
        "caf": ["SPINE_DIR_BASE", "PANDORA_DIR_BASE"] if data else of_simulation,
    }
    return [need for need in needs[step] if given.keys().isdisjoint(need.split(" or "))]


def _word(text: str) -> str:
    """Return text as one word of a command, with no field in it and no path of the campaign's."""
    return production.literal(shlex.quote(text))


def _path(path: str) -> str:
    path = os.path.normpath(path)
    return _word(path if path.startswith(("/", "../")) else f"./{path}")


def _pandora_set_up(given: Variables) -> list[str]:
    names = [name for name in _PANDORA_SETTINGS if name in given]
    exports = [f"export ND_PRODUCTION_{name}={shlex.quote(given[name])}" for name in names]
    return ['export ND_PRODUCTION_DIR="$(realpath ..)"', *exports, "source setup_pandora.sh"]


def _naming(given: Variables, *paths: str) -> str:
    """Return a line that does nothing. Files that only a variable names would not be watched."""
    install = f"{production.checkout(given)}/run-pandora/install"
    named = " ".join(_path(f"{install}/{path}") for path in paths)
    return f": {named} # So that a change to one of these is seen."


def _pandora_files(given: Variables) -> list[str]:
    """Return Pandora's programs, and the settings and geometry that setup_pandora.sh chooses."""
    gdml = os.path.basename(given.get("GEOM", "Merged2x2MINERvA_v4_withRock"))
    settings = given.get("PANDORA_LAR_RECO_ND_XML_NAME", "PandoraSettings_LArRecoND_ThreeD.xml")
    return [
        *("LArRecoND/bin/PandoraInterface", "LArRecoND/bin/PandoraOuterface"),
        f"LArRecoND/settings/{settings}",
        "LArRecoND/settings/PandoraSettings_Outerface_Voxelize.xml",
        given.get("PANDORA_GEOM", f"LArRecoND/{gdml.removesuffix('.gdml')}.root"),
    ]


def _flow_files(given: Variables, data: bool) -> str:
    if data:
        return under(given, "FLOW_DIR_BASE", "{name}.FLOW.hdf5")
    return simulated(given, "run-ndlar-flow", "IN_NAME", "FLOW", "FLOW.hdf5")


def _flow2root(given: Variables, data: bool) -> tuple[Values, list[str]]:
    ending, hits = "FLOW.hdf5_hits.root", _word(given.get("USE_FINAL_HITS", "2"))
    block: Values = {"inputs": {"flow": _flow_files(given, data)}}
    if data:
        block["output"] = under(given, "OUTDIR_BASE", f"{{name}}.{ending}")
        block["env"] = {"OMP_NUM_THREADS": "1"}
    else:
        block["output"] = simulated(given, "run-pandora", "OUT_NAME", "FLOW", ending)
    # ROOT reads a macro's arguments as C++, so they are fixed names.
    arguments = f'({"false" if data else "true"},"first.root","hits.root")'
    programs = ("h5_to_root_ndlarflow.py", "rootToRootConversion.C")
    lines = [
        _naming(given, *(f"LArRecoND/ndlarflow/{name}" for name in programs)),
        'source "$ND_PRODUCTION_PANDORA_INSTALL"/pandora.venv/bin/activate',
        f"python3 {_LAR_RECO}/ndlarflow/h5_to_root_ndlarflow.py {{flow}} {int(data)} {hits} 0 "
        "first.root",
        f"root -l -q {_LAR_RECO}/ndlarflow/rootToRootConversion.C+'{arguments}'",
        "mv hits.root {output}",
    ]
    return block | {"command": "\n".join(lines)}, _pandora_set_up(given)


def _pandora(given: Variables, data: bool) -> tuple[Values, list[str]]:
    geometry = '-g "$ND_PRODUCTION_PANDORA_GEOM"'
    lines = [
        _naming(given, *_pandora_files(given)),
        "ln -s {hits} LArRecoNDInput.root",
        f'{_LAR_RECO}/bin/PandoraInterface -i "$ND_PRODUCTION_PANDORA_LAR_RECO_ND_XML" '
        f'-r "$ND_PRODUCTION_PANDORA_LAR_RECO_ND_RUN_OPTION" -f {"SP" if data else "SPMC"} '
        f'{geometry} -e {{hits}} -j "$ND_PRODUCTION_PANDORA_LAR_RECO_ND_VIEW_OPTION" -M -N',
        "mv LArRecoND.root LArRecoNDHierarchy.root",
        f"{_LAR_RECO}/bin/PandoraOuterface -f LArRecoNDHierarchy.root "
        f'-x "$ND_PRODUCTION_PANDORA_OUTERFACE_XML" -o LArRecoND.root {geometry}',
        "mv LArRecoND.root {output}",
    ]
    if data:
        hits = under(given, "FLOW2ROOT_DIR_BASE", "{name}.FLOW.hdf5_hits.root")
        paths: Values = {"output": _pandora_of_data(given, "OUTDIR_BASE")}
    else:
        hits = simulated(given, "run-pandora", "IN_NAME", "FLOW", "FLOW.hdf5_hits.root")
        reco, truth, events = (
            simulated(given, "run-pandora", "OUT_NAME", tier, f"{tier}.root")
            for tier in ("LAR_RECO_ND", "MC_HIER", "EVT_HIER")
        )
        paths = {"output": reco, "outputs": {"mc_hier": truth, "evt_hier": events}}
        lines += ["mv MCHierarchy.root {mc_hier}", "mv EventHierarchy.root {evt_hier}"]
    return {"inputs": {"hits": hits}, "command": "\n".join(lines), **paths}, _pandora_set_up(given)


def _pandora_of_data(given: Variables, base: str) -> str:
    return under(given, base, "{rel}/LAR_RECO_ND/{stem}.LAR_RECO_ND.root")


def _caf_block(inputs: Values, lines: list[str], output: str, flat: str) -> Values:
    """`lines` write caf.fcl. makeCAF names the flat file after the other, and puts it beside it."""
    command = "\n".join([*lines, "makeCAF --fcl=caf.fcl"])
    paths = {"output": output, "outputs": {"flat": flat}}
    return {"inputs": inputs, "command": command, **paths, "env": {"OMP_NUM_THREADS": "1"}}


def _minerva_files(listed: str) -> list[str]:
    """Return the templates for a list of paths or globs. A space before a path parts them."""
    paths = re.split(r"\s+(?=/)" if listed.startswith("/") else r"\s+", listed)
    return [production.literal(os.path.join(".", path)) for path in paths]


def _caf_of_data(given: Variables) -> tuple[Values, list[str]]:
    folder = f"{production.checkout(given)}/run-cafmaker"
    inputs: Values = {
        "reco": under(given, "SPINE_DIR_BASE", "{name}.MLRECO_SPINE.hdf5"),
        "pandora": _pandora_of_data(given, "PANDORA_DIR_BASE"),
    }
    generate = [
        _path(f"{folder}/gen_cafmaker_cfg.data.py"),
        "--caf-path {output} --cfg-file caf.fcl --spine-path {reco} --pandora-path {pandora}",
    ]
    if given.get("CAFMAKER_DISABLE_IFBEAM") == "1":
        generate.append("--disable-ifbeam")
    first = []
    if "MINERVA_FILES" in given:
        inputs["minerva"] = {"path": _minerva_files(given["MINERVA_FILES"]), "optional": True}
        # A copy, since ROOT compiles a macro beside it.
        first.append(f"cp {_path(f'{folder}/match_minerva.cpp')} .")
        first += [f"ln -s {_path(f'{folder}/mx2x2runs_v0.2.sqlite')} .", _MATCH_MINERVA]
        generate.append('--minerva-path "$matched"')
    output = under(given, "OUTDIR_BASE", "{name}.CAF.root")
    flat = f"/{output}".replace("/caf/", "/caf.flat/", 1)[1:].removesuffix("root") + "flat.root"
    set_up = ["cd install/ND_CAFMaker", "source ndcaf_setup.sh", "cd ../.."]
    return _caf_block(inputs, [*first, " ".join(generate)], output, flat), set_up


def _whole_number(given: Variables, name: str, default: int) -> int:
    if not (text := given.get(name, str(default))).isdecimal():
        raise SetupError(f"{name} is '{text}'. Give a whole number.")
    return int(text)


def _ghep_inputs(given: Variables) -> Values:
    """Return GENIE's files, by the rule with which the generator of the CAF config finds them."""
    inputs = {}
    for key, variable in {"ghep_nu": "GHEP_NU_NAME", "ghep_rock": "GHEP_ROCK_NAME"}.items():
        if variable not in given:
            continue
        indices: Values = {"count": _whole_number(given, "HADD_FACTOR", 10)}
        if key == "ghep_rock" and given.get("REUSE_ROCK") == "1":
            if "HADD_ROCK_NAME" not in given:
                raise SetupError("REUSE_ROCK needs HADD_ROCK_NAME. Set that too.")
            base = production.base(given, "OUTDIR_BASE")
            indices["cycle"] = f"{base}/run-hadd/{given['HADD_ROCK_NAME']}/EDEPSIM"
            indices["offset"] = _whole_number(given, "INDEX_OFFSET", 0)
        path = simulated(given, "run-genie", variable, "GHEP", "GHEP.root")
        inputs[key] = {"path": path, "indices": indices}
    return inputs


def _caf(given: Variables, data: bool) -> tuple[Values, list[str]]:
    if data:
        return _caf_of_data(given)
    inputs: Values = {
        key: simulated(given, folder, variable, tier, ending)
        for key, (variable, folder, tier, ending) in _CAF_INPUTS.items()
        if variable in given
    }
    inputs |= _ghep_inputs(given)
    generate = [
        _path(f"{production.checkout(given)}/run-cafmaker/gen_cafmaker_cfg.py"),
        f"--base-dir {_path(production.base(given, 'OUTDIR_BASE'))}",
        f"--spine-name {_word(given.get('SPINE_NAME', ''))}",
        f"--pandora-name {_word(given.get('PANDORA_NAME', ''))}",
        "--caf-path {output} --cfg-file caf.fcl --file-id {index}",
    ]
    for name in _CAF_FLAGS:
        if name in given:
            flag = "edepsim-name" if name == "SPILL_NAME" else name.lower().replace("_", "-")
            generate.append(f"--{flag} {_word(given[name])}")
    if given.get("REUSE_ROCK") == "1":
        generate.append("--reuse-rock")
    output, flat = (
        simulated(given, "run-cafmaker", "OUT_NAME", tier, f"{tier}.root")
        for tier in ("CAF", "CAF.flat")
    )
    set_up = ["source install/ND_CAFMaker/install/bin/ndcaf_setup.sh prof"]
    return _caf_block(inputs, [" ".join(generate)], output, flat), set_up


def blocks(steps: Mapping[str, Variables], data: bool, reco: str, output_dir: str) -> Values:
    """Return `stages`, given each step's variables and the template of SPINE's output.

    A step reads a stage where production's path is that stage's, and otherwise the path.
    """
    # The stage that writes each path.
    stage_of = {reco: "infer"}
    if "flow2supera" in steps:
        stage_of[_flow_files(steps["flow2supera"], data)] = SOURCE
    stages = {}
    for step, make in {"flow2root": _flow2root, "pandora": _pandora, "caf": _caf}.items():
        if step not in steps:
            continue
        given, folder = steps[step], "run-cafmaker" if step == "caf" else "run-pandora"
        block, set_up = make(given, data)
        for key, path in block["inputs"].items():
            if isinstance(path, str):
                block["inputs"][key] = stage_of.get(path, path)
        stage_of[block["output"]] = step
        block["output"] = production.relative(block["output"], output_dir)
        for key, path in block.get("outputs", {}).items():
            block["outputs"][key] = production.relative(path, output_dir)
        container = production.container({"CONTAINER": _DEFAULT_IMAGE, **given})
        container["prelude"] = [*container.get("prelude", []), *set_up]
        if "mounts" in container:
            # The CAF step finds GENIE's files by itself.
            container["mounts"].append(production.base(given, "OUTDIR_BASE"))
        block |= production.logs(given, folder, data, output_dir)
        workdir = f"{production.checkout(given)}/{folder}"
        stages[step] = block | {"workdir": workdir, "container": container}
    return stages
