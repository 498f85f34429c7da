"""ND_Production's paths and commands as a config. Variables are named without their prefix."""

import os
from collections.abc import Mapping
from typing import Any

from spineboard.config import later_presets, production
from spineboard.config.production import Variables
from spineboard.core.errors import SetupError

# With this ending a preset goes on through flow2root, Pandora and CAF making.
_TO_CAF = "_caf"
NAMES = ("nd_simulation", "nd_data", "nd_simulation_caf", "nd_data_caf")
PREFIXES = ("ND_PRODUCTION_", "ARCUBE_")

_SETUP = "load_mlreco.inc.sh"
_THREADS = ("NUM_THREADS", "OPENBLAS_NUM_THREADS")
# flow2supera's config and SPINE's, for simulation and for data.
_CONFIGS = {
    False: ("2x2", "2x2_full_chain_flash_240819.cfg"),
    True: ("2x2_data", "2x2_full_chain_data_240819.cfg"),
}


def strip_prefixes(environment: Mapping[str, str]) -> dict[str, str]:
    """Return production's variables that have a value. Today's prefix outranks the old one."""
    return {
        name.removeprefix(prefix): value.strip()
        for prefix in reversed(PREFIXES)
        for name, value in environment.items()
        if name.startswith(prefix) and value.strip()
    }


def _tool(given: Variables, command: str, config: str) -> dict[str, Any]:
    workdir = f"{production.checkout(given)}/run-mlreco"
    return {
        "command": command,
        "config": config,
        "workdir": workdir,
        "setup": f"{workdir}/{_SETUP}",
        "container": production.container(given),
    }


def _spine(given: Variables, default_config: str) -> dict[str, Any]:
    config = given.get("SPINE_CONFIG", default_config)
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


def _places(
    given: Variables, tier: str, ending: str, data: bool, output_dir: str
) -> dict[str, str]:
    """Return a stage's templates. Relative ones start at `output_dir`."""
    rest = f"{{name}}.{tier}{ending}"
    if not data:
        name = production.literal(given["OUT_NAME"])
        rest = f"run-mlreco/{name}/{tier}/{{sub}}/{name}.{{index}}.{tier}{ending}"
    output = production.start(given, "OUTDIR_BASE", output_dir) + rest
    return {"output": output, **production.logs(given, "run-mlreco", data, output_dir)}


def _inputs(convert: Variables | None, infer: Variables, data: bool) -> str:
    if data:
        # A folder and not a glob, so that unfinished files under `tmp` are passed over.
        return convert["FLOW_DIR_BASE"] if convert else infer["SUPERA_DIR_BASE"]
    first = convert or infer
    step, tier, ending = (
        ("run-ndlar-flow", "FLOW", "hdf5") if convert else ("run-mlreco", "LARCV", "root")
    )
    base = production.base(first, "OUTDIR_BASE")
    return f"{base}/{step}/{first['IN_NAME']}/{tier}/*/*.{tier}.{ending}"


def build(convert: Variables | None, infer: Variables, data: bool) -> dict[str, Any]:
    """Return the config that does what production's scripts do with each stage's variables."""
    output_dir = production.base(infer, "OUTDIR_BASE")
    config: dict[str, Any] = {"inputs": [_inputs(convert, infer, data)], "output_dir": output_dir}
    if not data:
        # Several campaigns share one base folder.
        config["state_dir"] = f"{output_dir}/tmp/run-mlreco/{infer['OUT_NAME']}/spineboard"
    if convert:
        keyword = convert.get("FLOW2SUPERA_CONFIG", _CONFIGS[data][0])
        config["flow2supera"] = _tool(
            convert, "install/flow2supera/bin/run_flow2supera.py", keyword
        )
        config["flow2supera"] |= _places(convert, "LARCV", ".root", data, output_dir)
    config["spine"] = _spine(infer, _CONFIGS[data][1])
    config["spine"] |= _places(infer, "MLRECO_SPINE", ".hdf5", data, output_dir)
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


def config_for(name: str) -> dict[str, Any]:
    """Return a preset. Production's variables fill it where they are set, as for its SPINE step."""
    if name not in NAMES:
        raise SetupError(
            f"there is no preset '{name}'. Choose {' or '.join(NAMES[:2])}, with or without "
            f"{_TO_CAF} after it."
        )
    data = name.startswith("nd_data")
    steps = (_of_data if data else _of_simulation)(strip_prefixes(os.environ))
    config = build(steps["flow2supera"], steps["spine"], data)
    if name.endswith(_TO_CAF):
        # The image that is set is SPINE's.
        later = {s: {k: v for k, v in steps[s].items() if k != "CONTAINER"} for s in steps}
        config["stages"] = later_presets.blocks(later, steps["flow2supera"], config, data)
    return config
