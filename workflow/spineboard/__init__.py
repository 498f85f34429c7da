"""Run flow2supera and SPINE over a campaign, and finish despite events that crash them.

`open_campaign` reads a campaign from Python: see docs/python.md.
"""

from importlib import import_module
from pathlib import Path

__version__ = "1.1.0"

_HERE = Path(__file__).resolve().parent
# A wheel carries the workflow inside the package; a clone has it at the top.
WORKFLOW_DIR = _HERE / "_workflow" if (_HERE / "_workflow").is_dir() else _HERE.parents[1]
SNAKEFILE = WORKFLOW_DIR / "Snakefile"

# Every process imports this module, so the API loads on first use. `__init__.pyi` has its types.
__all__ = [
    "Campaign",
    "Crash",
    "Event",
    "File",
    "FoldedBack",
    "SpineboardError",
    "Status",
    "Vetoed",
    "open_campaign",
]


def __getattr__(name):
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("spineboard.api"), name)


def __dir__():
    return sorted({*globals(), *__all__})
