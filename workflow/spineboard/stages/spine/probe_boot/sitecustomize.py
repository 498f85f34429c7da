"""Makes SPINE's command line describe the config that it resolved, and run nothing.

It runs inside SPINE's own Python, and borrows the shim's hook. No model is built, so no GPU is
needed.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_BOOT = os.path.normpath(os.path.join(_HERE, "../shim/boot/sitecustomize.py"))


def _trees(schema: dict[str, Any]) -> list[str]:
    names: list[Any] = []
    for product in schema.values():
        for key, value in product.items() if isinstance(product, dict) else ():
            if "_event" in key:
                names += value if isinstance(value, list) else [value]
    return sorted({name for name in names if isinstance(name, str)})


def _describe(cfg: dict[str, Any]) -> None:
    settings, releases = _boot.shim("settings"), _boot.shim("releases")
    user = releases.normalized(cfg)
    weights = [os.path.abspath(path) for path in settings.weight_paths(user.get("model"))]
    facts: dict[str, Any] = {"no_weights": [p for p in weights if not os.access(p, os.R_OK)]}
    if not facts["no_weights"]:
        try:
            source = settings.source_block(settings.prepare(user, "source", "output"))
            facts["trees"] = _trees(source.get("schema") or {})
            facts["format"] = releases.parameters(user["io"]["writer"]).get("format_version", 1)
            facts["provenance"] = settings.provenance(user)
        except settings.Refused as refusal:
            facts["refused"] = str(refusal)
    if refusal_of_release := releases.refusal():
        facts["unsupported"] = refusal_of_release
    print(f"\nspineboard-check {json.dumps(facts)}", flush=True)
    os._exit(0)


# Otherwise the shim would take this file for a site's own sitecustomize, and run it again.
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
_spec: Any = importlib.util.spec_from_file_location("spineboard_boot", _BOOT)
_boot: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_boot)
_boot.serve = _describe
