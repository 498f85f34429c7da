"""Give the records of releases 1.0.0 and 1.1.0 today's shape, as they load."""

import functools
import json
from typing import Any

from spineboard.config import Tool
from spineboard.config.stages import COMMAND
from spineboard.config.tools import without_secrets
from spineboard.core.records import MadeWith, Provenance, Record, Summary, TrackedFile
from spineboard.core.task import SOURCE
from spineboard.state import variables

# The key under which release 1.1.0 kept an added stage's `setup` among the versions.
_SETUP = "the `setup` script"


def is_older(tool: Record) -> bool:
    """Say whether a stored block of the config was stored by one of those releases."""
    return bool(tool) and "no_effect" not in tool


@functools.lru_cache(maxsize=64)
def _variables(block: str, base: str) -> dict[str, str]:
    return variables.digests(Tool.model_validate(json.loads(block)), base)


def _scripts(found: Provenance, tool: Record) -> dict[str, str]:
    """Return the files that release 1.1.0 counted among an added stage's versions."""
    if "inputs" not in tool:
        return {}
    return {n: v for n, v in found["versions"].items() if n == _SETUP or tool["type"] == COMMAND}


def made_with(settings: MadeWith, found: Provenance | None, tool: Record, base: str) -> MadeWith:
    """Add what such a release kept of the variables and the scripts, in other places."""
    if "env" in tool:
        block = {"config": "", "env": tool["env"], "container": tool["container"]}
        settings = settings | {"variables": _variables(json.dumps(block), base)}
    if found and (scripts := _scripts(found, tool)):
        samples = {tool["setup"] if name == _SETUP else name: v for name, v in scripts.items()}
        settings = settings | {"samples": samples}
    return settings


def block(tool: Record) -> dict[str, Any]:
    """Return a stored block as today's release would have stored it."""
    return without_secrets(tool) | {"no_effect": []} if is_older(tool) else tool


def _within(path: str, base: str) -> str:
    return path.removeprefix(f"{base}/")


def _settings(made: Summary) -> list[MadeWith]:
    """Release 1.0.0 kept no includes, and neither kept any settings of what it adopted."""
    if "made_with" in made:
        return made["made_with"]
    if made["adopted"]:
        return [MadeWith(request="", includes={}, weights={})]
    weights = (
        {_within(path, made["base"]): digest for path, digest in each["weights"].items()}
        for each in made["provenance"]
    )
    request = made["request"]
    return [MadeWith(request=request, includes={}, weights=each) for each in weights if request]


def summary(made: Summary) -> Summary:
    """Return a summary of any release in today's shape."""
    tool, base = made["tool"], made["base"]
    if "inputs" not in made:
        used = made["source_fingerprint"]
        seen = [TrackedFile(path=_within(made["source"], base), fingerprint=used)] if used else None
        made = made | {"inputs": {SOURCE: seen} if seen else {}}
    if "made_with" not in made:
        made = made | {"made_with": _settings(made)}
    if not is_older(tool):
        return made
    last = next(reversed(made["provenance"]), None)
    made = made | {
        "tool": block(tool),
        "made_with": [made_with(each, last, tool, base) for each in made["made_with"]],
    }
    if "inputs" in tool:
        # An added stage had one stamp for all of its inputs.
        made["stamps"] = {k: v for k, v in made.get("stamps", {}).items() if k == "output"}
    return made
