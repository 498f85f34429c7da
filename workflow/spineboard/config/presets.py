"""ND_Production's paths and commands as a config. Variables are named without their prefix."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from spineboard.core.errors import SetupError

NAMES = ("nd_simulation", "nd_data")
PREFIXES = ("ND_PRODUCTION_", "ARCUBE_")

Variables = Mapping[str, str]

_IMAGE = "deeplearnphysics/larcv2:ub2204-cu124-torch251-larndsim"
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


def _checkout(given: Variables) -> str:
    return given.get("DIR", "ND_Production")


def _base(given: Variables, name: str) -> str:
    """Production's scripts fall back on their checkout."""
    return os.path.normpath(given.get(name, _checkout(given)))


def _cuda_libraries(root: str) -> str:
    folders = f"{root}/math_libs/12.2/targets/x86_64-linux/lib:{root}/cuda/12.2/lib64"
    return f"export LD_LIBRARY_PATH={folders}:$LD_LIBRARY_PATH"


def _container(given: Variables) -> dict[str, Any]:
    image, checkout = given.get("CONTAINER", _IMAGE), _checkout(given)
    match given.get("RUNTIME", "SHIFTER").upper():
        case "SHIFTER":
            return {
                "runtime": "shifter",
                "image": image,
                "options": ["--module=cvmfs,gpu"],
                "prelude": [
                    "[ ! -e /environment ] || source /environment",
                    _cuda_libraries("/global/common/software/dune/cuda-23.9"),
                ],
            }
        case "PODMAN-HPC":
            sdk = "/opt/nvidia/hpc_sdk/Linux_x86_64/23.9:/opt/cuda"
            return {
                "runtime": "podman-hpc",
                "image": image,
                "mounts": [checkout, "$SCRATCH", "/dvs_ro/cfs", sdk],
                "prelude": [_cuda_libraries("/opt/cuda")],
            }
        case "SINGULARITY":
            own = shlex.quote(f"../admin/container_env.{image}.sh")
            return {
                "runtime": "apptainer",
                "image": os.path.join(given.get("CONTAINER_DIR", ""), image),
                "mounts": ["/cvmfs", checkout],
                "prelude": [
                    f'for f in {own} /opt/environment; do [ -e "$f" ] && source "$f" && break; done'
                ],
            }
        case "NONE":
            return {"runtime": "none"}
    raise SetupError(
        f"RUNTIME is '{given['RUNTIME']}'. Choose SHIFTER, SINGULARITY, PODMAN-HPC or NONE."
    )


def _tool(given: Variables, command: str, config: str) -> dict[str, Any]:
    workdir = f"{_checkout(given)}/run-mlreco"
    return {
        "command": command,
        "config": config,
        "workdir": workdir,
        "setup": f"{workdir}/{_SETUP}",
        "container": _container(given),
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


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _places(
    given: Variables, tier: str, ending: str, data: bool, output_dir: str
) -> dict[str, str]:
    """Return a stage's templates. Relative ones start at `output_dir`."""

    def base(name: str) -> str:
        folder = _base(given, name)
        if folder == output_dir:
            return ""
        return (
            _literal(folder if os.path.isabs(folder) else os.path.relpath(folder, output_dir)) + "/"
        )

    outputs, logs = base("OUTDIR_BASE"), base("LOGDIR_BASE")
    if data:
        return {
            "output": f"{outputs}{{name}}.{tier}{ending}",
            "log": f"{logs}LOGS/{{name}}.h5.log",
            "timing": f"{logs}TIMING/{{name}}.h5.time",
        }
    name = _literal(given["OUT_NAME"])
    return {
        "output": f"{outputs}run-mlreco/{name}/{tier}/{{sub}}/{name}.{{index}}.{tier}{ending}",
        "log": f"{logs}run-mlreco/{name}/LOGS/{{sub}}/{name}.{{index}}.log",
        "timing": f"{logs}run-mlreco/{name}/TIMING/{{sub}}/{name}.{{index}}.time",
    }


def _inputs(convert: Variables | None, infer: Variables, data: bool) -> str:
    if data:
        # A folder and not a glob, so that unfinished files under `tmp` are passed over.
        return convert["FLOW_DIR_BASE"] if convert else infer["SUPERA_DIR_BASE"]
    first = convert or infer
    step, tier, ending = (
        ("run-ndlar-flow", "FLOW", "hdf5") if convert else ("run-mlreco", "LARCV", "root")
    )
    return f"{_base(first, 'OUTDIR_BASE')}/{step}/{first['IN_NAME']}/{tier}/*/*.{tier}.{ending}"


def build(convert: Variables | None, infer: Variables, data: bool) -> dict[str, Any]:
    """Return the config that does what production's scripts do with each stage's variables."""
    output_dir = _base(infer, "OUTDIR_BASE")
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


def config_for(name: str) -> dict[str, Any]:
    """Return a preset. Production's variables fill it where they are set, as for its SPINE step."""
    if name not in NAMES:
        raise SetupError(f"there is no preset '{name}'. Choose {' or '.join(NAMES)}.")
    given = strip_prefixes(os.environ)
    if name == "nd_data":
        infer = {"OUTDIR_BASE": "output/spine", "LOGDIR_BASE": "logs/spine", **given}
        convert = {"FLOW_DIR_BASE": "output/flow", **given}
        convert["OUTDIR_BASE"] = given.get("SUPERA_DIR_BASE", "output/flow2supera")
        convert["LOGDIR_BASE"] = os.path.join(
            os.path.dirname(_base(infer, "LOGDIR_BASE")), "flow2supera"
        )
        return build(convert, infer, data=True)
    infer = {"OUTDIR_BASE": "output", "LOGDIR_BASE": "logs", "OUT_NAME": "NAME.spine", **given}
    converted = given.get("IN_NAME", "NAME.flow2supera")
    flow = converted.replace("flow2supera", "flow")
    return build(infer | {"IN_NAME": flow, "OUT_NAME": converted}, infer, data=False)
