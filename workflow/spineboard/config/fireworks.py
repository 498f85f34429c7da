"""Turn a FireWorks spec of ND_Production into a config."""

import difflib
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from spineboard.config import later_presets, presets
from spineboard.config.production import Values
from spineboard.core.errors import SetupError
from spineboard.core.textfile import read_yaml

Warn = Callable[[str], None]

_TOOLS = ("flow2supera", "spine")
_KNOWN = (
    *("RUNTIME", "CONTAINER", "CONTAINER_DIR", "DIR", "INSTALL_DIR"),
    *("OUTDIR_BASE", "LOGDIR_BASE", "INDIR_BASE", "FLOW_DIR_BASE", "SUPERA_DIR_BASE"),
    *("IN_NAME", "OUT_NAME", "INDEX", "RUN_OFFSET", "CHARGE_FILE"),
    *("FLOW2SUPERA_CONFIG", "SPINE_CONFIG", "SPINE_NUM_THREADS", "SPINE_OPENBLAS_NUM_THREADS"),
)


class _Environment(NamedTuple):
    """One item of a spec's `base_envs`."""

    name: str
    variables: dict[str, str]  # production's own, without their prefix
    others: dict[str, str]  # these go to the tool as they are


def _environments(path: Path) -> dict[str, dict[str, str]]:
    spec = read_yaml(path)
    listed = spec.get("base_envs") if isinstance(spec, dict) else None
    if not isinstance(listed, list) or not all(
        isinstance(item, dict) and "name" in item and isinstance(item.get("env"), dict)
        for item in listed
    ):
        raise SetupError(
            f"{path} is not a FireWorks spec: it needs a list `base_envs`, each item with a `name` "
            "and an `env`. Check the path."
        )
    return {
        str(item["name"]).strip(): {str(k): str(v) for k, v in item["env"].items() if v is not None}
        for item in listed
    }


def _read(name: str, env: dict[str, str], step: str, warn: Warn) -> _Environment:
    """Sort an environment's variables, and warn of those that look like a slip."""
    known = _KNOWN + later_presets.STEPS.get(step, ())
    unread = "is not read by flow2supera's or SPINE's script"
    if step not in _TOOLS:
        unread = f"has no part in the {step} stage"
    others = {}
    for key, value in env.items():
        prefix = next((p for p in presets.PREFIXES if key.startswith(p)), "")
        if prefix and key.removeprefix(prefix) in known:
            continue
        if meant := _meant(key, prefix, known):
            warn(f"{name}: {key} {unread}. Did you mean {meant}?")
        elif prefix:
            warn(f"{name}: {key} {unread}.")
        else:
            others[key] = value
    return _Environment(name, presets.strip_prefixes(env), others)


def _meant(key: str, prefix: str, known: Collection[str]) -> str | None:
    """Return the variable that was meant, if its name is misspelt or its prefix is wrong."""
    if not prefix and key in known:
        return presets.PREFIXES[0] + key
    if prefix and (close := difflib.get_close_matches(key.removeprefix(prefix), known, 1)):
        return prefix + close[0]
    whole = [start + name for start in presets.PREFIXES for name in known]
    return next(iter(difflib.get_close_matches(key, whole, 1, 0.92)), None)


def _named(tool: str, names: Collection[str]) -> list[str]:
    """Return the environments of a tool's step, as in `RUN.spine.full` or `RUN.mlreco_spine`."""
    steps = {name: name.lower().split(".") for name in names}
    # A name starts with its campaign's, in which a tool's name means nothing.
    return [name for name in names if tool in steps[name]] or [
        name
        for name in names
        if any(tool in re.split("[_-]", step) for step in steps[name][1:] or steps[name])
    ]


def _later_step(name: str) -> str | None:
    """Go by the first step in the name, since `RUN.caf.pandora` makes CAFs."""
    parts = name.lower().split(".")
    words = [word for part in parts[1:] or parts for word in re.split("[_-]", part)]
    steps = {"cafmaker": "caf", **{step: step for step in later_presets.STEPS}}
    first = next((word for word in words if word in steps or word in _TOOLS), "")
    return steps.get(first)


def _later_stages(
    spec: dict[str, dict[str, str]], data: bool, warn: Warn
) -> dict[str, _Environment]:
    """Return the environment of each step after SPINE that can run."""
    steps: dict[str, _Environment] = {}
    for name, env in spec.items():
        step = _later_step(name)
        if not step:
            continue
        if lacking := later_presets.lacking(step, presets.strip_prefixes(env), data):
            warn(f"{name} is left out, since it does not set {'; '.join(lacking)}.")
        elif step in steps:
            warn(f"using {steps[step].name} and not {name}. Give each its own spec.")
        else:
            steps[step] = _read(name, env, step, warn)
            steps[step].variables.setdefault("OUT_NAME", name)
    return steps


def _tools(path: Path, spec: dict[str, dict[str, str]], warn: Warn) -> dict[str, _Environment]:
    """Return SPINE's environment, and flow2supera's if there is one."""
    earlier = [name for name in spec if not _later_step(name)]
    tools = {}
    for tool in _TOOLS:
        names = _named(tool, earlier)
        if len(names) > 1:
            unused = ", ".join(names[1:])
            warn(f"{path}: using {names[0]} and not {unused}. Give each its own spec.")
        if names:
            tools[tool] = _read(names[0], spec[names[0]], tool, warn)
    if "spine" not in tools:
        raise SetupError(
            f"{path} has no environment with `spine` as a word of its step's name, only "
            f"{', '.join(spec) or 'an empty list'}. "
            "Put flow2supera's and SPINE's environments in one file."
        )
    return tools


def config_from(path: Path, warn: Warn) -> Values:
    """Return the config that gives the spec's paths and commands."""
    spec = _environments(path)
    steps = _tools(path, spec, warn)
    first = steps.get("flow2supera", steps["spine"])
    infer = steps["spine"].variables
    convert = first.variables if "flow2supera" in steps else None
    data = "SUPERA_DIR_BASE" in infer or "FLOW_DIR_BASE" in (convert or {})
    needed = "IN_NAME"
    if data:
        needed = "SUPERA_DIR_BASE" if convert is None else "FLOW_DIR_BASE"
    if needed not in first.variables:
        raise SetupError(
            f"{path}: {first.name} does not say where its inputs are. "
            f"Add {presets.PREFIXES[0]}{needed}."
        )
    # FireWorks names an output after its environment unless told otherwise.
    infer.setdefault("OUT_NAME", steps["spine"].name)
    if convert is not None:
        convert.setdefault("OUT_NAME", infer.get("IN_NAME", first.name))
        _warn_if_unchained(convert, infer, data, warn)
    else:
        warn(
            f"{path} has no flow2supera environment, so the inputs are LArCV files. "
            "To convert too, add that environment to the spec."
        )
    steps |= _later_stages(spec, data, warn)
    checkout = (infer | (convert or {})).get("DIR") or presets.strip_prefixes(os.environ).get("DIR")
    if checkout:
        for environment in steps.values():
            environment.variables.setdefault("DIR", checkout)
    try:
        config = presets.build({key: step.variables for key, step in steps.items()}, data)
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    for key, environment in steps.items():
        block = config[key] if key in _TOOLS else config["stages"][key]
        if environment.others:
            block["env"] = environment.others | block.get("env", {})
    return config


def _warn_if_unchained(
    convert: dict[str, str], infer: dict[str, str], data: bool, warn: Warn
) -> None:
    pairs = [("OUT_NAME", "IN_NAME"), ("OUTDIR_BASE", "OUTDIR_BASE")]
    if data:
        pairs = [("OUTDIR_BASE", "SUPERA_DIR_BASE")]
    for writes, reads in pairs:
        if writes in convert and reads in infer and Path(convert[writes]) != Path(infer[reads]):
            warn(
                f"SPINE's {reads} is {infer[reads]}, but flow2supera's {writes} is "
                f"{convert[writes]}. SPINE will read what flow2supera writes."
            )
