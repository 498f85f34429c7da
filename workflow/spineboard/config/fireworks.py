"""Turn a FireWorks spec of ND_Production into a config."""

import difflib
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from spineboard.config import later_presets, presets
from spineboard.core.errors import SetupError
from spineboard.core.textfile import read_yaml

Warn = Callable[[str], None]

BLOCKS = {"convert": "flow2supera", "infer": "spine"}
_KNOWN = (
    *("RUNTIME", "CONTAINER", "CONTAINER_DIR", "DIR", "INSTALL_DIR"),
    *("OUTDIR_BASE", "LOGDIR_BASE", "INDIR_BASE", "FLOW_DIR_BASE", "SUPERA_DIR_BASE"),
    *("IN_NAME", "OUT_NAME", "INDEX", "RUN_OFFSET", "CHARGE_FILE"),
    *("FLOW2SUPERA_CONFIG", "SPINE_CONFIG", "SPINE_NUM_THREADS", "SPINE_OPENBLAS_NUM_THREADS"),
)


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


def _read(
    name: str, env: dict[str, str], warn: Warn, step: str | None = None
) -> tuple[dict[str, str], dict[str, str]]:
    """Return production's variables, and the others, which go to the tool as they are."""
    others, known = {}, _KNOWN + later_presets.STEPS.get(step or "", ())
    for key, value in env.items():
        prefix = next((p for p in presets.PREFIXES if key.startswith(p)), None)
        if prefix and key.removeprefix(prefix) in known:
            continue
        start = prefix or presets.PREFIXES[0]
        whole = [p + each for p in presets.PREFIXES for each in known]
        close = difflib.get_close_matches(key.removeprefix(start), known, 1, 0.6 if prefix else 1)
        close = [start + each for each in close] or difflib.get_close_matches(key, whole, 1, 0.92)
        if prefix or close:
            hint = f" Did you mean {close[0]}?" if close else ""
            unread = "is not read by flow2supera's or SPINE's script"
            warn(f"{name}: {key} {f'has no part in the {step} stage' if step else unread}.{hint}")
        else:
            others[key] = value
    return presets.strip_prefixes(env), others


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
    first = next((word for word in words if word in steps or word in BLOCKS.values()), "")
    return steps.get(first)


def _later_stages(
    environments: dict[str, dict[str, str]], data: bool, warn: Warn, note: Warn
) -> dict[str, tuple[dict[str, str], dict[str, str]]]:
    """Return production's variables and the others, for each step after SPINE that can run."""
    found: dict[str, tuple[dict[str, str], dict[str, str]]] = {}
    names: dict[str, str] = {}
    for name, env in environments.items():
        if not (step := _later_step(name)):
            continue
        if lacking := later_presets.lacking(step, presets.strip_prefixes(env), data):
            note(f"{name} is left out, since it does not set {'; '.join(lacking)}.")
        elif step in found:
            warn(f"using {names[step]} and not {name}. Give each its own spec.")
        else:
            names[step], found[step] = name, _read(name, env, warn, step)
            found[step][0].setdefault("OUT_NAME", name)
    return found


def config_from(path: Path, warn: Warn, note: Warn = lambda _: None) -> dict[str, Any]:
    """Return the config that gives the spec's paths and commands. `note` hears what is left out."""
    environments = _environments(path)
    earlier = [name for name in environments if not _later_step(name)]
    given: dict[str, dict[str, str]] = {}
    names, others = {}, {}
    for stage, block in BLOCKS.items():
        found = _named(block, earlier)
        if found[1:]:
            warn(
                f"{path}: using {found[0]} and not {', '.join(found[1:])}. Give each its own spec."
            )
        if found:
            names[stage] = found[0]
            given[stage], others[stage] = _read(found[0], environments[found[0]], warn)
    if "infer" not in given:
        raise SetupError(
            f"{path} has no environment with `spine` as a word of its step's name, only "
            f"{', '.join(environments) or 'an empty list'}. "
            "Put flow2supera's and SPINE's environments in one file."
        )
    convert, infer = given.get("convert"), given["infer"]
    data = "SUPERA_DIR_BASE" in infer or "FLOW_DIR_BASE" in (convert or {})
    first = "infer" if convert is None else "convert"
    needed = ("SUPERA_DIR_BASE" if convert is None else "FLOW_DIR_BASE") if data else "IN_NAME"
    if needed not in given[first]:
        raise SetupError(
            f"{path}: {names[first]} does not say where its inputs are. "
            f"Add {presets.PREFIXES[0]}{needed}."
        )
    # FireWorks names an output after its environment unless told otherwise.
    infer.setdefault("OUT_NAME", names["infer"])
    if convert is not None:
        convert.setdefault("OUT_NAME", infer.get("IN_NAME", names["convert"]))
        _warn_if_unchained(convert, infer, data, warn)
    else:
        warn(
            f"{path} has no flow2supera environment, so the inputs are LArCV files. "
            "To convert too, add that environment to the spec."
        )
    checkout = (infer | (convert or {})).get("DIR") or presets.strip_prefixes(os.environ).get("DIR")
    later = _later_stages(environments, data, warn, note)
    steps = {step: variables for step, (variables, _) in later.items()}
    if checkout:
        for variables in (*given.values(), *steps.values()):
            variables.setdefault("DIR", checkout)
    try:
        config = presets.build(convert, infer, data)
        if steps:
            config["stages"] = later_presets.blocks(steps, convert, config, data)
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    for stage, block in BLOCKS.items():
        if others.get(stage):
            config[block]["env"] = others[stage] | config[block].get("env", {})
    for step, (_, env) in later.items():
        if env:
            config["stages"][step]["env"] = env | config["stages"][step].get("env", {})
    return config


def _warn_if_unchained(
    convert: dict[str, str], infer: dict[str, str], data: bool, warn: Warn
) -> None:
    pairs = [("OUT_NAME", "IN_NAME"), ("OUTDIR_BASE", "OUTDIR_BASE")]
    for writes, reads in [("OUTDIR_BASE", "SUPERA_DIR_BASE")] if data else pairs:
        if writes in convert and reads in infer and Path(convert[writes]) != Path(infer[reads]):
            warn(
                f"SPINE's {reads} is {infer[reads]}, but flow2supera's {writes} is "
                f"{convert[writes]}. SPINE will read what flow2supera writes."
            )
