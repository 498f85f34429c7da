"""Python runs this at start-up. It makes SPINE's command line call the shim, not SPINE's loop.

So SPINE itself parses the flags and resolves the config, under any launcher.
"""

from __future__ import annotations

import gc
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_USUAL_THRESHOLDS = gc.get_threshold()


def _serve(cfg: dict[str, Any]) -> None:
    spec = importlib.util.spec_from_file_location(
        "spineboard_shim", os.path.join(os.path.dirname(_HERE), "__init__.py")
    )
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("spineboard_shim.keeper").serve(cfg, _USUAL_THRESHOLDS)


class _Hook:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name == "spine":
            # Its imports make many lasting objects, which the collector would walk in vain.
            gc.set_threshold(200_000)
        if name != "spine.main":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                module.run = _serve

            spec.loader.exec_module = load_and_patch
        return spec


def _run_hidden_sitecustomize() -> None:
    others = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _Hook())
_run_hidden_sitecustomize()
