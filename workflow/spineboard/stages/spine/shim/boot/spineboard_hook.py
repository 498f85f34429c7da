"""Make SPINE's command line call the shim, and not SPINE's loop.

So SPINE itself parses the flags and resolves the config, under any launcher.
`process/boot/sitecustomize.py` imports this as Python starts.
"""

from __future__ import annotations

import gc
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any, Callable

_HERE = os.path.dirname(os.path.abspath(__file__))
_USUAL_THRESHOLDS = gc.get_threshold()


def shim(name: str) -> Any:
    """Import one module of the shim."""
    if "spineboard_shim" not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            "spineboard_shim", os.path.join(os.path.dirname(_HERE), "__init__.py")
        )
        assert spec is not None
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"spineboard_shim.{name}")


def _take_over(cfg: dict[str, Any]) -> None:
    shim("includes").stop()
    protocol = shim("protocol")
    if parent_path := os.environ.get(protocol.PARENT_VARIABLE):
        # SPINE was given a copy of the config, but looks for other files beside the original.
        cfg["base"]["parent_path"] = parent_path
    if os.environ.get(protocol.DESCRIBE_VARIABLE):
        shim("describe").describe(cfg)
    else:
        shim("fork_server").serve(cfg, _USUAL_THRESHOLDS)


_AFTER_IMPORT: dict[str, Callable[[Any], None]] = {
    "spine.main": lambda module: setattr(module, "run", _take_over),
    "numba.core.caching": lambda module: shim("numba_cache").guard(module),
}


class _Hook:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name == "spine":
            # Its imports make many lasting objects, which the collector would walk in vain.
            gc.set_threshold(200_000)
            shim("includes").watch()
            shim("compat").allow_config_flag()
        if name not in _AFTER_IMPORT:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                _AFTER_IMPORT[name](module)

            spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, _Hook())
