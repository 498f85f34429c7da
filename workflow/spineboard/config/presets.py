"""ND_Production's paths and commands as a config. Variables are named without their prefix."""

import os
from collections.abc import Mapping

from spineboard.config import later_presets, production
from spineboard.config.production import Values, Variables
from spineboard.core.errors import SetupError

# With this ending a preset goes on through flow2root, Pandora and CAF making.
_TO_CAF = "_caf"
NAMES = ("nd_simulation", "nd_data", "nd_simulation_caf", "nd_data_caf")
PREFIXES = ("ND_PRODUCTION_", "ARCUBE_")

_SETUP = "load_mlreco.inc.sh"
_THREADS = ("NUM_THREADS", "OPENBLAS_NUM_THREADS")


def strip_prefixes(environment: Mapping[str, str]) -> dict[str, str]:
    """Return production's variables that have a value. Today's prefix outranks the old one."""
    return {
        name.removeprefix(prefix): value.strip()
        for prefix in reversed(PREFIXES)
        for name, value in environment.items()
        if name.startswith(prefix) and value.strip()
    }


def _tool(given: Variables, command: str, config: str) -> Values:
    workdir = f"{production.checkout(given)}/run-mlreco"
    return {
        "command": command,
        "config": config,
        "workdir": workdir,
        "setup": f"{workdir}/{_SETUP}",
        "container": production.container(given),
    }


def _spine(given: Variables, data: bool) -> Values:
    config = given.get("SPINE_CONFIG", f"2x2_full_chain_{'data' if data else 'flash'}_240819.cfg")
    tool = _tool(given, "python3 install/spine/bin/run.py", config)
    if "spine_prod" in config:
        tool["config"] = os.path.join("install", config)
    elif "/" in config and config.endswith((".yaml", ".yml")):
        # Only spine-prod's own script tells SPINE where such a config and its includes are.
        tool["container"].setdefault("prelude", []).append(f"source {_SETUP}")
        tool["setup"] = f"{tool['workdir']}/install/spine-prod/configure.sh"
    else:
        tool["config"] = f"configs/{os.path.basename(config)}"
    if env := {name: given[f"SPINE_{name}"] for name in _THREADS if f"SPINE_{name}" in given}:
        tool["env"] = env
    return tool | {"per_gpu": "auto"}


def _output(given: Variables, tier: str, extension: str, data: bool) -> str:
    if data:
        return production.under(given, "OUTDIR_BASE", f"{{name}}.{tier}.{extension}")
    return production.simulated(given, "run-mlreco", "OUT_NAME", tier, f"{tier}.{extension}")


def _inputs(steps: Mapping[str, Variables], data: bool) -> str:
    if "flow2supera" in steps:
        given, folder = steps["flow2supera"], "FLOW_DIR_BASE"
        step, files = "run-ndlar-flow", "FLOW/*/*.FLOW.hdf5"
    else:
        given, folder = steps["spine"], "SUPERA_DIR_BASE"
        step, files = "run-mlreco", "LARCV/*/*.LARCV.root"
    if data:
        # A folder and not a glob, so that unfinished files under `tmp` are passed over.
        return given[folder]
    return f"{production.base(given, 'OUTDIR_BASE')}/{step}/{given['IN_NAME']}/{files}"


def build(steps: Mapping[str, Variables], data: bool) -> Values:
    """Return the config that does what production's scripts do with each step's variables."""
    infer = steps["spine"]
    output_dir = production.base(infer, "OUTDIR_BASE")
    config: Values = {"inputs": [_inputs(steps, data)], "output_dir": output_dir}
    if not data:
        # Several campaigns share one base folder.
        config["state_dir"] = f"{output_dir}/tmp/run-mlreco/{infer['OUT_NAME']}/spineboard"
    outputs = {"spine": _output(infer, "MLRECO_SPINE", "hdf5", data)}
    if convert := steps.get("flow2supera"):
        keyword = convert.get("FLOW2SUPERA_CONFIG", "2x2_data" if data else "2x2")
        command = "install/flow2supera/bin/run_flow2supera.py"
        config["flow2supera"] = _tool(convert, command, keyword)
        outputs["flow2supera"] = _output(convert, "LARCV", "root", data)
    config["spine"] = _spine(infer, data)
    for step, output in outputs.items():
        config[step]["output"] = production.relative(output, output_dir)
        config[step] |= production.logs(steps[step], "run-mlreco", data, output_dir)
    if stages := later_presets.blocks(steps, data, outputs["spine"], output_dir):
        config["stages"] = stages
    return config


def _of_data(given: Variables) -> dict[str, Variables]:
    infer = {"OUTDIR_BASE": "output/spine", "LOGDIR_BASE": "logs/spine", **given}
    outputs, logs = (
        os.path.dirname(production.base(infer, f"{n}DIR_BASE")) for n in ("OUT", "LOG")
    )
    shared = {"FLOW_DIR_BASE": "output/flow", **given, "SPINE_DIR_BASE": infer["OUTDIR_BASE"]}
    shared |= {f"{s.upper()}_DIR_BASE": os.path.join(outputs, s) for s in ("flow2root", "pandora")}
    steps: dict[str, Variables] = {
        step: shared
        | {"OUTDIR_BASE": os.path.join(outputs, step), "LOGDIR_BASE": os.path.join(logs, step)}
        for step in ("flow2supera", *later_presets.STEPS)
    }
    converted = given.get("SUPERA_DIR_BASE", "output/flow2supera")
    return steps | {
        "flow2supera": {**steps["flow2supera"], "OUTDIR_BASE": converted},
        "spine": infer,
    }


def _of_simulation(given: Variables) -> dict[str, Variables]:
    infer = {"OUTDIR_BASE": "output", "LOGDIR_BASE": "logs", "OUT_NAME": "NAME.spine", **given}
    converted = given.get("IN_NAME", "NAME.flow2supera")
    flow, name = converted.replace("flow2supera", "flow"), infer["OUT_NAME"].rsplit(".spine", 1)[0]
    caf = {"GHEP_NU_NAME": f"{name}.genie.nu", "SPILL_NAME": f"{name}.spill", **infer}
    caf |= {"SPINE_NAME": infer["OUT_NAME"], "PANDORA_NAME": f"{name}.pandora"}
    return {
        "flow2supera": infer | {"IN_NAME": flow, "OUT_NAME": converted},
        "spine": infer,
        "flow2root": infer | {"IN_NAME": flow, "OUT_NAME": f"{name}.flow2root"},
        "pandora": infer | {"IN_NAME": f"{name}.flow2root", "OUT_NAME": f"{name}.pandora"},
        "caf": caf | {"OUT_NAME": f"{name}.caf"},
    }


def config_for(name: str) -> Values:
    """Return a preset. Production's variables fill it where they are set, as for its SPINE step."""
    if name not in NAMES:
        raise SetupError(
            f"there is no preset '{name}'. Choose {' or '.join(NAMES[:2])}, with or without "
            f"{_TO_CAF} after it."
        )
    data = name.startswith("nd_data")
    steps = (_of_data if data else _of_simulation)(strip_prefixes(os.environ))
    for step in later_presets.STEPS:
        given = steps.pop(step)
        if name.endswith(_TO_CAF):
            # The image that is set is SPINE's.
            steps[step] = {key: value for key, value in given.items() if key != "CONTAINER"}
    return build(steps, data)
