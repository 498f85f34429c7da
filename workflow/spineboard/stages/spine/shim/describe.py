"""Describe the config that SPINE has resolved, for `check`. It builds no model, so needs no GPU."""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import json
import os
import sys
from typing import Any, Callable

from . import compat, settings

_DATASET_MODULES = ("spine.io.dataset", "spine.io.torch.dataset")


def _trees(schema: dict[str, Any]) -> list[str]:
    names: list[Any] = []
    for product in schema.values():
        if not isinstance(product, dict):
            continue
        for key, value in product.items():
            if "_event" in key:
                names += value if isinstance(value, list) else [value]
    return sorted({name for name in names if isinstance(name, str)})


def _load_model(name: str) -> None:
    importlib.import_module("spine.model.factories").model_factory(name)


def _load_larcv() -> None:
    importlib.import_module("ROOT")
    importlib.import_module("larcv").larcv  # noqa: B018


def _fails(load: Callable[[], None]) -> str | None:
    try:
        load()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _reads_with_root() -> bool:
    """A launcher may have put a dataset of its own in the place of SPINE's."""
    # With its slash, since a package beside it may have a name that starts with `spine`.
    spine = os.path.join(sys.modules["spine"].__path__[0], "")
    for name in _DATASET_MODULES:
        with contextlib.suppress(ImportError, AttributeError):
            methods = vars(importlib.import_module(name).LArCVDataset).values()
            own = [method for method in methods if inspect.isfunction(method)]
            return all(inspect.getfile(method).startswith(spine) for method in own)
    return False


def _needs(user: dict[str, Any], reader: str) -> dict[str, Any]:
    """SPINE starts without ROOT, LArCV or MinkowskiEngine, and misses them only at a file."""
    lacks, with_root = {}, reader == "larcv" and _reads_with_root()
    if with_root:
        lacks["LArCV's reader"] = _fails(_load_larcv)
    model = (user.get("model") or {}).get("name")
    if model and importlib.util.find_spec("spine.model"):
        lacks[f"the model {model}"] = _fails(lambda: _load_model(model))
    return {"with_root": with_root, "lacks": {what: why for what, why in lacks.items() if why}}


def describe(cfg: dict[str, Any]) -> None:
    """Print the answer that `spine/probe.py` reads, and exit."""
    facts: dict[str, Any] = {}
    try:
        settings.refuse_oversized(cfg)
        user = compat.normalized(cfg)
        weights = [os.path.abspath(path) for path in settings.weight_paths(user.get("model"))]
        facts["no_weights"] = [path for path in weights if not os.access(path, os.R_OK)]
        if not facts["no_weights"]:
            io = settings.prepare(user, "source", "output")["io"]
            block = io["loader"]["dataset"] if io.get("loader") else io["reader"]
            facts["reader"] = block.get("provider", block.get("name"))
            facts["trees"] = _trees(compat.parameters(block).get("schema") or {})
            facts["format"] = compat.parameters(io["writer"]).get("format_version", 1)
            facts["provenance"] = settings.provenance(user)
            facts.update(_needs(user, facts["reader"]))
    except settings.Refused as refusal:
        facts["refused"] = str(refusal)
    try:
        if refusal_of_release := compat.refusal():
            facts["unsupported"] = f"{refusal_of_release} {compat.IF_UNSUPPORTED}"
    except Exception as error:
        facts["untried"] = f"{type(error).__name__}: {error}"
    print(f"\nspineboard-check {json.dumps(facts)}", flush=True)
    os._exit(0)
